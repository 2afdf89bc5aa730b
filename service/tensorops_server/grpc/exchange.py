"""One call over gRPC.

Every RPC is served as a stream, which on the wire a unary RPC also is. That way the token is
checked before a message is read, and a reply keeps its share until it has been written.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from tensorops.core.codecs import proto
from tensorops.core.codecs.body import Body
from tensorops.core.errors import InvalidArgumentError, TensorOpsError
from tensorops_server.engine.call import Call
from tensorops_server.engine.engine import Engine
from tensorops_server.engine.refusals import RETRY_AFTER_SECONDS, NotFoundError
from tensorops_server.engine.waiting import CallerGone
from tensorops_server.grpc.messages import parse

Context = Any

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
        self.headers = read_metadata(context)
        self.call = Call(engine, "grpc", op, self.headers)
        self._context = context

    async def first_message(self) -> bytes:
        return await self.call.receive_unsized(lambda: _required_message(self._context))

    async def next_message(self) -> bytes | None:
        return await _next_message(self._context)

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


def describing(
    engine: Engine,
    kind: type[Message],
    answer: Callable[[Any, Context], Awaitable[Message | None]],
    *,
    health: bool = False,
    repeated: bool = False,
) -> Any:
    """The handler of an RPC that computes nothing. `answer` returns its reply, or writes some."""
    turnstile = engine.health_turnstile if health else engine.call_turnstile

    async def handle(requests: object, context: Context) -> None:
        try:
            if not health:
                engine.tokens.check(read_metadata(context).get("authorization"))
            read = partial(_next_message if repeated else _required_message, context)
            while (message := await turnstile.read(read)) is not None:
                request = parse(kind, message)
                if (reply := await answer(request, context)) is not None:
                    await context.write(reply)
                if not repeated:
                    break
        except TensorOpsError as error:
            fail(context, error, [])

    return grpc.stream_stream_rpc_method_handler(
        handle, None, lambda reply: reply.SerializeToString()
    )


async def _next_message(context: Context) -> bytes | None:
    message = await context.read()
    return None if message is grpc.aio.EOF else bytes(message)


async def _required_message(context: Context) -> bytes:
    if (message := await _next_message(context)) is None:
        raise InvalidArgumentError("the call has no request message")
    return message


def read_metadata(context: Context) -> dict[str, str]:
    return {key: value for key, value in context.invocation_metadata() if isinstance(value, str)}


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
