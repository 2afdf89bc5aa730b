"""The gRPC transport: a typed unary RPC for a small call, the chunked stream for a large one."""

from __future__ import annotations

import asyncio
import json
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, Self, TypeAlias, TypeVar

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from tensorops import errors
from tensorops.data.tensor import Outputs
from tensorops.sdk.transports import certificates, channels, grpc_messages, proxies
from tensorops.sdk.transports.base import Endpoint, new_request_id
from tensorops.sdk.transports.waits import deadline_after, on_thread
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.wire.calls import Info, Request
from tensorops.wire.codecs import proto
from tensorops.wire.codecs.inbox import Inbox
from tensorops.wire.codecs.reading import Allowance

T = TypeVar("T")
_Metadata: TypeAlias = tuple[tuple[str, str], ...]

# What a status means when it lacks the server's details: gRPC itself or a proxy wrote it.
# A reset stream can surface under almost any code, so all others count as a lost connection.
_BY_STATUS: dict[grpc.StatusCode, type[errors.TensorOpsError]] = {
    grpc.StatusCode.DEADLINE_EXCEEDED: errors.DeadlineExceededError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.TooLargeError,
    grpc.StatusCode.UNAUTHENTICATED: errors.UnauthenticatedError,
    grpc.StatusCode.PERMISSION_DENIED: errors.UnauthenticatedError,
    grpc.StatusCode.UNIMPLEMENTED: errors.InternalError,
}


class GrpcTransport:
    """Even for asyncio it uses the blocking API's futures, so that it belongs to no event loop.

    `grpc.aio` also replaces the server's status with one of its own when a write fails, which is
    how every early refusal of a large upload ends.
    """

    def __init__(self, endpoint: Endpoint, blocking: bool) -> None:
        self._endpoint, self._blocking = endpoint, blocking
        self._channels = channels.Channels(endpoint)
        self._certificate_in_doubt = endpoint.is_secure and not proxies.proxy_for(endpoint)

    def __reduce__(self) -> tuple[type[Self], tuple[Endpoint, bool]]:
        return type(self), (self._endpoint, self._blocking)

    async def call(self, request: Request, timeout: float | None) -> Outputs:
        deadline = deadline_after(timeout)
        if grpc_messages.fits_one_message(request):
            # The stream is tried for a reply that turns out too large for one message.
            with suppress(errors.TooLargeError):
                unary = partial(self._unary, *grpc_messages.write_unary(request))
                return grpc_messages.read_unary(await self._attempt(unary, timeout))
        timeout = timeout and deadline - time.monotonic()
        return await self._attempt(partial(self._stream, request), timeout)

    async def info(self, timeout: float | None) -> Info:
        return _info(await self._attempt(partial(self._unary, "Info", pb.InfoRequest()), timeout))

    async def close(self) -> None:
        self._channels.close()

    async def _attempt(
        self, rpc: Callable[[float | None, _Metadata], Awaitable[T]], timeout: float | None
    ) -> T:
        request_id, deadline = new_request_id(), deadline_after(timeout)
        metadata = (("x-request-id", request_id), *self._endpoint.authorization.items())
        channels.in_flight.add(request_id)
        try:
            result = await rpc(timeout, metadata)
            self._certificate_in_doubt = False
            return result
        except (grpc.RpcError, ValueError) as failure:
            if self._channels.closed:
                raise errors.InvalidArgumentError("the client is closed") from None
            if isinstance(failure, ValueError):
                raise
            trailers = {each.key: each.value for each in failure.trailing_metadata() or ()}
            error = _error(failure, trailers, self._endpoint)
        finally:
            channels.in_flight.discard(request_id)
        # Raised out here: under Dask an error is pickled with its context, and gRPC's has a lock.
        if self._certificate_in_doubt and isinstance(error, errors.UnavailableError):
            await certificates.check(self._endpoint, deadline, self._blocking)
        error.request_id = str(trailers.get("x-request-id", request_id))
        try:
            raise error
        finally:
            del error  # It refers to this frame, and would keep the request until a collection.

    async def _unary(
        self, name: str, message: Message, timeout: float | None, metadata: _Metadata
    ) -> Any:
        rpc = getattr(self._channels.current().stub, name)
        if self._blocking:
            return rpc(message, timeout, metadata)
        return await _awaited(rpc.future(message, timeout, metadata))

    async def _stream(
        self, request: Request, timeout: float | None, metadata: _Metadata
    ) -> Outputs:
        # Here, since gRPC would take a failure on its own thread for a lost connection.
        header, body = grpc_messages.write_stream(request)
        parts = chain([header], map(proto.write_chunk, self._endpoint.sending(body)))
        stream = self._channels.current().run(parts, timeout, metadata)
        try:
            if self._blocking:
                return self._read_stream(stream)
            return await on_thread(partial(self._read_stream, stream), math.inf, blocking=False)
        finally:
            stream.cancel()

    def _read_stream(self, stream: Iterator[bytes]) -> Outputs:
        headers = pb.RunResponse.FromString(next(stream, b"")).header.tensors
        size = proto.stream_size(headers)
        inbox = Inbox(size)
        for message in stream:
            inbox.add(proto.read_chunk(message) or pb.RunResponse.FromString(message).chunk)
            self._endpoint.progress("receive", inbox.filled, size)
        return proto.read_stream(headers, inbox.contents(), Allowance())


async def _awaited(rpc: grpc.Future[T]) -> T:
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()  # So that it can be set even after a cancelled wait.
    rpc.add_done_callback(lambda _: done.set_result(None))
    try:
        await asyncio.wrap_future(done)
        return rpc.result()
    finally:
        rpc.cancel()


def _info(response: pb.InfoResponse) -> Info:
    fields = {field.name: value for field, value in response.ListFields()}
    return fields | {
        "ops": list(response.ops),
        "limits": dict(sorted(response.limits.items())),
        "vocabularies": {
            name: {"size": each.size, "digest": each.digest, "dtype": each.dtype}
            for name, each in sorted(response.vocabularies.items())
        },
        "feature_sets": {
            name: {
                "digest": each.digest,
                "inputs": dict(sorted(each.inputs.items())),
                "input_options": {
                    key: json.loads(text) for key, text in sorted(each.input_options.items())
                },
                "null_values": list(each.null_values),
                "outputs": list(each.outputs),
                "label_inputs": dict(sorted(each.label_inputs.items())),
                "choices": {
                    one.name: {"inputs": list(one.inputs), "outputs": list(one.outputs)}
                    for one in each.choices
                },
            }
            for name, each in sorted(response.feature_sets.items())
        },
    }


def _error(
    failure: grpc.RpcError, trailers: dict[str, Any], endpoint: Endpoint
) -> errors.TensorOpsError:
    status = status_pb2.Status.FromString(trailers.get(proto.STATUS_KEY, b""))
    info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
    for detail in status.details:
        detail.Unpack(info)
        detail.Unpack(retry)
    if info.domain == proto.ERROR_DOMAIN:
        error = errors.BY_CODE.get(info.reason, errors.InternalError)(status.message)
        if isinstance(error, errors.UnavailableError):
            error.retry_after = retry.retry_delay.seconds
        return error
    details = failure.details() or ""
    kind = _BY_STATUS.get(failure.code(), errors.UnavailableError)
    untrusted = certificates.is_about_one(details)
    return (errors.UnauthenticatedError if untrusted else kind)(f"{endpoint}: {details}")
