"""A row gets the same bits from every file, container and transport, or the same refusal."""

import asyncio
import csv
import datetime as dt
import json
import pickle
import random
from decimal import Decimal

import grpc
import httpx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tritonclient.grpc
import tritonclient.http
from pyarrow import parquet
from tritonclient.utils import InferenceServerException

import tensorops_server
from tensorops import (
    AsyncClient,
    Client,
    Feature,
    FeatureSet,
    FillNull,
    HashBucket,
    Pad,
    TensorOpsError,
)
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.v1.tensorops_pb2_grpc import TensorOpsStub
from tests.support import formats, hash_oracles
from tests.support.ranker import ByHand, of_json, of_result, ranker, rows_of, ungrouped
from tests.support.server import Server

ROWS = rows_of(400)
HAND = ByHand(ROWS)
SPARK = HashBucket(mod_by=2**31, scheme="spark_hash", mask=True)
TYPES = ["int32", "int64", "float32", "string", "bool", "date", "timestamp[us,UTC]", "decimal[6,2]"]
REFUSED = "refused"


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    parquet.write_table(pa.Table.from_pylist(ROWS), data := folder / ".rows.parquet")
    data = data.rename(tmp_path_factory.mktemp("data") / "rows.parquet")
    tensorops_server.fit(data, ranker(), folder / "ranker")
    parquet.write_table(pa.table({"x": pa.nulls(1), "u": [{"id": 1}]}), data)
    for number, kind in enumerate(TYPES):
        typed = FeatureSet(
            inputs={"x": kind}, features={"f": Feature("x", SPARK)}, null_values=["", "NULL"]
        )
        tensorops_server.fit(data, typed, folder / f"t{number}")
    features = {"id": Feature("u.id"), "x": Feature("x", FillNull(value=9), Pad(length=2))}
    nested = FeatureSet(inputs={"u.id": "int8", "x": "list<int8>"}, features=features)
    tensorops_server.fit(data, nested, folder / "nested")
    return folder


@pytest.fixture(scope="module")
def served(sets):
    with Server(feature_sets=sets) as server:
        yield server


@pytest.fixture(scope="module")
def post(served):
    with httpx.Client(
        base_url=served.http, headers={"accept": "application/json"}, timeout=60
    ) as http:
        yield lambda name, **request: http.post(
            "/v1/transform", params={"feature_set": name}, **request
        )


@pytest.fixture(scope="module")
def clients(sets, served):
    with Client(served.http) as rest, Client(served.grpc) as over_grpc:
        yield [tensorops_server.embedded(feature_sets=sets), rest, over_grpc]


def containers(rows):
    table = pa.Table.from_pylist(rows)
    yield from (rows, table, table.to_pydict(), table.to_pandas(), pl.from_arrow(table))
    yield [{key: value for key, value in row.items() if value is not None} for row in rows]


@pytest.mark.parametrize("seed", range(8))
def test_drawn_rows_on_every_path(clients, post, sets, tmp_path, seed):
    rows = rows_of(random.Random(seed).choice([1, 2, 30]), 100 + seed, items=80)
    expected, table = HAND.features(rows), pa.Table.from_pylist(rows)
    for client in clients:
        for given in containers(rows):
            assert of_result(client.transform(given, "ranker/1")) == expected
    for request in ({"json": {"rows": rows}}, {"json": {"input": table.to_pydict()}}):
        assert of_json(post("ranker/1", **request)) == expected
    for sent in (table, pa.Table.from_pandas(table.to_pandas())):
        assert of_json(post("ranker/1", content=formats.ipc(sent))) == expected
    table.to_pandas().to_parquet(tmp_path / "a.parquet")
    table.to_pandas().to_json(tmp_path / "b.jsonl", orient="records", lines=True)
    for name in ("a.parquet", "b.jsonl"):
        tensorops_server.transform(
            tmp_path / name, sets / "ranker/1", out := tmp_path / "o.parquet"
        )
        assert parquet.read_table(out).drop_columns("bucket").to_pydict() == expected


