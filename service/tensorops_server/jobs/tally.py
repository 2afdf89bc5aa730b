"""Counts of what a job passes over, such as skipped rows, which the user is told at its end."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_of_task: ContextVar[Counter[str]] = ContextVar("tally")
_lock = threading.Lock()


def count(label: str, amount: int) -> None:
    """Add to the running task's count, which is shown as "label: 12".

    Outside a task nothing is counted, since only samples of the data are read there.
    """
    if amount and (counts := _of_task.get(None)) is not None:
        with _lock:
            counts[label] += amount


@contextmanager
def collecting() -> Iterator[Counter[str]]:
    """Gather what this thread counts, and the threads that it starts with `in_order`."""
    counts = Counter[str]()
    token = _of_task.set(counts)
    try:
        yield counts
    finally:
        _of_task.reset(token)


def count_invalid(column: str, number: int) -> None:
    """Count the values of an input that `invalid="null"` turned into nulls."""
    if number:
        count(_of_invalid(column), number)


def invalid_so_far(column: str) -> int:
    """How many such values the running task has counted."""
    return _of_task.get()[_of_invalid(column)]


def _of_invalid(column: str) -> str:
    return f"column {column!r}: invalid values that were read as null"
