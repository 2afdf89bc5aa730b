"""Every way to call an op, behind one signature: `call(op, value, **params)` gives the outputs.

All but the SDK's are written from the docs alone, so the server's codecs are tested against
something other than themselves.
"""

import asyncio
import importlib
import json
from contextlib import contextmanager

import grpc
import httpx
import numpy as np
from google.rpc import error_details_pb2, status_pb2

import tensorops
from tensorops.ops import STEPS
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.v1.tensorops_pb2_grpc import TensorOpsStub
from tests.support import formats
from tests.support.values import STRING, Value

HTTP_STATUS = {"invalid_argument": 400, "invalid_type": 400, "too_large": 413}
GRPC_STATUS = {
    "invalid_argument": grpc.StatusCode.INVALID_ARGUMENT,
    "invalid_type": grpc.StatusCode.INVALID_ARGUMENT,
    "too_large": grpc.StatusCode.RESOURCE_EXHAUSTED,
}


class RefusedError(Exception):
    def __init__(self, code, detail):
        super().__init__(detail)
        self.code = code


def last_op(op, params):
    return params["steps"][-1]["op"] if op == "pipeline" else op


def ends_in_nul(x):
    return x.dtype == "string" and any(text.endswith("\0") for text in x.array.reshape(-1).tolist())


def raise_problem(response):
    if response.status_code != 200:
        problem = response.json()
        assert response.headers["content-type"] == "application/problem+json"
        assert response.status_code == problem["status"] == HTTP_STATUS.get(problem["code"]), (
            problem
        )
        raise RefusedError(problem["code"], problem["detail"])
    return response


@contextmanager
def rich_status():
    try:
        yield
    except grpc.RpcError as failure:
        trailers = dict(failure.trailing_metadata())
        info = error_details_pb2.ErrorInfo()
        status_pb2.Status.FromString(trailers["grpc-status-details-bin"]).details[0].Unpack(info)
        assert failure.code() == GRPC_STATUS.get(info.reason), failure.details()  # noqa: PT017
        raise RefusedError(info.reason, failure.details()) from None


class Rest:
    def __init__(self, server, media_type):
        self._http = httpx.Client(base_url=server.http, timeout=120)
        self._type = media_type
        self.close = self._http.close

    def __call__(self, op, x, **params):
        params, kind = formats.strict(params), self._type
        query = {k: v if isinstance(v, str) else json.dumps(v) for k, v in params.items()}
        if kind == formats.JSON:
            body, query = json.dumps({"input": formats.to_json(x), **params}), {}
        elif kind in (formats.STREAM, formats.FILE):
            body = formats.ipc(formats.to_arrow(x), file=kind == formats.FILE)
        else:
            body = (
                formats.npy(x.array) if kind == formats.NPY else formats.npz(**formats.flattened(x))
            )
            query |= {"dtype": "bfloat16"} if x.dtype == "bfloat16" else {}
        headers = {"content-type": kind, "accept": kind}
        response = raise_problem(
            self._http.post(f"/v1/{op}", params=query, content=body, headers=headers)
        )
        assert response.headers["content-type"] == kind
        if kind == formats.JSON:
            return formats.read_json(response.content)
        if kind in (formats.NPY, formats.NPZ):
            return formats.read_numpy(response)
        return formats.read_arrow(response.content, one_row=last_op(op, params) == "unique")


def proto_op(op, params):
    if op in pb.Op.DESCRIPTOR.fields_by_name:
        return {op: proto_params(params)}
    return {"step": {"name": op, "parameters": json.dumps(formats.strict(params))}}


def proto_params(params):
    params = dict(params)
    if "steps" in params:
        steps = [dict(step) for step in params["steps"]]
        params["steps"] = [proto_op(step.pop("op"), step) for step in steps]
    if (number := params.get("pad_value")) is not None:
        integer = "unsigned_integer" if number >= 2**63 else "signed_integer"
        params["pad_value"] = {"real" if isinstance(number, float) else integer: number}
    if (key := params.get("mask_value")) is not None:
        kind = "text" if isinstance(key, str) else f"{'un' * (key >= 2**63)}signed_integer"
        params["mask_value"] = {kind: key}
    if (salt := params.get("salt")) is not None:
        params["salt"] = {"key": salt if isinstance(salt, list) else [salt]}
    return params