NOON = dt.datetime(2025, 3, 9, 12, tzinfo=dt.UTC)
CASES = [
    *[("int32", given, 196) for given in (196, 196.0, "196", "196.0", " +196", "1.96e2")],
    *[("int32", given, None) for given in (None, "", "NULL", float("nan"), "NaN")],
    *[("int32", given, REFUSED) for given in (7.5, "7.5", 2**31, "x", "0x10", [7])],
    *[("int32", given, 1) for given in (True, "true")],
    ("int64", 2**60 + 1, 2**60 + 1),
    ("int64", str(2**60 + 1), 2**60 + 1),
    *[("int64", given, REFUSED) for given in (2.0**60, "1152921504606846976.0", 2**63)],
    *[("float32", given, 16777216) for given in (16777217, "16777217", 16777217.0)],
    *[("float32", given, 0.1) for given in (0.1, "0.1")],
    *[("float32", given, None) for given in (float("nan"), "nan", "")],
    *[("float32", given, REFUSED) for given in (1e60, "1e60", "1e999", "one", "1,5")],
    ("float32", True, 1),
    *[("string", given, "7") for given in (7, 7.0, "7")],
    *[("string", given, None) for given in (None, "", "NULL")],
    *[("string", given, REFUSED) for given in (7.5, True, ["a"])],
    *[("bool", given, True) for given in (True, 1, 1.0, "true", "True", "1", "t", "yes", "Y")],
    *[("bool", given, False) for given in (False, "f", "no", "N")],
    *[("bool", given, REFUSED) for given in (2, "maybe")],
    *[("date", given, NOON.date()) for given in ("2025-03-09", "2025-03-09T00:00:00", NOON.date())],
    *[("date", given, REFUSED) for given in (7, 20250309, "2025-03-09T12:00:00", "9.3.2025")],
    *[("timestamp[us,UTC]", given, NOON) for given in ("2025-03-09T13:00:00+01:00", NOON)],
    ("timestamp[us,UTC]", "2025-03-09T12:00:00.000000000Z", NOON),
    ("timestamp[us,UTC]", "2025-03-09 12:00:00.1020000Z", NOON.replace(microsecond=102_000)),
    ("timestamp[us,UTC]", "2025-03-09 12:00:00.0000001Z", NOON),
    ("date", "2025-03-09 00:00:00.0000000", NOON.date()),
    *[
        ("timestamp[us,UTC]", given, REFUSED)
        for given in (7, "2025-03-09T12:00", NOON.replace(tzinfo=None))
    ],
    *[("decimal[6,2]", given, Decimal("1.5")) for given in (1.5, "1.50", Decimal("1.5"))],
    ("decimal[6,2]", 1.505, REFUSED),
]


@pytest.mark.parametrize(("kind", "given", "meant"), CASES, ids=repr)
def test_a_value_is_converted_exactly_or_refused_by_column_and_row(
    clients, post, sets, tmp_path, kind, given, meant
):
    name, cells = f"t{TYPES.index(kind)}/1", [None, given]
    column = pa.array(cells, pa.uint64() if given == 2**63 else None)
    text = json.dumps([{"x": cell} for cell in cells], default=str).replace("NaN}", '"NaN"}')

    def posted(**request):
        if (reply := post(name, **request)).status_code == 400:
            raise TensorOpsError(reply.json()["detail"])
        return reply.json()["f.buckets"]["data"]

    def from_file(path):
        tensorops_server.transform(path, sets / name, tmp_path / "out.parquet")
        return parquet.read_table(tmp_path / "out.parquet")["f"].to_pylist()

    parquet.write_table(pa.table({"x": column}), tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, json.loads(text))))
    ways = {
        "rows": lambda: clients[0].transform([{"x": cell} for cell in cells], name)["f"].tolist(),
        "lists": lambda: clients[1].transform({"x": cells}, name)["f"].tolist(),
        "pandas": lambda: (
            clients[2].transform(pd.DataFrame({"x": cells}, dtype=object), name)["f"].tolist()
        ),
        "arrow": lambda: posted(content=formats.ipc(pa.table({"x": column}))),
        "json rows": lambda: posted(content=f'{{"rows": {text}}}'),
        "json columns": lambda: posted(
            json={"input": {"x": [row["x"] for row in json.loads(text)]}}
        ),
        "parquet": lambda: from_file(tmp_path / "a.parquet"),
        "jsonl": lambda: from_file(tmp_path / "a.jsonl"),
    }
    if kind != "string" or (isinstance(given, str | int | None) and given is not True):
        with (tmp_path / "a.csv").open("w") as file:
            csv.writer(file).writerows([["n", "x"], *enumerate(cells)])
        ways["csv"] = lambda: from_file(tmp_path / "a.csv")
    for way, run in ways.items():
        if meant is REFUSED:
            where = "row 0|" * isinstance(given, list) + "row 1|line 2"  # A null list is a list.
            with pytest.raises(TensorOpsError, match=f"column 'x': ({where}): "):
                pytest.fail(f"{way} gave {run()}")
        else:
            arrow = FeatureSet.load(sets / name).types["x"]
            assert run() == hash_oracles.hash_bucket(
                pa.array([None, meant], arrow), **SPARK.given()
            ), way


