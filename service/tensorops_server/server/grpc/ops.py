"""The service `tensorops.v1.TensorOps`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from google.protobuf.message import Message

from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import MAX_RANK, Inputs, Outputs
from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features import calls
from tensorops.ops import INPUT, OPS, Op
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.wire.codecs import proto, proto_ops, proto_tables
from tensorops.wire.codecs.body import Body, Chunk
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops_server.server.admission.call import Call
from tensorops_server.server.admission.report import Report
from tensorops_server.server.grpc.exchange import Context, GrpcExchange, Handler, Port
from tensorops_server.server.grpc.messages import HEADER_BYTES, parse, parse_with_tensors

_INPUT, _DATA = pb.UniqueRequest.INPUT_FIELD_NUMBER, pb.Tensor.DATA_FIELD_NUMBER
_TO_TENSOR_DATA = [(_INPUT, _DATA)]
_TO_TABLE_DATA = [
    (_INPUT, pb.Table.ARROW_FIELD_NUMBER),
    (_INPUT, pb.Table.ROWS_FIELD_NUMBER),
    (_INPUT, pb.Table.COLUMNS_FIELD_NUMBER, pb.Column.TENSOR_FIELD_NUMBER, _DATA),
]


def handlers(port: Port) -> dict[str, Handler]:
    """By the name of each RPC."""

    async def info(request: pb.InfoRequest, context: Context) -> pb.InfoResponse:
        about = dict(port.runtime.info())
        about["feature_sets"] = {
            name: _listed(each) for name, each in about["feature_sets"].items()
        }
        return pb.InfoResponse(**about)

    return {
        **{
            rpc: port.computing(op, partial(_unary, op)) for op, (rpc, *_) in proto_ops.RPCS.items()
        },
        "Run": port.computing("run", _stream),
        "Info": port.describing(pb.InfoRequest, info),
    }


def _listed(listing: dict[str, Any]) -> pb.FeatureSet:
    options = {name: json.dumps(each) for name, each in listing["input_options"].items()}
    choices = [{"name": name, **each} for name, each in listing["choices"].items()]
    fields: dict[str, Any] = {**listing, "input_options": options, "choices": choices}
    return pb.FeatureSet(**fields)


async def _unary(name: str, exchange: GrpcExchange) -> None:
    _, request_type, response_type = proto_ops.RPCS[name]
    as_arrow = False

    def decode(message: Bytes, allowance: Allowance) -> tuple[Op, Inputs]:
        nonlocal as_arrow
        takes_table = name in OPS and OPS[name].takes_table
        paths = _TO_TABLE_DATA if takes_table else _TO_TENSOR_DATA
        request = parse_with_tensors(request_type, message, paths, allowance)
        exchange.call.report.op = proto_ops.name_in(name, request.params)
        op = proto_ops.op_of(name, request.params)
        if op.takes_table and not takes_table:
            raise InvalidArgumentError("it takes a table, so call its own RPC")
        if not request.HasField("input"):
            raise InvalidArgumentError("input is required")
        if op.takes_table and request.input.rows:
            return _decode_rows(exchange.call, op, request.input)
        if op.takes_table:
            read = partial(proto_tables.read_table, message=request.input, allowance=allowance)
            return calls.read(op, exchange.call.snapshot.ops, read, allowance)
        as_arrow = request.input.HasField("arrow")
        return op, {INPUT: proto.read_tensor(request.input, allowance)}

    def build(op: Op, outputs: Outputs) -> Message:
        response = response_type()
        for key, tensor in outputs.items():
            field = proto_ops.output_field(response, key)
            proto.write_tensor(tensor, field, key if as_arrow else None)
        return cast(Message, response)

    await exchange.answer_unary(decode, build)


def _decode_rows(call: Call, op: Op, table: pb.Table) -> tuple[Op, Inputs]:
    if table.columns or table.arrow:
        raise InvalidArgumentError("the table has rows and columns too; give one")
    text = np.frombuffer(b'{"rows":%b}' % table.rows, np.uint8)
    return call.json_body(text).table(ReadOptions(), type(op), op.given())


def _read_header(report: Report, message: bytes) -> tuple[Op, Sequence[pb.TensorHeader]]:
    first = parse(pb.RunRequest, b"" if proto.read_chunk(message) else message, HEADER_BYTES)
    if not first.HasField("header"):
        raise InvalidArgumentError("the first message must be a header")
    if field := first.header.op.WhichOneof("op"):
        report.op = proto_ops.name_in(field, getattr(first.header.op, field))
    op, tensors = proto_ops.read_op(first.header.op), first.header.tensors
    names = [tensor.name for tensor in tensors]
    others = [name for name in names if name != "input.nulls"]
    one_tensor = ["input", *(f"input.lod{i}" for i in range(MAX_RANK))][: len(others) or 1]
    if others != one_tensor and not op.takes_table:
        raise InvalidArgumentError(
            f"the tensors are {quoted(names)}, but must be input, "
            "then any input.lod0, ... and input.nulls"
        )
    return op, tensors


async def _stream(exchange: GrpcExchange) -> None:
    call = exchange.call
    op, tensors = await exchange.receive_header(partial(_read_header, call.report))
    as_arrow = not op.takes_table and tensors[0].HasField("arrow")
    reply_header = b""

    async def read(_: object) -> tuple[Chunk, bool]:
        if (message := await exchange.next_message()) is None:
            return b"", False
        if (chunk := proto.read_chunk(message)) is not None:
            return chunk, True
        part = parse(pb.RunRequest, message)
        if part.HasField("header"):
            raise InvalidArgumentError("only the first message may be a header")
        return part.chunk, True

    def decode(data: Bytes, allowance: Allowance) -> tuple[Op, Inputs]:
        if op.takes_table:
            read_table = partial(
                proto_tables.read_stream, headers=tensors, data=data, allowance=allowance
            )
            return calls.read(op, call.snapshot.ops, read_table, allowance)
        return op, proto.read_stream(tensors, data, allowance)

    def encode(op: Op, outputs: Outputs) -> Body:
        nonlocal reply_header
        headers, body = proto.write_stream(outputs, as_arrow)
        reply_header = pb.RunResponse(header={"tensors": headers}).SerializeToString()
        return body

    await call.receive(read, proto.stream_size(tensors))
    reply = await call.run(decode, encode)
    await call.write(exchange.write(reply_header))
    await call.send(reply, lambda chunk: exchange.write(proto.write_chunk(chunk)))
