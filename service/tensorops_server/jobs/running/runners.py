"""Running a job's tasks, each within its share of the memory, and showing how far they are."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from typing import NamedTuple, NoReturn, TypeAlias, TypeVar

import pyarrow as pa
from pydantic import TypeAdapter, ValidationError
from tqdm import tqdm

from tensorops.errors import InvalidArgumentError, TooLargeError, quoted
from tensorops_server import machine
from tensorops_server.jobs import tally
from tensorops_server.settings import Size

T = TypeVar("T")
Advance: TypeAlias = Callable[[float], None]
"""Reports more work as done. It raises `Stopped` if the job is over."""
Task: TypeAlias = Callable[[Advance], T]
Outcome: TypeAlias = tuple[T, Counter[str]]
"""A task's result, and what it gave to `tally.count`."""

LEAST_SHARE = 64 << 20
# Positions inside a task are 32 bits wide.
MOST_SHARE = 8 << 30


class Stopped(Exception):  # noqa: N818
    """Another task has failed, or the user has interrupted the job."""


class Phase(NamedTuple):
    name: str
    total: float
    unit: str


class Runner:
    slots: int
    """How many tasks run at once."""
    threads: int
    """How many of them in one process, at most."""
    share: int
    """The bytes that each may use."""
    is_remote = False

    def __init__(self, progress: bool | None, report: tally.Report) -> None:
        self._progress = progress
        self.report = report

    def cores_for(self, sizes: Sequence[float]) -> list[int]:
        """How many slots tasks of these sizes should take, each with its share of the memory."""
        return [1] * len(sizes)

    def run(self, phase: Phase, tasks: Sequence[Task[T]], cores: Sequence[int] = ()) -> list[T]:
        """The results in order. If this raises, no task is running any more."""
        outcomes = self._run(phase, tasks, cores)
        self.report.add_pass(counts for _, counts in outcomes)
        return [result for result, _ in outcomes]

    def _run(
        self, phase: Phase, tasks: Sequence[Task[T]], cores: Sequence[int]
    ) -> list[Outcome[T]]:
        raise NotImplementedError

    def _bar(self, phase: Phase) -> tqdm[NoReturn]:
        return tqdm(
            desc=phase.name,
            total=round(phase.total),
            unit=phase.unit,
            unit_scale=True,
            disable=None if self._progress is None else not self._progress,
        )


Starter: TypeAlias = Callable[[int, int], AbstractContextManager[Runner]]
"""Makes a runner, given the least share of a task and what a process holds beside its tasks."""


class Threads(Runner):
    """Arrow's readers and the kernels release the GIL."""

    def __init__(
        self,
        budget: int | None,
        progress: bool | None,
        report: tally.Report,
        least_share: int,
        held: int,
    ) -> None:
        super().__init__(progress, report)
        left = left_of(budget, machine.memory(), held, least_share)
        self.slots = self.threads = min(machine.cores(), left // least_share)
        self.share = min(left // self.slots, MOST_SHARE)

    def cores_for(self, sizes: Sequence[float]) -> list[int]:
        total = sum(sizes) or 1
        return [max(round(self.slots * size / total), 1) for size in sizes]

    def _run(
        self, phase: Phase, tasks: Sequence[Task[T]], cores: Sequence[int]
    ) -> list[Outcome[T]]:
        stopped, lock, done = threading.Event(), threading.Lock(), 0.0
        free, queue = threading.Semaphore(self.slots), threading.Lock()

        def in_slots(task: Task[T], count: int) -> Outcome[T]:
            with queue:
                for _ in range(count):
                    free.acquire()
            try:
                advance(0)
                return perform(task, advance, self.share)
            finally:
                free.release(count)

        def advance(amount: float) -> None:
            nonlocal done
            if stopped.is_set():
                raise Stopped
            with lock:
                done += amount
                bar.update(round(done) - bar.n)

        with self._bar(phase) as bar:
            threads = ThreadPoolExecutor(self.slots, "task")
            try:
                futures = [
                    threads.submit(in_slots, *each)
                    for each in zip(tasks, cores or [1] * len(tasks), strict=True)
                ]
                for future in as_completed(futures):
                    future.result()
                return [future.result() for future in futures]
            finally:
                stopped.set()
                threads.shutdown(cancel_futures=True)


def perform(task: Task[T], advance: Advance, share: int) -> Outcome[T]:
    """Arrow's pool keeps freed memory for a time, so a faster machine would hold more of it."""
    pool = pa.default_memory_pool()
    released_at = pool.total_bytes_allocated()

    def advance_and_release(amount: float) -> None:
        nonlocal released_at
        if (allocated := pool.total_bytes_allocated()) - released_at > share // 8:
            pool.release_unused()
            released_at = allocated
        advance(amount)

    try:
        with tally.collecting() as counts:
            return task(advance_and_release), counts
    finally:
        pool.release_unused()


def read_budget(given: int | str | None) -> int | None:
    try:
        budget = None if given is None else int(TypeAdapter(Size).validate_python(given))
    except ValidationError:
        budget = 0
    if budget is not None and budget < LEAST_SHARE:
        raise InvalidArgumentError(
            f"--memory-budget {quoted(given)} must be a size of {LEAST_SHARE >> 20}MiB or more"
        )
    return budget


def left_of(budget: int | None, memory: int, held: int, needed: int) -> int:
    """What the tasks of a process share, if it may use `memory` in all and they need so much."""
    left = (memory - held) // 2 if budget is None else budget - held
    if left >= needed:
        return left
    held_mib, needed_mib = -(-held >> 20), -(-needed >> 20)
    given = f"it is {budget >> 20}" if budget else f"by default it is {(left + held) >> 20}"
    raise TooLargeError(
        f"the vocabularies take {held_mib} MiB and " * bool(held)
        + f"the rows and columns of this data set need {needed_mib} MiB; "
        + f"--memory-budget {held_mib + needed_mib}MiB would do, but {given} MiB"
        + ". With transform --url, a server holds plain vocabularies" * bool(held)
    )