class Grpc:
    def __init__(self, server, streamed, arrow):
        channel = grpc.insecure_channel(server.target, [("grpc.max_receive_message_length", -1)])
        self._stub, self.close = TensorOpsStub(channel), channel.close
        self._call = self._stream if streamed else self._unary
        self._arrow = arrow

    def __call__(self, op, x, **params):
        with rich_status():
            return self._call(op, x, params)

    def _unary(self, op, x, params):
        ((field, given),) = proto_op(op, params).items()
        rpc = "Apply" if field == "step" else op.title().replace("_", "")
        if self._arrow:
            tensor = pb.Tensor(data=formats.ipc(formats.to_arrow(x)), arrow={})
        else:
            lod = [{"lengths": level} for level in x.lod]
            data = formats.to_raw(x.array)
            tensor = pb.Tensor(dtype=x.dtype, shape=x.array.shape, data=data, lod=lod)
        request = getattr(pb, f"{rpc}Request")(input=tensor, params=given)
        response = getattr(self._stub, rpc)(request)
        tensors = {field.name: tensor for field, tensor in response.ListFields()}
        if rpc in ("Pipeline", "Apply"):
            names = STEPS[last_op(op, params)].outputs
            tensors = {
                name: response.outputs[name] for name in sorted(response.outputs, key=names.index)
            }
        if self._arrow:
            return {name: formats.read_arrow(t.data)[name] for name, t in tensors.items()}
        return {
            name: Value(
                formats.read_raw(t.data, t.dtype, t.shape), [list(n.lengths) for n in t.lod]
            )
            for name, t in tensors.items()
        }

    def _stream(self, op, x, params):
        if self._arrow:
            data = formats.ipc(formats.to_arrow(x))
            headers = [pb.TensorHeader(name="input", byte_size=len(data), arrow={})]
        else:
            data, headers = b"", []
            for name, array in formats.flattened(x).items():
                raw = formats.to_raw(array)
                about = {"dtype": Value(array).dtype, "shape": array.shape, "byte_size": len(raw)}
                headers.append(pb.TensorHeader(name=name, **about))
                data += raw
        cut = len(data) // 3 + 1
        parts = [pb.RunRequest(chunk=data[at : at + cut]) for at in range(0, len(data), cut)]
        header = pb.RunRequest(header={"op": proto_op(op, params), "tensors": headers})
        first, *chunks = self._stub.Run(iter([header, *parts]))
        data, arrays = b"".join(part.chunk for part in chunks), {}
        for about in first.header.tensors:
            piece, data = data[: about.byte_size], data[about.byte_size :]
            arrays[about.name] = (
                formats.read_arrow(piece)[about.name]
                if self._arrow
                else formats.read_raw(piece, about.dtype, about.shape)
            )
        assert not data
        return arrays if self._arrow else formats.joined(arrays)


class Sdk:
    def __init__(self, client):
        self.client = client
        self._loop = asyncio.new_event_loop() if isinstance(client, tensorops.AsyncClient) else None

    def __call__(self, op, x, **params):
        given = tensorops.Ragged(x.array, x.lod) if x.lod else x.array
        try:
            if op == "pipeline":
                steps = [dict(step) for step in params["steps"]]
                result = self.client.pipeline(given, *(STEPS[s.pop("op")](**s) for s in steps))
            else:
                result = getattr(self.client, op)(given, **params)
            result = self._loop.run_until_complete(result) if self._loop else result
        except tensorops.TensorOpsError as error:
            raise RefusedError(error.code, str(error)) from None
        names = STEPS[last_op(op, params)].outputs
        if isinstance(result, tensorops.UniqueResult):
            named = {name: getattr(result, name) for name in names if hasattr(result, name)}
        elif isinstance(result, list):
            shape = np.delete(x.array.shape, params.get("axis", 0)) if not result else ()
            named = {"pieces": np.stack(result) if result else np.empty((0, *shape), x.array.dtype)}
        else:
            named = dict(
                zip(names, result if isinstance(result, tuple) else [result], strict=False)
            )
        return {
            name: Value(out.values, out.lod) if isinstance(out, tensorops.Ragged) else Value(out)
            for name, out in named.items()
        }

    def close(self):
        if self._loop:
            self._loop.run_until_complete(self.client.aclose())
            self._loop.close()
        else:
            self.client.close()


