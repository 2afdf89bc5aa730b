"""A stored set with all that format 2 adds gives the results that were kept with it."""

import json
import subprocess
import sys

import httpx
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from pyarrow import parquet

import tensorops_server
from tensorops import Client, FeatureSet
from tests.support.server import ROOT, Server

SETS = ROOT / "tests/feature_sets/format_2"
DIGEST, ROWS, OUTPUTS = json.loads((SETS / "expected.json").read_text()).values()
USUAL = {name: cells for name, cells in OUTPUTS.items() if name != "generous"}


@pytest.fixture(scope="module")
def served():
    with Server(feature_sets=SETS) as server:
        yield server


def test_it_loads_and_runs_without_the_parser():
    program = f"""
import json, sys, tensorops_server
ops = tensorops_server.embedded(feature_sets={str(SETS)!r})
out = ops.transform({ROWS!r}, "trips/1", outputs={[*OUTPUTS]})
print(json.dumps([{{name: x.tolist() for name, x in out.items()}}, "sqlglot" in sys.modules]))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", program])) == [OUTPUTS, False]


def test_files_and_extend(tmp_path):
    (source := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    first = FeatureSet.load(SETS / "trips/1")
    second = tensorops_server.fit(source, output=tmp_path / "trips", extend=first.folder)
    assert (first.digest, second.description()) == (DIGEST, first.description())
    for fitted in (first, second):
        tensorops_server.transform(source, fitted, tmp_path / "out.parquet")
        found = parquet.read_table(tmp_path / "out.parquet").to_pydict()
        for name in OUTPUTS.keys() - {"dense"}:
            assert found[name] == OUTPUTS[name]


def test_rest_and_grpc(served):
    for address in (served.http, served.grpc):
        with Client(address) as client:
            out = client.transform(ROWS, "trips/1")
        assert {name: x.tolist() for name, x in out.items()} == USUAL
    reply = httpx.post(f"{served.http}/v1/transform?feature_set=trips/1", json={"rows": ROWS})
    assert {
        name.partition(".")[0]: np.array(x["data"], x["dtype"]).tolist()
        for name, x in reply.json().items()
    } == USUAL


@pytest.mark.parametrize("api", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_kserve(served, api):
    datatypes = {"fare": "FP64", "miles": "FP64", "age": "INT32"}
    inputs = []
    for name in (*datatypes, "company", "start"):
        dtype = {"FP64": "f8", "INT32": "i4"}.get(datatypes.get(name), object)
        inputs.append(api.InferInput(name, [len(ROWS)], datatypes.get(name, "BYTES")))
        inputs[-1].set_data_from_numpy(np.array([row[name] for row in ROWS], dtype))
    address = served.target if api is tritonclient.grpc else served.http.removeprefix("http://")
    with api.InferenceServerClient(address) as triton:
        result = triton.infer("trips", inputs, "1")
    names = {name: f"{name}.{'buckets' if name == 'pair' else 'output'}" for name in USUAL}
    assert {name: result.as_numpy(key).tolist() for name, key in names.items()} == USUAL
