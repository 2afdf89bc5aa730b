"""Each way for a request to be malformed gets a 4xx or its gRPC code, and the cause."""

import itertools
import json
import pickle
import zipfile

import grpc
import httpx
import numpy as np
import pyarrow as pa
import pytest

import tensorops
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.v1.tensorops_pb2_grpc import TensorOpsStub
from tests.server.test_formats import CURL, column, written
from tests.support.callers import RefusedError, rich_status
from tests.support.formats import JSON, NPY, NPZ, STREAM, ipc, npy, npz, read_numpy
from tests.support.server import Server
from tests.support.stalls import head, raw_http
from tests.support.values import BFLOAT16

IDS = np.arange(10)
ARGUMENT, TYPE, FORMAT = "invalid_argument", "invalid_type", "unsupported_format"
STATUS = {ARGUMENT: 400, TYPE: 400, FORMAT: 415, "too_large": 413}


def header(shape, descr="'<i8'"):
    text = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text


def tensor(**fields):
    return json.dumps({"input": fields})


def bzipped(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("input.npy", npy(IDS))


def falling(body):
    return body.replace(np.int32([0, 5, 6, 7]).tobytes(), np.int32([0, 6, 5, 7]).tobytes())


BODIES = {
    "empty": (b"", ARGUMENT, "empty"),
    "CSV": (b"1,2,3", FORMAT, NPY),
    "a pickle": (pickle.dumps(IDS), FORMAT, NPY),
    "truncated npy": (npy(IDS)[:-1], ARGUMENT, "truncated"),
    "npy cut in its header": (npy(IDS)[:40], ARGUMENT, "truncated"),
    "padded npy": (npy(IDS) + b"\0", ARGUMENT, "padded"),
    "npy shape past its bytes": (header((10**12,)) + bytes(8), ARGUMENT, "shape"),
    "negative npy shape": (header((-1,)), ARGUMENT, "shape"),
    "vast empty npy shape": (header((2**62, 2**62, 0)), "too_large", "shape"),
    "rank 33": (header((1,) * 33) + bytes(8), ARGUMENT, "rank 33"),
    "code in a header": (header("__import__('os')"), ARGUMENT, "header"),
    "npy version": (b"\x93NUMPY\4\0" + bytes(20), ARGUMENT, "version"),
    "pickled npy": (npy(np.array([{}]), allow_pickle=True), TYPE, "pickled"),
    "records": (npy(np.zeros(2, "i4,f4")), TYPE, "dtype"),
    "times in steps of two seconds": (npy(np.zeros(2, "M8[2s]")), TYPE, "datetime64"),
    "bare V2": (npy(np.ones(2, BFLOAT16)), TYPE, "dtype=bfloat16"),
    "bytes that are no UTF-8": (npy(np.array([b"\xff"])), ARGUMENT, "UTF-8"),
    "no code point": (header((1,), "'<U1'") + b"\xff" * 4, ARGUMENT, "Unicode"),
    "truncated npz": (npz(input=IDS)[:-9], ARGUMENT, "truncated"),
    "padded npz": (npz(input=IDS) + b"\0", ARGUMENT, "padded"),
    "npz of several": (npz(a=IDS, b=IDS), ARGUMENT, "'a', 'b'"),
    "npz by bzip2": (written(bzipped), ARGUMENT, "deflated"),
    "npz lod that skips a level": (npz(**{"input": IDS, "input.lod1": [10]}), ARGUMENT, "lod"),
    "npz lod of floats": (npz(**{"input": IDS, "input.lod0": [10.0]}), TYPE, "lod[0]"),
    "Arrow cut between batches": (column(IDS)[:-8], ARGUMENT, "truncated"),
    "Arrow cut in a batch": (column(IDS)[:-20], ARGUMENT, "truncated"),
    "padded Arrow": (column(IDS) + bytes(8), ARGUMENT, "padded"),
    "truncated Arrow file": (column(IDS, file=True)[:-1], ARGUMENT, "truncated"),
    "Arrow null": (column([2**60 + 1, None]), ARGUMENT, "null at position 1"),
    "Arrow null row": (column(pa.array([[1], None], pa.list_(pa.int8(), 1))), ARGUMENT, "null"),
    "Arrow null in a list": (column([[1], [None]]), ARGUMENT, "null"),
    "Arrow null in a dictionary": (
        column(pa.DictionaryArray.from_arrays([0, 1], ["a", None])),
        ARGUMENT,
        "null",
    ),
    "Arrow index past its dictionary": (
        column(pa.DictionaryArray.from_arrays([0, 7], ["a"], safe=False)),
        ARGUMENT,
        "malformed",
    ),
    "Arrow list offsets that fall": (falling(column([[1] * 5, [2], [3]])), ARGUMENT, "malformed"),
    "Arrow text offsets that fall": (falling(column(["a" * 5, "b", "c"])), ARGUMENT, "malformed"),
    "Arrow text that is no UTF-8": (column(pa.array([b"\xff"]).view(pa.string())), ARGUMENT, "UTF"),
    "Arrow columns": (ipc(pa.table({"a": [1], "b": [2]})), ARGUMENT, "column="),
    "Arrow structs": (column([{"a": 1}]), TYPE, "struct"),
    "JSON syntax": ('{"input": [1,]}', ARGUMENT, "line 1"),
    "JSON with more behind it": ('{"input": [1]} x', ARGUMENT, "Extra data"),
    "JSON without input": ("[1, 2]", ARGUMENT, '"input"'),
    "JSON key twice": ('{"input": [1], "input": [2]}', ARGUMENT, "twice"),
    "JSON bare NaN": ('{"input": [NaN]}', ARGUMENT, '"NaN"'),
    "JSON too deep": ('{"input": ' + "[" * 99_999, ARGUMENT, "nested"),
    "JSON parameter too deep": (
        '{"input": [1], "axis": ' + "[" * 600 + "]" * 600 + "}" + " " * 600_000,
        ARGUMENT,
        "nested",
    ),
    "JSON no tensor": ('{"input": "abc"}', TYPE, "no tensor"),
    "JSON null": ('{"input": [1, null]}', TYPE, "element 1 is null"),
    "JSON mixed": ('{"input": [1, "a"]}', TYPE, "mix"),
    "JSON uneven": ('{"input": [[1], [2, 3]]}', ARGUMENT, "lod"),
    "JSON lone surrogate": ('{"input": ["\\ud800"]}', ARGUMENT, "UTF-8"),
    "JSON past float64": ('{"input": [1e999]}', ARGUMENT, "out of range"),
    "JSON past uint64": (tensor(data=[2**64]), ARGUMENT, "out of range"),
    "JSON with no common integer type": (tensor(data=[2**63, -1]), ARGUMENT, "out of range"),
    "JSON digit lost": (tensor(data=[2**53 + 1, 0.5]), ARGUMENT, "lose digits"),
    "JSON past int8": (tensor(dtype="int8", data=[0, 128]), ARGUMENT, "element 1"),
    "JSON past float16": (tensor(dtype="float16", data=[70000]), ARGUMENT, "float16"),
    "JSON fraction": (tensor(dtype="int64", data=[1.5]), TYPE, "int64"),
    "JSON dtype": (tensor(dtype="int", data=[1]), TYPE, "dtype='int'"),
    "JSON shape": (tensor(shape=[2, 2], data=[1, 2, 3]), ARGUMENT, "disagrees"),
    "JSON transposed shape": (tensor(shape=[2, 1], data=[[1, 2]]), ARGUMENT, "disagrees"),
    "JSON field": (tensor(data=[1], type="int8"), ARGUMENT, "'type'"),
    "lod too short": (tensor(data=[1, 2], lod=[[1]]), ARGUMENT, "sums to 1"),
    "lod of offsets": (tensor(data=[1, 2], lod=[[0, 1, 2]]), ARGUMENT, "not offsets"),
    "lod negative": (tensor(data=[1, 2], lod=[[3, -1]]), ARGUMENT, "negative"),
    "lod that wraps": (tensor(data=[1, 2], lod=[[2**63 - 1] * 2 + [4]]), ARGUMENT, "sums to"),
    "lod flat": (tensor(data=[1, 2], lod=[1, 1]), TYPE, "[[2, 6]]"),
    "lod outer level": (tensor(data=[1, 2], lod=[[3], [1, 1]]), ARGUMENT, "lod[0]"),
}


def assert_problem(response, code, mentions, status=None):
    problem = response.json()
    assert response.headers["content-type"] == "application/problem+json"
    assert (response.status_code, problem["code"]) == (status or STATUS[code], code), problem
    assert mentions in problem["detail"]


@pytest.mark.parametrize("fault", BODIES)
def test_a_malformed_body(http, fault):
    body, code, mentions = BODIES[fault]
    response = http.post("/v1/unique", content=body)
    assert_problem(response, code, mentions)
    assert response.json()["detail"].startswith("unique: ")
    assert http.post("/v1/unique", json={"input": [2, 2]}).json()["values"]["data"] == [2]


@pytest.mark.parametrize(
    ("target", "code", "mentions"),
    [
        ("hash?hash_size=1024.5", TYPE, "1024.5"),
        ("hash?num_hash=2.5", TYPE, "num_hash=2.5"),
        ("hash?num_hash=true", TYPE, "num_hash"),
        ("hash?mod_by=", TYPE, "mod_by=''"),
        (f"hash?mod_by={2**63}", ARGUMENT, "mod_by"),
        ("hash?mod_by=5&hash_size=5", ARGUMENT, "mod_by and hash_size"),
        ("hash?mod_by=5&mod_by=5", ARGUMENT, "twice"),
        ("hash?axis=0", ARGUMENT, "unknown parameter 'axis'"),
        ("hash?self=0", ARGUMENT, "unknown parameter 'self'"),
        ("hash?%0A%FF=0", ARGUMENT, "unknown parameter '\\n"),
        ("unfold?axis=0&sise=2", ARGUMENT, "'sise'"),
        ("unique?sorted=maybe", TYPE, "sorted='maybe'"),
        ("unique?dtype=float64", TYPE, "int64"),
        ("unique?column=a", ARGUMENT, "Arrow"),
        ("unique?lists=flat", ARGUMENT, "lists='flat'"),
        ("pipeline?steps=[", ARGUMENT, "steps"),
        ("pipeline?steps=[]", ARGUMENT, "1 to 16"),
        ("pipeline?steps=3", TYPE, "list"),
        ('pipeline?steps=[{"op":"pipeline"}]', ARGUMENT, "steps[0]"),
        ('pipeline?steps=[{"op":"unique"},{"op":"hash","mod_by":1.5}]', TYPE, "steps[1]: hash"),
    ],
)
def test_a_bad_parameter(http, target, code, mentions):
    assert_problem(http.post(f"/v1/{target}", content=npy(IDS)), code, mentions)


def test_a_parameter_in_both_places(http):
    response = http.post("/v1/hash?mod_by=5", json={"input": [1], "mod_by": 5})
    assert_problem(response, ARGUMENT, "both")


def test_a_parameter_name_that_is_no_text(http):
    assert_problem(
        http.post("/v1/hash", content='{"input": [1], "\\ud800": 1}'), ARGUMENT, "unknown"
    )


def test_unequal_lists_are_not_dense(http):
    response = http.post("/v1/hash?lists=dense", content=column([[1, 2], [3]]))
    assert_problem(response, ARGUMENT, "list 1 has 1")


def test_a_npy_that_curl_mangled(http):
    body = npy(IDS).replace(b"\n", b"").replace(b"\0", b"")
    response = http.post("/v1/unique", content=body, headers={"content-type": CURL})
    assert_problem(response, ARGUMENT, "--data-binary")


@pytest.mark.parametrize(
    ("headers", "code", "status", "mentions"),
    [
        ({"content-type": "text/csv"}, FORMAT, 415, "text/csv"),
        ({"content-encoding": "gzip"}, FORMAT, 415, "gzip"),
        ({"accept": "text/csv"}, FORMAT, 406, "text/csv"),
        ({"content-type": STREAM}, ARGUMENT, 400, "Arrow"),
        ({"content-type": JSON}, ARGUMENT, 400, "JSON"),
        ({"tensorops-timeout": "soon"}, ARGUMENT, 400, "seconds"),
    ],
)
def test_a_bad_header(http, headers, code, status, mentions):
    assert_problem(
        http.post("/v1/unique", content=npy(IDS), headers=headers), code, mentions, status
    )


def test_a_reply_that_its_format_cannot_hold(http):
    response = http.post("/v1/unique", json={"input": ["a\0"]}, headers={"accept": NPY})
    assert_problem(response, FORMAT, "Arrow or JSON", 406)
    response = http.post("/v1/stack", content=header((2**40, 0)), headers={"accept": JSON})
    assert_problem(response, FORMAT, ".npy", 406)


@pytest.mark.parametrize("dtype", ["int64", "string"])
def test_a_vast_empty_tensor_takes_no_time_per_row(each_server, dtype):
    calls = [("hash", {}), ("hash_bucket", {"mod_by": 3, "scheme": "tensorflow"}), ("unique", {})]
    for axis in range(3):
        calls += [
            ("unique", {"axis": axis, "return_inverse": True}),
            ("unique", {"axis": axis, "consecutive": True}),
            ("unstack", {"axis": axis}),
            ("stack", {"axis": axis}),
            ("unfold", {"axis": axis, "size": 1}),
            ("fold", {"axis": axis, "length": 2}),
        ]
    with httpx.Client(base_url=each_server.http, timeout=60) as http:

        def post(shape, op, params, accept):
            body = {"input": {"dtype": dtype, "shape": shape, "data": []}, **params}
            return http.post(f"/v1/{op}", json=body, headers={"accept": accept})

        for shape, (op, params), accept in itertools.product(
            itertools.permutations([2**44, 2, 0]), calls, [NPZ, STREAM, JSON]
        ):
            assert post(shape, op, params, accept).status_code < 500, (shape, op, params, accept)
        reply = read_numpy(post([2**44, 2, 0], "unique", {"axis": 1, "return_counts": True}, NPZ))
    assert reply["values"].array.shape == (2**44, 1, 0)
    assert reply["counts"].array.tolist() == [2]


def test_strings_that_npy_would_pad_past_the_reply_limit(http):
    body = column([*map(str, range(20_000)), "x" * 100_000])
    assert_problem(
        http.post("/v1/unique", content=body, headers={"accept": NPY}), "too_large", "Arrow"
    )


def test_an_unknown_route(http):
    assert_problem(http.post("/v1/sort"), ARGUMENT, "/docs", 404)
    assert_problem(http.get("/v1/unique"), ARGUMENT, "POST", 405)


def test_a_body_past_a_default_limit_is_refused_before_it_is_sent(server):
    for length, kind in ((2**31 + 1, NPY), (2**26 + 1, JSON)):
        with raw_http(server, head("/v1/unique", length, **{"content-type": kind})) as connection:
            assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_request_head_without_end(server):
    with raw_http(server, b"POST /v1/unique HTTP/1.1\r\nx: " + b"a" * (513 << 10)) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 400")


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.target) as channel:
        yield TensorOpsStub(channel)


