"""Nulls, bytes, UUIDs, times and decimals, on every transport, format and backend."""

import importlib
import io
import itertools
import json
import tracemalloc
from datetime import UTC, date, datetime
from decimal import Context, Decimal
from uuid import UUID

import grpc
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet

import tensorops_server
from tensorops import InvalidArgumentError, InvalidTypeError, Ragged, Unique
from tensorops.sdk.inputs import to_tensor
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.v1.tensorops_pb2_grpc import TensorOpsStub
from tensorops.wire import codecs
from tensorops.wire.codecs.arrow import writing
from tensorops.wire.codecs.json import to_tensor as from_json
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops_server import cli
from tests.conftest import BACKENDS
from tests.server.test_bad_input import ARGUMENT, FORMAT, TYPE, assert_problem, assert_refused
from tests.support.formats import JSON, NPY, STREAM, ipc, npy, npz

ALL = {"return_inverse": True, "return_counts": True, "return_index": True}
LOW, HIGH = UUID(int=256), UUID(int=2**127)
# By dtype: a lower and a higher value in JSON, and the same in Arrow.
PAIRS = {
    "int64": ([2**60, 2**60 + 1], pa.array([2**60, 2**60 + 1])),
    "bool": ([False, True], pa.array([False, True])),
    "string": (["a", "b"], pa.array(["a", "b"])),
    "bytes": (["AA==", "/wA="], pa.array([b"\0", b"\xff\0"])),
    "uuid": ([str(LOW), str(HIGH)], pa.array([LOW.bytes, HIGH.bytes], pa.uuid())),
    "date": (["1969-12-31", "2025-03-09"], pa.array([date(1969, 12, 31), date(2025, 3, 9)])),
    "timestamp[ns]": (
        ["1969-12-31T23:59:59.999999999", "2001-09-09T01:46:40.000000001"],
        pa.array([-1, 10**18 + 1], pa.timestamp("ns")),
    ),
    "timestamp[s,Asia/Tokyo]": (
        ["1970-01-01T00:00:00Z", "1970-01-01T00:01:01Z"],
        pa.array([0, 61], pa.timestamp("s", "Asia/Tokyo")),
    ),
    "duration[ms]": (["-PT1.5S", "PT10S"], pa.array([-1500, 10_000], pa.duration("ms"))),
}
HOLED = pa.array([1, None, 0, 1])


@pytest.mark.parametrize("dtype", PAIRS)
def test_the_sdk_gives_each_kind_back(each_client, dtype):
    pair = PAIRS[dtype][1]
    values, inverse, counts, indices = each_client.unique(pair.take(HOLED), skip_nulls=True, **ALL)
    assert [each.tolist() for each in (inverse, counts, indices)] == [[1, -1, 0, 1], [1, 2], [2, 0]]
    if "Tokyo" in dtype:
        assert values.equals(pair)
    elif pa.types.is_temporal(pair.type):
        expected = pair.to_numpy(zero_copy_only=False)
        assert (values.dtype, values.tolist()) == (expected.dtype, expected.tolist())
    else:
        assert values.tolist() == pair.to_pylist()
    with pytest.raises(InvalidArgumentError, match=r"null at position 1.*skip_nulls"):
        each_client.unique(pair.take(HOLED))


@pytest.mark.parametrize("dtype", PAIRS)
def test_json_and_arrow_carry_each_kind_either_way(http, dtype):
    (low, high), pair = PAIRS[dtype]
    document = {"input": {"dtype": dtype, "data": [high, None, low, high]}}
    for body in (json.dumps(document), ipc(pa.table({"x": pair.take(HOLED)}))):
        as_json, as_arrow = (
            http.post("/v1/unique?skip_nulls=true", content=body, headers={"accept": kind})
            for kind in (JSON, STREAM)
        )
        assert as_json.json()["values"] == {"dtype": dtype, "shape": [2], "data": [low, high]}
        assert pa.ipc.open_stream(as_arrow.content).read_all()["values"][0].values.equals(pair)


