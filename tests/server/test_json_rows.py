"""JSON rows over REST and gRPC: their keys, their numbers' digits, their sizes, and damage."""

import json
import random
from decimal import Decimal

import grpc
import httpx
import pyarrow as pa
import pytest
from pyarrow import parquet

import tensorops_server
from tensorops import Client, Feature, FeatureSet, FillNull, HashBucket, TensorOpsError
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.v1.tensorops_pb2_grpc import TensorOpsStub
from tests.server.test_fuzz import EFFORT, damaged
from tests.support import formats, hash_oracles
from tests.support.server import Server

SPARK = HashBucket(mod_by=2**31, scheme="spark_hash", mask=True)
INPUTS = {"item": "int64", "u.x": "int8", "f": "float32", "s": "string", "d": "decimal[18,2]"}
PATH = "/v1/transform?feature_set=rows/1"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("sets"), tmp_path_factory.mktemp("data") / "a.parquet"
    parquet.write_table(pa.table({name: pa.nulls(1) for name in INPUTS}), data)
    features = {name: Feature(name, FillNull(value=9)) for name in ("item", "u.x", "f")}
    features |= {name: Feature(name, SPARK) for name in ("s", "d")}
    tensorops_server.fit(data, FeatureSet(inputs=INPUTS, features=features), folder / "rows")
    with Server(feature_sets=folder, memory_budget="512MiB") as server:
        yield server


@pytest.fixture(scope="module")
def post(served):
    with httpx.Client(base_url=served.http, timeout=60) as http:
        yield lambda body, path=PATH: http.post(path, content=body)


@pytest.fixture(scope="module")
def ways(served, post):
    """Each takes the text of some rows, and gives the values of each feature."""

    def over_rest(body, path):
        if (reply := post(body, path)).status_code == 400:
            raise TensorOpsError(reply.json()["detail"])
        return {key.rpartition(".")[0]: x["data"] for key, x in reply.json().items()}

    def over_grpc(rows):
        request = pb.TransformRequest(
            input={"rows": rows.encode()}, params={"feature_set": "rows/1"}
        )
        try:
            outputs = TensorOpsStub(channel).Transform(request).outputs
        except grpc.RpcError as error:
            raise TensorOpsError(error.details()) from None
        return {
            key.rpartition(".")[0]: formats.read_raw(x.data, x.dtype, x.shape).tolist()
            for key, x in outputs.items()
        }

    def by_sdk(rows):
        cells = json.loads(rows.replace("-0}", "-0.0}"), parse_float=str)
        return {name: x.tolist() for name, x in client.transform(cells, "rows/1").items()}

    with grpc.insecure_channel(served.target) as channel, Client(served.http) as client:
        yield [
            lambda rows: over_rest(f'{{"rows": {rows}}}', PATH),
            lambda rows: over_rest(f'{{"rows": {rows}, "feature_set": "rows/1"}}', "/v1/transform"),
            over_grpc,
            by_sdk,
        ]


def hashed(value, kind):
    return hash_oracles.hash_bucket(pa.array([value], kind), **SPARK.given())


@pytest.mark.parametrize(
    ("rows", "feature", "meant"),
    [
        ('[{"u": {"x": 1}}, {"u.x": 2}, {"u": {"y": 3}}, {"u": null}]', "u.x", [1, 2, 9, 9]),
        ('[{"item": 1}, {"label": 0, "request": {"id": 1}}]', "item", [1, 9]),
        ('[{"\\u0069tem": 1}]', "item", [1]),
        ('[{"f": 1}, {"f": -0}]', "f", [1.0, -0.0]),
        (f'[{{"s": {"9" * 30}}}]', "s", hashed("9" * 30, pa.string())),
        (
            '[{"d": 1234567890123456.78}]',
            "d",
            hashed(Decimal("1234567890123456.78"), pa.decimal128(18, 2)),
        ),
    ],
)
def test_rows_that_are_read(ways, rows, feature, meant):
    for way in ways:
        assert repr(way(rows)[feature]) == repr(meant)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('[{}, {"u": {"X": 3}}]', "row 1 lacks 'u.x' and has 'u.X'"),
        ('[{"Item": 2}]', "row 0 lacks 'item' and has 'Item'"),
        ('[{"u": 3}]', "column 'u.x': row 0"),
        ('[{"f": 1}, {"f": 1e39}]', "column 'f': row 1"),
    ],
)
def test_rows_that_are_refused(ways, rows, message):
    for way in ways:
        with pytest.raises(TensorOpsError, match=message):
            way(rows)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('{"rows": [], "rows": []}', "given twice"),
        ('{"rows": [{"label": 1, "label": 2}]}', "given twice"),
        ('{"rows": [{}], "context": {"f": 1, "f": 2}}', "given twice"),
        ('{"rows": [{}], "context": {"u": {"X": 1}}}', "context lacks 'u.x'"),
        ('{"rows": [], "feature_set": "rows/1"}', "both the query and the body"),
    ],
)
def test_bodies_that_are_refused(post, body, message):
    assert message in post(body).json()["detail"]


def test_a_helper_process_reads_the_odd_cells_of_a_large_body(ways):
    rows = [{"item": str(n) if n % 2 else n, "f": n / 2, "label": "x" * 40} for n in range(9000)]
    out = ways[0](json.dumps(rows))
    assert (out["item"], out["f"]) == (list(range(9000)), [n / 2 for n in range(9000)])


def test_the_keys_that_rows_leave_out_are_counted_against_the_budget(post):
    assert post('{"rows": [%s{}]}' % ("{}," * 2_000_000)).status_code == 413


@pytest.mark.parametrize("effort", EFFORT)
def test_damaged_rows(post, effort):
    rows = [{"item": 2**40, "u": {"x": -3}, "s": "é" * 20}, {"u.x": 1, "d": "1.5", "s": None}]
    seeds = [{"rows": rows}, {"rows": rows[1:], "context": {"f": 0.5, "item": 7}}]
    draw, seen = random.Random(effort), set()
    for _ in range(500 * effort):
        reply = post(body := damaged(draw, json.dumps(draw.choice(seeds))))
        assert reply.status_code < 500, body
        seen.add(reply.status_code)
    assert seen >= {200, 400}