def assert_refused(call, code, mentions):
    with pytest.raises(RefusedError) as refusal, rich_status():
        call()
    assert refusal.value.code == code
    assert mentions in str(refusal.value)


ONE = {"dtype": "int64", "shape": [1], "data": bytes(8)}
WORD = {"dtype": "string", "shape": [1]}


@pytest.mark.parametrize(
    ("fields", "code", "mentions"),
    [
        (None, ARGUMENT, "input is required"),
        (ONE | {"data": bytes(7)}, ARGUMENT, "truncated"),
        (ONE | {"data": bytes(9)}, ARGUMENT, "padded"),
        (ONE | {"shape": [-1]}, ARGUMENT, "shape"),
        (ONE | {"dtype": "long"}, TYPE, "'long'"),
        (ONE | {"lod": [{"lengths": [2]}]}, ARGUMENT, "lod[0]"),
        (WORD | {"data": np.array([0, 5]).tobytes() + b"a"}, ARGUMENT, "offsets"),
        (WORD | {"data": np.array([0, 1]).tobytes() + b"\xff"}, ARGUMENT, "UTF-8"),
        ({"arrow": {}, "data": column([1, None])}, ARGUMENT, "null"),
        ({"arrow": {}, "data": b""}, ARGUMENT, "truncated"),
    ],
)
def test_a_malformed_tensor_message(stub, fields, code, mentions):
    assert_refused(lambda: stub.Unique(pb.UniqueRequest(input=fields)), code, mentions)