@pytest.mark.parametrize("dtype", ["int64", "bytes", "uuid", "timestamp[ns]"])
def test_a_column_too_large_for_one_message_keeps_its_nulls(client, dtype):
    x = PAIRS[dtype][1].take(HOLED).take(np.arange(80_001) % 4)
    _, inverse = client.unique(x, skip_nulls=True, return_inverse=True)
    assert np.array_equal(inverse, np.resize([1, -1, 0, 1], len(x)))


def test_what_lies_under_a_null_is_not_judged(client):
    offsets, text = pa.py_buffer(np.int32([0, 1, 2])), pa.py_buffer(b"a\xff")
    for kind in (pa.string(), pa.binary()):
        x = pa.Array.from_buffers(kind, 2, [pa.py_buffer(b"\1"), offsets, text])
        assert client.unique(x, skip_nulls=True).values.tolist() == ["a"]


def test_nullable_integers_never_go_through_floats(client):
    column = pd.Series([2**60, 2**60 + 1, None], dtype="Int64")
    for x in (column, column.values, pd.Index(column)):
        values = client.unique(x, skip_nulls=True).values
        assert (values.dtype, values.tolist()) == (np.int64, [2**60, 2**60 + 1])
        with pytest.raises(InvalidArgumentError, match="null at position 2"):
            client.unique(x)


@pytest.mark.parametrize("unit", ["Y", "M", "W", "D", "h", "m", "s", "ns"])
def test_numpy_s_times_keep_their_unit(client, http, unit):
    for x in (np.array([40, -3, 40], f"{kind}8[{unit}]") for kind in "Mm"):
        text = http.post("/v1/unique", content=npy(x), headers={"accept": JSON}).json()["values"]
        reply = http.post("/v1/unique", json={"input": text}, headers={"accept": NPY})
        for values in (client.unique(x).values, np.load(io.BytesIO(reply.content))):
            assert (values.dtype, values.view("i8").tolist()) == (x.dtype, [-3, 40])


def test_binary_is_text_if_it_can_be_and_bytes_if_asked(client, http):
    assert client.unique(pa.array([b"a"])).values.tolist() == ["a"]
    assert client.unique(pa.array([b"a"], pa.binary(1))).values.tolist() == ["a"]
    assert client.unique([b"a"]).values.tolist() == [b"a"]
    for body in (ipc(pa.table({"x": [b"a"]})), npy(np.array([b"a"]))):
        for query, dtype, data in (("", "string", "a"), ("dtype=bytes", "bytes", "YQ==")):
            reply = http.post(f"/v1/unique?{query}", content=body, headers={"accept": JSON})
            assert reply.json()["values"] == {"dtype": dtype, "shape": [1], "data": [data]}


def test_numpy_s_files_carry_nulls_bytes_and_uuids(http):
    def values(body, query):
        return np.load(io.BytesIO(http.post(f"/v1/unique?{query}", content=body).content))

    holed = npz(**{"input": [7, 5, 7], "input.nulls": [False, True, False]})
    assert values(holed, "skip_nulls=true")["values"].tolist() == [7]
    days = np.array(["2025-03-09", "NaT"], "M8[D]")
    assert values(npy(days), "skip_nulls=true").tolist() == [date(2025, 3, 9)]
    assert values(npy(np.array([b"\xff\0a"] * 2)), "dtype=bytes").tolist() == [b"\xff\0a"]
    uuids = npy(np.array([HIGH.bytes, LOW.bytes], "V16"))
    assert values(uuids, "dtype=uuid").tolist() == [LOW.bytes, HIGH.bytes]
    assert_problem(http.post("/v1/unique", content=uuids), TYPE, "dtype=uuid")
    wrong = npz(**{"input": [7, 5], "input.nulls": [True]})
    assert_problem(http.post("/v1/unique", content=wrong), TYPE, "bool of shape (2,)")
    cut = http.post("/v1/unique?dtype=bytes", json={"input": ["AA=="]}, headers={"accept": NPY})
    assert_problem(cut, FORMAT, "Arrow or JSON", 406)


