"""Repeating a call while the server is unavailable, inside the caller's timeout."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from tensorops.errors import InvalidArgumentError, InvalidTypeError, UnavailableError, quoted

T = TypeVar("T")

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
_OUTAGE_SECONDS = 30.0
"""How long a server that is known to exist is waited for."""
_FIRST_CONTACT_SECONDS = 8.0
"""The same where none has ever answered, and the address may be mistyped."""
_jitter = random.SystemRandom()  # Callers that seed `random` alike must not retry in step.


@dataclass(slots=True)
class Patience:
    timeout: float | None
    retries: int | None
    """None goes by the time that has passed, not by a count."""
    answered: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.timeout, int | float | None):
            raise InvalidTypeError("timeout must be seconds or None")
        if not isinstance(self.retries, int | None):
            raise InvalidTypeError("retries must be an integer or None")
        if self.timeout is not None and not 0 < self.timeout <= 1e8:
            raise InvalidArgumentError(
                f"timeout={quoted(self.timeout)} must be positive and finite, or None"
            )
        if self.retries is not None and self.retries < 0:
            raise InvalidArgumentError(f"retries={self.retries} must not be negative")

    def run(self, attempt: Callable[..., T], *args: object) -> T:
        """Call `attempt(*args, seconds_left)` until it succeeds, or no try is left."""
        start, tries = time.monotonic(), None
        while True:
            try:
                result = attempt(*args, tries.time_left() if tries else self.timeout)
            except UnavailableError as error:
                tries = tries or _Tries(self, start)
                time.sleep(tries.pause_after(error))
            else:
                self.answered = True
                return result

    async def run_async(self, attempt: Callable[..., Awaitable[T]], *args: object) -> T:
        start, tries = time.monotonic(), None
        while True:
            try:
                result = await attempt(*args, tries.time_left() if tries else self.timeout)
            except UnavailableError as error:
                tries = tries or _Tries(self, start)
                await asyncio.sleep(tries.pause_after(error))
            else:
                self.answered = True
                return result


class _Tries:
    """What follows a call's first failure."""

    def __init__(self, patience: Patience, start: float) -> None:
        self._patience = patience
        self._start, self._first_failure = start, time.monotonic()
        self._deadline = start + (patience.timeout or math.inf)
        self._repeats = 0
        self._backoff = _FIRST_PAUSE

    def time_left(self) -> float | None:
        return None if self._deadline == math.inf else max(self._deadline - time.monotonic(), 1e-3)

    def pause_after(self, error: UnavailableError) -> float:
        """How long to wait before the next try. Raises `error` if there is to be none."""
        patience, now = self._patience, time.monotonic()
        patience.answered |= error.retry_after > 0
        backoff = self._backoff * _jitter.uniform(0.5, 1)
        if patience.retries is None:
            left = self._last_try() - now
            spent, backoff = left <= 0, min(backoff, left)
        else:
            spent = self._repeats >= patience.retries
        # A pause that would pass the deadline is cut, to leave time for one more try.
        room = self._deadline - now - error.retry_after
        if spent or room <= 2 * _FIRST_PAUSE:
            if not patience.answered:
                error.add_note("No call of this client has succeeded yet. Is the address right?")
            raise error
        self._repeats += 1
        self._backoff = min(2 * self._backoff, _LONGEST_PAUSE)
        return error.retry_after + min(backoff, room / 2)

    def _last_try(self) -> float:
        if self._patience.answered:
            return self._first_failure + _OUTAGE_SECONDS
        return self._start + _FIRST_CONTACT_SECONDS
