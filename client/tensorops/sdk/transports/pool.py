"""The pool that keeps HTTP connections between calls.

A connection serves one call at a time, and goes back to the pool only after a whole reply. The
pool takes no lock, since a fork could inherit one that is held.
"""

from collections import deque
from collections.abc import Callable

from tensorops.sdk.transports.connections import Connection

CONNECTIONS = 64
"""The most that a pool keeps, and that one event loop uses at once."""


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