def test_a_message_that_is_no_protobuf_or_has_an_unknown_parameter(server, stub):
    with grpc.insecure_channel(server.target) as channel:
        raw = channel.unary_unary("/tensorops.v1.TensorOps/Hash")
        assert_refused(lambda: raw(b"\xff\xff"), ARGUMENT, "HashRequest")
    request = pb.HashRequest(input=ONE, params=pb.HashParams.FromString(b"\x78\x01"))
    assert_refused(lambda: stub.Hash(request), ARGUMENT, "unknown parameter")


def test_a_message_whose_fields_would_expand(stub):
    request = pb.HashRequest(input=ONE | {"lod": [{"lengths": [0] * 5_000_000}]})
    assert_refused(lambda: stub.Hash(request), "too_large", "Run")


def test_a_unary_reply_past_the_message_limit(stub):
    request = pb.HashRequest(input=ONE, params={"num_hash": 2**26})
    assert_refused(lambda: stub.Hash(request), "too_large", "Run")


@pytest.mark.parametrize(
    "path",
    [
        "/grpc.health.v1.Health/Check",
        "/tensorops.v1.TensorOps/Info",
        "/inference.GRPCInferenceService/ModelReady",
        "/inference.GRPCInferenceService/ModelConfig",
    ],
)
def test_an_rpc_that_computes_nothing_checks_its_message_too(server, path):
    with grpc.insecure_channel(server.target) as channel:
        call = channel.stream_unary(path)
        assert_refused(lambda: call(iter([b"\xff\xff"])), ARGUMENT, "not a valid")
        assert_refused(lambda: call(iter([])), ARGUMENT, "no request")
        assert_refused(lambda: call(iter([bytes(2**20)])), "too_large", "65536")