def test_one_column_may_mix_kinds(clients, post):
    cells = [7, "7", 7.0, np.float32(7), np.int8(7), Decimal(7)]
    for name in ("t1/1", "t2/1", "t3/1"):
        assert len(set(clients[0].transform({"x": cells}, name)["f"])) == 1
        body = {"rows": [{"x": cell} for cell in cells[:3]]}
        assert len(set(post(name, json=body).json()["f.buckets"]["data"])) == 1


def test_a_context_is_as_if_every_row_had_it(clients, post, served):
    context = {"history": [190, 191, 9], "genres": "War"}
    rows = [{"item": 190 + n, "price": n} for n in range(5)]
    expected, table = HAND.features([row | context for row in rows]), pa.Table.from_pylist(rows)
    for client in clients:
        for given in (rows, table, table.to_pydict()):
            assert of_result(client.transform(given, "ranker/1", context=context)) == expected
    for given in ({"rows": rows}, {"input": table.to_pydict()}):
        assert of_json(post("ranker/1", json=given | {"context": context})) == expected
    marked = table.replace_schema_metadata({"tensorops.context": json.dumps(context)})
    assert of_json(post("ranker/1", content=formats.ipc(marked))) == expected
    params = {"feature_set": "ranker/1", "context": {"text": json.dumps(context)}}
    with grpc.insecure_channel(served.target) as channel:
        request = pb.TransformRequest(input={"rows": json.dumps(rows).encode()}, params=params)
        out = TensorOpsStub(channel).Transform(request).outputs
    tier, dense, sparse = (
        formats.read_raw(out[name].data, out[name].dtype, out[name].shape).tolist()
        for name in ("tier.buckets", "dense.output", "sparse.output")
    )
    assert ungrouped(tier, dense, sparse, out["sparse.output"].lod[0].lengths) == expected


def test_many_rows_and_none(clients, post):
    rows = ROWS * 30  # Past the size from which a helper process parses JSON.
    assert of_json(post("ranker/1", json={"rows": rows})) == HAND.features(rows)
    assert of_json(post("ranker/1", json={"rows": []})) == HAND.features([])
    table = pa.Table.from_pylist(ROWS).take(np.arange(300_000) % 400)
    assert (
        clients[1].transform(table, "ranker/1")["tier"].tolist()
        == HAND.features(ROWS)["tier"] * 750
    )


def test_fields_of_objects_and_features_with_no_steps(clients, post):
    rows = [{"u": {"id": 5, "other": 1}, "x": [1, None]}, {"u.id": "6"}]
    out = post("nested/1", json={"rows": rows}).json()
    assert (out["id.output"]["data"], out["x.padded"]["data"]) == ([5, 6], [[1, 9], [0, 0]])
    assert clients[1].transform(pa.Table.from_pylist(rows[:1]), "nested/1")["id"].dtype == np.int8
    assert "fill_null" in post("nested/1", json={"rows": [{}]}).json()["detail"]


