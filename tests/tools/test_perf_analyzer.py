"""Triton's load generator, on each op and on a feature set. It goes by the models' metadata."""

import json

import numpy as np
import pyarrow as pa
import pytest

from tensorops.ops import OPS
from tensorops_server import fit
from tests.support.data_sets import write
from tests.support.programs import output
from tests.support.ranker import ranker, rows_of
from tests.support.server import Server, eventually

pytestmark = pytest.mark.tools

CALLS = 20


def analyze(server, transport, op, *flags):
    """`op` may also be a feature set's name and version."""

    def succeeded():
        return server.metric("call_seconds_count", op=op, transport=transport)

    before, (model, _, version) = succeeded(), op.partition("/")
    report = output(
        "perf_analyzer",
        *("-m", model, "-i", "http" if transport == "rest" else "grpc"),
        *(("-x", version) if version else ()),
        *("-u", server.url(transport).partition("://")[2]),
        f"--request-count={CALLS}",
        *flags,
    )
    assert f"Request count: {CALLS}\n" in report
    eventually(lambda: succeeded() == before + CALLS)


def tensors(name, given):
    """An input in JSON, and the levels of its lod, as perf_analyzer's data file has them."""
    given = given if isinstance(given, dict) else {"data": given}
    levels = {f"{name}.lod{i}": level for i, level in enumerate(given.get("lod", []))}
    arrays = {key: np.array(each) for key, each in {name: given["data"], **levels}.items()}
    return {key: {"content": x.ravel().tolist(), "shape": x.shape} for key, x in arrays.items()}


@pytest.mark.parametrize("op", OPS)
def test_every_model(server, transport, op, tmp_path):
    params = dict(OPS[op].example)
    given, data = params.pop("input"), {}
    for name, column in (given if OPS[op].takes_table else {"input": given}).items():
        data |= tensors(name, column)
    (tmp_path / "data.json").write_text(json.dumps({"data": [data]}))
    header = f"tensorops-parameters:{json.dumps(params)}"
    analyze(server, transport, op, f"--input-data={tmp_path / 'data.json'}", "-H", header)


def test_its_own_parameters_and_random_data(server):
    parameters = [
        f"--request-parameter={each}" for each in ("mod_by:9:int", "scheme:tensorflow:string")
    ]
    analyze(server, "grpc", "hash_bucket", "--shape=input:100", *parameters)


@pytest.fixture(scope="module")
def with_sets(tmp_path_factory):
    """Version 2 knows the item 7, and version 1 does not."""
    folder, rows = tmp_path_factory.mktemp("ranker"), rows_of(400)
    monday = write(pa.Table.from_pylist(rows), folder / "monday.parquet")
    later = [row | {"item": 7} for row in rows]
    tuesday = write(pa.Table.from_pylist(later), folder / "tuesday.parquet")
    first = fit(monday, ranker(), folder / "sets/ranker")
    fit(tuesday, output=folder / "sets/ranker", extend=first.folder)
    with Server(feature_sets=folder / "sets") as server:
        yield server


@pytest.mark.parametrize(("version", "unknown_a_call"), [(1, 1), (2, 0)])
def test_a_feature_set_is_a_model(with_sets, transport, version, unknown_a_call, tmp_path):
    def lookups():
        return np.array(
            [with_sets.metric("lookups_total", result=each) for each in ("known", "unknown")]
        )

    row = {"price": 2.5, "item": 7, "history": [190, 191], "genres": "War|Drama"}
    data = {name: tensors(name, [value])[name] for name, value in row.items()}
    (tmp_path / "data.json").write_text(json.dumps({"data": [data]}))
    expected = lookups() + CALLS * np.array([5 - unknown_a_call, unknown_a_call])
    analyze(with_sets, transport, f"ranker/{version}", f"--input-data={tmp_path / 'data.json'}")
    assert lookups().tolist() == expected.tolist()


def test_a_feature_set_on_random_data(with_sets, transport):
    shapes = ["price:8", "item:8", "history:8,3", "genres:8"]
    analyze(with_sets, transport, "ranker/1", *(f"--shape={each}" for each in shapes))
