"""The one pool of threads that kernels run on.

Kernels are serial and release the GIL. numba's own threading is no use here: its workqueue layer
dies under concurrent callers, and its OpenMP layer loads a second runtime beside torch's.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from typing import Any, TypeVar

from tensorops_server import machine

T = TypeVar("T")
Span = tuple[int, int]

GRAIN = 1 << 17
"""About the number of elements for which handing work to another thread pays."""

_threads: int
_helpers: ThreadPoolExecutor


def resize(threads: int) -> None:
    global _threads, _helpers
    _threads = threads
    _helpers = ThreadPoolExecutor(max(threads - 1, 1), "kernel")


resize(machine.cores())
# A fork has none of the threads, but its copy of the executor would count on them.
os.register_at_fork(after_in_child=lambda: resize(_threads))


def lanes(weight: float) -> int:
    """How many threads work of so many elements is worth."""
    return 1 if weight < 2 * GRAIN else min(_threads, int(weight) // GRAIN)


def split(count: int, weight: float = 1) -> list[Span]:
    """Cut `range(count)` into at most a span per thread. An item is worth `weight` elements."""
    parts = min(count, lanes(count * weight))
    if parts <= 1:
        return [(0, count)]
    return list(pairwise(count * part // parts for part in range(parts + 1)))


def run(task: Callable[..., T], arguments: Sequence[tuple[Any, ...]]) -> list[T]:
    """Call `task` with each tuple of arguments, in parallel."""
    if len(arguments) <= 1:
        return [task(*arguments[0])] if arguments else []
    futures = [_helpers.submit(task, *each) for each in arguments[1:]]
    try:
        first = task(*arguments[0])
        # What no helper has begun is done here, so a call never waits behind another's kernels.
        taken = {
            future: task(*each)
            for future, each in zip(futures, arguments[1:], strict=True)
            if future.cancel()
        }
        return [first, *(taken[f] if f in taken else f.result() for f in futures)]
    finally:
        wait([future for future in futures if not future.cancel()])


def over(count: int, task: Callable[[int, int], T], weight: float = 1) -> list[T]:
    """Call `task(start, stop)` on spans that cover `range(count)`."""
    return run(task, split(count, weight))
