"""A call as gRPC messages, and its outputs out of those that come back."""

from contextlib import suppress

from google.protobuf.message import Message

from tensorops.data.tensor import Outputs
from tensorops.errors import TensorOpsError
from tensorops.ops import INPUT, Op
from tensorops.ops.plan import plan
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.wire.calls import Request
from tensorops.wire.codecs import arrow, proto, proto_ops
from tensorops.wire.codecs.body import CHUNK_BYTES, Body
from tensorops.wire.codecs.reading import Allowance


def fits_one_message(request: Request) -> bool:
    """The reply to a table is taken to be about as large as the table."""
    inputs, most = request.inputs, CHUNK_BYTES // 2
    if isinstance(inputs, arrow.Batch):
        size = inputs.table.get_total_buffer_size()
        return bool(size + sum([x.spec.nbytes for x in inputs.tensors.values()]) <= most)
    if sum([x.spec.nbytes for x in inputs.values()]) > most:
        return False
    with suppress(TensorOpsError):  # The server will say what is wrong.
        outputs = {} if request.op.takes_table else plan(request.op, inputs).outputs
        return sum([spec.nbytes for spec in outputs.values()]) <= most
    return True


def _message_of(op: Op) -> pb.Op:
    return pb.Op(**proto_ops.write_op(op.name, op.given()))


def write_unary(request: Request) -> tuple[str, Message]:
    """The name of the RPC to call, and its message."""
    ((field, params),) = request.op.derived(_message_of).ListFields()
    rpc, request_type, _ = proto_ops.RPCS[field.name]
    message = request_type(params=params)
    if request.op.takes_table:
        message.input.arrow = arrow.encode_table(request.inputs).read()
    else:
        proto.write_tensor(request.inputs[INPUT], message.input)
    return rpc, message


def read_unary(response: Message) -> Outputs:
    fields = proto_ops.outputs_in(response)
    return {name: proto.read_tensor(field, Allowance()) for name, field in fields.items()}


def write_stream(request: Request) -> tuple[bytes, Body]:
    """The first message of Run, and the bytes that follow it in chunks."""
    if request.op.takes_table:
        body = arrow.encode_table(request.inputs)
        headers = [pb.TensorHeader(arrow={}, byte_size=body.nbytes)]
    else:
        headers, body = proto.write_stream(request.inputs)
    header = pb.RunRequest(header={"op": request.op.derived(_message_of), "tensors": headers})
    return header.SerializeToString(), body
