"""Input as people really save it, and the layout of replies."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather

from tensorops.wire.codecs import arrow
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tests.support import formats
from tests.support.formats import FILE, JSON, NPY, NPZ, STREAM, ipc, npy, npz
from tests.support.values import BFLOAT16, Value, assert_same, value

MATRIX = np.arange(6, dtype=np.int32).reshape(2, 3)
CURL = "application/x-www-form-urlencoded"


def read_back(http, body, **query):
    """What the server took the body for: stack on axis 0 changes nothing."""
    response = http.post("/v1/stack", params=query, content=body, headers={"accept": JSON})
    assert response.status_code == 200, response.text
    return formats.read_json(response.content)["output"]


def column(array, **options):
    return ipc(pa.table({"x": array}), **options)


def tensors(permutation=None, shape=(3,), rows=MATRIX):
    kind = pa.fixed_shape_tensor(pa.int32(), shape, permutation=permutation)
    return pa.ExtensionArray.from_storage(kind, pa.array(rows.tolist(), kind.storage_type))


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


document = json.dumps({"input": {"dtype": "int32", "data": MATRIX.tolist()}}, indent=2)
SAME_MATRIX = {
    "npy 2.0": npy(MATRIX, version=(2, 0)),
    "npy 3.0": npy(MATRIX, version=(3, 0)),
    "big-endian": npy(MATRIX.astype(">i4")),
    "Fortran order": npy(np.asfortranarray(MATRIX)),
    "npz of one array": npz(arr_0=MATRIX),
    "npz among others": npz(labels=np.ones(2), input=MATRIX),
    "compressed npz": npz(np.savez_compressed, input=MATRIX),
    "tensor column": column(tensors()),
    "batches": column(pa.chunked_array([tensors()[:1], tensors()[:0], tensors()[1:]])),
    "FixedSizeList": column(tensors().storage),
    "lz4": column(tensors(), compression="lz4"),
    "zstd file": column(tensors(), file=True, compression="zstd"),
    "Feather": written(lambda file: feather.write_feather(pa.table({"x": tensors()}), file)),
    "Polars file": written(pl.DataFrame({"x": MATRIX}).write_ipc),
    "Polars stream": written(pl.DataFrame({"x": MATRIX}).write_ipc_stream),
    "JSON with a BOM and CRLF": document.replace("\n", "\r\n").encode("utf-8-sig"),
    "JSON in UTF-16": document.encode("utf-16"),
    "flat JSON": '{"input": {"dtype": "int32", "shape": [2, 3], "data": [0, 1, 2.0, "3", 4e0, 5]}}',
}


@pytest.mark.parametrize("saved", SAME_MATRIX)
def test_every_way_to_save_a_matrix_gives_the_same_matrix(http, saved):
    assert_same({"x": read_back(http, SAME_MATRIX[saved])}, {"x": Value(MATRIX)})


@pytest.mark.parametrize("permutation", [[0, 1, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]])
def test_a_permuted_tensor_column(http, permutation):
    stored = np.arange(48, dtype=np.int32).reshape(2, 2, 3, 4)
    body = column(tensors(permutation, (2, 3, 4), stored.reshape(2, -1)))
    meant = stored.transpose(0, *np.add(permutation, 1))
    assert_same({"x": read_back(http, body)}, {"x": Value(meant)})


WORDS = ["b", "", "é\0", "b", "a string of more than twelve bytes"]


@pytest.mark.parametrize(
    "body",
    [
        *(
            column(pa.array(WORDS, kind))
            for kind in (pa.large_string(), pa.string_view(), pa.binary())
        ),
        column(pa.array(WORDS).dictionary_encode()),
        column(pa.chunked_array([WORDS[:2], WORDS[2:]])),
        written(pl.DataFrame({"x": WORDS}, {"x": pl.Categorical}).write_ipc),
        ipc(pa.Table.from_pandas(pd.DataFrame({"x": WORDS}, index=[5, 3, 9, 1, 0]))),
    ],
    ids=["large", "view", "binary", "dictionary", "batches", "Polars", "pandas with row labels"],
)
def test_every_kind_of_string_column(http, body):
    response = http.post("/v1/unique?return_inverse=1", content=body, headers={"accept": JSON})
    found = response.json()
    assert [found["values"]["data"][i] for i in found["inverse"]["data"]] == WORDS


def growing_dictionary(words, batches):
    """Batch i holds word i, and its dictionary comes as an addition to the one before."""
    words = pa.array(words)
    chunks = [
        pa.DictionaryArray.from_arrays([i], words[: len(words) - batches + i + 1])
        for i in range(batches)
    ]
    return column(pa.chunked_array(chunks), emit_dictionary_deltas=True)


def test_a_dictionary_that_grows_or_is_replaced(http):
    replaced = pa.chunked_array([pa.array([word]).dictionary_encode() for word in WORDS])
    for body in (growing_dictionary(WORDS, len(WORDS)), column(replaced)):
        reply = http.post("/v1/unique?consecutive=1", content=body, headers={"accept": JSON})
        assert reply.json()["values"]["data"] == WORDS


def test_batches_share_the_work_on_their_dictionary():
    coded = pa.array([str(i) for i in range(100_000)]).dictionary_encode()
    body = column(pa.chunked_array([coded[i : i + 1] for i in range(200)]))
    allowance = Allowance()
    before = pa.default_memory_pool().total_bytes_allocated()
    read = arrow.decode(np.frombuffer(body, np.uint8), ReadOptions(), allowance)
    allocated = pa.default_memory_pool().total_bytes_allocated() - before
    assert read.data.to_numpy().tolist() == [str(i) for i in range(200)]
    assert max(allocated, allowance.spent) < 5 * len(body)


@pytest.mark.parametrize("dtype", ["S", "<U", ">U"])
def test_fixed_width_strings_keep_an_embedded_nul(http, dtype):
    body = npy(np.array(["b", "a\0c", ""], dtype))
    found = http.post("/v1/unique", content=body, headers={"accept": JSON}).json()
    assert found["values"]["data"] == ["", "a\0c", "b"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"[{2**63 + 1}, {2**63 + 2}, 5]", value([2**63 + 1, 2**63 + 2, 5], "uint64")),
        (f"[{2**60 + 1}, {2**60 + 2}]", value([2**60 + 1, 2**60 + 2])),
        ("[1, 2.5]", value([1, 2.5], "float64")),
        ('[1, "NaN", "-Infinity"]', value([1, np.nan, -np.inf], "float64")),
        ("[true, false]", value([True, False], "bool")),
        ("[]", value([])),
        ("[-0, 1]", value([0, 1])),
        ("[-0, 1.5]", value([-0.0, 1.5], "float64")),
        ('{"dtype": "float32", "data": [-0, 0.1]}', value([-0.0, 0.1], "float32")),
        (
            '{"dtype": "bfloat16", "data": [1.00390625001, -1.01171874999, 1.00390625, 1e-60]}',
            value([1.0078125, -1.0078125, 1, 0], "bfloat16"),
        ),
        (f'{{"dtype": "uint64", "data": ["{2**64 - 1}"]}}', value([2**64 - 1], "uint64")),
    ],
)
def test_json_numbers(http, text, expected):
    assert_same({"x": read_back(http, f'{{"input": {text}}}')}, {"x": expected})


def test_every_finite_half_and_many_floats_survive_json(http):
    patterns = np.random.default_rng(0).integers(2**64, size=20_000, dtype=np.uint64)
    halves = np.arange(2**16, dtype=np.uint16)
    for x in (halves.view("f2"), halves.view(BFLOAT16), patterns.view("f4"), patterns.view("f8")):
        with np.errstate(invalid="ignore"):
            x = Value(x[~np.isnan(x)])
        assert_same({"x": read_back(http, json.dumps({"input": formats.to_json(x)}))}, {"x": x})


def test_bfloat16_is_named_in_the_query(http):
    x = np.array([1.5, -2], BFLOAT16)
    for body in (npy(x), npy(x.view(np.uint16)), npz(input=x), column(x.view(np.uint16))):
        assert_same({"x": read_back(http, body, dtype="bfloat16")}, {"x": Value(x)})


def test_a_true_that_is_not_stored_as_one(http):
    body = npy(np.array([0, 255, 1], np.uint8).view(bool))
    assert np.load(io.BytesIO(http.post("/v1/unique", content=body).content)).tolist() == [
        False,
        True,
    ]


def test_a_column_is_picked_by_name(http):
    body = ipc(pa.table({"a": [1, 2], "user id": [3, 4]}))
    assert read_back(http, body, column="user id").array.tolist() == [3, 4]


def test_a_list_column_is_ragged_unless_it_is_said_to_be_dense(http):
    body = column(pa.array([[1, 2], [3, 4]], pa.list_(pa.int32())))
    query = {"mod_by": 1000, "num_hash": 4}
    dense = formats.read_arrow(
        http.post("/v1/hash", params=query | {"lists": "dense"}, content=body).content
    )
    assert dense["buckets"].array.ravel().tolist() == [722, 407, 337, 395, 603, 590, 386, 901]
    ragged = formats.read_arrow(http.post("/v1/hash", params=query, content=body).content)
    assert (ragged["buckets"].array.shape, ragged["buckets"].lod) == ((4, 4, 1), [[2, 2]])


@pytest.mark.parametrize("content_type", [None, CURL, "application/octet-stream", "text/plain"])
def test_without_a_content_type_the_leading_bytes_tell(http, content_type):
    headers = {"content-type": content_type} if content_type else {}
    bodies = {JSON: '{"input": [1]}', NPY: npy([1]), NPZ: npz(x=[1]), STREAM: column([1])}
    for kind, body in (bodies | {FILE: column([1], file=True)}).items():
        response = http.post("/v1/unique", content=body, headers=headers)
        assert (response.status_code, response.headers["content-type"]) == (200, kind)


@pytest.mark.parametrize(
    ("query", "accept", "expected"),
    [
        ("", "*/*", NPY),
        ("return_counts=true", "*/*", NPZ),
        ("return_counts=True", NPY, NPY),
        ("", f"{JSON};q=0.5, {STREAM}", STREAM),
        ("", f"{JSON}, text/plain, */*", JSON),
        ("", f"{NPY};q=0, application/*", NPZ),
        ("", "text/html,application/xml;q=0.9,*/*;q=0.8", NPY),
    ],
)
def test_accept_picks_the_reply(http, query, accept, expected):
    response = http.post(f"/v1/unique?{query}", content=npy([1]), headers={"accept": accept})
    assert response.headers["content-type"] == expected


def test_a_body_of_unknown_length(http):
    x = np.arange(600_000)
    body = npy(x)
    chunks = (body[at : at + 100_001] for at in range(0, len(body), 100_001))
    assert np.array_equal(np.load(io.BytesIO(http.post("/v1/stack", content=chunks).content)), x)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
@pytest.mark.parametrize("accept", [NPY, NPZ, STREAM, FILE, JSON])
def test_windows_that_stream_out_in_blocks(http, accept, dtype):
    x = np.random.default_rng(0).integers(2, size=(2, 9001)).astype(dtype)
    response = http.post("/v1/unfold?axis=1&size=131", content=npy(x), headers={"accept": accept})
    read = {JSON: formats.read_json, STREAM: formats.read_arrow, FILE: formats.read_arrow}.get(
        accept
    )
    windows = np.lib.stride_tricks.sliding_window_view(x, 131, axis=1)
    reply = read(response.content) if read else formats.read_numpy(response)
    assert_same(reply, {"windows": Value(windows)})


def test_a_tensor_column_has_the_form_that_every_arrow_library_reads(http):
    reply = http.post("/v1/hash?num_hash=2", content=npy([1]), headers={"accept": STREAM}).content
    assert b'{"shape":[2,1]}' in reply
    # Under a name that pyarrow does not know, it shows the storage as it was sent.
    unnamed = reply.replace(b"fixed_shape_tensor", b"fixed_shape_tensoR")
    storage = pa.ipc.open_stream(unnamed).schema.field("buckets").type
    assert storage == pa.list_(pa.field("item", pa.int64(), nullable=False), 2)


@pytest.mark.parametrize("query", ["dim=1", "dimension=1", "axis=-1", "axis=+1&num=None"])
def test_other_spellings_in_the_query(http, query):
    reply = http.post(f"/v1/unstack?{query}", content=npy(MATRIX))
    assert np.load(io.BytesIO(reply.content)).tolist() == MATRIX.T.tolist()
