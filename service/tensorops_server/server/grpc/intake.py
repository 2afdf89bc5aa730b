"""Bounding what gRPC buffers while it reads a message of unknown size.

gRPC tells a message's size only once all of it is in memory, and a read cannot be paused. So only
a few reads start at a time. One that outlasts its turn makes way for the next, and goes on at the
ledger's expense, for as many bytes as its connection has received. If the ledger has no room it
keeps its turn, but a slow one may not keep the last.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

from tensorops_server.server.admission.ledger import Account, Ledger, overloaded
from tensorops_server.server.admission.runtime import Runtime
from tensorops_server.server.admission.waiting import Waiting
from tensorops_server.server.grpc import received_bytes

_AT_ONCE = 4
_MOST_WAITING = 256
_TICK_SECONDS = 0.02
_TURN_SECONDS = 0.15
_SLOW_BYTES_A_SECOND = 4 << 20
# Health needs no token, so its reads have little memory, and none of the calls'.
_HEALTH_TURN_SECONDS = 0.5
_HEALTH_BYTES = 16 << 20
_STREAM_BYTES = 32 << 10


@dataclass(slots=True, eq=False)
class Read:
    """As a context manager it waits for a turn, which then lasts until the message is paid for."""

    intake: Intake
    waiting: Waiting
    peer: Callable[[], str]
    turn: asyncio.Future[None] | None = None
    started: float = 0
    arrived: bool = False
    account: Account | None = None
    sought: bool = False
    descriptor: int | None = None
    """Of its connection, once that has been sought, if it was found."""
    received: int | None = None
    """By its connection, in all."""
    growth: int = 0
    """How much of that has come since it was first looked at."""

    async def __aenter__(self) -> Read:
        try:
            await self.intake.enter(self)
        except BaseException:
            self.intake.leave(self)
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.intake.leave(self)

    def complete(self) -> None:
        """The message is in, and its call is about to pay for it."""
        self.arrived = True
        if self.account:
            self.intake.ledger.close(self.account)


class Intake:
    """The newest caller goes first, so that a backlog of stalled ones does not hold it up."""

    def __init__(self, runtime: Runtime, *, health: bool = False) -> None:
        self.ledger = Ledger(_HEALTH_BYTES, 0) if health else runtime.ledger
        self._runtime, self._health = runtime, health
        self._turn_seconds = _HEALTH_TURN_SECONDS if health else _TURN_SECONDS
        self._queue: list[Read] = []
        self._turns: set[Read] = set()
        self._reads: dict[Read, None] = {}
        """All that have started, oldest first."""
        self._ticking = False

    async def enter(self, read: Read) -> None:
        if len(self._turns) < _AT_ONCE:
            return self._start(read)
        read.turn = asyncio.get_running_loop().create_future()
        self._queue.append(read)
        self._count(1)
        if len(self._queue) > _MOST_WAITING:
            self._count(-1)
            self._queue.pop(0).waiting.interrupt(overloaded())
        read.waiting.limit(self._runtime.settings.queue_timeout, overloaded)
        await read.turn
        return read.waiting.rest()

    def leave(self, read: Read) -> None:
        read.complete()
        self._reads.pop(read, None)
        if read in self._queue:
            self._queue.remove(read)
            self._count(-1)
        self._end_turn(read)

    def _count(self, change: int) -> None:
        self._runtime.unread_calls += change * (not self._health)

    def _start(self, read: Read) -> None:
        read.started = perf_counter()
        self._turns.add(read)
        self._reads[read] = None
        if read.turn and not read.turn.done():
            read.turn.set_result(None)
        self._wind()

    def _end_turn(self, read: Read) -> None:
        self._turns.discard(read)
        while self._queue and len(self._turns) < _AT_ONCE:
            self._count(-1)
            self._start(self._queue.pop())

    def _wind(self) -> None:
        if self._reads and not self._ticking:
            self._ticking = True
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._ticking = False
        self._wind()
        now = perf_counter()
        late = [r for r in self._reads if not r.arrived and now - r.started > _TICK_SECONDS]
        _find_connections([read for read in late if not read.sought])
        room, unpaid = self.ledger.largest // 2, []
        for read in late:
            buffered = self._measure(read)
            if self._health and read.growth > _HEALTH_BYTES // 4:
                read.waiting.interrupt(overloaded())
            elif now - read.started < self._turn_seconds:
                continue
            elif buffered <= room and self._charge(read, buffered):
                room -= buffered
                self._end_turn(read)
            else:
                self._turns.add(read)
                unpaid.append(read)
        for place, read in enumerate(unpaid, 1):
            slow = read.growth < _SLOW_BYTES_A_SECOND * (now - read.started)
            if self._health or place > _AT_ONCE or (place == _AT_ONCE and slow and self._queue):
                read.waiting.interrupt(overloaded())

    def _measure(self, read: Read) -> int:
        """The most that gRPC can be holding for it."""
        total = None if read.descriptor is None else received_bytes.bytes_received(read.descriptor)
        if total is None:
            return self._runtime.max_message_bytes
        moved = total - (read.received or total)
        read.received, read.growth = total, read.growth + moved
        read.waiting.moved(moved)
        return min(total, self._runtime.max_message_bytes) + _STREAM_BYTES

    def _charge(self, read: Read, nbytes: int) -> bool:
        if read.account is None:
            read.account = self.ledger.open()
            self.ledger.set_slow(read.account, True)
        # Never as a small call, whose memory it would keep for long.
        expected = self.ledger.small + 1
        return nbytes <= read.account.held or self.ledger.take(read.account, nbytes, expected)


def _find_connections(reads: list[Read]) -> None:
    found = received_bytes.descriptors() if reads else {}
    for read in reads:
        peer = received_bytes.peer_of(read.peer())
        read.sought, read.descriptor = True, found.get(peer) if peer else None
