"""uvicorn, on a socket that is already bound and with signals left to the worker."""

import asyncio
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import httptools
import uvicorn
from uvicorn._types import ASGISendEvent
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from tensorops_server.server.rest.app import App
from tensorops_server.server.rest.connection_limits import Connections
from tensorops_server.server.rest.socket_reads import DirectBody
from tensorops_server.settings import Settings

_MAX_HEAD_BYTES = 512 << 10
_BYTES_PER_HEADER = 128
_MOST_PIPELINED = 64


class _Protocol(HttpToolsProtocol):
    """Mends uvicorn's HTTP, through names that it does not promise: pyproject.toml pins it.

    uvicorn would buffer a request's head without end and wait for it for ever, lose the body of
    a request that offers an upgrade, and answer HTTP/1.0 in chunks.
    """

    open_connections: Connections
    stall_timeout: float
    _unix = False
    _unread: asyncio.TimerHandle | None = None
    _head_bytes: int | None = None
    _direct: DirectBody | None = None
    _past_last_request = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(cast(asyncio.Transport, transport))
        self._connection = self.open_connections.add(self.transport, self._take_over)
        self.app_state = {"connection": self._connection}
        self._close_in(self.timeout_keep_alive)
        self._unix = transport.get_extra_info("socket").family == socket.AF_UNIX
        if self._unix:
            self.transport.set_write_buffer_limits(0)

    def pause_writing(self) -> None:
        super().pause_writing()
        if self._unix:  # What TCP_USER_TIMEOUT does for the port.
            self._unread = self.loop.call_later(self.stall_timeout + 1, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._unread:
            self._unread.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self._direct = None
        self.open_connections.remove(self._connection)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_message_complete()
        if not self.pipeline:  # A socket that is not being read does not show that it has closed.
            self.flow.resume_reading()

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._unset_keepalive_if_required()
        if self._connection.head_bytes:
            self.open_connections.weigh_head(self._connection, 0)
        if len(self.pipeline) >= _MOST_PIPELINED:
            raise httptools.HttpParserError
        if self.parser.should_upgrade():
            return
        super().on_headers_complete()
        if self.scope["http_version"] == "1.0":
            _keep_to_http_1_0(self.cycle)

    def data_received(self, data: bytes) -> None:
        """Only a whole head stops the clock, so no drip of bytes keeps a connection open."""
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("This is not a valid HTTP/1 request.")
            return
        if self._head_bytes is None or self.transport.is_closing():
            return
        if not self._head_bytes and (self.cycle is None or self.cycle.response_complete):
            self._close_in(self.stall_timeout)
        self._head_bytes += len(data)
        weight = self._head_bytes + _BYTES_PER_HEADER * len(self.headers)
        if weight > _MAX_HEAD_BYTES:
            self.send_400_response("The request's head is too large.")
        else:
            self.open_connections.weigh_head(self._connection, weight)

    def _parse(self, data: bytes) -> None:
        """Decline any upgrade, such as Java's and curl's `h2c`, as RFC 9110 allows.

        The parser takes all that follows such a head for the new protocol. So a new parser is
        given the head again without the offer, and then the rest.
        """
        if self._past_last_request:
            return None
        rest = memoryview(data)
        if self._direct and self._direct.missing:  # The body of a call that ended without it.
            unwanted = min(self._direct.missing, len(rest))
            self._direct.missing -= unwanted
            rest = rest[unwanted:]
        while True:
            try:
                return self.parser.feed_data(rest)
            except httptools.HttpParserUpgrade as upgrade:
                rest = rest[upgrade.args[0] :]
            method, version = self.parser.get_method(), self.parser.get_http_version().encode()
            if method == b"CONNECT":
                raise httptools.HttpParserInvalidMethodError
            fields = [b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade"]
            self._renew_parser()
            self.parser.feed_data(
                b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(fields))
            )

    def _take_over(self, missing: int) -> DirectBody:
        self._past_last_request = not self.cycle.keep_alive
        self._renew_parser()  # The next thing that it sees is the next request.
        self._direct = DirectBody(self.transport, self.flow, missing)
        return self._direct

    def _renew_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn's.

    def _close_in(self, seconds: float) -> None:
        self._unset_keepalive_if_required()
        self.timeout_keep_alive_task = self.loop.call_later(
            seconds, self.timeout_keep_alive_handler
        )


def _keep_to_http_1_0(cycle: RequestResponseCycle) -> None:
    """It has no interim replies and no chunks: a body of unknown length ends with the socket."""
    send = cycle.send

    async def send_unframed(message: ASGISendEvent) -> None:
        if message["type"] == "http.response.body":
            cycle.expected_content_length = len(message.get("body", b""))
        await send(message)

    cycle.waiting_for_100_continue = cycle.chunked_encoding = False
    cycle.send = send_unframed  # type: ignore[method-assign]


class HttpServer(uvicorn.Server):
    def __init__(self, app: App, settings: Settings, listener: socket.socket, most: int) -> None:
        """`most` is how many connections it may keep."""

        class Protocol(_Protocol):
            open_connections = Connections(most)
            stall_timeout = settings.stall_timeout

        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Closing a socket waits for a reader that has stopped, and keeps its reply in memory
            # meanwhile. This has the kernel drop such a connection.
            patience = int(1000 * settings.stall_timeout) + 1000
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience)
        client_ca = settings.tls_client_ca
        super().__init__(
            uvicorn.Config(
                app,
                http=Protocol,
                ws="none",
                lifespan="off",
                interface="asgi3",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=settings.idle_timeout,  # type: ignore[arg-type]
                timeout_graceful_shutdown=2,
                ssl_certfile=settings.tls_cert,
                ssl_keyfile=settings.tls_key,
                ssl_ca_certs=str(client_ca) if client_ca else None,
                ssl_cert_reqs=ssl.CERT_REQUIRED if client_ca else ssl.CERT_NONE,
            )
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
