"""HTTP/1.1 with neither TLS nor a proxy, on a socket of the SDK's own.

It costs a fraction of what httpx does, and between calls it belongs to no event loop.
"""

import errno
import os
import socket
import time
from collections.abc import Iterable
from functools import partial

import httptools

from tensorops.sdk.transports.base import CONNECT_SECONDS, Endpoint
from tensorops.sdk.transports.http_messages import HttpRequest, Reply
from tensorops.sdk.transports.pool import HttpConnection
from tensorops.sdk.transports.proxies import as_address
from tensorops.sdk.transports.waits import (
    READ,
    WRITE,
    becomes_ready,
    deadline_after,
    is_ready,
    on_thread,
    time_left,
)
from tensorops.wire.codecs.body import CHUNK_BYTES, Body, Chunk

_SCRATCH_BYTES = 64 << 10
_MAX_HEAD_BYTES = 4 << 20


class DirectConnection(HttpConnection):
    _socket: socket.socket

    def __init__(self, endpoint: Endpoint, blocking: bool) -> None:
        self._endpoint, self._blocking = endpoint, blocking
        self._scratch = memoryview(bytearray(_SCRATCH_BYTES))

    async def ask(self, request: HttpRequest, deadline: float) -> Reply:
        if not self._socket:
            await self._open(deadline)
        reply = _ParsedReply(self._scratch)
        try:
            all_sent = await self._send(self._chunks(request), reply, deadline)
            while not reply.complete:
                await self._receive(reply, READ, deadline)
        finally:
            del reply.parser  # It refers back to the reply, and would keep it until a collection.
        self.reusable = all_sent and reply.keep_alive
        return reply

    async def _open(self, deadline: float) -> None:
        if path := self._endpoint.socket_path:
            return await self._connect(socket.AF_UNIX, path, deadline)
        host, port = self._endpoint.parts.hostname or "", self._endpoint.parts.port or 80
        look_up = partial(socket.getaddrinfo, host, port, 0, socket.SOCK_STREAM)
        found = (
            look_up() if as_address(host) else await on_thread(look_up, deadline, self._blocking)
        )
        failure = OSError(f"{host} has no address")
        for family, _, _, _, address in found:
            try:
                return await self._connect(family, address, deadline)
            except OSError as error:
                failure = error
        raise failure

    async def _connect(
        self, family: int, address: str | tuple[object, ...], deadline: float
    ) -> None:
        sock, give_up = socket.socket(family), deadline_after(CONNECT_SECONDS)
        sock.setblocking(False)
        if isinstance(address, tuple):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        code = sock.connect_ex(address)
        self.attach(sock)
        if isinstance(address, tuple) and code in (errno.EINPROGRESS, errno.EWOULDBLOCK):
            while not await self._wait(WRITE, min(time_left(deadline), CONNECT_SECONDS)):
                if time.monotonic() >= give_up:
                    raise ConnectionError("it did not answer")
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))

    async def _wait(self, events: int, seconds: float) -> bool:
        if self._blocking:
            return is_ready(self._socket, events, seconds)
        return await becomes_ready(self._socket, events, seconds)

    def _chunks(self, request: HttpRequest) -> Iterable[Chunk]:
        lines = "".join([f"{name}: {value}\r\n" for name, value in request.headers.items()])
        head = f"{request.method} {request.target} HTTP/1.1\r\n{lines}\r\n".encode()
        if (request.body.nbytes or 0) <= 2 * _SCRATCH_BYTES:
            return [b"".join([head, *request.body.pieces])]
        return self._endpoint.sending(Body.join([Body.of_bytes(head), request.body]))

    async def _send(self, chunks: Iterable[Chunk], reply: "_ParsedReply", deadline: float) -> bool:
        """Whether all was sent. A server may refuse a call without reading it."""
        unchecked = 0
        for chunk in chunks:
            rest = memoryview(chunk)
            while rest:
                if unchecked >= CHUNK_BYTES:
                    await self._receive(reply, READ | WRITE, deadline)
                    if reply.status >= 300 or reply.complete:
                        return False
                    unchecked = 0
                try:
                    sent = self._socket.send(rest)
                except BlockingIOError:
                    unchecked = CHUNK_BYTES
                except OSError:
                    return False  # What can still be read tells why.
                else:
                    rest, unchecked = rest[sent:], unchecked + sent
        return True

    async def _receive(self, reply: "_ParsedReply", events: int, deadline: float) -> None:
        """Wait, then take about a chunk, so that a fast sender cannot hold off the deadline."""
        await self._wait(events, time_left(deadline))
        taken = 0
        while taken < CHUNK_BYTES and not reply.complete:
            try:
                count = self._socket.recv_into(reply.space())
            except BlockingIOError:
                break
            reply.received(count)
            taken += count
        if reply.status:
            self._endpoint.progress("receive", reply.filled, reply.size)


class _ParsedReply(Reply):
    """Receive into `space()` and tell `received`, until `complete`. `on_*` are the parser's."""

    complete = False
    keep_alive = False

    def __init__(self, scratch: memoryview) -> None:
        self.headers = {}
        self._scratch = scratch
        self._head_bytes = 0
        self.parser = httptools.HttpResponseParser(self)

    def space(self) -> memoryview:
        """A body of known size goes past the parser, straight to where it stays."""
        return self._scratch if self.size is None else memoryview(self._body)[self.filled :]

    def received(self, count: int) -> None:
        """A count of 0 is the end of the connection."""
        if not count:
            if not (self.status and self.ends_with_connection):
                raise ConnectionError("the connection was closed before the reply had come")
            self.complete, self.keep_alive = True, False
        elif self.size is not None:
            self.filled += count
            self.complete = self.filled == self.size
        else:
            self._head_bytes += 0 if self.status else count
            try:
                self.parser.feed_data(self._scratch[:count])
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                raise ConnectionError("what answers there does not speak HTTP/1.1") from None
            if self._head_bytes > _MAX_HEAD_BYTES:
                raise ConnectionError("the reply's head has no end")

    def on_message_begin(self) -> None:
        if self.complete:
            raise ConnectionError  # A second reply: nothing tells which of the two is ours.
        self.headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:
            self.start(status, self.headers)
            self.keep_alive = self.parser.should_keep_alive()

    on_body = Reply.add

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)
