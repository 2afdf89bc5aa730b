"""A table in one call: every way to hold one, to send one and to get it wrong."""

import asyncio
import io
import json
import pickle

import farmhash
import grpc
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import tensorops
import tensorops_server
from tensorops import Feature, HashBucket, Ragged, Unfold, Unique
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.v1.tensorops_pb2_grpc import TensorOpsStub

ARROW = "application/vnd.apache.arrow.stream"
USERS, ITEMS = ["ann", "bo", "ann", "用"], [30, 2**60 + 1, 30, -4]
BUCKET = {"op": "hash_bucket", "mod_by": 1000, "scheme": "tensorflow"}
FIRST_SEEN = {"op": "unique", "sorted": False, "return_inverse": True}
FEATURES = {
    "user": {"columns": ["user_id"], "steps": [BUCKET]},
    "item": {"columns": ["item_id"], "steps": [FIRST_SEEN]},
}


def buckets(values, mod_by=1000):
    return [farmhash.fingerprint64(str(value)) % mod_by for value in values]


EXPECTED = {
    "user.buckets": buckets(USERS),
    "item.values": [30, 2**60 + 1, -4],
    "item.inverse": [0, 1, 0, 2],
}


def flat(out):
    values, inverse = out["item"]
    arrays = {"user.buckets": out["user"], "item.values": values, "item.inverse": inverse}
    return {name: array.tolist() for name, array in arrays.items()}


def stream_of(table, features=None, **options):
    if features is not None:
        table = table.replace_schema_metadata({"tensorops.features": json.dumps(features)})
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as out:
        out.write_table(table)
    return sink.getvalue()


@pytest.fixture(scope="module")
def ops():
    return tensorops_server.embedded()


class Unreadable:
    pass


