"""Calls that are refused at each stage of their work. Most hold a value that must stay secret."""

import json
import sys

import httpx
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import tensorops_server
from tensorops import (
    Client,
    Feature,
    FeatureSet,
    Hash,
    Log,
    Lookup,
    TensorOpsError,
    TooLargeError,
    Unique,
)
from tests.support.memory import MIB, arrow_body
from tests.support.server import ROOT, Server

BUDGET = 256 * MIB
SECRET, SECRET_NUMBER = "ann@example.com", 27182818


def server_without_collector(folder, **flags):
    """It serves `s/1`, whose inputs are `h`, a list of ids, and `n`, a number."""
    parquet.write_table(pa.table({"h": [[1, 2]], "n": [1.0]}), folder / "in.parquet")
    features = {"h": Feature("h", Lookup(vocabulary="h")), "n": Feature("n", Log())}
    tensorops_server.fit(folder / "in.parquet", FeatureSet(features=features), folder / "sets/s")
    command = (sys.executable, ROOT / "tests/support/no_collector.py")
    return Server(command=command, feature_sets=folder / "sets", memory_budget=BUDGET, **flags)


def _transform(server, transport, *arguments, refusal=TensorOpsError, **keywords):
    with Client(server.url(transport), retries=0) as ops, pytest.raises(refusal):
        ops.transform(*arguments, **keywords)


def context_past_the_budget(server, transport):
    table, context = {"n": np.ones(4096)}, {"h": list(range(8192))}
    _transform(server, transport, table, "s/1", context=context, refusal=TooLargeError)


def outputs_past_the_budget(server, transport, rows=40_000):
    features = {"f": Feature("n", Hash(num_hash=40_000_000 // rows))}
    table = pa.table({"n": np.arange(rows)})
    _transform(server, transport, table, features, refusal=TooLargeError)


def wrong_type_for_a_step(server, transport):
    _transform(server, transport, pa.table({"s": [SECRET]}), {"f": Feature("s", Log())})


def refused_by_a_kernel(server, transport):
    _transform(server, transport, pa.table({"n": [-SECRET_NUMBER]}), {"f": Feature("n", Log())})


def refused_on_several_threads(server, transport):
    table = pa.table({"n": np.full(400_000, -SECRET_NUMBER)})
    features = {name: Feature("n", Log(), Unique()) for name in "abc"}
    _transform(server, transport, table, features)


SDK_CALLS = [
    context_past_the_budget,
    outputs_past_the_budget,
    wrong_type_for_a_step,
    refused_by_a_kernel,
    refused_on_several_threads,
]


def _of_set(**fields):
    return {"url": "/v1/transform", "json": {"feature_set": "s/1", **fields}}


def _kserve(model, datatype, data, parameters=None, **fields):
    given = {"name": "n", "datatype": datatype, "shape": [len(data)], "data": data}
    body = {"inputs": [given], "parameters": parameters or {}, **fields}
    return {"url": f"/v2/models/{model}/infer", "json": body}


_UNIQUE = {"columns": ["s"], "steps": [{"op": "unique"}]}
_SET = "s/versions/1"
POSTS = {
    "a context past the budget": _of_set(context={"h": [*range(8192)]}, rows=[{"n": 1}] * 4096),
    "a context encoded twice": _of_set(context=json.dumps({"h": SECRET}), rows=[{}]),
    "a list as context": _of_set(context=[SECRET], rows=[{}]),
    "a value in the context": _of_set(context={"h": SECRET}, rows=[{}]),
    "a value as a key": _of_set(context={SECRET: 1}, rows=[{}]),
    "a value in a row": _of_set(rows=[{"h": [], "n": SECRET}]),
    "a row that a kernel refuses": _of_set(rows=[{"h": [], "n": -SECRET_NUMBER}]),
    "rows that a helper parses": _of_set(rows=[{"h": [], "n": SECRET}] * 20_000),
    "a value as a parameter": {"url": "/v1/hash", "json": {"input": [1], "mod_by": SECRET}},
    "a bad step": {"url": "/v1/pipeline", "json": {"input": [1], "steps": [{"op": SECRET}]}},
    "a value in the query": {"url": f"/v1/hash?{SECRET}=1", "json": {"input": [1]}},
    "a value in a header": {"url": "/v1/hash", "headers": {"content-type": SECRET}},
    "malformed JSON": {"url": "/v1/hash", "content": f'{{"input": [{SECRET}]}}'},
    "an Arrow column that cannot be converted": {
        "url": "/v1/transform?feature_set=s/1",
        "content": arrow_body(pa.table({"h": [[1]], "n": [SECRET]})),
    },
    "a missing column": {
        "url": "/v1/transform?feature_set=s/1",
        "content": arrow_body(pa.table({"n": [SECRET]})),
    },
    "a reply that its format cannot hold": {
        "url": "/v1/transform",
        "json": {"input": {"s": [SECRET + "\0"]}, "features": {"f": _UNIQUE}},
        "headers": {"accept": "application/x-npy"},
    },
    "KServe: a value": _kserve(_SET, "BYTES", [SECRET], {"context": '{"h": []}'}),
    "KServe: a context past the budget": _kserve(
        _SET, "FP64", [1] * 4096, {"context": json.dumps({"h": [*range(8192)]})}
    ),
    "KServe: an unknown output": _kserve(
        _SET, "FP64", [1], {"context": '{"h": []}'}, outputs=[{"name": SECRET}]
    ),
}


def post(server, name):
    with httpx.Client(base_url=server.http, timeout=60, verify=False) as http:
        reply = http.post(**POSTS[name])
    assert 400 <= reply.status_code < 500, reply.text
    return reply


def over_kserve_grpc(server, value, context):
    from tritonclient import grpc, utils

    given = grpc.InferInput("n", [4096], "FP64").set_data_from_numpy(np.full(4096, float(value)))
    with (
        grpc.InferenceServerClient(server.target) as triton,
        pytest.raises(utils.InferenceServerException),
    ):
        triton.infer("s", [given], "1", parameters={"context": json.dumps(context)})
