"""The service `tensorops.v1.TensorOps`."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorops.core.codecs import proto, proto_ops, proto_tables
from tensorops.core.codecs.body import Body, Chunk
from tensorops.core.codecs.reading import Allowance
from tensorops.core.errors import InvalidArgumentError, quoted
from tensorops.core.ops import INPUT, OPS, Op
from tensorops.core.tensor import MAX_RANK, Inputs
from tensorops.v1 import tensorops_pb2 as pb
from tensorops_server.engine.engine import Engine
from tensorops_server.grpc.exchange import Context, Exchange, describing, method
from tensorops_server.grpc.messages import parse, parse_with_tensors

_INPUT, _DATA = pb.UniqueRequest.INPUT_FIELD_NUMBER, pb.Tensor.DATA_FIELD_NUMBER
_TO_TENSOR_DATA = [(_INPUT, _DATA)]
_TO_TABLE_DATA = [
    (_INPUT, pb.Table.ARROW_FIELD_NUMBER),
    (_INPUT, pb.Table.COLUMNS_FIELD_NUMBER, pb.Column.TENSOR_FIELD_NUMBER, _DATA),
]


def handlers(engine: Engine) -> dict[str, Any]:
    """By the name of each RPC."""

    async def info(request: pb.InfoRequest, context: Context) -> pb.InfoResponse:
        return pb.InfoResponse(**engine.info())

    return {
        **{
            rpc: method(engine, op, partial(_unary, op)) for op, (rpc, *_) in proto_ops.RPCS.items()
        },
        "Run": method(engine, "run", _stream),
        "Info": describing(engine, pb.InfoRequest, info),
    }


async def _unary(name: str, exchange: Exchange) -> None:
    _, request_type, response_type = proto_ops.RPCS[name]
    message = await exchange.first_message()
    exchange.call.check_size(len(message))
    as_arrow = False

    def decode(allowance: Allowance) -> tuple[Op, Inputs]:
        nonlocal as_arrow
        paths = _TO_TABLE_DATA if OPS[name].takes_table else _TO_TENSOR_DATA
        request = parse_with_tensors(request_type, message, paths, allowance)
        op = OPS[name](**proto_ops.read_params(request.params))
        if not request.HasField("input"):
            raise InvalidArgumentError("input is required")
        if op.takes_table:
            return op, proto_tables.read_table(op, request.input, allowance)
        as_arrow = request.input.HasField("arrow")
        return op, {INPUT: proto.read_tensor(request.input, allowance)}

    _, outputs = await exchange.call.run(decode, one_message=True)

    def build() -> Any:
        response = response_type()
        for key, tensor in outputs.items():
            field = proto_ops.output_field(response, key)
            proto.write_tensor(tensor, field, key if as_arrow else None)
        return response

    await exchange.reply(build)


async def _stream(exchange: Exchange) -> None:
    call = exchange.call
    message = await exchange.first_message()
    first = parse(pb.RunRequest, b"" if proto.read_chunk(message) else message)
    if not first.HasField("header"):
        raise InvalidArgumentError("the first message must be a header")
    call.report.op = first.header.op.WhichOneof("op") or call.report.op
    op, tensors = proto_ops.read_op(first.header.op), first.header.tensors
    names = [tensor.name for tensor in tensors]
    one_tensor = ["input", *(f"input.lod{i}" for i in range(MAX_RANK))][: len(names) or 1]
    if names != one_tensor and not op.takes_table:
        raise InvalidArgumentError(
            f"the tensors are {quoted(names)}, but must be input, then any input.lod0, ..."
        )

    async def read() -> tuple[Chunk, bool]:
        if (message := await exchange.next_message()) is None:
            return b"", False
        if (chunk := proto.read_chunk(message)) is not None:
            return chunk, True
        part = parse(pb.RunRequest, message)
        if part.HasField("header"):
            raise InvalidArgumentError("only the first message may be a header")
        return part.chunk, True

    data = await call.receive(read, proto.stream_size(tensors))

    def decode(allowance: Allowance) -> tuple[Op, Inputs]:
        if op.takes_table:
            return op, proto_tables.read_stream(op, tensors, data, allowance)
        return op, proto.read_stream(tensors, data, allowance)

    _, outputs = await call.run(decode)
    as_arrow = not op.takes_table and tensors[0].HasField("arrow")
    headers: list[pb.TensorHeader] = []

    def encode() -> Body:
        headers[:], body = proto.write_stream(outputs, as_arrow)
        return body

    async def write(chunk: Chunk) -> None:
        await exchange.write(proto.write_chunk(chunk))

    body = await call.encode(encode)
    await call.write(
        exchange.write(pb.RunResponse(header={"tensors": headers}).SerializeToString())
    )
    await call.send(body, write)