@pytest.mark.parametrize(
    ("name", "body", "mentions"),
    [
        ("ranker", '{"rows": []}', "must name the version, as in 'ranker/1'"),
        ("ranker/2", '{"rows": []}', "no feature set"),
        ("../ranker/1", '{"rows": []}', "no feature set"),
        ("ranker/1@00", '{"rows": []}', "has the digest"),
        ("ranker/1", '{"rows": [{}, {"itme": 7}]}', "row 1 lacks 'item' and has 'itme'"),
        ("ranker/1", '{"rows": [{"item": 7, "item": 8}]}', "given twice"),
        ("ranker/1", '{"rows": [{"item" : 7, "item": 8}]}', "given twice"),
        ("ranker/1", '{"rows": [{"history": 7}]}', "column 'history': row 0"),
        ("ranker/1", '{"rows": [{"history": "78"}]}', "column 'history': row 0"),
        ("ranker/1", '{"rows": [{}, {"item": {"a": 1}}]}', "column 'item': row 1"),
        ("ranker/1", '{"rows": [{"genres": "\\ud800"}]}', "column 'genres': row 0"),
        ("ranker/1", '{"rows": [7]}', "list of objects"),
        ("ranker/1", '{"rows": [], "input": {}}', "must be an object with"),
        ("ranker/1", '{"rows": [{}], "context": {"user": 1}}', "context has 'user'"),
        ("ranker/1", '{"rows": [{}], "context": {"item": 1.5}}', "context: column 'item'"),
        ("ranker/1", '{"rows": [{"item": 1}], "context": {"item": 2}}', "both in the context"),
        ("ranker/1", '{"input": {"item": [1]}}', "no such column"),
        (
            "ranker/1",
            '{"input": {"item": [1], "price": [], "history": [], "genres": []}}',
            "rows, but",
        ),
    ],
)
def test_refusals(post, name, body, mentions):
    reply = post(name, content=body)
    assert (reply.status_code, mentions in reply.json()["detail"]) == (400, True), reply.text


def test_a_whole_row_may_have_other_keys(post):
    assert of_json(post("ranker/1", json={"rows": [ROWS[0] | {"label": 1}]})) == HAND.features(
        ROWS[:1]
    )


def test_a_small_body_cannot_take_much_memory(post):
    body = {"rows": [{}] * 100_000, "context": {"history": [1] * 30_000}}
    assert post("ranker/1", json=body).status_code == 413


def test_async_and_pickled_clients(clients, served):
    async def call():
        async with AsyncClient(served.http) as ops:
            return await ops.transform(ROWS, "ranker/1")

    copies = [pickle.loads(pickle.dumps(client)) for client in clients[:2]]
    for out in (asyncio.run(call()), *(each.transform(ROWS, "ranker/1") for each in copies)):
        assert of_result(out) == HAND.features(ROWS)
    assert clients[0].info()["feature_sets"] == clients[2].info()["feature_sets"]


@pytest.mark.parametrize("api", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_a_set_is_a_model(served, api):
    is_grpc = api is tritonclient.grpc
    as_json = {"as_json": True} if is_grpc else {}
    row = {"price": 2.5, "item": 190, "history": [191, 9], "genres": "War"}
    with api.InferenceServerClient(served.target if is_grpc else served.http[7:]) as triton:
        about, inputs = triton.get_model_metadata("ranker", **as_json), []
        assert (about["versions"], triton.is_model_ready("ranker", "1")) == (["1"], True)
        for each in about["inputs"]:
            dtype = {"FP32": "f4", "INT64": "i8", "BYTES": object}[each["datatype"]]
            array = np.array([row[each["name"]]], dtype)
            assert array.ndim == len(each["shape"])
            inputs.append(api.InferInput(each["name"], array.shape, each["datatype"]))
            inputs[-1].set_data_from_numpy(array)
        result = triton.infer("ranker", inputs, "1")
        arrays = {each["name"]: result.as_numpy(each["name"]) for each in about["outputs"]}
        assert [x.ndim for x in arrays.values()] == [
            len(each["shape"]) for each in about["outputs"]
        ]
        del arrays["bucket.buckets"]
        assert ungrouped(*(x.tolist() for x in arrays.values())) == HAND.features([row])
        (statistics,) = triton.get_inference_statistics("ranker", "1", **as_json)["model_stats"]
        assert int(statistics["inference_count"]) > 0
        with pytest.raises(InferenceServerException, match="must name the model's version"):
            triton.infer("ranker", inputs)


def test_the_api_page_has_an_example_of_each_set_that_works(served):
    page = httpx.get(f"{served.http}/openapi.json").json()
    body = page["paths"]["/v1/transform"]["post"]["requestBody"]["content"]["application/json"]
    assert len(body["examples"]) == len(TYPES) + 3
    for example in body["examples"].values():
        assert httpx.post(f"{served.http}/v1/transform", json=example["value"]).status_code == 200
