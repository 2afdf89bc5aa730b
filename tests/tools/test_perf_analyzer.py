"""Triton's load generator, on each op's example. It makes its calls from the models' metadata."""

import json

import numpy as np
import pytest

from tensorops.core.ops import OPS
from tests.support.programs import output
from tests.support.server import eventually

pytestmark = pytest.mark.tools

CALLS = 20


def analyze(server, transport, op, *flags):
    def succeeded():
        return server.metric("call_seconds_count", op=op, transport=transport)

    before = succeeded()
    report = output(
        "perf_analyzer",
        *("-m", op, "-i", "http" if transport == "rest" else "grpc"),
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
