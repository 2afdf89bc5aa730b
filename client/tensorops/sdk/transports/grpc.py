"""The gRPC transport: a typed unary RPC for a small call, the chunked stream for a large one."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.rpc import error_details_pb2, status_pb2

from tensorops.core import errors
from tensorops.core.codecs import proto
from tensorops.core.codecs.inbox import Inbox
from tensorops.core.tensor import Outputs
from tensorops.sdk.transports import grpc_messages
from tensorops.sdk.transports.base import Endpoint, Info, Request
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.v1.tensorops_pb2_grpc import TensorOpsStub

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # Spread calls over all the addresses of a name, as those of a headless Kubernetes service.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.dns_min_time_between_resolutions_ms", 5000),
    # Reconnect about as soon as a retry comes, not after the default of up to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    # The SDK retries; gRPC would keep a copy of each message in order to do the same.
    ("grpc.enable_retries", 0),
)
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
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._metadata = tuple(endpoint.headers.items())
        self._closed = False
        url = urlsplit(endpoint.url)
        if url.scheme == "grpc":
            self._channel = grpc.insecure_channel(url.netloc, _OPTIONS)
        else:
            files = (endpoint.ca_file, endpoint.key_file or endpoint.cert_file, endpoint.cert_file)
            pems = [Path(file).read_bytes() if file else None for file in files]
            credentials = grpc.ssl_channel_credentials(*pems)
            self._channel = grpc.secure_channel(url.netloc, credentials, _OPTIONS)
        self._stub: Any = TensorOpsStub(self._channel)  # type: ignore[no-untyped-call]
        self._run: Any = self._channel.stream_stream(f"/{proto.SERVICE}/Run")  # Of bytes.

    def call(self, request: Request, timeout: float | None) -> Outputs:
        with self.translating():
            if not grpc_messages.fits_one_message(request):
                return self.read_stream(self.start_stream(request, timeout))
            rpc, message = self.unary(request)
            return grpc_messages.read_unary(request, rpc(message, timeout, self._metadata))

    def info(self, timeout: float | None) -> Info:
        with self.translating():
            return _info(self._stub.Info(pb.InfoRequest(), timeout, self._metadata))

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    def unary(self, request: Request) -> tuple[Any, Any]:
        """The RPC to call, and its message."""
        rpc, message = grpc_messages.write_unary(request)
        return getattr(self._stub, rpc), message

    def start_stream(self, request: Request, timeout: float | None) -> Any:
        return self._run(self._parts(request), timeout, self._metadata)

    def read_stream(self, stream: Any) -> Outputs:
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

    def _parts(self, request: Request) -> Iterator[bytes]:
        header, body = grpc_messages.write_stream(request)
        yield header
        for chunk in self._endpoint.sending(body):
            yield proto.write_chunk(chunk)

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except (grpc.RpcError, ValueError) as failure:
            if self._closed:
                raise errors.InvalidArgumentError("the client is closed") from None
            if isinstance(failure, ValueError):
                raise
            raise _error(failure, self._endpoint.url) from None


class AsyncGrpcTransport:
    """On the blocking API's futures and threads.

    `grpc.aio` replaces the server's status with one of its own when a write fails, which is how
    every early refusal of a large upload ends.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._blocking = GrpcTransport(endpoint)
        self._metadata = tuple(endpoint.headers.items())

    async def call(self, request: Request, timeout: float | None) -> Outputs:
        with self._blocking.translating():
            if grpc_messages.fits_one_message(request):
                rpc, message = self._blocking.unary(request)
                response = await _awaited(rpc.future(message, timeout, self._metadata))
                return grpc_messages.read_unary(request, response)
            stream, reader = self._blocking.start_stream(request, timeout), ThreadPoolExecutor(1)
            try:
                return await asyncio.wrap_future(reader.submit(self._blocking.read_stream, stream))
            finally:
                stream.cancel()
                reader.shutdown(wait=False)

    async def info(self, timeout: float | None) -> Info:
        return await asyncio.to_thread(self._blocking.info, timeout)

    async def close(self) -> None:
        self._blocking.close()


async def _awaited(rpc: Any) -> Any:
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
    return fields | {"ops": list(response.ops), "limits": dict(sorted(response.limits.items()))}


def _error(failure: Any, url: str) -> errors.TensorOpsError:
    trailers = dict(tuple(failure.trailing_metadata() or ()))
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
    return (errors.UnauthenticatedError if "CERTIFICATE" in details else kind)(f"{url}: {details}")