class Triton:
    """The stock client of the Open Inference Protocol. Its errors have no code."""

    def __init__(self, protocol, url):
        # Only now, since it does not run with the oldest grpcio and protobuf that we do.
        self._api = importlib.import_module(f"tritonclient.{protocol}")
        self._client, self._over_grpc = self._api.InferenceServerClient(url), protocol == "grpc"
        self.close = self._client.close

    def __call__(self, op, x, **params):
        from tritonclient.utils import (
            InferenceServerException,
            np_to_triton_dtype,
            triton_to_np_dtype,
        )

        inputs = []
        for name, array in formats.flattened(x).items():
            array = array.astype(object) if array.dtype == STRING else array
            inputs.append(self._api.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
            inputs[-1].set_data_from_numpy(array)
        scalars = {
            name: json.dumps(formats.strict(each))
            if name in ("steps", "pad_value", "mask_value", "salt")
            or isinstance(each, float | list)
            else each
            for name, each in params.items()
        }
        try:
            result = self._client.infer(op, inputs, parameters=scalars)
        except InferenceServerException as error:
            raise RefusedError(None, error.message()) from None
        reply = result.get_response(as_json=True) if self._over_grpc else result.get_response()
        arrays = {output["name"]: result.as_numpy(output["name"]) for output in reply["outputs"]}
        for about in reply["outputs"]:
            array = arrays[about["name"]]
            if about["datatype"] == "BYTES":
                words = [word.decode() for word in array.reshape(-1)]
                arrays[about["name"]] = np.array(words, STRING).reshape(array.shape)
            elif not array.size:  # tritonclient forgets the dtype of what is empty.
                dtype = triton_to_np_dtype(about["datatype"])
                arrays[about["name"]] = array.astype(dtype)
        return formats.joined(arrays)


CALLERS = {
    "rest-npy": lambda server: Rest(server, formats.NPY),
    "rest-npz": lambda server: Rest(server, formats.NPZ),
    "rest-arrow-stream": lambda server: Rest(server, formats.STREAM),
    "rest-arrow-file": lambda server: Rest(server, formats.FILE),
    "rest-json": lambda server: Rest(server, formats.JSON),
    "grpc-unary": lambda server: Grpc(server, streamed=False, arrow=False),
    "grpc-unary-arrow": lambda server: Grpc(server, streamed=False, arrow=True),
    "grpc-stream": lambda server: Grpc(server, streamed=True, arrow=False),
    "grpc-stream-arrow": lambda server: Grpc(server, streamed=True, arrow=True),
    "sdk-rest": lambda server: Sdk(tensorops.Client(server.http)),
    "sdk-grpc": lambda server: Sdk(tensorops.Client(server.grpc)),
    "async-rest": lambda server: Sdk(tensorops.AsyncClient(server.http)),
    "async-grpc": lambda server: Sdk(tensorops.AsyncClient(server.grpc)),
    "triton-rest": lambda server: Triton("http", server.http.partition("://")[2]),
    "triton-grpc": lambda server: Triton("grpc", server.target),
}


def carries(caller, x):
    """Whether this caller's format has a way to send `x`."""
    if caller in ("rest-npy", "rest-npz") and ends_in_nul(x):
        return False
    if caller.startswith("triton"):
        return x.array.dtype.kind != "c"
    return not (caller == "rest-npy" and x.lod)
