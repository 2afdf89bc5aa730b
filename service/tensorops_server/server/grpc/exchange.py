"""One call over gRPC.

Every RPC is served as a stream, which on the wire a unary RPC also is. That way the token is
checked before a message is read, and a reply keeps its share until it has been written.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeAlias, TypeVar

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from tensorops.data.tensor import Outputs
from tensorops.errors import InvalidArgumentError, TensorOpsError
from tensorops.ops import Op
from tensorops.wire.codecs import proto
from tensorops.wire.codecs.body import Body, Chunk
from tensorops_server.server.admission.call import Call
from tensorops_server.server.admission.ledger import overloaded
from tensorops_server.server.admission.refusals import RETRY_AFTER_SECONDS, NotFoundError
from tensorops_server.server.admission.runtime import Runtime
from tensorops_server.server.admission.waiting import CallerGone, Waiting
from tensorops_server.server.admission.work import Decoder
from tensorops_server.server.grpc.intake import Intake, Read
from tensorops_server.server.grpc.messages import EXPANSION, HEADER_BYTES, as_bytes, parse

T = TypeVar("T")
M = TypeVar("M", bound=Message)
Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes | Message]"
Handler: TypeAlias = "grpc.RpcMethodHandler[bytes, bytes | Message]"

_MOST_HEALTH_CALLS = 4096
_CODES = {
    "invalid_argument": grpc.StatusCode.INVALID_ARGUMENT,
    "invalid_type": grpc.StatusCode.INVALID_ARGUMENT,
    "unsupported_format": grpc.StatusCode.INVALID_ARGUMENT,
    "too_large": grpc.StatusCode.RESOURCE_EXHAUSTED,
    "unauthenticated": grpc.StatusCode.UNAUTHENTICATED,
    "unavailable": grpc.StatusCode.UNAVAILABLE,
    "deadline_exceeded": grpc.StatusCode.DEADLINE_EXCEEDED,
    "internal": grpc.StatusCode.INTERNAL,
}


class GrpcExchange:
    def __init__(self, port: Port, op: str, context: Context) -> None:
        self.headers = read_metadata(context)
        self.call = Call(port.runtime, "grpc", op, self.headers)
        self._intake = port.intake
        self._context = context

    async def _receive_message(self) -> int:
        waiting = self.call.waiting
        async with Read(self._intake, waiting, self._context.peer) as read:

            async def message() -> bytes:
                waiting.expect("upload")
                data = await _required_message(self._context)
                read.complete()
                return data

            await self.call.receive_whole(message)
        return self.call.report.received

    async def receive_header(self, read: Callable[[bytes], T]) -> T:
        """The first message of a stream. `read` is to refuse one past `HEADER_BYTES`."""
        size = await self._receive_message()
        expansion = EXPANSION if size <= HEADER_BYTES else 1
        return await self.call.read_header(lambda message: read(as_bytes(message)), expansion)

    async def next_message(self) -> bytes | None:
        return await _next_message(self._context)

    async def write(self, message: Chunk) -> None:
        try:
            await self._context.write(bytes(message))
        except grpc.aio.BaseError:
            raise CallerGone from None

    async def answer_unary(self, decode: Decoder, build: Callable[[Op, Outputs], Message]) -> None:
        def encode(op: Op, outputs: Outputs) -> Body:
            return Body((data := build(op, outputs).SerializeToString(),), len(data))

        await self._receive_message()
        await self.call.send(await self.call.run(decode, encode, one_message=True), self.write)


class Port:
    """What the RPCs of one server share. It makes their handlers."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.intake = Intake(runtime)
        self._health_intake = Intake(runtime, health=True)
        self._health_calls = 0

    def computing(self, op: str, handle: Callable[[GrpcExchange], Awaitable[None]]) -> Handler:
        async def answer(requests: object, context: Context) -> None:
            exchange = GrpcExchange(self, op, context)
            try:
                with exchange.call as call:
                    call.accept(context.time_remaining())
                    await handle(exchange)
            except CallerGone:
                return
            except TensorOpsError as error:
                fail(context, error, exchange.call.report.headers())
            else:
                context.set_trailing_metadata(tuple(call.report.headers()))

        return grpc.stream_stream_rpc_method_handler(answer)

    def describing(
        self,
        kind: type[M],
        answer: Callable[[M, Context], Awaitable[Message | None]],
        *,
        health: bool = False,
        repeated: bool = False,
    ) -> Handler:
        """For an RPC that computes nothing. `answer` returns its reply, or writes some."""

        async def handle(requests: object, context: Context) -> None:
            self._health_calls += health
            try:
                if not health:
                    self.runtime.tokens.check(read_metadata(context).get("authorization"))
                elif self._health_calls > _MOST_HEALTH_CALLS:
                    raise overloaded()
                while (request := await self._read(kind, context, health, repeated)) is not None:
                    if (reply := await answer(request, context)) is not None:
                        await context.write(reply)
                    if not repeated:
                        break
            except TensorOpsError as error:
                fail(context, error, [])
            finally:
                self._health_calls -= health

        return grpc.stream_stream_rpc_method_handler(
            handle, None, lambda reply: reply.SerializeToString()
        )

    async def _read(self, kind: type[M], context: Context, health: bool, idles: bool) -> M | None:
        """A stream that `idles` may take its time, and may end."""
        waiting = Waiting(self.runtime.watchdog, self.runtime.settings.stall_timeout)
        try:
            async with Read(self._health_intake if health else self.intake, waiting, context.peer):
                if not idles:
                    waiting.expect("upload")
                message = await (_next_message if idles else _required_message)(context)
        except BaseException as exception:
            raise waiting.close(exception) or exception from None
        waiting.close(None)
        try:
            return None if message is None else parse(kind, message)
        finally:
            del message  # A refusal's traceback would keep it.


async def _next_message(context: Context) -> bytes | None:
    message = await context.read()
    return message if isinstance(message, bytes) else None


async def _required_message(context: Context) -> bytes:
    if (message := await _next_message(context)) is None:
        raise InvalidArgumentError("the call has no request message")
    return message


def read_metadata(context: Context) -> dict[str, str]:
    metadata = context.invocation_metadata() or ()
    return {key: value for key, value in metadata if isinstance(value, str)}


def fail(context: Context, error: TensorOpsError, headers: list[tuple[str, str]]) -> None:
    code = grpc.StatusCode.NOT_FOUND if isinstance(error, NotFoundError) else _CODES[error.code]
    # gRPC drops metadata past 8 KiB, and the text goes twice, once percent-encoded.
    detail = str(error).encode(errors="backslashreplace")[:1500].decode(errors="ignore")
    status = status_pb2.Status(code=code.value[0], message=detail)
    info = error_details_pb2.ErrorInfo(reason=error.code, domain=proto.ERROR_DOMAIN)
    status.details.add().Pack(info)
    if code == grpc.StatusCode.UNAVAILABLE:
        retry = error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_AFTER_SECONDS})
        status.details.add().Pack(retry)
    context.set_code(code)
    context.set_details(detail)
    context.set_trailing_metadata((*headers, (proto.STATUS_KEY, status.SerializeToString())))
