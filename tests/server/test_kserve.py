"""The Open Inference Protocol, through stock tritonclient. The table of cases runs on it too."""

import json

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tensorops.ops import OPS


@pytest.fixture
def api(transport):
    return tritonclient.http if transport == "rest" else tritonclient.grpc


@pytest.fixture
def triton(server, transport, api):
    with api.InferenceServerClient(server.url(transport).partition("://")[2]) as client:
        yield client


@pytest.fixture
def as_json(transport):
    return {"as_json": True} if transport == "grpc" else {}


def ids(api, **options):
    return api.InferInput("input", [4], "INT64").set_data_from_numpy(
        np.array([9, 4, 9, 6]), **options
    )


def test_health_metadata_and_config(triton, as_json):
    assert triton.is_server_live()
    assert triton.is_server_ready()
    assert "binary_tensor_data" in triton.get_server_metadata(**as_json)["extensions"]
    for name, kind in OPS.items():
        assert triton.is_model_ready(name, "1")
        first = next(iter(kind.example["input"])) if kind.takes_table else "input"
        assert triton.get_model_metadata(name, **as_json)["inputs"][0]["name"] == first
    config = triton.get_model_config("hash", "1", **as_json)
    config = config.get("config", config)
    assert config["input"][0]["data_type"] == config["output"][0]["data_type"] == "TYPE_INT64"
    assert [int(n) for n in config["output"][0]["dims"]] == [-1] * 3


def test_an_unknown_model_is_not_ready(triton):
    assert triton.is_model_ready("sort") is triton.is_model_ready("hash", "2") is False


def test_statistics_count_calls(triton, api, as_json):
    def counts():
        (model,) = triton.get_inference_statistics("unique", **as_json)["model_stats"]
        stats = model["inference_stats"]
        found = (
            stats["success"].get("count"),
            stats["fail"].get("count"),
            stats["compute_infer"].get("ns"),
        )
        return np.array([int(each or 0) for each in found])

    before = counts()
    triton.infer("unique", [ids(api)])
    with pytest.raises(InferenceServerException, match="axis=3"):
        triton.infer("unique", [ids(api)], parameters={"axis": 3})
    successes, failures, nanoseconds = counts() - before
    assert (successes, failures, nanoseconds > 0) == (1, 1, True)
    assert len(triton.get_inference_statistics(**as_json)["model_stats"]) == len(OPS)


def test_asking_for_an_output_is_enough(triton, api):
    extras = {"request_id": "r1", "priority": 2, "timeout": 5_000_000, "sequence_id": 7}
    asked = [api.InferRequestedOutput("counts")]
    result = triton.infer("unique", [ids(api)], "1", asked, **extras)
    assert (result.as_numpy("counts").tolist(), result.as_numpy("values")) == ([1, 1, 2], None)
    reply = result.get_response()
    assert (reply["id"] if isinstance(reply, dict) else reply.id) == "r1"


def test_errors(triton, api, as_json):
    for call, mentions in (
        (lambda: triton.infer("sort", [ids(api)]), "sort"),
        (lambda: triton.get_model_metadata("hash", "2"), "version '2'"),
        (lambda: triton.infer("hash", [ids(api)], parameters={"modby": 3}), "'modby'"),
        (lambda: triton.infer("hash", [ids(api), ids(api)]), "must be input"),
        (lambda: triton.infer("hash", [ids(api)], outputs=[api.InferRequestedOutput("y")]), "'y'"),
        (lambda: triton.infer("hash", [ids(api)], timeout=1), "deadline"),
    ):
        with pytest.raises(InferenceServerException, match=mentions):
            call()


def test_json_and_binary_tensors_mix(server):
    api = tritonclient.http
    asked = [
        api.InferRequestedOutput("values", binary_data=False),
        api.InferRequestedOutput("inverse"),
    ]
    with api.InferenceServerClient(server.http.partition("://")[2]) as triton:
        result = triton.infer("unique", [ids(api, binary_data=False)], outputs=asked)
    assert result.get_output("values")["data"] == [4, 6, 9]
    assert result.as_numpy("inverse").tolist() == [2, 0, 2, 1]


def test_plain_json(http):
    inputs = [
        {"name": "input", "datatype": "BYTES", "shape": [2, 2], "data": [["b", "a"], ["b", ""]]}
    ]
    body = {"inputs": inputs, "parameters": {"return_inverse": True}}
    assert http.post("/v2/models/unique/infer", json=body).json()["outputs"] == [
        {"name": "values", "datatype": "BYTES", "shape": [3], "data": ["", "a", "b"]},
        {"name": "inverse", "datatype": "INT64", "shape": [2, 2], "data": [2, 1, 2, 0]},
    ]


@pytest.mark.parametrize(
    ("datatype", "size", "data", "mentions"),
    [
        ("INT64", 8, bytes(7), "binary_data_size"),
        ("INT64", 7, bytes(7), "truncated"),
        ("BYTES", 5, b"\2\0\0\0a", "length-prefixed"),
        ("BYTES", 5, b"\xff\xff\xff\xffa", "length-prefixed"),
        ("BYTES", 5, b"\1\0\0\0\xff", "UTF-8"),
        ("INT128", 0, b"", "INT128"),
    ],
)
def test_malformed_binary_tensors(http, datatype, size, data, mentions):
    given = {
        "name": "input",
        "datatype": datatype,
        "shape": [1],
        "parameters": {"binary_data_size": size},
    }
    text = json.dumps({"inputs": [given]}).encode()
    headers = {"inference-header-content-length": str(len(text))}
    response = http.post("/v2/models/unique/infer", content=text + data, headers=headers)
    assert (response.status_code, list(response.json())) == (400, ["error"])
    assert mentions in response.json()["error"]


def test_typed_contents_over_grpc(server):
    def infer(datatype, **contents):
        given = {"name": "input", "datatype": datatype, "shape": [2], "contents": contents}
        request = service_pb2.ModelInferRequest(model_name="unique", inputs=[given])
        return stub.ModelInfer(request).raw_output_contents[0]

    with grpc.insecure_channel(server.target) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        assert infer("INT8", int_contents=[3, -1]) == b"\xff\3"
        assert infer("BYTES", bytes_contents=[b"a", b"a"]) == b"\1\0\0\0a"
        with pytest.raises(grpc.RpcError, match="out of range"):
            infer("INT8", int_contents=[3, 300])
        with pytest.raises(grpc.RpcError, match="disagrees"):
            infer("INT8", int_contents=[3])
