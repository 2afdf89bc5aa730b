"""Bringing the versions of feature sets to the workers, so that all serve one from one moment.

The first process loads each version once. Every worker maps it and compiles it. When all have, a
number in shared memory changes, and that is what a call looks at.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import resource_sharer
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from tensorops_server.engine.programs.catalog import Catalog
from tensorops_server.engine.versions.folder import Folder, Loaded
from tensorops_server.server import children
from tensorops_server.server.admission import heap

log = logging.getLogger(__name__)

_SCAN_SECONDS = 1
_PATIENCE_SECONDS = 60


def watch(folder: Folder, publish: Callable[[Mapping[str, Loaded]], None]) -> None:
    def keep_watching() -> None:
        while True:
            time.sleep(_SCAN_SECONDS)
            try:
                if folder.scan():
                    publish(folder.versions)
                    heap.trim()
            except Exception as error:
                log.exception("the feature sets were not updated", extra={"detail": str(error)})

    threading.Thread(target=keep_watching, name="feature sets", daemon=True).start()


class Subscription(NamedTuple):
    """A worker's end."""

    first: list[Mapping[str, Loaded]]
    """It is taken out, or these versions could never be freed."""
    pipe: Connection
    due: Any

    def follow(self, catalog: Catalog) -> None:
        catalog.hold(self.first.pop())
        threading.Thread(
            target=self._listen, args=[catalog], name="feature sets", daemon=True
        ).start()

    def _listen(self, catalog: Catalog) -> None:
        while True:
            try:
                self._take(catalog)
            except EOFError:
                return
            except Exception as error:
                facts = {"detail": str(error)}
                log.exception("a worker could not take the feature sets", extra=facts)

    def _take(self, catalog: Catalog) -> None:
        number, versions = self.pipe.recv()
        try:
            catalog.prepare(versions, lambda: bool(self.due.value >= number))
        finally:
            self.pipe.send(number)
        while self.due.value < number:
            time.sleep(0.01)
        catalog.settle()


class Publisher:
    """The first process's end."""

    def __init__(self, versions: Mapping[str, Loaded]) -> None:
        self._versions = versions
        self._due = children.CONTEXT.RawValue("q", 0)
        self._pipes: dict[int, Connection] = {}
        self._lock = threading.Lock()

    def start(self, index: int, start: Callable[[Subscription], None]) -> None:
        """Have a worker started, between two changes."""
        with self._lock:
            self._pipes[index], theirs = children.CONTEXT.Pipe()
            with theirs:
                start(Subscription([self._versions], theirs, self._due))

    def publish(self, versions: Mapping[str, Loaded]) -> None:
        with self._lock:
            number = self._due.value + 1
            for pipe in self._pipes.values():
                with suppress(
                    OSError, EOFError
                ):  # It has died, and its successor starts with these.
                    pipe.send((number, versions))
                    while pipe.poll(_PATIENCE_SECONDS) and pipe.recv() < number:
                        pass
            self._versions, self._due.value = versions, number
            resource_sharer.stop()  # It would keep the memory that a dead worker never fetched.
