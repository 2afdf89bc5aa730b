"""The waits of one call. Each ends at the caller's deadline, or when the caller goes away."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine
from time import perf_counter
from typing import Any, TypeVar

from tensorops.core.errors import DeadlineExceededError, TensorOpsError

T = TypeVar("T")


class CallerGone(Exception):  # noqa: N818
    """The caller disconnected, so there is nobody to answer."""


def _too_late() -> DeadlineExceededError:
    return DeadlineExceededError("the call's deadline passed")


class Watchdog:
    """Cancels tasks that are overdue. One timer for all is much cheaper than one for each read."""

    _TICK_SECONDS = 0.05

    def __init__(self) -> None:
        self._due: dict[asyncio.Task[Any], float] = {}
        self._ticking = False

    def watch(self, task: asyncio.Task[Any], until: float) -> None:
        self._due[task] = until
        if not self._ticking:
            self._ticking = True
            task.get_loop().call_later(self._TICK_SECONDS, self._tick)

    def forget(self, task: asyncio.Task[Any]) -> bool:
        """Whether the task has been cancelled for being overdue."""
        return self._due.pop(task, None) is None

    def _tick(self) -> None:
        now = perf_counter()
        for task in [task for task, until in self._due.items() if until <= now]:
            del self._due[task]
            task.cancel()
        self._ticking = bool(self._due)
        if self._ticking:
            asyncio.get_running_loop().call_later(self._TICK_SECONDS, self._tick)


class Waiting:
    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self.deadline = math.inf
        """On the clock of `perf_counter`."""
        self.until_gone: Callable[[], Coroutine[Any, Any, Any]] | None = None
        """Returns when the caller disconnects. gRPC needs none, since it cancels the call."""
        self._watcher: asyncio.Task[Any] | None = None

    def check(self) -> None:
        if self._watcher and self._watcher.done():
            raise CallerGone
        if perf_counter() >= self.deadline:
            raise _too_late()

    async def for_future(
        self,
        future: asyncio.Future[T],
        limit: float = math.inf,
        late: Callable[[], TensorOpsError] | None = None,
    ) -> T:
        """The result of `future`, which is cancelled if the wait ends first."""
        if self.until_gone and not self._watcher:
            self._watcher = asyncio.create_task(self.until_gone())
        timeout = min(limit, self.deadline - perf_counter())
        try:
            await asyncio.wait(
                [future, self._watcher] if self._watcher else [future],
                timeout=None if timeout == math.inf else timeout,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if future.done():
                return future.result()
            if self._watcher and self._watcher.done():
                raise CallerGone
            raise late() if late and timeout == limit else _too_late()
        finally:
            future.cancel()

    async def for_caller(self, transfer: Awaitable[T], limit: float, what: str) -> T:
        """A read from the caller or a write to it."""
        task, stalls_at = asyncio.current_task(), perf_counter() + limit
        assert task
        self._watchdog.watch(task, min(stalls_at, self.deadline))
        try:
            return await transfer
        except asyncio.CancelledError:
            if not self._watchdog.forget(task) or task.uncancel():
                raise
            stalled = DeadlineExceededError(f"the {what} stalled")
            raise (stalled if stalls_at < self.deadline else _too_late()) from None
        finally:
            self._watchdog.forget(task)

    def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
