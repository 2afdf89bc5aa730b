"""Tasks on Dask distributed, which places them, and runs again those of a worker that dies."""

import secrets
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import TypeVar

import distributed

from tensorops import __version__
from tensorops.errors import (
    InvalidArgumentError,
    TensorOpsError,
    TooLargeError,
    UnavailableError,
    quoted,
)
from tensorops_server import machine
from tensorops_server.jobs.running import runners
from tensorops_server.jobs.running.runners import (
    MOST_SHARE,
    Outcome,
    Phase,
    Runner,
    Stopped,
    Task,
)
from tensorops_server.jobs.tally import Report

T = TypeVar("T")

_PATIENCE_SECONDS = 30
_REPORT_SECONDS = 0.5
_RETRIES = 2


class Dask(Runner):
    is_remote = True

    def __init__(
        self,
        client: distributed.Client,
        budget: int | None,
        progress: bool | None,
        report: Report,
        least_share: int,
        held: int,
    ) -> None:
        super().__init__(progress, report)
        self._client = client
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        self.slots = sum(worker["nthreads"] for worker in workers)
        self.threads = max(worker["nthreads"] for worker in workers)
        shares = []
        for worker in workers:
            memory, threads = worker["memory_limit"] or machine.memory(), worker["nthreads"]
            try:
                shares.append(
                    runners.left_of(budget, memory, held, threads * least_share) // threads
                )
            except TooLargeError as error:
                raise error.within(f"a worker of {threads} thread{'s' * (threads != 1)}") from None
        self.share = min(*shares, MOST_SHARE)

    def _run(
        self, phase: Phase, tasks: Sequence[Task[T]], cores: Sequence[int]
    ) -> list[Outcome[T]]:
        client, topic = self._client, f"tensorops-{phase.name}-{secrets.token_hex(8)}"
        stop = distributed.Event(topic, client)
        done = [0.0] * len(tasks)

        def show(event: tuple[float, tuple[int, float]]) -> None:
            index, amount = event[1]
            done[index] = amount
            bar.update(round(sum(done)) - bar.n)

        with self._bar(phase) as bar:
            client.subscribe_topic(topic, show)
            futures = [
                client.submit(
                    _perform, task, self.share, topic, i, key=f"{topic}-{i}", retries=_RETRIES
                )
                for i, task in enumerate(tasks)
            ]
            try:
                results = {}
                for future, result in distributed.as_completed(
                    futures, client.loop, with_results=True
                ):
                    if isinstance(result, BaseException):
                        raise result
                    results[future.key] = result
                    future.release()  # Or Dask would compute it again if its worker died.
                bar.update(round(phase.total) - bar.n)
                return [results[future.key] for future in futures]
            except BaseException:
                # Dask cannot end a running task, and one that went on would leave files behind.
                with suppress(Exception):
                    stop.set()
                    running = [future for future in futures if future.key not in results]
                    list(distributed.as_completed(running, client.loop, timeout=_PATIENCE_SECONDS))
                raise
            finally:
                with suppress(Exception):
                    client.unsubscribe_topic(topic)


def _perform(
    task: Task[T], share: int, topic: str, index: int
) -> Outcome[T] | TensorOpsError | Stopped:
    """An error that would only come again is returned, so that Dask does not retry it."""
    from tensorops_server.engine.cpu import pool

    worker = distributed.get_worker()
    stop = distributed.Event(topic)
    done, reported = 0.0, 0.0

    def advance(amount: float, *, now: bool = False) -> None:
        nonlocal done, reported
        done += amount
        if now or time.monotonic() - reported > _REPORT_SECONDS:
            reported = time.monotonic()
            worker.log_event(topic, (index, done))
            if stop.is_set():
                raise Stopped

    try:
        advance(0, now=True)
        pool.resize(1)  # Dask already runs a task on each of the worker's cores.
        result = runners.perform(task, advance, share)
        advance(0, now=True)
        return result
    except (TensorOpsError, Stopped) as error:
        return error


@contextmanager
def connected(
    address: str,
    budget: int | None,
    progress: bool | None,
    report: Report,
    least_share: int,
    held: int,
) -> Iterator[Dask]:
    try:
        client = distributed.Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InvalidArgumentError(f"--cluster {quoted(address)}: {error}") from None
    except OSError:
        raise UnavailableError(f"no Dask scheduler answers at {address}") from None
    with client:
        try:
            client.wait_for_workers(1, _PATIENCE_SECONDS)
        except TimeoutError:
            raise UnavailableError(f"the Dask scheduler at {address} has no workers") from None
        _check_versions(client)
        try:
            yield Dask(client, budget, progress, report, least_share, held)
        except CancelledError:
            raise UnavailableError(f"the Dask scheduler at {address} is gone") from None
        except distributed.KilledWorker as error:
            raise UnavailableError(
                f"{error.allowed_failures + 1} workers died on one task; "
                "if they ran out of memory, lower --memory-budget"
            ) from None


def _check_versions(client: distributed.Client) -> None:
    """The scheduler needs it too, since it unpickles the tasks."""

    def installed() -> str:  # Nested, so that it travels whole to a process without tensorops.
        try:
            import tensorops
        except ImportError:
            return "none"
        return tensorops.__version__

    workers = client.run(installed, on_error="ignore")  # One may just have died.
    versions = {f"the worker {address}": found for address, found in workers.items()}
    for name, version in {"the scheduler": client.run_on_scheduler(installed), **versions}.items():
        if version != __version__:
            raise InvalidArgumentError(f"{name} needs tensorops {__version__}, but has {version}")
