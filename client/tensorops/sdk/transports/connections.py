"""One HTTP/1.1 connection, which sends a request and receives its reply."""

import os
import socket
import ssl
from collections.abc import Iterable
from contextlib import closing, suppress
from urllib.parse import SplitResult

from tensorops.core.codecs.body import CHUNK_BYTES, Body, Chunk
from tensorops.core.errors import UnauthenticatedError
from tensorops.sdk.transports.base import CONNECT_SECONDS
from tensorops.sdk.transports.dialing import dial, dial_unix
from tensorops.sdk.transports.replies import IncomingReply, Reply
from tensorops.sdk.transports.routes import Route
from tensorops.sdk.transports.streams import SocketStream, Stream, TlsStream
from tensorops.sdk.transports.waits import READ, WRITE, Waits, deadline_after

_SCRATCH_BYTES = 64 << 10


class Connection:
    """It connects when it is first asked, and belongs to the process that made it."""

    _socket: socket.socket | None = None
    _lowest: SocketStream
    _stream: Stream

    def __init__(self, route: Route) -> None:
        self._route = route
        self._process = os.getpid()
        self._scratch = memoryview(bytearray(_SCRATCH_BYTES))
        self.reusable = self._interrupted = False

    def ask(
        self, path: str, headers: dict[str, str], body: Body | None, deadline: float
    ) -> Waits[Reply]:
        """POST `body`, or GET without one. A failure of the connection is an `OSError`."""
        sock = self._socket or (yield from self._open(deadline))
        endpoint = self._route.endpoint
        head = self._route.request_head("POST" if body else "GET", path, headers)
        chunks: Iterable[Chunk]
        if body is None:
            chunks = (head,)
        elif body.nbytes is not None and body.nbytes <= 2 * _SCRATCH_BYTES:
            chunks = (b"".join([head, *body.pieces]),)
        else:
            chunks = endpoint.sending(Body.join([Body.of_bytes(head), body]))
        with closing(IncomingReply(self._scratch)) as reply:
            whole = yield from self._send(sock, chunks, reply, deadline)
            while not reply.complete:
                yield sock, READ, deadline
                self._receive(reply)
                if reply.status:
                    endpoint.progress("receive", reply.filled, reply.size)
        self.reusable = whole and reply.keep_alive
        return Reply(reply.status, reply.headers, reply.body, reply.ended_by_close)

    def is_usable(self) -> bool:
        """Whether it is ours, and the server has neither closed it nor sent data since its reply.

        It reads through TLS, which takes in what is not data, such as a late session ticket.
        """
        if self._socket and not self._interrupted and self._process == os.getpid():
            self._lowest.start_turn()
            try:
                self._stream.recv_into(self._scratch)
            except OSError as error:
                return isinstance(error, BlockingIOError)
        return False

    def interrupt(self) -> None:
        """End it for whoever waits on it, and for the server even if a fork holds a copy."""
        self._interrupted = True
        if self._socket and self._process == os.getpid():
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.interrupt()
        if self._socket:
            self._socket.close()

    def __del__(self) -> None:
        if self._socket:  # Copies of a client, as in workers, have nobody to close them.
            self._socket.close()

    def _open(self, deadline: float) -> Waits[socket.socket]:
        route, url = self._route, self._route.endpoint.parts
        path = route.endpoint.socket_path
        sock = yield from dial_unix(path, deadline) if path else dial(route.proxy or url, deadline)
        self._socket = sock
        self._stream = self._lowest = SocketStream(sock)
        if self._interrupted:
            self.interrupt()
        if route.proxy and route.proxy_tls:
            yield from self._start_tls(sock, route.proxy_tls, route.proxy, deadline)
        if route.proxy and route.tls:
            yield from self._tunnel(sock, deadline)
        if route.tls:
            yield from self._start_tls(sock, route.tls, url, deadline)
        return sock

    def _start_tls(
        self, sock: socket.socket, context: ssl.SSLContext, peer: SplitResult, deadline: float
    ) -> Waits[None]:
        self._stream = tls = TlsStream(self._stream, context, peer.hostname or "")
        try:
            yield from tls.shake_hands(sock, min(deadline, deadline_after(CONNECT_SECONDS)))
        except TimeoutError:
            raise ConnectionError("it did not answer the TLS handshake") from None

    def _tunnel(self, sock: socket.socket, deadline: float) -> Waits[None]:
        with closing(IncomingReply(self._scratch)) as reply:
            yield from self._send(sock, [self._route.tunnel_head()], reply, deadline)
            while not reply.status:
                yield sock, READ, deadline
                self._receive(reply)
        if reply.status >= 300:
            kind = UnauthenticatedError if reply.status == 407 else ConnectionError
            raise kind(f"the proxy answered CONNECT with HTTP {reply.status}")

    def _send(
        self, sock: socket.socket, chunks: Iterable[Chunk], reply: IncomingReply, deadline: float
    ) -> Waits[bool]:
        """Whether all was sent. A server may refuse a call without reading it."""
        unchecked = 0
        for chunk in chunks:
            rest = memoryview(chunk)
            while rest:
                if unchecked >= CHUNK_BYTES:
                    yield sock, READ | WRITE, deadline
                    self._receive(reply)
                    if reply.status >= 300 or reply.complete:
                        return False
                    unchecked = 0
                try:
                    sent = self._stream.send(rest)
                except BlockingIOError:
                    unchecked = CHUNK_BYTES
                except OSError:
                    return False  # What can still be read tells why.
                else:
                    rest, unchecked = rest[sent:], unchecked + sent
        return True

    def _receive(self, reply: IncomingReply) -> None:
        """Take about a chunk of what has come."""
        self._lowest.start_turn()
        try:
            while not reply.complete:
                reply.received(self._stream.recv_into(reply.space()))
        except BlockingIOError:
            return
