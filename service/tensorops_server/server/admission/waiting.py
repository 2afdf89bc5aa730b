"""What ends a wait early: a deadline, a stalled caller, a caller that has left."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from functools import partial
from time import perf_counter

from tensorops.errors import DeadlineExceededError

_TICK_SECONDS = 0.05
_PROGRESS_BYTES = 64 << 10
# A caller is slow while it moves less than 10 MB a second.
_PACE_SECONDS, _PACE_BYTES = 0.2, 2 << 20


class CallerGone(Exception):  # noqa: N818
    """The caller disconnected, so there is nobody to answer."""


def _too_late() -> DeadlineExceededError:
    return DeadlineExceededError("the call's deadline passed")


class Watchdog:
    """One timer for all calls, which is much cheaper than `asyncio.timeout` around each read."""

    def __init__(self) -> None:
        self.watched: set[Waiting] = set()
        self._ticking = False

    def watch(self, waiting: Waiting) -> None:
        self.watched.add(waiting)
        self._wind()

    def _wind(self) -> None:
        if self.watched and not self._ticking:
            self._ticking = True
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._ticking = False
        self._wind()
        now = perf_counter()
        for waiting in list(self.watched):
            waiting.inspect(now)


class Waiting:
    """The waits of the task that makes it. They end by cancellation, which `close` explains."""

    def __init__(
        self, watchdog: Watchdog, stall_timeout: float, paced: Callable[[bool], None] | None = None
    ) -> None:
        """During a transfer, `paced` is told from time to time whether the caller is slow."""
        self.deadline = math.inf
        """On the clock of `perf_counter`."""
        self._watchdog, self._stall_timeout, self._paced = watchdog, stall_timeout, paced
        self._task = asyncio.current_task()
        self._reason: Exception | None = None
        self._due = self._paced_at = math.inf
        self._late: Callable[[], Exception] = _too_late
        self._unproven = self._unpaced = 0
        watchdog.watch(self)

    def check(self) -> None:
        """Raise if no more work should start. Any thread may ask."""
        if perf_counter() >= self.deadline:
            raise _too_late()
        if self._task is None:
            raise CallerGone

    def limit(self, seconds: float, late: Callable[[], Exception]) -> None:
        self._due, self._late, self._paced_at = perf_counter() + seconds, late, math.inf

    def expect(self, party: str) -> None:
        """Start to wait for the caller, as the "upload" or the "reader"."""
        self.limit(self._stall_timeout, partial(DeadlineExceededError, f"the {party} stalled"))
        self._paced_at = self._due - self._stall_timeout
        self._unproven = self._unpaced = 0

    def moved(self, nbytes: int) -> None:
        self._unpaced += nbytes
        self._unproven += nbytes
        if self._unproven >= _PROGRESS_BYTES:
            self._unproven = 0
            self._due = perf_counter() + self._stall_timeout

    def rest(self) -> None:
        """Leave no limit but the deadline."""
        self._due = self._paced_at = math.inf

    def inspect(self, now: float) -> None:
        if now >= self.deadline:
            self.interrupt(_too_late())
        elif now >= self._due:
            self.interrupt(self._late())
        elif self._paced and now >= self._paced_at + _PACE_SECONDS:
            self._paced(self._unpaced < _PACE_BYTES)
            self._paced_at, self._unpaced = now, 0

    def interrupt(self, reason: Exception) -> None:
        if self._task and not self._reason:
            self._reason = reason
            self._task.cancel()

    def close(self, exception: BaseException | None) -> BaseException | None:
        """Take the exception that ended the waits, and give its reason if it had one here."""
        self._watchdog.watched.discard(self)
        task, reason = self._task, self._reason
        self._task = self._reason = self._paced = None
        ours = task and reason and not task.uncancel()
        return reason if ours and isinstance(exception, asyncio.CancelledError) else exception
