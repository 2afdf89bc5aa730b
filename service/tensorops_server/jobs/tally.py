"""Counts of what a job passes over, such as skipped rows, which the user is told at its end."""

import threading
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_of_task: ContextVar[Counter[str]] = ContextVar("tally")
_lock = threading.Lock()


class Report:
    """What the tasks of a whole job have counted."""

    def __init__(self) -> None:
        self._counts = Counter[str]()

    def add_pass(self, of_tasks: Iterable[Counter[str]]) -> None:
        """Each pass over the data meets the same rows, so the largest count holds, not the sum."""
        self._counts |= sum(of_tasks, Counter())

    def invalid(self, column: str) -> int:
        """How many values of the column `count_invalid` was told of."""
        return self._counts[_of_invalid(column)]

    def tell(self) -> None:
        for label, amount in self._counts.items():
            warnings.warn(f"{label}: {amount:,}", stacklevel=3)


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


@contextmanager
def within(source: str) -> Iterator[None]:
    """Start each label with this, to keep its counts apart from those of the data set."""
    with collecting() as counts:
        yield
    for label, amount in counts.items():
        count(f"{source}: {label}", amount)


def count_invalid(column: str, number: int) -> None:
    """Count the values of an input that `invalid="null"` turned into nulls."""
    if number:
        count(_of_invalid(column), number)


def _of_invalid(column: str) -> str:
    return f"column {column!r}: invalid values that were read as null"
