"""gRPC channels, one for each process that calls."""

import os
from pathlib import Path

import grpc

from tensorops.errors import InvalidArgumentError
from tensorops.sdk.transports import proxies
from tensorops.sdk.transports.base import CONNECT_SECONDS, Endpoint
from tensorops.v1.tensorops_pb2_grpc import TensorOpsStub
from tensorops.wire.codecs import proto

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # Spread calls over all the addresses of a name, as those of a headless Kubernetes service.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.dns_min_time_between_resolutions_ms", 5000),
    # Reconnect about as soon as a retry comes, not after the default of up to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", int(1000 * CONNECT_SECONDS)),  # gRPC's connect timeout.
    ("grpc.use_local_subchannel_pool", 1),
    # The SDK retries; gRPC would keep a copy of each message in order to do the same.
    ("grpc.enable_retries", 0),
)

in_flight: set[str] = set()
"""The request ids of the calls that all clients in this process are making."""
_forked_in_a_call = False


def _after_fork() -> None:
    global _forked_in_a_call
    _forked_in_a_call |= bool(in_flight)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Channel:
    def __init__(self, channel: grpc.Channel) -> None:
        self.stub = TensorOpsStub(channel)  # type: ignore[no-untyped-call]
        self.run: grpc.StreamStreamMultiCallable[bytes, bytes]
        self.run = channel.stream_stream(f"/{proto.SERVICE}/Run")
        self.close = channel.close


class Channels:
    """None is opened before a call, so a process that only forks never starts gRPC's threads."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._proxy = proxies.proxy_for(endpoint)
        files = (endpoint.ca_file, endpoint.key_file or endpoint.cert_file, endpoint.cert_file)
        self._pems = [Path(file).read_bytes() if file else None for file in files]
        # A fork keeps its parent's channel untouched: closing it would reach the parent's socket.
        self._by_process: dict[int, Channel] = {}
        self.closed = False

    def current(self) -> Channel:
        if (channel := self._by_process.get(os.getpid())) is None:
            opened = self._open()
            if (channel := self._by_process.setdefault(os.getpid(), opened)) is not opened:
                opened.close()
            if self.closed:
                channel.close()
        return channel

    def close(self) -> None:
        self.closed = True
        if channel := self._by_process.get(os.getpid()):
            channel.close()

    def _open(self) -> Channel:
        if _forked_in_a_call:
            raise InvalidArgumentError(
                "gRPC cannot survive a fork that was made while a call was running; use an "
                'http:// url, or start this process with multiprocessing_context="spawn"'
            )
        endpoint = self._endpoint
        target = f"unix:{endpoint.parts.path}" if endpoint.socket_path else endpoint.authority
        route = ("grpc.http_proxy", self._proxy) if self._proxy else ("grpc.enable_http_proxy", 0)
        if not endpoint.is_secure:
            return Channel(grpc.insecure_channel(target, (*_OPTIONS, route)))
        credentials = grpc.ssl_channel_credentials(*self._pems)
        return Channel(grpc.secure_channel(target, credentials, (*_OPTIONS, route)))
