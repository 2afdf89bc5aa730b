"""Pacing reads whose size is unknown.

gRPC tells a message's size only once all of it is in memory, too late to reserve room for it. So
only a few such reads run at a time, and each message has a cap.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tensorops_server.engine.admission import overloaded

T = TypeVar("T")

_AT_ONCE = 4
_MOST_WAITING = 256
# A slow sender then gives up its turn but goes on, or a few of them would stop all other calls.
_TURN_SECONDS = 0.5


class Turnstile:
    """The newest caller goes first, so that a backlog of stalled ones does not hold it up."""

    def __init__(self, patience: float) -> None:
        self.waiting: list[asyncio.Future[bool]] = []
        self._turns: set[asyncio.Future[bool]] = set()
        self._patience = patience

    async def read(self, read: Callable[[], Awaitable[T]]) -> T:
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[bool] = loop.create_future()
        self.waiting.append(turn)
        self._advance()
        if len(self.waiting) > _MOST_WAITING:
            self._end(self.waiting[0])
        timer = None
        try:
            if not turn.done():
                timer = loop.call_later(self._patience, self._end, turn)
                await turn
                timer.cancel()
            if not turn.result():
                raise overloaded()
            timer = loop.call_later(_TURN_SECONDS, self._end, turn)
            return await read()
        finally:
            if timer:
                timer.cancel()
            self._end(turn)

    def _end(self, turn: asyncio.Future[bool]) -> None:
        if turn in self.waiting:
            self.waiting.remove(turn)
        if not turn.done():
            turn.set_result(False)
        self._turns.discard(turn)
        self._advance()

    def _advance(self) -> None:
        while self.waiting and len(self._turns) < _AT_ONCE:
            if not (turn := self.waiting.pop()).done():
                self._turns.add(turn)
                turn.set_result(True)