def opening(**changes):
    about = {"name": "input", "dtype": "int64", "shape": [1], "byte_size": 8} | changes
    return {"header": {"op": {"hash": {}}, "tensors": [about]}}


@pytest.mark.parametrize(
    ("parts", "code", "mentions"),
    [
        ([], ARGUMENT, "no request"),
        ([{"chunk": bytes(8)}], ARGUMENT, "header"),
        ([{"header": {}}], ARGUMENT, "no op"),
        ([opening(), opening()], ARGUMENT, "first message"),
        ([opening(name="x")], ARGUMENT, "'x'"),
        ([opening(), {"chunk": bytes(7)}], ARGUMENT, "truncated"),
        ([opening(), {"chunk": bytes(8)}, {"chunk": b"1"}], ARGUMENT, "padded"),
        ([opening(shape=[2]), {"chunk": bytes(8)}], ARGUMENT, "shape"),
        ([opening(byte_size=2**31 + 1)], "too_large", "limit"),
    ],
)
def test_a_malformed_stream(stub, parts, code, mentions):
    assert_refused(lambda: list(stub.Run(pb.RunRequest(**part) for part in parts)), code, mentions)


@pytest.fixture(scope="module")
def limited():
    with Server(max_request_bytes="1MiB", max_json_bytes="1KiB", max_reply_bytes="2MiB") as server:
        yield server