COLUMNS = {"user_id": USERS, "item_id": ITEMS}
MAPS = pa.array([[("a", 1)]] * 4, pa.map_(pa.string(), pa.int8()))
TABLES = {
    "dict": lambda: COLUMNS | {"unused": Unreadable()},
    "dict of all sorts": lambda: {"user_id": pl.Series(USERS), "item_id": torch.tensor(ITEMS)},
    "table": lambda: pa.table({"unused": MAPS, **COLUMNS}),
    "batch": lambda: pa.record_batch(COLUMNS),
    "chunks": lambda: pa.concat_tables([pa.table(COLUMNS)[:1], pa.table(COLUMNS)[1:]]),
    "reader": lambda: pa.table(COLUMNS).to_reader(),
    "pandas": lambda: pd.DataFrame(COLUMNS | {7: [Unreadable()] * 4}, index=[3, 1, 2, 0]),
    "polars": lambda: pl.DataFrame(COLUMNS).with_columns(pl.struct(a=1).alias("unused")),
    "records": lambda: np.rec.fromarrays([USERS, ITEMS], names=list(COLUMNS)),
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table_reads_the_same_and_unused_columns_are_not_judged(ops, kind):
    assert flat(ops.transform(TABLES[kind](), FEATURES)) == EXPECTED


def test_the_sdk_over_the_wire(each_client):
    features = {
        "user": Feature("user_id", HashBucket(mod_by=1000, scheme="tensorflow")),
        "item": Feature(["item_id"], Unique(sorted=False, return_inverse=True)),
    }
    assert pickle.loads(pickle.dumps(features)) == features
    assert flat(each_client.transform(pa.table(COLUMNS), features)) == EXPECTED


def test_the_async_client(server, transport):
    async def call():
        async with tensorops.AsyncClient(server.url(transport)) as client:
            return await client.transform(COLUMNS, FEATURES)

    assert flat(asyncio.run(call())) == EXPECTED


def test_the_entries_of_a_dict_may_differ_in_length_and_kind(client):
    table = {
        "x.lod0": np.arange(5, dtype=np.float16),
        "": Ragged(np.array([7, 7, 8]), [[2, 0, 1]]),
        "words": ["b", "a"],
        "one": np.array(3),
        "half": torch.tensor([1.5, 1.5], dtype=torch.bfloat16),
    }
    windows = Unfold(axis=0, size=4)
    features = {
        "a, b/用": Feature("x.lod0", windows),
        "inside": Feature("", Unique(per_sequence=True)),
        **{name: Feature(name, Unique()) for name in ("words", "one", "half")},
    }
    out = client.transform(table, features)
    assert list(out) == list(features)
    assert out["a, b/用"].tolist() == [[0, 1, 2, 3], [1, 2, 3, 4]]
    assert out["inside"].values.values.tolist() == [7, 8]
    assert out["inside"].values.lod == [[1, 0, 1]]
    assert (out["words"].values.tolist(), out["one"].values.tolist()) == (["a", "b"], [3])
    assert (out["half"].values.dtype, out["half"].values.tolist()) == (torch.bfloat16, [1.5])


def test_a_torch_column_keeps_its_gradient(client):
    x = torch.arange(4.0, requires_grad=True)
    features = {"w": Feature("x", Unfold(axis=0, size=2)), "u": Feature("y", Unique())}
    out = client.transform({"x": x, "y": [1, 1]}, features)
    out["w"].sum().backward()
    assert x.grad.tolist() == [1, 2, 2, 1]
    assert isinstance(out["u"].values, np.ndarray)


def test_a_large_table_runs_side_by_side_and_streams(client):
    random = np.random.default_rng(0)
    table = {f"c{i}": random.integers(0, 10 ** (1 + i % 6), 40_000) for i in range(9)}
    out = client.transform(
        table, {name: {"columns": name, "steps": [FIRST_SEEN]} for name in table}
    )
    for name, column in table.items():
        inverse, values = pd.factorize(column)
        np.testing.assert_array_equal(out[name].values, values, strict=True)
        np.testing.assert_array_equal(out[name].inverse, inverse, strict=True)


@pytest.mark.parametrize("rows", [2, 200])
def test_a_thousand_features_fit_a_call(client, rows):
    table = {f"a column with a long name, number {i}": np.arange(rows) + i for i in range(1000)}
    features = {f"the feature of {name}": {"columns": [name], "steps": [BUCKET]} for name in table}
    out = client.transform(table, features)
    assert [each[-2:].tolist() for each in out.values()] == [
        buckets(each[-2:]) for each in table.values()
    ]


STRUCTS = [{"b": 5, "c": {"d": 1}}, {"b": 6, "c": {"d": 2}}]


@pytest.mark.parametrize("make", [dict, pa.table, pd.DataFrame, pl.DataFrame])
def test_a_name_is_a_column_s_before_it_is_a_field_s(ops, make):
    features = {name: Feature(name, Unique()) for name in ("a.b", "a.c.d")}
    out = ops.transform(make({"a": STRUCTS}), features)
    assert [each.values.tolist() for each in out.values()] == [[5, 6], [1, 2]]
    out = ops.transform(make({"a": STRUCTS, "a.b": [8, 9]}), features)
    assert [each.values.tolist() for each in out.values()] == [[8, 9], [1, 2]]


def test_a_field_of_a_struct_over_rest(http):
    features = {"f": {"columns": ["a.c.d"], "steps": [{"op": "unique"}]}}
    table = pa.table({"z": [0, 0], "a": STRUCTS})
    headers = {"accept": "application/json"}
    for reply in (
        http.post("/v1/transform", content=stream_of(table, features), headers=headers),
        http.post(
            "/v1/transform", json={"input": {"a": {"c": {"d": [1, 2]}}}, "features": features}
        ),
        http.post("/v1/unique?column=a.c.d", content=stream_of(table), headers=headers),
    ):
        assert [each["data"] for each in reply.json().values()] == [[1, 2]]


def npz_of(columns):
    file = io.BytesIO()
    np.savez_compressed(file, **columns)
    return file.getvalue()


IN_QUERY = {"features": json.dumps(FEATURES)}
WITH_UNUSED = pa.table({"unused": MAPS, **COLUMNS})
POSTS = {
    "Arrow with metadata": lambda: {"content": stream_of(WITH_UNUSED, FEATURES)},
    "Arrow": lambda: {"content": stream_of(WITH_UNUSED, compression="zstd"), "params": IN_QUERY},
    "npz": lambda: {"content": npz_of(COLUMNS | {"unused": [None]}), "params": IN_QUERY},
    "JSON": lambda: {"json": {"input": COLUMNS | {"unused": {}}, "features": FEATURES}},
    "JSON and query": lambda: {"json": {"input": COLUMNS}, "params": IN_QUERY},
}


@pytest.mark.parametrize("kind", POSTS)
def test_every_request_format_with_every_reply_format(http, kind):
    def post(accept):
        reply = http.post("/v1/transform", headers={"accept": accept}, **POSTS[kind]())
        assert reply.status_code == 200, reply.text
        assert reply.headers["tensorops-outputs"] == ",".join(EXPECTED)
        return reply.content

    as_json = json.loads(post("application/json"))
    assert {name: each["data"] for name, each in as_json.items()} == EXPECTED
    as_npz = np.load(io.BytesIO(post("application/x-npz")))
    assert {name: each.tolist() for name, each in as_npz.items()} == EXPECTED
    assert pa.ipc.open_stream(post(ARROW)).read_all().to_pylist() == [EXPECTED]


def test_features_that_give_a_row_per_row_come_back_as_a_plain_table(http):
    features = {name: {"columns": [name], "steps": [BUCKET]} for name in COLUMNS}
    reply = http.post("/v1/transform", content=stream_of(pa.table(COLUMNS), features))
    assert pa.ipc.open_stream(reply.content).read_all().to_pydict() == {
        f"{name}.buckets": buckets(values) for name, values in COLUMNS.items()
    }


def test_a_ragged_column_of_an_npz(http):
    features = {"f": {"columns": ["a"], "steps": [{"op": "unique", "per_sequence": True}]}}
    content = npz_of({"a": [4, 4, 5], "a.lod0": [2, 1], "b": [1], "b.lod0": [9]})
    reply = http.post("/v1/transform", content=content, params={"features": json.dumps(features)})
    found = {name: each.tolist() for name, each in np.load(io.BytesIO(reply.content)).items()}
    assert found == {"f.values": [4, 5], "f.values.lod0": [1, 1]}


def test_typed_grpc_messages(server):
    items = np.array(ITEMS)
    step = {"unique": {"sorted": False}}
    params = {"features": [{"name": "item", "columns": ["item_id"], "steps": [step]}]}
    about = {"dtype": "int64", "shape": [4]}
    columns = [
        {"name": "unused", "tensor": {"dtype": "nonsense"}},
        {"name": "item_id", "tensor": {**about, "data": items.tobytes()}},
    ]
    headers = [{"name": "unused", "byte_size": 3}, {"name": "item_id", "byte_size": 32, **about}]
    parts = [{"header": {"op": {"transform": params}, "tensors": headers}}]
    parts += [{"chunk": b"odd" + items.tobytes()}]
    with grpc.insecure_channel(server.target) as channel:
        stub = TensorOpsStub(channel)
        replies = [
            stub.Transform(pb.TransformRequest(input=table, params=params))
            for table in ({"columns": columns}, {"arrow": stream_of(WITH_UNUSED)})
        ]
        header, *chunks = stub.Run(pb.RunRequest(**part) for part in parts)
        with pytest.raises(grpc.RpcError, match="given twice"):
            stub.Transform(pb.TransformRequest(input={"columns": columns * 2}, params=params))
    assert [each.name for each in header.header.tensors] == ["item.values"]
    found = [each.outputs["item.values"].data for each in replies]
    found.append(b"".join(each.chunk for each in chunks))
    assert found == [np.array(EXPECTED["item.values"]).tobytes()] * 3


def feature(*steps, columns="item_id"):
    return FEATURES | {"bad": {"columns": columns, "steps": list(steps)}}


ARGUMENT, TYPE = "invalid_argument", "invalid_type"
MISTAKES = [
    (
        feature(BUCKET, columns="userid"),
        ARGUMENT,
        "features['bad']: column 'userid': the table has",
    ),
    (feature(BUCKET, {"op": "unfold"}), ARGUMENT, "features['bad']: steps[1]: unfold: axis"),
    (feature(BUCKET, {"op": "fold", "axis": "0"}), TYPE, "features['bad']: steps[1]: fold: axis"),
    (feature({"op": "hash"}, columns="user_id"), TYPE, "features['bad']: steps[0]: hash: the"),
    (feature(FIRST_SEEN, BUCKET), ARGUMENT, "features['bad']: steps[0]: unique: it asks for"),
    (feature(BUCKET, columns=list(COLUMNS)), ARGUMENT, "it takes one column, but is given 2"),
    # Only running the first step shows this one.
    (feature({"op": "unique"}, {"op": "unstack", "num": 2}), ARGUMENT, "features['bad']: steps[1]"),
    (feature(*[BUCKET] * 17), ARGUMENT, "features['bad']: steps has 17 ops"),
    (feature(BUCKET, columns=[]), ARGUMENT, "features['bad']: columns has 0 names"),
    (feature(BUCKET, columns=[1]), TYPE, "features['bad']: columns=[1]"),
    ({"bad": {"column": "a", "steps": []}}, ARGUMENT, "must have columns and steps"),
    ({"a\nb": FEATURES["user"]}, ARGUMENT, "features['a\\nb']: a feature's name"),
    ({}, ARGUMENT, "0 features"),
    ([FEATURES], TYPE, "must map names to features"),
    (dict.fromkeys(map(str, range(2049)), FEATURES["user"]), ARGUMENT, "1 to 2048"),
]


@pytest.mark.parametrize(("features", "code", "says"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_bad_feature_fails_the_call_and_is_named(ops, http, features, code, says):
    with pytest.raises(tensorops.TensorOpsError) as caught:
        ops.transform(COLUMNS, features)
    problems = [
        {"code": caught.value.code, "detail": str(caught.value)},
        http.post("/v1/transform", json={"input": COLUMNS, "features": features}).json(),
        http.post("/v1/transform", content=stream_of(pa.table(COLUMNS), features)).json(),
    ]
    for problem in problems:
        assert problem["code"] == code
        assert problem["detail"].startswith("transform: ")
        assert says in problem["detail"]


def test_what_is_no_table_or_is_ambiguous(ops, http):
    twice = pa.Table.from_arrays([USERS, ITEMS, ITEMS], ["user_id", "item_id", "item_id"])
    for table in (twice, twice.to_pandas()):
        with pytest.raises(tensorops.InvalidArgumentError, match="several columns of that name"):
            ops.transform(table, FEATURES)
    for table in (np.arange(3), [USERS], pa.array(USERS), None):
        with pytest.raises(tensorops.InvalidTypeError, match="table"):
            ops.transform(table, FEATURES)
    both = stream_of(pa.table(COLUMNS), FEATURES)
    for request, says in (
        ({"content": both, "params": IN_QUERY}, "in both the query and the body"),
        ({"content": both, "params": {"column": "a"}}, "takes a table"),
        ({"content": stream_of(pa.table(COLUMNS))}, "features is required"),
        ({"content": b"\x93NUMPY", "params": IN_QUERY}, "not a table"),
        ({"json": {"input": [1], "features": FEATURES}}, "input is no table"),
    ):
        assert says in http.post("/v1/transform", **request).json()["detail"]


@pytest.mark.parametrize("rows", [0, 1, 700])
def test_buckets_and_their_unique_are_the_same_in_a_batch_as_alone(rows, client):
    ids = np.random.default_rng(0).integers(-40, 40, rows) * 10**17
    words = pa.array(ids, mask=ids == 0).cast(pa.string())
    columns = {
        "ids": pa.array(ids, mask=ids == 0),
        "words": words,
        "sliced": pa.concat_arrays([pa.array(["a"]), words]).cast(pa.large_string())[1:],
        "grid": np.stack([ids, -ids], 1),
        "lists": Ragged(ids, [[rows // 2, rows - rows // 2]]),
    }
    hashes = [
        HashBucket(mod_by=50, scheme="tensorflow", mask=True),
        HashBucket(mod_by=2**40, scheme="tensorflow", mask=True, salt=7),
        HashBucket(mod_by=50, scheme="spark_hash"),
    ]
    every = {"return_inverse": True, "return_counts": True, "return_index": True}
    endings = [
        [],
        [Unique()],
        [Unique(**every)],
        [Unique(sorted=False, index_dtype="int32", **every)],
    ]
    features = {
        f"{name} {i} {j}": Feature(name, first, *rest)
        for name in columns
        for i, first in enumerate(hashes)
        for j, rest in enumerate(endings)
    }

    def plain(result):
        if isinstance(result, Ragged):
            return result.lod, plain(result.values)
        if isinstance(result, np.ndarray):
            return result.dtype, result.shape, result.tolist()
        return list(map(plain, result))

    for name, found in client.transform(columns, features).items():
        alone = client.pipeline(columns[name.split()[0]], *features[name].steps)
        assert plain(found) == plain(alone), name
