"""The protocol over gRPC: `inference.GRPCInferenceService`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from importlib.resources import files
from inspect import isawaitable
from typing import Any, cast

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import Message

from tensorops.data import dtypes, lists
from tensorops.data.dtypes import Bytes
from tensorops.data.strings import Strings
from tensorops.data.tensor import Inputs, Outputs, Tensor, check_shape
from tensorops.errors import InvalidArgumentError
from tensorops.ops import Op
from tensorops.wire.codecs.reading import Allowance
from tensorops_server.engine.programs.catalog import Snapshot
from tensorops_server.server.grpc.exchange import Context, GrpcExchange, Handler, Port
from tensorops_server.server.grpc.messages import parse_with_tensors
from tensorops_server.server.kserve import descriptions, models, raw
from tensorops_server.server.kserve.statistics import statistics

# tritonclient, KServe and MLServer each put these same names in protobuf's default pool.
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(
    descriptor_pb2.FileDescriptorSet.FromString(
        (files(__package__) / "inference.binpb").read_bytes()
    ).file[0]
)
_SERVICE = _POOL.FindServiceByName("inference.GRPCInferenceService")

_CONTENTS = {
    "bool": "bool_contents",
    **dict.fromkeys(("int8", "int16", "int32"), "int_contents"),
    **dict.fromkeys(("uint8", "uint16", "uint32"), "uint_contents"),
    "int64": "int64_contents",
    "uint64": "uint64_contents",
    "float32": "fp32_contents",
    "float64": "fp64_contents",
    dtypes.STRING: "bytes_contents",
}


def _types(rpc: str) -> tuple[Any, Any]:
    about = _SERVICE.methods_by_name[rpc]
    request, response = map(message_factory.GetMessageClass, (about.input_type, about.output_type))
    return request, response


def services(port: Port) -> dict[str, dict[str, Handler]]:
    runtime = port.runtime

    def find(request: Any) -> models.Model:
        return models.find(runtime.catalog.snapshot, request.name, request.version)

    health: dict[str, Callable[[Any], Any]] = {
        "ServerLive": lambda _: {"live": runtime.live},
        "ServerReady": lambda _: {"ready": runtime.ready},
        "ModelReady": lambda request: {
            "ready": runtime.ready
            and models.exists(runtime.catalog.snapshot, request.name, request.version)
        },
    }
    others: dict[str, Callable[[Any], Any]] = {
        "ServerMetadata": lambda _: models.SERVER,
        "ModelMetadata": lambda request: descriptions.metadata(find(request)),
        "ModelConfig": lambda request: {"config": descriptions.config(find(request))},
        "ModelStatistics": lambda request: statistics(runtime, request.name, request.version),
    }
    handlers = {
        rpc: port.describing(_types(rpc)[0], partial(_reply, rpc, answer), health=rpc in health)
        for rpc, answer in (health | others).items()
    }
    return {_SERVICE.full_name: {**handlers, "ModelInfer": port.computing("infer", _infer)}}


async def _reply(rpc: str, answer: Callable[[Any], Any], request: Any, context: Context) -> Any:
    fields = answer(request)
    fields = await fields if isawaitable(fields) else fields
    return json_format.ParseDict(fields, _types(rpc)[1](), ignore_unknown_fields=True)


async def _infer(exchange: GrpcExchange) -> None:
    call, (request_type, response_type) = exchange.call, _types("ModelInfer")
    to_data = [request_type.RAW_INPUT_CONTENTS_FIELD_NUMBER]
    about, asked = dict[str, str](), list[str]()

    def decode(message: Bytes, allowance: Allowance) -> tuple[Op, Inputs]:
        request = parse_with_tensors(request_type, message, [to_data], allowance)
        model = models.find(call.snapshot, request.model_name, request.model_version, to_run=True)
        call.report.op, about["model_name"], about["model_version"] = model.label, *model[:2]
        about["id"], asked[:] = request.id, [output.name for output in request.outputs]
        parameters = models.with_header(_scalars(request.parameters), exchange.headers)
        call.limit_time(models.timeout_of(parameters))
        op = models.to_op(model, parameters, asked)
        return _inputs(op, request, call.snapshot, allowance)

    def build(op: Op, outputs: Outputs) -> Message:
        response: Any = response_type(**about)
        for name, tensor in models.select(outputs, asked).items():
            datatype = models.DATATYPES[tensor.dtype]
            response.outputs.add(name=name, datatype=datatype, shape=tensor.shape)
            response.raw_output_contents.append(raw.encode(tensor).read())
        return cast(Message, response)

    await exchange.answer_unary(decode, build)


def _scalars(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, each in parameters.items() for _, value in each.ListFields()}


def _inputs(op: Op, request: Any, snapshot: Snapshot, allowance: Allowance) -> tuple[Op, Inputs]:
    models.check_count(len(request.inputs) + len(request.outputs))
    models.check_inputs([each.name for each in request.inputs])
    for each in (*request.inputs, *request.outputs):
        models.check_tensor_parameters(list(each.parameters))
    contents = request.raw_input_contents
    if contents and len(contents) != len(request.inputs):
        raise InvalidArgumentError("raw_input_contents must have one entry for each input")

    def read(position: int) -> Tensor:
        given = request.inputs[position]
        if not contents:
            return _from_contents(given)
        data = np.frombuffer(contents[position], np.uint8)
        return raw.decode(data, models.dtype_of(given.datatype), given.shape, allowance)

    return models.read_inputs(
        op, {each.name: i for i, each in enumerate(request.inputs)}, read, snapshot, allowance
    )


def _from_contents(given: Any) -> Tensor:
    dtype, shape = models.dtype_of(given.datatype), check_shape(given.shape)
    if dtype not in _CONTENTS:
        raise InvalidArgumentError(f"{given.datatype} travels only in raw_input_contents")
    values = getattr(given.contents, _CONTENTS[dtype])
    if len(values) != np.prod(shape):
        raise InvalidArgumentError(
            f"shape {shape} disagrees with the {len(values)} elements of {_CONTENTS[dtype]}"
        )
    if dtype == dtypes.STRING:
        return raw.of_bytes(Strings.from_bytes(list(values), shape))
    return lists.to_tensor(list(values), dtype).reshape(shape)