def test_limits_can_be_set(limited, transport):
    with tensorops.Client(limited.url(transport)) as ops:
        assert ops.info()["limits"]["max_request_bytes"] == 2**20
        assert ops.unique(np.zeros(2**19, np.uint8)).values.tolist() == [0]
        with pytest.raises(tensorops.TooLargeError, match="1048576"):
            ops.unique(np.zeros(2**24, np.uint8))
        with pytest.raises(tensorops.TooLargeError, match="2097152"):
            ops.unfold(np.zeros(2000), 0, 1000)


ZEROS, LONG = np.zeros(2**18, np.int64), pa.array(["x" * 2000])
_, VIEW, TEXT = pa.array(LONG.to_pylist(), pa.string_view()).buffers()
SHARED_VIEWS = [None, pa.py_buffer(VIEW.to_pybytes()[:16] * 1000), TEXT]
EXPANDING = {
    "npz": npz(np.savez_compressed, input=ZEROS),
    "Arrow stream": column(ZEROS, compression="zstd"),
    "Arrow file": column(ZEROS, file=True, compression="lz4"),
    "dictionary": column(pa.DictionaryArray.from_arrays(np.zeros(1000, np.int8), LONG)),
    "dictionary deltas": column(
        pa.chunked_array(
            pa.DictionaryArray.from_arrays([0, end], pa.array(["x" * 40_000, *"y" * end]))
            for end in range(30)
        ),
        emit_dictionary_deltas=True,
    ),
    "string views": column(pa.Array.from_buffers(pa.string_view(), 1000, SHARED_VIEWS)),
    "JSON": json.dumps({"input": [0] * 1000}).encode(),
}


@pytest.mark.parametrize("kind", EXPANDING)
def test_a_small_body_that_expands_past_the_limit(limited, kind):
    assert len(EXPANDING[kind]) < 2**16
    response = httpx.post(f"{limited.http}/v1/unique", content=EXPANDING[kind])
    assert_problem(response, "too_large", "limit")


def test_a_body_of_unknown_length_stops_at_the_limit(limited):
    response = httpx.post(f"{limited.http}/v1/unique", content=iter([npy(ZEROS)]))
    assert_problem(response, "too_large", "limit")
