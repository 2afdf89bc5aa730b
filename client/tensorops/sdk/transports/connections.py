"""HTTP connections, and the pool that keeps them between calls.

A connection serves one call at a time, and goes back to the pool only after a whole reply. The
pool takes no lock, since a fork could inherit one that is held.
"""

import os
import socket
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from tensorops.core.codecs.body import Body
from tensorops.core.dtypes import Bytes
from tensorops.sdk.transports.waits import Waits

CONNECTIONS = 64
"""The most that a pool keeps, and that one event loop uses at once."""


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: Bytes


class Connection(ABC):
    """It connects when it is first asked, and belongs to the process that made it."""

    _socket: socket.socket | None = None

    def __init__(self) -> None:
        self._process = os.getpid()
        self.reusable = self._interrupted = False

    @abstractmethod
    def ask(
        self, path: str, headers: dict[str, str], body: Body | None, deadline: float
    ) -> Waits[Reply]:
        """POST `body`, or GET without one. A failure of the connection is an `OSError`."""

    def is_usable(self) -> bool:
        return not self._interrupted and self._process == os.getpid()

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

    def _hold(self, sock: socket.socket) -> socket.socket:
        """Make `sock` the one that `interrupt` ends."""
        previous, self._socket = self._socket, sock
        if previous:
            previous.close()
        if self._interrupted:
            self.interrupt()
        return sock

    def __del__(self) -> None:
        if self._socket:  # Copies of a client, as in workers, have nobody to close them.
            self._socket.close()


class Pool:
    def __init__(self, make: Callable[[], Connection]) -> None:
        self._make = make
        self._idle: deque[Connection] = deque()
        self._busy: set[Connection] = set()
        self.closed = False

    def take(self) -> Connection:
        while (connection := self._pop()) and not connection.is_usable():
            connection.close()
        connection = connection or self._make()
        self._busy.add(connection)
        if self.closed:
            connection.interrupt()
        return connection

    def keep(self, connection: Connection) -> None:
        if len(self._idle) >= CONNECTIONS or not connection.reusable:
            self.drop(connection)
            return
        self._busy.discard(connection)
        self._idle.append(connection)
        if self.closed:
            self.close()

    def drop(self, connection: Connection) -> None:
        self._busy.discard(connection)
        connection.close()

    def close(self) -> None:
        self.closed = True
        for busy in self._busy.copy():
            busy.interrupt()
        while idle := self._pop():
            idle.close()

    def _pop(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None