def test_a_stock_grpc_caller_sends_nulls_and_times(server):
    days = {"dtype": "date", "shape": [3], "data": np.int64([9, 0, 4]).tobytes()}
    with grpc.insecure_channel(server.target) as channel:

        def unique(**tensor):
            params = {"skip_nulls": True, "return_inverse": True}
            return TensorOpsStub(channel).Unique(pb.UniqueRequest(input=tensor, params=params))

        reply = unique(**days, nulls=b"\0\1\0")
        assert (reply.values.dtype, reply.values.data) == ("date", np.int64([4, 9]).tobytes())
        assert reply.inverse.data == np.int64([1, -1, 0]).tobytes()
        assert_refused(lambda: unique(**days, nulls=b"\1"), ARGUMENT, "one for each element")
        word = {"shape": [1], "data": np.int64([0, 2]).tobytes() + b"\0\1"}
        assert_refused(lambda: unique(**word, dtype="uuid"), ARGUMENT, "16 bytes")
        assert_refused(lambda: unique(**word, dtype="decimal[20,0]"), ARGUMENT, "shortest")
        assert_refused(lambda: unique(**days | {"dtype": "decimal[0,0]"}), TYPE, "decimal[0,0]")


@pytest.mark.parametrize(
    ("dtype", "text", "count"),
    [
        ("timestamp[s,UTC]", "1970-01-01T01:00:05+01:00", 5),
        ("timestamp[ms,+05:30]", "1969-12-31 23:00-0130", 1_800_000),
        ("timestamp[ms]", "1970-01-01T00:00:00.250000000000", 250),
        ("timestamp[s]", "1970-01-02", 86400),
        ("timestamp[s]", "1970-01-01T00:00:00.5", None),
        ("timestamp[s]", "1970-01-01T00:00:00Z", None),
        ("timestamp[s,UTC]", "1970-01-01T00:00:00", None),
        ("timestamp[ns]", "2300-01-01", None),
        ("timestamp[M]", "1970-02-02", None),
        ("date", "2025-02-30", None),
        ("date", "today", None),
        ("date", 5, None),
        ("duration[s]", "P1DT2H3M4S", 93784),
        ("duration[M]", "-P1Y2M", -14),
        ("duration[s]", "P1M", None),
        ("duration[s]", "P", None),
        ("bytes", "a b", None),
        ("uuid", "1234", None),
        ("decimal[5,2]", "-12.5", -1250),
        ("decimal[5,2]", 7, 700),
        ("decimal[5,2]", "1.234", None),
        ("decimal[5,2]", "1000", None),
        ("decimal[5,2]", 1.5, None),
    ],
)
def test_text_is_read_exactly_or_refused(dtype, text, count):
    document = {"dtype": dtype, "data": [None, text]}
    if count is None:
        with pytest.raises(InvalidTypeError, match="element 1 is not"):
            from_json(document, ReadOptions())
    else:
        assert from_json(document, ReadOptions()).data[1] == count


