"""Choosing a transport from a URL. Each is imported when it is used, since they are large.

A transport is written once, as coroutines. For `Client` it is made with `blocking=True`, so that
they never suspend, and run to their end without an event loop.
"""

from dataclasses import dataclass

from tensorops.data.tensor import Outputs
from tensorops.sdk.transports.base import Endpoint
from tensorops.sdk.transports.waits import run_blocking
from tensorops.wire.calls import AsyncTransport, Info, Request, Transport


def connect(endpoint: Endpoint) -> Transport:
    return BlockingTransport(connect_async(endpoint, blocking=True))


def connect_async(endpoint: Endpoint, *, blocking: bool = False) -> AsyncTransport:
    if endpoint.is_grpc:
        from tensorops.sdk.transports.grpc import GrpcTransport

        return GrpcTransport(endpoint, blocking)
    from tensorops.sdk.transports.http import HttpTransport

    return HttpTransport(endpoint, blocking)


@dataclass
class BlockingTransport:
    _transport: AsyncTransport

    def call(self, request: Request, timeout: float | None) -> Outputs:
        return run_blocking(self._transport.call(request, timeout))

    def info(self, timeout: float | None) -> Info:
        return run_blocking(self._transport.info(timeout))

    def close(self) -> None:
        run_blocking(self._transport.close())
