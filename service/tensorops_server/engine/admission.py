"""Sharing out memory among calls.

Small and large calls each have a lane: a part of the budget and a first-come queue. So a small
call never waits behind a large one, and a large one is never overtaken for ever.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from tensorops.core.errors import TooLargeError, UnavailableError

_SMALL_BYTES = 16 << 20


@dataclass(slots=True, eq=False)
class Share:
    """The bytes that one call holds."""

    lane: Lane | None = None
    nbytes: int = 0


@dataclass(slots=True, eq=False)
class _Waiter:
    share: Share
    nbytes: int
    granted: asyncio.Future[None]


@dataclass(slots=True, eq=False)
class Lane:
    capacity: int
    used: int = 0
    waiters: list[_Waiter] = field(default_factory=list)

    def fits(self, share: Share, nbytes: int) -> bool:
        return self.used + nbytes - (share.nbytes if share.lane is self else 0) <= self.capacity


class Admission:
    """Used only from the event loop."""

    def __init__(self, budget: int, max_queue: int, changed: Callable[[], None]) -> None:
        self.small = Lane(budget // 8)
        self.large = Lane(budget - self.small.capacity)
        self._small_bytes = min(_SMALL_BYTES, self.small.capacity // 2)
        self._max_queue = max_queue
        self._changed = changed

    @property
    def used(self) -> int:
        return self.small.used + self.large.used

    @property
    def waiting(self) -> int:
        return len(self.small.waiters) + len(self.large.waiters)

    def request(
        self, share: Share, nbytes: int, *, in_use: int = 0, large: bool = False, wait: bool = True
    ) -> asyncio.Future[None] | None:
        """Resize `share` at once, or give a future that is done when it has been.

        `in_use` is the part of the share that the call could not give back while it waits.
        """
        if nbytes > self.large.capacity:
            raise TooLargeError(
                f"the call could need {nbytes} bytes of memory, "
                f"past this server's budget of {self.large.capacity} for one call"
            )
        large = large or nbytes > self._small_bytes or share.lane is self.large
        lane = self.large if large else self.small
        growing = share.lane is lane
        if lane.fits(share, nbytes) and (growing or not lane.waiters):
            self._assign(share, lane, nbytes)
            if lane.waiters or self.small.waiters:
                self._wake()
            return None

        self._assign(share, share.lane, min(in_use, share.nbytes))
        # A call that already holds memory goes ahead of those that hold none.
        ahead = [each for each in lane.waiters if not growing or each.share.lane is lane]
        if _deadlocks(lane, ahead, share) if growing else len(ahead) >= self._max_queue or not wait:
            raise overloaded()
        if large and share.lane is self.small and self._crowds_small_lane(share):
            raise overloaded()
        waiter = _Waiter(share, nbytes, asyncio.get_running_loop().create_future())
        lane.waiters.insert(len(ahead), waiter)
        self._wake()
        return waiter.granted

    def _crowds_small_lane(self, share: Share) -> bool:
        """A small body that asks for a large call keeps its small share while it waits."""
        held = [each.share.nbytes for each in self.large.waiters if each.share.lane is self.small]
        return share.nbytes + sum(held) > self.small.capacity // 2

    def release(self, share: Share) -> None:
        """Give back the share, and any place in a queue."""
        self._assign(share, None, 0)
        if self.small.waiters or self.large.waiters:
            for lane in (self.small, self.large):
                lane.waiters = [each for each in lane.waiters if each.share is not share]
            self._wake()

    def _assign(self, share: Share, lane: Lane | None, nbytes: int) -> None:
        if share.lane:
            share.lane.used -= share.nbytes
        if lane:
            lane.used += nbytes
        share.lane, share.nbytes = lane, nbytes
        self._changed()

    def _wake(self) -> None:
        for lane in (
            self.large,
            self.small,
        ):  # A call that moves to the large lane frees the small.
            while lane.waiters and lane.fits(lane.waiters[0].share, lane.waiters[0].nbytes):
                waiter = lane.waiters.pop(0)
                self._assign(waiter.share, lane, waiter.nbytes)
                if not waiter.granted.done():
                    waiter.granted.set_result(None)


def _deadlocks(lane: Lane, ahead: list[_Waiter], share: Share) -> bool:
    """Whether one ahead would wait for memory that is held by those waiting behind it."""
    behind = share.nbytes
    for waiter in reversed(ahead):
        if waiter.nbytes + behind > lane.capacity:
            return True
        behind += waiter.share.nbytes
    return False


def overloaded() -> UnavailableError:
    return UnavailableError("the server is overloaded; try again shortly")
