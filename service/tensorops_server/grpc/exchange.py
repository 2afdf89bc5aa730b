"""One call over gRPC.

Every RPC is served as a stream, which on the wire a unary RPC also is. That way the token is
checked before a message is read, and a reply keeps its share until it has been written.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2

from tensorops.codecs import proto
from tensorops.codecs.body import Body
from tensorops.errors import InvalidArgumentError, TensorOpsError
from tensorops_server.engine.call import Call
from tensorops_server.engine.engine import Engine
from tensorops_server.engine.refusals import RETRY_AFTER_SECONDS, NotFoundError
from tensorops_server.engine.waiting import CallerGone

M = TypeVar("M", bound=Message)
Context = Any

# A unary reply exists as bytes, in its message, serialised, and in gRPC's buffer.
UNARY_COPIES = 3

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


class Exchange:
    def __init__(self, engine: Engine, op: str, context: Context) -> None:
        self.call = Call(engine, "grpc", op, read_metadata(context))
        self._context = context

    async def first_message(self) -> bytes:
        async def read() -> bytes:
            if (message := await self.next_message()) is None:
                raise InvalidArgumentError("the call has no request message")
            return message

        return await self.call.receive_unsized(read)

    async def next_message(self) -> bytes | None:
        message = await self._context.read()
        return None if message is grpc.aio.EOF else bytes(message)

    async def write(self, message: bytes) -> None:
        try:
            await self._context.write(message)
        except grpc.aio.BaseError:
            raise CallerGone from None

    async def reply(self, build: Callable[[], Message]) -> None:
        """Answer a unary RPC."""
        body = await self.call.encode(
            lambda: Body((data := build().SerializeToString(),), len(data))
        )
        await self.call.write(self.write(body.read()))


def method(engine: Engine, op: str, handle: Callable[[Exchange], Awaitable[None]]) -> Any:
    """The gRPC handler of an RPC that computes."""

    async def answer(requests: object, context: Context) -> None:
        exchange = Exchange(engine, op, context)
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


def guarded(engine: Engine, handler: Any) -> Any:
    """A handler that computes nothing, behind the token check."""

    async def answer(requests: Any, context: Context) -> None:
        try:
            engine.tokens.check(read_metadata(context).get("authorization"))
            if handler.stream_stream:
                async for response in handler.stream_stream(requests, context):
                    await context.write(response)
            else:
                await context.write(await handler.unary_unary(await context.read(), context))
        except TensorOpsError as error:
            fail(context, error, [])

    return grpc.stream_stream_rpc_method_handler(
        answer, handler.request_deserializer, handler.response_serializer
    )


def read_metadata(context: Context) -> dict[str, str]:
    return {key: value for key, value in context.invocation_metadata() if isinstance(value, str)}


def parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidArgumentError(f"the message is not a valid {kind.__name__}") from None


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
