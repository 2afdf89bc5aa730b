"""HTTP connections, and the pool that keeps them between calls.

A connection serves one call at a time, and goes back to the pool only after a whole reply. The
pool takes no lock, since a fork could inherit one that is held.
"""

import os
import socket
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from tensorops.errors import InvalidArgumentError, UnavailableError
from tensorops.sdk.transports.http_messages import HttpRequest, Reply
from tensorops.sdk.transports.waits import READ, is_ready

CONNECTIONS = 64
"""The most that a pool keeps, and that one event loop uses at once."""


class HttpConnection(ABC):
    """It connects when it is first asked, and belongs to the process that made it."""

    _socket: socket.socket | None = None
    reusable = True
    _interrupted = False

    @abstractmethod
    async def ask(self, request: HttpRequest, deadline: float) -> Reply:
        """Send a request and receive its reply. A failure of the connection is an `OSError`."""

    def attach(self, sock: socket.socket) -> None:
        """Take over a newly connected socket."""
        if self._socket:
            self._socket.close()
        self._socket, self._process = sock, os.getpid()
        if self._interrupted:
            self.interrupt()

    def is_usable(self) -> bool:
        """Whether it is ours, and the server has neither closed it nor sent more than its reply."""
        if not self._socket or self._socket.fileno() < 0 or self._process != os.getpid():
            return False
        return not is_ready(self._socket, READ, 0)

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


class ConnectionPool:
    def __init__(self, make: Callable[[], HttpConnection]) -> None:
        self._make = make
        self._idle: deque[HttpConnection] = deque()
        self._busy: set[HttpConnection] = set()
        self._closed = False

    async def ask(self, request: HttpRequest, deadline: float) -> Reply:
        while (connection := self._pop()) and not connection.is_usable():
            connection.close()
        connection = connection or self._make()
        self._busy.add(connection)
        try:
            if self._closed:
                raise ConnectionError
            reply = await connection.ask(request, deadline)
            # A proxy that answers by itself gives no tag back.
            if reply.headers.get("tensorops-tag", request.tag) != request.tag:
                raise UnavailableError("the reply that came belongs to another call")
        except BaseException as failure:
            connection.close()
            if self._closed and isinstance(failure, OSError):
                raise InvalidArgumentError("the client is closed") from None
            raise
        finally:
            self._busy.discard(connection)
        if connection.reusable and len(self._idle) < CONNECTIONS:
            self._idle.append(connection)
        else:
            connection.close()
        if self._closed:
            self.close()
        return reply

    def close(self) -> None:
        self._closed = True
        for busy in self._busy.copy():
            busy.interrupt()
        while idle := self._pop():
            idle.close()

    def _pop(self) -> HttpConnection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None
