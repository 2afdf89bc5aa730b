"""The gRPC transport: a typed unary RPC for a small call, the chunked stream for a large one."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import chain
from typing import Any, Self, TypeAlias, TypeVar

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from tensorops.core import errors
from tensorops.core.calls import Info, Request
from tensorops.core.codecs import proto
from tensorops.core.codecs.inbox import Inbox
from tensorops.core.tensor import Outputs
from tensorops.sdk.transports import certificates, channels, grpc_messages, proxies
from tensorops.sdk.transports.base import Endpoint, new_request_id
from tensorops.sdk.transports.waits import Waits, block, deadline_after, suspend
from tensorops.v1 import tensorops_pb2 as pb

T = TypeVar("T")
_Metadata: TypeAlias = tuple[tuple[str, str], ...]
_Stream: TypeAlias = "grpc._CallIterator[bytes]"  # A name that only the type stubs have.

# What a status means when it lacks the server's details: gRPC itself or a proxy wrote it.
# A reset stream can surface under almost any code, so all others count as a lost connection.
_BY_STATUS: dict[grpc.StatusCode, type[errors.TensorOpsError]] = {
    grpc.StatusCode.DEADLINE_EXCEEDED: errors.DeadlineExceededError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.TooLargeError,
    grpc.StatusCode.UNAUTHENTICATED: errors.UnauthenticatedError,
    grpc.StatusCode.PERMISSION_DENIED: errors.UnauthenticatedError,
    grpc.StatusCode.UNIMPLEMENTED: errors.InternalError,
}


class _Grpc:
    """All of the transport but the waiting."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._channels = channels.Channels(endpoint)
        self._certificate_in_doubt = endpoint.is_secure and not proxies.proxy_for(endpoint)

    def __reduce__(self) -> tuple[type[Self], tuple[Endpoint]]:
        return type(self), (self._endpoint,)

    @contextmanager
    def _calling(self) -> Iterator[_Metadata]:
        request_id = new_request_id()
        channels.in_flight.add(request_id)
        try:
            yield (("x-request-id", request_id), *self._endpoint.headers.items())
        except (grpc.RpcError, ValueError) as failure:
            if self._channels.closed:
                raise errors.InvalidArgumentError("the client is closed") from None
            if isinstance(failure, ValueError):
                raise
            trailers = {each.key: each.value for each in failure.trailing_metadata() or ()}
            error = _error(failure, trailers, self._endpoint.url)
            error.request_id = str(trailers.get("x-request-id", request_id))
            try:
                raise error from None
            finally:  # Under Dask, an error is pickled with its context, and gRPC's holds a lock.
                error.__context__ = None
        finally:
            channels.in_flight.discard(request_id)
        self._certificate_in_doubt = False

    def _check_certificate(self, deadline: float) -> Waits[None]:
        if self._certificate_in_doubt:
            yield from certificates.check(self._endpoint, deadline)

    def _unary(
        self, request: Request
    ) -> tuple[grpc.UnaryUnaryMultiCallable[Message, Message], Message]:
        rpc, message = grpc_messages.write_unary(request)
        return getattr(self._channels.own().stub, rpc), message

    def _start_stream(
        self, request: Request, timeout: float | None, metadata: _Metadata
    ) -> _Stream:
        # Here, since gRPC would take a failure on its own thread for a lost connection.
        header, body = grpc_messages.write_stream(request)
        parts = chain([header], map(proto.write_chunk, self._endpoint.sending(body)))
        return self._channels.own().run(parts, timeout, metadata)

    def _read_stream(self, stream: _Stream) -> Outputs:
        try:
            headers = pb.RunResponse.FromString(next(stream, b"")).header.tensors
            size = proto.stream_size(headers)
            inbox = Inbox(size)
            for message in stream:
                inbox.add(proto.read_chunk(message) or pb.RunResponse.FromString(message).chunk)
                self._endpoint.progress("receive", inbox.filled, size)
        finally:
            stream.cancel()
        return grpc_messages.read_stream(headers, inbox.contents())


class GrpcTransport(_Grpc):
    def call(self, request: Request, timeout: float | None) -> Outputs:
        deadline = deadline_after(timeout)
        if grpc_messages.fits_one_message(request):
            # The stream is tried for a reply that turns out too large for one message.
            with suppress(errors.TooLargeError), self._attempt(timeout) as metadata:
                rpc, message = self._unary(request)
                return grpc_messages.read_unary(rpc(message, timeout, metadata))
        timeout = timeout and deadline - time.monotonic()
        with self._attempt(timeout) as metadata:
            return self._read_stream(self._start_stream(request, timeout, metadata))

    def info(self, timeout: float | None) -> Info:
        with self._attempt(timeout) as metadata:
            return _info(self._channels.own().stub.Info(pb.InfoRequest(), timeout, metadata))

    def close(self) -> None:
        self._channels.close()

    @contextmanager
    def _attempt(self, timeout: float | None) -> Iterator[_Metadata]:
        deadline = deadline_after(timeout)
        try:
            with self._calling() as metadata:
                yield metadata
        except errors.UnavailableError:
            block(self._check_certificate(deadline))
            raise


class AsyncGrpcTransport(_Grpc):
    """On the blocking API's futures and threads, so that it belongs to no event loop.

    `grpc.aio` also replaces the server's status with one of its own when a write fails, which is
    how every early refusal of a large upload ends.
    """

    async def call(self, request: Request, timeout: float | None) -> Outputs:
        deadline = deadline_after(timeout)
        if grpc_messages.fits_one_message(request):
            with suppress(errors.TooLargeError):
                async with self._attempt(timeout) as metadata:
                    rpc, message = self._unary(request)
                    response = await _awaited(rpc.future(message, timeout, metadata))
                    return grpc_messages.read_unary(response)
        timeout = timeout and deadline - time.monotonic()
        async with self._attempt(timeout) as metadata:
            stream, reader = self._start_stream(request, timeout, metadata), ThreadPoolExecutor(1)
            try:
                return await asyncio.wrap_future(reader.submit(self._read_stream, stream))
            finally:
                stream.cancel()
                reader.shutdown(wait=False)

    async def info(self, timeout: float | None) -> Info:
        async with self._attempt(timeout) as metadata:
            rpc = self._channels.own().stub.Info
            return _info(await _awaited(rpc.future(pb.InfoRequest(), timeout, metadata)))

    async def close(self) -> None:
        self._channels.close()

    @asynccontextmanager
    async def _attempt(self, timeout: float | None) -> AsyncIterator[_Metadata]:
        deadline = deadline_after(timeout)
        try:
            with self._calling() as metadata:
                yield metadata
        except errors.UnavailableError:
            await suspend(self._check_certificate(deadline))
            raise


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
            }
            for name, each in sorted(response.feature_sets.items())
        },
    }


def _error(failure: grpc.RpcError, trailers: dict[str, Any], url: str) -> errors.TensorOpsError:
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
    return (errors.UnauthenticatedError if untrusted else kind)(f"{url}: {details}")
