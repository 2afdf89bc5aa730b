"""Parsing large JSON in helper processes.

The parser keeps the GIL for seconds on a large body, which would stall health checks and every
other call. Its millions of small objects would also fragment the server's heap.
"""

import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from tensorops.errors import UnavailableError
from tensorops_server.server import children
from tensorops_server.server.admission import heap

T = TypeVar("T")

FROM_BYTES = 512 << 10
_IDLE_SECONDS = 25


def _prepare() -> None:
    # A signal to the whole process group must not cut short a call that the server is draining.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    children.die_with_parent()


def _parse(parse: Callable[..., T], text: bytes, *arguments: object) -> T:
    try:
        return parse(text, *arguments)
    finally:
        heap.trim()


class JsonHelpers:
    """Each is started when it is first needed, and again if it has died or been retired."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._lock = threading.Lock()
        self._pool: ProcessPoolExecutor | None = None
        self._users = 0
        self._used_at = 0.0

    def run(self, parse: Callable[..., T], text: bytes, *arguments: object) -> T:
        with self._lock:
            pool = self._pool or ProcessPoolExecutor(self._most, children.CONTEXT, _prepare)
            self._pool, self._users = pool, self._users + 1
        try:
            return pool.submit(_parse, parse, text, *arguments).result()
        except BrokenProcessPool:
            with self._lock:
                self._pool = None if self._pool is pool else self._pool
            raise UnavailableError("the JSON parser's process died; try again") from None
        finally:
            with self._lock:
                self._users, self._used_at = self._users - 1, time.monotonic()

    def retire_if_idle(self) -> None:
        with self._lock:
            if not self._users and time.monotonic() > self._used_at + _IDLE_SECONDS:
                self.close(wait=False)

    def close(self, wait: bool) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.shutdown(wait, cancel_futures=True)
