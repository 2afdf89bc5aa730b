"""How many HTTP connections stay open, and which give way.

A connection is a stranger until a call on it has been accepted. Strangers need no token, so they
get few descriptors and little memory, and the oldest is dropped to make room for a new one.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from tensorops.errors import UnavailableError
from tensorops_server.server.rest.socket_reads import DirectBody

_MOST_STRANGERS, _FEWEST_STRANGERS = 1024, 16
_HEAD_BYTES = 16 << 20


@dataclass(slots=True, eq=False)
class Connection:
    among: Connections
    transport: asyncio.Transport
    take_over: Callable[[int], DirectBody] | None
    """Given the bytes that a body still lacks, has them go past the parser. None once lost."""
    head_bytes: int = 0
    lost: bool = False
    on_lost: Callable[[], None] | None = None
    """ASGI tells of a disconnect only those who read the body, and a queued call does not."""


class Connections:
    def __init__(self, most: int) -> None:
        self._most = most
        self._strangers: dict[Connection, None] = {}
        self._known: set[Connection] = set()
        self._heads: dict[Connection, None] = {}
        self._head_bytes = 0

    def add(
        self, transport: asyncio.Transport, take_over: Callable[[int], DirectBody]
    ) -> Connection:
        connection = Connection(self, transport, take_over)
        self._strangers[connection] = None
        room = max(min(self._most - len(self._known), _MOST_STRANGERS), _FEWEST_STRANGERS)
        if len(self._strangers) > room:
            self._drop(next(iter(self._strangers)))
        return connection

    def trust(self, connection: Connection) -> None:
        if connection in self._strangers:
            if len(self._known) >= self._most:
                raise UnavailableError("the server is out of file descriptors; try again shortly")
            del self._strangers[connection]
            self._known.add(connection)

    def weigh_head(self, connection: Connection, nbytes: int) -> None:
        """Note the memory that an unfinished request head takes, or 0 once there is none."""
        self._head_bytes += nbytes - connection.head_bytes
        connection.head_bytes = nbytes
        if nbytes:
            self._heads[connection] = None
        else:
            self._heads.pop(connection, None)
        if self._head_bytes > _HEAD_BYTES and nbytes:
            self._drop(max(self._heads, key=lambda each: each.head_bytes))

    def remove(self, connection: Connection) -> None:
        self._strangers.pop(connection, None)
        self._known.discard(connection)
        self.weigh_head(connection, 0)
        connection.lost, connection.take_over = True, None
        if connection.on_lost:
            connection.on_lost()

    def _drop(self, connection: Connection) -> None:
        self.remove(connection)
        connection.transport.abort()
