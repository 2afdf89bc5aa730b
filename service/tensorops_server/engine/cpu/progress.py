"""Telling how far the compiler has come, every few seconds while it is at work."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from numba.core import event

from tensorops_server.engine.cpu import kernel_cache

log = logging.getLogger(__name__)

_EVERY_SECONDS = 3


class Progress(event.Listener):  # type: ignore[misc]
    """numba calls it for each function that it compiles, and for none that it finds cached."""

    def __init__(self, count: Callable[[], tuple[int, int]]) -> None:
        """`count` gives how many kernels are done, and how many there are."""
        self._count, self._last = count, -math.inf
        self.needs_all = False
        """Otherwise kernels are compiled as they are used, and some may never be."""

    def on_start(self, _: Any) -> None:
        if time.monotonic() - self._last < _EVERY_SECONDS:
            return
        self._last, (done, total) = time.monotonic(), self._count()
        facts = {"done": done, "total" if self.needs_all else "at_most": total}
        if done:
            log.info("compiling the kernels that the cache lacks", extra=facts)
        else:
            facts_and_place = {**facts, "cache": kernel_cache.FOLDER}
            log.info("compiling the kernels, because the cache is empty", extra=facts_and_place)

    def on_end(self, _: Any) -> None:
        """The next function's start comes soon enough."""
