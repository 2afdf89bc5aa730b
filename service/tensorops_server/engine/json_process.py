"""Parsing large JSON in a helper process.

The parser keeps the GIL for seconds on a large body, which would stall health checks and every
other call. Its millions of small objects would also fragment the server's heap.
"""

import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from tensorops.core.errors import UnavailableError
from tensorops_server import children

T = TypeVar("T")

# From here on JSON reserves enough to be a large call, so small calls never wait for the helper.
_LARGE_BYTES = 512 << 10


def _prepare() -> None:
    # A signal to the whole process group must not cut short a call that the server is draining.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    children.die_with_parent()


class JsonProcess:
    """Started when it is first needed, and again if it dies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool: ProcessPoolExecutor | None = None

    def run(self, parse: Callable[..., T], text: bytes, *arguments: Any) -> T:
        if len(text) < _LARGE_BYTES:
            return parse(text, *arguments)
        with self._lock:
            pool = self._pool = self._pool or ProcessPoolExecutor(1, children.CONTEXT, _prepare)
        try:
            return pool.submit(parse, text, *arguments).result()
        except BrokenProcessPool:
            with self._lock:
                self._pool = None if self._pool is pool else self._pool
            raise UnavailableError("the JSON parser's process died; try again") from None

    def close(self, wait: bool) -> None:
        if self._pool:
            self._pool.shutdown(wait, cancel_futures=True)
