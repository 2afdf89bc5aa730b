"""Several workers on the same ports. One that dies is replaced."""

import logging
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from prometheus_client import multiprocess

from tensorops.errors import InternalError, InvalidArgumentError
from tensorops_server.engine.versions.folder import Folder
from tensorops_server.engine.vocabularies import Vocabularies
from tensorops_server.server import children
from tensorops_server.server.admission.metrics import FOLDER_VARIABLE, worker_restarts
from tensorops_server.server.process import logs, versions
from tensorops_server.settings import Settings

log = logging.getLogger(__name__)

_RESTART_PAUSE_SECONDS = 0.5
_EXIT_SECONDS = 5


def run(
    settings: Settings,
    vocabularies: Vocabularies,
    sets: Folder | None,
    unix: socket.socket | None,
    ready: Callable[[], None],
) -> None:
    try:
        folder = tempfile.TemporaryDirectory(prefix="tensorops-metrics-")
    except OSError:
        raise InvalidArgumentError(
            "--workers needs a writable /tmp or TMPDIR, for metrics"
        ) from None
    with folder:
        os.environ[FOLDER_VARIABLE] = folder.name
        publisher = versions.Publisher(sets.versions if sets else {})
        if sets:
            versions.watch(sets, publisher.publish)
        _Supervisor(settings, vocabularies, publisher, unix).run(ready)


def _work(
    settings: Settings,
    vocabularies: Vocabularies,
    subscription: versions.Subscription,
    unix: socket.socket | None,
    index: int,
    reports: Connection,
    replaces: bool,
) -> None:
    children.die_with_parent()
    if replaces:  # The supervisor cannot count it: it imported the library before it had a folder.
        worker_restarts().inc()
    logs.configure(settings.log_level)
    from tensorops_server.server.process import worker

    worker.run(
        settings, vocabularies, subscription.follow, unix, index, lambda: reports.send(index)
    )


class _Supervisor:
    def __init__(
        self,
        settings: Settings,
        vocabularies: Vocabularies,
        publisher: versions.Publisher,
        unix: socket.socket | None,
    ) -> None:
        self._settings = settings
        self._vocabularies = vocabularies
        self._publisher = publisher
        self._unix = unix
        self._reports, self._reporter = children.CONTEXT.Pipe(duplex=False)
        self._workers: dict[int, BaseProcess] = {}
        self._stopping = False

    def run(self, ready: Callable[[], None]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        starting = set(range(self._settings.workers))
        try:
            for index in starting:
                self._start(index)
            while not self._stopping:
                wait([self._reports, *(each.sentinel for each in self._workers.values())], 0.1)
                if self._reports.poll() and (index := self._reports.recv()) in starting:
                    starting.remove(index)
                    if not starting:
                        ready()
                for index, worker in list(self._workers.items()):
                    if not worker.is_alive() and not self._stopping:
                        if index in starting:
                            raise InternalError(f"worker {index} died while it started")
                        self._replace(index)
        finally:
            self._stop()

    def _start(self, index: int) -> None:
        self._publisher.start(index, partial(self._spawn, index))

    def _spawn(self, index: int, subscription: versions.Subscription) -> None:
        replaces = index in self._workers
        arguments = (
            self._settings,
            self._vocabularies,
            subscription,
            self._unix,
            index,
            self._reporter,
            replaces,
        )
        self._workers[index] = children.CONTEXT.Process(target=_work, args=arguments)
        self._workers[index].start()
        log.info("worker started", extra={"worker": index, "worker_pid": self._workers[index].pid})

    def _replace(self, index: int) -> None:
        dead = self._workers[index]
        log.error("worker died", extra={"worker": index, "exit_code": dead.exitcode})
        multiprocess.mark_process_dead(dead.pid)  # type: ignore[no-untyped-call]
        time.sleep(_RESTART_PAUSE_SECONDS)
        self._start(index)

    def _stop(self) -> None:
        for worker in self._workers.values():
            worker.terminate()
        settings = self._settings
        deadline = time.monotonic() + settings.drain_delay + settings.drain_timeout + _EXIT_SECONDS
        for worker in self._workers.values():
            worker.join(max(deadline - time.monotonic(), 0))
            worker.kill()
