"""Bytes in both directions without blocking: on a socket, or in TLS over another stream.

`ssl.SSLSocket` would make a system call or two for each record of 16 KiB, could not run inside a
proxy's TLS, and would drop its TLS when another thread shuts it down.
"""

import socket
import ssl
from contextlib import suppress
from typing import Protocol

from tensorops.core.codecs.body import CHUNK_BYTES
from tensorops.sdk.transports.waits import READ, WRITE, Waits

# Small enough to stay in the CPU's cache, and for the peer to decrypt while more is encrypted.
_STEP_BYTES = 128 << 10


class Stream(Protocol):
    """After a `BlockingIOError`, wait for the socket, and then call again with the same data."""

    def send(self, data: memoryview) -> int: ...

    def recv_into(self, buffer: memoryview) -> int: ...


class SocketStream:
    """It reads about a chunk in each turn, so that a fast sender cannot hold off a deadline.

    The limit is in this lowest layer because a caller may wait for the socket only once the
    layers above have handed out all that they hold.
    """

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._allowance = CHUNK_BYTES

    def start_turn(self) -> None:
        self._allowance = CHUNK_BYTES

    def send(self, data: memoryview) -> int:
        return self._socket.send(data)

    def recv_into(self, buffer: memoryview) -> int:
        if self._allowance <= 0:
            raise BlockingIOError
        count = self._socket.recv_into(buffer)
        self._allowance -= count
        return count


class TlsStream:
    def __init__(self, below: Stream, context: ssl.SSLContext, host: str) -> None:
        self._below = below
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._scratch = memoryview(bytearray(_STEP_BYTES))
        self._unsent = memoryview(b"")
        self._encrypted = 0

    def shake_hands(self, sock: socket.socket, deadline: float) -> Waits[None]:
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                try:
                    self._flush()
                    self._fill()
                except BlockingIOError:
                    yield sock, WRITE if self._unsent else READ, deadline
            except ssl.SSLError:
                with suppress(OSError):
                    self._flush()  # The alert that tells the server's log why.
                raise
            else:
                return  # The handshake's last message goes out with the first data.

    def send(self, data: memoryview) -> int:
        """Bytes count as sent only once all of their records are."""
        if not self._encrypted:
            try:
                self._encrypted = self._tls.write(data[:_STEP_BYTES])
            except ssl.SSLWantReadError:  # The server is renegotiating.
                raise BlockingIOError from None
        self._flush()
        sent, self._encrypted = self._encrypted, 0
        return sent

    def recv_into(self, buffer: memoryview) -> int:
        while True:
            try:
                count: int = self._tls.read(_STEP_BYTES, buffer)  # type: ignore[assignment]
            except ssl.SSLWantReadError:
                if self._outgoing.pending:  # An answer to a renegotiation.
                    with suppress(OSError):
                        self._flush()
                self._fill()
            except (ssl.SSLZeroReturnError, ssl.SSLEOFError):
                return 0  # Many servers close without TLS's notice. HTTP tells what is missing.
            else:
                return count

    def _flush(self) -> None:
        while self._unsent or self._outgoing.pending:
            self._unsent = self._unsent or memoryview(self._outgoing.read())
            self._unsent = self._unsent[self._below.send(self._unsent) :]

    def _fill(self) -> None:
        if count := self._below.recv_into(self._scratch):
            self._incoming.write(self._scratch[:count])
        else:
            self._incoming.write_eof()
