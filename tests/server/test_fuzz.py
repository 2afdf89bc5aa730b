"""Damaged requests never give a 500, a hang or a crash. `make stress` runs more of them."""

import json
import random
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pyarrow as pa
import pytest
from tritonclient.grpc import service_pb2

from tensorops.v1 import tensorops_pb2 as pb
from tests.server.test_formats import SAME_MATRIX, WORDS, column
from tests.support import formats
from tests.support.callers import proto_params
from tests.support.cases import CASES
from tests.support.values import value

EFFORT = [1, pytest.param(20, marks=pytest.mark.stress)]
NUMBERS = [0, 1, 127, 255, 2**15, 2**31 - 1, 2**31, 2**32 - 1, 2**62, 2**63, 2**64 - 1]
WORDS_OF_JSON = [
    b"null",
    b"[",
    b"]",
    b"{}",
    b"-1",
    b"1e400",
    b'"',
    b"true",
    b"9" * 25,
    b"[[]]",
    b"0",
]
RAGGED = value([["a", "bc"], ["", "é"]], "string", [[2], [1, 1]])


def damaged(draw, body):
    body = bytearray(body.encode() if isinstance(body, str) else body)
    for _ in range(draw.choice([1, 1, 1, 2, 5])):
        at, kind = draw.randrange(len(body) + 1), draw.randrange(8)
        if kind < 3:
            body[at : at + 1] = draw.randbytes(1)
        elif kind < 6:
            width = draw.choice([2, 4, 8])
            at -= at % width
            body[at : at + width] = (draw.choice(NUMBERS) % 256**width).to_bytes(width, "little")
        elif kind == 6:
            body[at : at + draw.randrange(3)] = draw.choice(WORDS_OF_JSON)
        else:
            del body[at : at + draw.choice([1, 8, 10**6])]
    return bytes(body)


@pytest.mark.parametrize("effort", EFFORT)
def test_damaged_bodies(http, effort):
    seeds = [
        *SAME_MATRIX.values(),
        formats.npy(np.array(["ab", "c"])),
        formats.npz(**formats.flattened(RAGGED)),
        formats.ipc(formats.to_arrow(RAGGED)),
        formats.ipc(formats.to_arrow(value([1j], "complex64")), file=True),
        column(pa.array(WORDS).dictionary_encode()),
        column(pa.array(WORDS, pa.string_view())),
        column([[True], [False, True]]),
        json.dumps({"input": formats.to_json(RAGGED), "axis": 0}),
    ]
    draw, seen = random.Random(effort), set()
    for _ in range(3000 * effort):
        body = damaged(draw, draw.choice(seeds))
        response = http.post(f"/v1/{draw.choice(['unique', 'stack'])}", content=body)
        assert response.status_code < 500, body
        seen.add(response.status_code)
    assert seen >= {200, 400, 413, 415}


@pytest.mark.parametrize("effort", EFFORT)
def test_extreme_parameters_and_shapes(http, effort):
    draw, seen = random.Random(effort), set()
    cases = [
        case for group in ("layout", "ragged", "hashes", "unique_options") for case in CASES[group]
    ]
    for _ in range(1500 * effort):
        case = draw.choice(
            [case for case in draw.sample(cases, 9) if case.x.array.size < 99] or cases
        )
        tensor, params = formats.to_json(case.x), formats.strict(case.params)
        for name in draw.sample(sorted(params), min(len(params), draw.randrange(3))):
            params[name] = draw.choice([-1, 0, 1, 2, 2**40, 2**63 - 1, None, 0.5, "", [], True])
        if draw.random() < 0.3:
            shape = [0, *draw.choices([0, 1, 2, 2**40, 2**47], k=draw.randrange(3))]
            tensor |= {"data": [], "shape": draw.sample(shape, len(shape))}
        body = {"input": tensor, **params}
        response = http.post(f"/v1/{case.op}", json=body, headers={"accept": formats.STREAM})
        assert response.status_code < 500, body
        seen.add(response.status_code)
    assert seen >= {200, 400, 413}


@pytest.mark.parametrize("effort", EFFORT)
def test_damaged_messages(server, http, effort):
    raw = {
        "dtype": "string",
        "shape": [2, 2],
        "data": formats.to_raw(RAGGED.array),
        "lod": [{"lengths": [2]}],
    }
    steps = proto_params(
        {"steps": [{"op": "unique"}, {"op": "hash_bucket", "mod_by": 5, "scheme": "sklearn"}]}
    )
    about = {"name": "input", "datatype": "BYTES", "shape": [1]}
    header = {
        "op": {"unique": {"axis": 0}},
        "tensors": [{"name": "input", "dtype": "int8", "shape": [0, 3]}],
    }
    seeds = {
        "/tensorops.v1.TensorOps/Pipeline": pb.PipelineRequest(input=raw, params=steps),
        "/tensorops.v1.TensorOps/Unique": pb.UniqueRequest(
            input={"arrow": {}, "data": column(WORDS)}
        ),
        "/tensorops.v1.TensorOps/Run": pb.RunRequest(header=header),
        "/inference.GRPCInferenceService/ModelInfer": service_pb2.ModelInferRequest(
            model_name="unique", inputs=[about], raw_input_contents=[b"\1\0\0\0a"]
        ),
    }
    text = json.dumps({"inputs": [about | {"parameters": {"binary_data_size": 5}}], "outputs": []})
    draw, seen = random.Random(effort), set()
    with grpc.insecure_channel(server.target) as channel:
        for _ in range(1500 * effort):
            path = draw.choice(list(seeds))
            message = damaged(draw, seeds[path].SerializeToString())
            call = channel.unary_stream(path)(message, timeout=60)
            try:
                list(call)
            except grpc.RpcError:
                assert call.code().name in (
                    "INVALID_ARGUMENT",
                    "RESOURCE_EXHAUSTED",
                    "NOT_FOUND",
                ), message
            seen.add(call.code().name)
            head = damaged(draw, text)
            headers = {"inference-header-content-length": str(len(head))}
            reply = http.post(
                "/v2/models/unique/infer", content=head + b"\1\0\0\0a", headers=headers
            )
            assert reply.status_code < 500, head
    assert seen >= {"OK", "INVALID_ARGUMENT"}


@pytest.mark.parametrize("effort", EFFORT)
def test_schemathesis(server, tmp_path, effort):
    checks = "not_a_server_error,status_code_conformance"
    checks += ",content_type_conformance,response_schema_conformance"
    # A deadline that it makes up would rightly give a 504.
    (tmp_path / "schemathesis.toml").write_text('headers = { "Tensorops-Timeout" = "60" }')
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.http}/openapi.json"]
    command += ["--checks", checks, "--seed=1", f"--max-examples={10 * effort}"]
    command += ["--phases=examples,fuzzing", "--suppress-health-check=all", "--request-timeout=60"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
