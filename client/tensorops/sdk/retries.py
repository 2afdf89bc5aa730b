"""Repeating a call while the server is unavailable, inside the caller's timeout."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, UnavailableError, quoted

T = TypeVar("T")

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
_jitter = random.SystemRandom()  # Callers that seed `random` alike must not retry in step.


@dataclass(frozen=True, slots=True)
class Patience:
    timeout: float | None
    retries: int

    def __post_init__(self) -> None:
        if not isinstance(self.timeout, int | float | None) or not isinstance(self.retries, int):
            raise InvalidTypeError("timeout must be seconds or None, and retries an integer")
        if self.timeout is not None and not 0 < self.timeout <= 1e8:
            raise InvalidArgumentError(
                f"timeout={quoted(self.timeout)} must be positive and finite, or None"
            )
        if self.retries < 0:
            raise InvalidArgumentError(f"retries={self.retries} must not be negative")

    def run(self, attempt: Callable[[float | None], T]) -> T:
        tries = _Tries(self)
        while True:
            try:
                return attempt(tries.time_left())
            except UnavailableError as error:
                time.sleep(tries.pause_after(error))

    async def run_async(self, attempt: Callable[[float | None], Awaitable[T]]) -> T:
        tries = _Tries(self)
        while True:
            try:
                return await attempt(tries.time_left())
            except UnavailableError as error:
                await asyncio.sleep(tries.pause_after(error))


class _Tries:
    def __init__(self, patience: Patience) -> None:
        self._deadline = time.monotonic() + (patience.timeout or math.inf)
        self._retries = patience.retries
        self._backoff = _FIRST_PAUSE

    def time_left(self) -> float | None:
        return None if self._deadline == math.inf else max(self._deadline - time.monotonic(), 1e-3)

    def pause_after(self, error: UnavailableError) -> float:
        """How long to wait before the next try. Raises `error` if there is to be none."""
        pause = error.retry_after + self._backoff * _jitter.uniform(0.5, 1)
        if not self._retries or time.monotonic() + pause >= self._deadline:
            raise error
        self._retries -= 1
        self._backoff = min(2 * self._backoff, _LONGEST_PAUSE)
        return pause