@pytest.mark.parametrize(
    "kind", [pa.decimal32(9, 2), pa.decimal128(18, 0), pa.decimal128(19, 4), pa.decimal256(76, 3)]
)
@settings(max_examples=25)
@given(data=st.data())
def test_decimals_are_held_as_the_hashes_want_them(kind, data):
    most = 10**kind.precision - 1
    drawn = data.draw(st.lists(st.integers(-most, most), max_size=5))
    unscaled = [*drawn, 0, -1, 127, 128, -128, -129, most, -most]
    cells = [Decimal(number).scaleb(-kind.scale, Context(99)) for number in unscaled]
    dtype = f"decimal[{kind.precision},{kind.scale}]"
    in_json = from_json({"dtype": dtype, "data": [*map(str, cells), None]}, ReadOptions())
    for x in (to_tensor(pa.array([None, *cells, None], kind)[1:]), in_json):
        assert (x.dtype, writing.to_array(x).to_pylist()) == (dtype, [*cells, None])
        if kind.precision <= 18:
            assert x.data[:-1].tolist() == unscaled
        else:
            sizes = [max(number, ~number).bit_length() // 8 + 1 for number in unscaled]
            shortest = [
                n.to_bytes(size, signed=True) for n, size in zip(unscaled, sizes, strict=True)
            ]
            assert x.data.to_bytes()[:-1] == shortest


def test_a_step_refuses_by_name_what_it_does_not_take(client):
    for x, says in (
        ([b"a"], "bytes"),
        ([LOW], "uuid"),
        ([datetime.now(UTC)], r"timestamp\[us,UTC\]"),
    ):
        for call in (client.unstack, client.hash, client.log):
            with pytest.raises(InvalidTypeError, match=f"the input is {says}"):
                call(x)
    with pytest.raises(InvalidTypeError, match="the input is bytes"):
        client.unfold([b"a"], 0, 1)
    with pytest.raises(InvalidTypeError, match=r"the input is decimal\[2,1\]"):
        client.unique(pa.array([Decimal("1.5")]))
    with pytest.raises(InvalidArgumentError, match="put fill_null before it"):
        client.unfold(pa.array([1, None]), 0, 1)


@pytest.mark.parametrize("dtype", ["int16", "float32", "M8[s]", "T"])
@settings(max_examples=40)
@given(data=st.data())
def test_skipping_nulls_is_unique_of_the_rest(backend, dtype, data):
    ops = tensorops_server.embedded(**BACKENDS[backend])
    cell = st.none() | st.integers(0, 2) | st.integers(0, 2)
    lengths = data.draw(st.lists(st.integers(0, 3), min_size=1, max_size=3))
    rows = [[data.draw(cell), data.draw(cell)] for _ in range(sum(lengths))]
    by_row, in_order, apart = (data.draw(st.booleans()) for _ in range(3))

    width = 1 if by_row else 2
    items = [tuple(row) for row in rows] if by_row else [(each,) for row in rows for each in row]
    owners = np.repeat(np.arange(len(lengths)) * apart, np.multiply(lengths, width)).tolist()
    keys = [None if None in item else (at, item) for at, item in zip(owners, items, strict=True)]
    distinct = list(dict.fromkeys(filter(None, keys)))
    distinct = sorted(distinct) if in_order else distinct

    cells = (
        np.array([[each or 0 for each in row] for row in rows], int).reshape(-1, 2).astype(dtype)
    )
    x = Ragged(np.ma.array(cells, mask=[[c is None for c in row] for row in rows]), [lengths])
    params = {"axis": 0 if by_row else None, "sorted": in_order, "per_sequence": apart}
    found = ops.unique(x, skip_nulls=True, **params, **ALL)
    values, inverse, counts, indices = (getattr(each, "values", each) for each in found)
    assert values.astype(int).ravel().tolist() == [each for _, item in distinct for each in item]
    assert inverse.ravel().tolist() == [-1 if key is None else distinct.index(key) for key in keys]
    assert counts.tolist() == [keys.count(key) for key in distinct]
    assert indices.tolist() == [keys.index(key) for key in distinct]
    if apart:
        assert found.values.lod == [
            [[at for at, _ in distinct].count(i) for i in range(len(lengths))]
        ]


def test_neighbours_meet_across_a_null(each_client):
    found = each_client.unique([5, None, 5, 3], skip_nulls=True, consecutive=True, **ALL)
    assert [each.tolist() for each in found] == [[5, 3], [0, -1, 0, 1], [2, 1], [0, 3]]


def test_javascript_gets_every_digit(http):
    body = {"input": [[2**63 + 1, 2**63]], "return_inverse": True, "index_dtype": "int32"}
    reply = http.post("/v1/unique?int64=string", json=body).json()
    assert reply["values"] == {
        "dtype": "uint64",
        "shape": [2],
        "data": [str(2**63), str(2**63 + 1)],
    }
    assert reply["inverse"]["data"] == [[1, 0]]
    again = http.post("/v1/unique", json={"input": reply["values"]}).json()
    assert again["values"]["data"] == [2**63, 2**63 + 1]
    assert_problem(http.post("/v1/unique?int64=text", json=body), ARGUMENT, "int64='text'")


def test_kserve_callers_send_any_bytes_and_nulls(server, transport):
    stock = importlib.import_module(f"tritonclient.{'http' if transport == 'rest' else 'grpc'}")
    inputs = [stock.InferInput("input", [3], "BYTES"), stock.InferInput("input.nulls", [3], "BOOL")]
    inputs[0].set_data_from_numpy(np.array([b"\xff\0", b"x", b"a"], object))
    inputs[1].set_data_from_numpy(np.array([False, True, False]))
    with stock.InferenceServerClient(server.url(transport).partition("://")[2]) as caller:
        reply = caller.infer("unique", inputs, parameters={"skip_nulls": True})
        assert reply.as_numpy("values").tolist() == [b"a", b"\xff\0"]


def damaged(array, old, new):
    body = ipc(pa.table({"x": array}))
    assert body.count(np.int32(old).tobytes()) == 1
    return body.replace(np.int32(old).tobytes(), np.int32(new).tobytes())


RUNS = pa.RunEndEncodedArray.from_arrays(pa.array([3, 5, 9], "int32"), [1, 2, 3])
VIEWS = pa.ListViewArray.from_arrays([2, 5, 3], [1, 1, 1], pa.array(range(6), "int8"))
WORDS = pa.DictionaryArray.from_arrays(pa.array([2, 1, 2], "int32"), ["a", "b", "c"])
LONG = pa.array(["a" * 2**20])


@pytest.mark.parametrize(
    ("body", "code", "says"),
    [
        (damaged(RUNS, [3, 5, 9], [5, 3, 9]), ARGUMENT, "malformed"),
        (damaged(RUNS, [3, 5, 9], [3, 5, 8]), ARGUMENT, "malformed"),
        (damaged(VIEWS, [2, 5, 3], [2, 6, 3]), ARGUMENT, "malformed"),
        (damaged(VIEWS, [2, 5, 3], [2, -1, 3]), ARGUMENT, "malformed"),
        (damaged(pa.array(["a" * 5, "b", "c"]), [0, 5, 6, 7], [0, 9, 6, 7]), ARGUMENT, "malformed"),
        (damaged(WORDS, [2, 1, 2], [2, -1, 2]), ARGUMENT, "malformed"),
        (ipc(pa.table({"x": pa.array([1], pa.date64())})), ARGUMENT, "timestamp[ms]"),
        (
            ipc(pa.table({"x": pa.RunEndEncodedArray.from_arrays([2**31 - 1], [1])})),
            "too_large",
            "limit",
        ),
        (
            ipc(pa.table({"x": pa.RunEndEncodedArray.from_arrays([2**16], LONG)})),
            "too_large",
            "limit",
        ),
        (
            ipc(pa.table({"x": pa.ListViewArray.from_arrays([0] * 2**16, [1] * 2**16, LONG)})),
            "too_large",
            "limit",
        ),
    ],
    ids=itertools.count(),
)
def test_a_layout_that_is_broken_or_expands_too_far(http, body, code, says):
    assert_problem(http.post("/v1/unique", content=body), code, says)


def test_the_command_finds_the_column_that_is_meant(tmp_path, capsys):
    def values(name, *flags):
        cli.main(["unique", str(tmp_path / name), *flags, "-o", str(out := tmp_path / "out.json")])
        return json.loads(out.read_text())["values"]["data"]

    parquet.write_table(pa.table({"a": [{"b": 1, "c": 3}], "a.b": [2]}), tmp_path / "dot.parquet")
    assert values("dot.parquet", "--column", "a.b") == [2]
    assert values("dot.parquet", "--column", "a.c") == [3]
    frame = pd.DataFrame({"day": [date(2025, 3, 9), None]}, pd.Index([7, 8], name="user"))
    frame.to_parquet(tmp_path / "indexed.parquet")
    feather.write_feather(frame, tmp_path / "indexed.feather")
    for name in ("indexed.parquet", "indexed.feather"):
        assert values(name, "--skip-nulls") == ["2025-03-09"]
        assert values(name, "--column", "user") == [7, 8]
    cli.main(["unique", str(tmp_path / "indexed.parquet"), "--skip-nulls"])
    assert "2025-03-09" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", ["bytes", "uuid", "date", "timestamp[ns]"])
def test_the_command_reads_what_it_wrote(tmp_path, dtype):
    data, pair = PAIRS[dtype]
    parquet.write_table(pa.table({"x": pair}), tmp_path / "0.parquet")
    names = ["0.parquet", "1.parquet", "2.arrow", "3.json", "4.json"]
    for source, target in itertools.pairwise(names):
        cli.main(["unique", str(tmp_path / source), "-o", str(tmp_path / target)])
    assert json.loads((tmp_path / "4.json").read_text())["values"]["data"] == data


@pytest.mark.parametrize("shape", [(300,), (2, 150), (150, 1, 2)])
def test_a_json_reply_of_long_texts_comes_in_small_blocks(shape):
    texts = np.array([f'{i}😀"' + "a" * 10_000 for i in range(299)] + ["用" * 2**20], object)
    reply = codecs.encode(JSON, Unique(), {"values": to_tensor(texts.reshape(shape))})
    blocks = list(reply)
    assert max(map(len, blocks)) < 2**19
    assert json.loads(b"".join(blocks))["values"]["data"] == texts.reshape(shape).tolist()


def test_long_bytes_are_one_base64_string():
    x = to_tensor([data := np.random.default_rng(0).bytes(2**20)])
    document = json.loads(codecs.encode(JSON, Unique(), {"values": x}).read())
    assert from_json(document["values"], ReadOptions()).data.to_bytes() == [data]


def bodies():
    count = 200_000
    ids = np.random.default_rng(0).integers(1000, size=count)
    numbers = pa.array(ids, mask=ids < 100)
    words = pa.array(np.char.zfill(ids.astype(str), 20), mask=ids < 100)
    columns = {
        "chunks": pa.chunked_array([numbers[:9], numbers[9:]]),
        "text": words,
        "chunks of text": pa.chunked_array([words[:9], words[9:]]),
        "views": words.cast(pa.string_view()),
        "dictionary": words.dictionary_encode(),
        "runs": pa.RunEndEncodedArray.from_arrays(np.arange(1, 1001) * 200, words[:1000]),
        "lists": pa.ListArray.from_arrays(np.arange(0, count + 1, 2), numbers),
        "list views": pa.ListViewArray.from_arrays(ids, np.full(count, 3), numbers),
        "dates": numbers.cast(pa.int32()).cast(pa.date32()),
        "decimals": numbers.cast(pa.decimal128(30, 2)),
    }
    yield from ((name, STREAM, ipc(pa.table({"x": x}))) for name, x in columns.items())
    for dtype in ("U20", "S20", ">i8"):
        yield dtype, NPY, npy(np.char.zfill(ids.astype(str), 20).astype(dtype))


def test_a_decoder_asks_for_about_what_it_takes():
    for name, kind, body in bodies():
        allowance, before = Allowance(limit=2**40), pa.default_memory_pool()
        pool = pa.proxy_memory_pool(before)
        pa.set_memory_pool(pool)
        tracemalloc.start()
        try:
            x = codecs.BINARY_DECODERS[kind](np.frombuffer(body, "u1"), ReadOptions(), allowance)
            getattr(x.data, "offsets", None)  # They are widened when they are first used.
            del x  # It must not outlive its pool.
            taken = tracemalloc.get_traced_memory()[1] + pool.max_memory()
        finally:
            tracemalloc.stop()
            pa.set_memory_pool(before)
        assert 0.9 * taken <= allowance.spent <= 2.5 * taken, name
