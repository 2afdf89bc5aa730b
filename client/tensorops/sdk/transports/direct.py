"""Plain HTTP straight to the server, on a bare socket. httpx would be most of a small call."""

import errno
import os
import socket
import time
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from urllib.parse import quote

from tensorops.core.codecs.body import CHUNK_BYTES, Body, Chunk
from tensorops.sdk.transports.base import CONNECT_SECONDS, Endpoint
from tensorops.sdk.transports.connections import Connection, Reply
from tensorops.sdk.transports.proxies import as_address
from tensorops.sdk.transports.replies import IncomingReply
from tensorops.sdk.transports.waits import READ, WRITE, Waits, deadline_after, on_thread

_SCRATCH_BYTES = 64 << 10


class DirectConnection(Connection):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
        self._endpoint, url = endpoint, endpoint.parts
        self._prefix, self._host = "", "localhost"
        if not endpoint.socket_path:
            self._prefix = quote(url.path.rstrip("/"), "/%:@!$&'()*+,;=")
            self._host = url.netloc.rpartition("@")[2].encode("idna").decode()
        self._scratch = memoryview(bytearray(_SCRATCH_BYTES))

    def is_usable(self) -> bool:
        """Whether, too, the server has neither closed it nor sent anything since the last reply."""
        if self._socket and super().is_usable():
            try:
                self._socket.recv(1)
            except OSError as error:
                return isinstance(error, BlockingIOError)
        return False

    def ask(
        self, path: str, headers: dict[str, str], body: Body | None, deadline: float
    ) -> Waits[Reply]:
        sock = self._socket or self._hold((yield from _dial(self._endpoint, deadline)))
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        start = f"{'POST' if body else 'GET'} {self._prefix}{path} HTTP/1.1\r\nhost: {self._host}"
        head = f"{start}\r\n{lines}\r\n".encode()
        chunks: Iterable[Chunk]
        if body is None:
            chunks = (head,)
        elif body.nbytes is not None and body.nbytes <= 2 * _SCRATCH_BYTES:
            chunks = (b"".join([head, *body.pieces]),)
        else:
            chunks = self._endpoint.sending(Body.join([Body.of_bytes(head), body]))
        reply = IncomingReply(self._scratch)
        try:
            whole = yield from _send(sock, chunks, reply, deadline)
            while not reply.complete:
                yield sock, READ, deadline
                _receive(sock, reply)
                if reply.status:
                    self._endpoint.progress("receive", reply.filled, reply.size)
        finally:
            reply.release()
        self.reusable = whole and reply.keep_alive
        return Reply(reply.status, reply.headers, reply.body)


def _send(
    sock: socket.socket, chunks: Iterable[Chunk], reply: IncomingReply, deadline: float
) -> Waits[bool]:
    """Whether all was sent. A server may refuse a call without reading it."""
    unchecked = 0
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            if unchecked >= CHUNK_BYTES:
                yield sock, READ | WRITE, deadline
                _receive(sock, reply)
                if reply.status >= 300 or reply.complete:
                    return False
                unchecked = 0
            try:
                rest = rest[(sent := sock.send(rest)) :]
                unchecked += CHUNK_BYTES if rest else sent
            except BlockingIOError:
                unchecked = CHUNK_BYTES
            except OSError:
                return False  # What can still be read tells why.
    return True


def _receive(sock: socket.socket, reply: IncomingReply) -> None:
    """Take about a chunk of what has come."""
    enough = reply.filled + CHUNK_BYTES
    try:
        while not reply.complete:
            reply.received(sock.recv_into(reply.space()))
            if not reply.status or reply.filled >= enough:
                return
    except BlockingIOError:
        return


def _dial(endpoint: Endpoint, deadline: float) -> Waits[socket.socket]:
    if endpoint.socket_path:
        return (yield from _connect(socket.AF_UNIX, endpoint.socket_path, deadline))
    host = endpoint.parts.hostname or ""
    look_up = partial(socket.getaddrinfo, host, endpoint.parts.port or 80, 0, socket.SOCK_STREAM)
    # The system's resolver takes no timeout.
    found = look_up() if as_address(host) else (yield from on_thread(look_up, deadline))
    failure = OSError(f"{host} has no address")
    for family, _, _, _, address in found:
        try:
            return (yield from _connect(family, address, deadline))
        except TimeoutError:
            if time.monotonic() >= deadline:
                raise
            failure = ConnectionError("it did not answer")
        except OSError as error:
            failure = error
    raise failure


def _connect(
    family: socket.AddressFamily, address: str | tuple[object, ...], deadline: float
) -> Waits[socket.socket]:
    with ExitStack() as on_failure:
        sock = on_failure.enter_context(socket.socket(family))
        sock.setblocking(False)
        code = sock.connect_ex(address)
        if isinstance(address, tuple):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if code in (errno.EINPROGRESS, errno.EWOULDBLOCK):
                yield sock, WRITE, min(deadline, deadline_after(CONNECT_SECONDS))
                code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
        on_failure.pop_all()
    return sock
