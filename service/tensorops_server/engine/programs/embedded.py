"""The SDK's transport for an engine in the caller's own process."""

import os
import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from multiprocessing.context import get_spawning_popen
from pathlib import Path

from tensorops.data.tensor import Outputs
from tensorops.errors import InvalidArgumentError, TensorOpsError, TooLargeError, quoted
from tensorops.features import calls
from tensorops.features.calls import Version
from tensorops.features.feature_set import FeatureSet
from tensorops.ops import Transform
from tensorops.wire.calls import FilePath, Info, Request
from tensorops.wire.codecs.reading import Allowance
from tensorops_server import machine
from tensorops_server.engine import devices
from tensorops_server.engine.programs.catalog import Catalog
from tensorops_server.engine.versions.folder import LazyFolder, Loaded, load
from tensorops_server.engine.vocabularies import Vocabularies


class EmbeddedTransport:
    def __init__(
        self,
        device: str,
        backend: str,
        max_reply_bytes: int,
        vocabularies: Vocabularies | FilePath | None = None,
        feature_sets: LazyFolder | FilePath | None = None,
    ) -> None:
        self._arguments = (device, backend, max_reply_bytes)
        self._process = os.getpid()
        device = devices.choose_device(device)
        backend = devices.choose_backend(backend, device)
        if not isinstance(vocabularies, Vocabularies):
            vocabularies = devices.load_vocabularies(vocabularies)
        self._backend = devices.create(backend, device, 0, None, vocabularies)
        self._catalog, self._max_reply_bytes = Catalog(self._backend), max_reply_bytes
        if not isinstance(feature_sets, LazyFolder | None):
            feature_sets = LazyFolder(feature_sets, machine.memory())
        self._folder, self._scanning = feature_sets, threading.Lock()
        self._given: dict[str, Loaded] = {}
        """The versions that callers gave as objects."""
        self._scan()

    @property
    def _versions(self) -> dict[str, Loaded]:
        return {**(self._folder.versions if self._folder else {}), **self._given}

    def _scan(self) -> None:
        with self._scanning:
            if self._folder:
                self._folder.scan()
                self._catalog.hold(self._versions)

    def _load(self, reference: str) -> None:
        name = reference.partition("@")[0]
        if self._folder and name not in self._catalog.snapshot.ops:
            with self._scanning:
                self._folder.load(name)
                self._catalog.hold(self._versions)

    def hold(self, fitted: FeatureSet) -> str:
        """Load a version from its folder, once, and give the name by which calls reach it."""
        if self._process != os.getpid():
            self._adopt()
        reference = f"given/{fitted.digest}"  # No version in a folder has such a number.
        if reference not in self._catalog.snapshot.ops:
            folder = fitted.local_folder(Transform.name)
            with self._scanning:
                self._given[reference] = load(folder, fitted, self._versions, machine.memory())
                self._catalog.hold(self._versions)
        return reference

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        """Only a process that is being spawned can be handed memory. Any other loads its own."""
        held, sets = self._backend.vocabularies, self._folder
        if get_spawning_popen() or not (held.folder or sets):
            return type(self), (*self._arguments, held if held.folder else None, sets)
        digests = {name: each["digest"] for name, each in held.listings().items()}
        return _Copy, (self._arguments, held.folder, digests, sets and sets.path)

    def _adopt(self) -> None:
        """Make what a fork inherited usable."""
        if self._backend.device != "cpu":
            raise InvalidArgumentError(
                'CUDA cannot survive a fork; use multiprocessing_context="spawn"'
            )
        if self._backend.name == "torch":
            import torch

            torch.set_num_threads(1)  # OpenMP would wait for threads that only the parent has.
        self._process, self._scanning = os.getpid(), threading.Lock()

    def call(self, request: Request, timeout: float | None) -> Outputs:
        if self._process != os.getpid():
            self._adopt()
        op, allowance = request.op, Allowance()
        try:
            if isinstance(op, Transform) and op.feature_set:
                self._load(op.feature_set)
            snapshot = self._catalog.snapshot
            resolved, inputs = calls.read(op, snapshot.ops, lambda _: request.inputs, allowance)
            programs = snapshot.plain if resolved is op else snapshot.programs(resolved)
            job = programs.find(resolved, inputs, allowance).prepare(
                inputs, self._max_reply_bytes, allowance
            )
            return job.run(detached=True)
        except TensorOpsError as error:
            raise error.within(op.name) from None
        except MemoryError:
            raise TooLargeError(f"{op.name}: this process has too little memory") from None

    def info(self, timeout: float | None) -> Info:
        """A client asks before it first calls a version, so this is when new ones are noticed."""
        if self._process != os.getpid():
            self._adopt()
        self._scan()
        described = self._folder.described.copy() if self._folder else {}
        described |= {name: each.fitted for name, each in self._given.copy().items()}
        sets = {name: Version.of(name, each).listing() for name, each in described.items()}
        limits = {"max_reply_bytes": self._max_reply_bytes}
        return self._backend.describe(limits) | {"feature_sets": sets}

    def close(self) -> None:
        """Nothing is open."""


class _Copy:
    """Reads the vocabularies again when it is first used, and refuses any that have changed.

    An error while it is unpickled would kill a pool's worker, and leave the caller waiting.
    """

    def __init__(
        self,
        arguments: tuple[str, str, int],
        folder: Path | None,
        digests: Mapping[str, str],
        feature_sets: Path | None,
    ) -> None:
        self._arguments, self._folder, self._digests = arguments, folder, digests
        self._feature_sets = feature_sets

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return type(self), (self._arguments, self._folder, self._digests, self._feature_sets)

    @cached_property
    def _loaded(self) -> EmbeddedTransport:
        found = devices.load_vocabularies(self._folder, self._digests)
        digests = {name: each["digest"] for name, each in found.listings().items()}
        for name, digest in self._digests.items():
            if digests.get(name) != digest:
                raise InvalidArgumentError(
                    f"the vocabulary {quoted(name)} in {self._folder} has changed since this "
                    "client was made, and a pickled copy reads it again; make a new client"
                )
        return EmbeddedTransport(*self._arguments, found, self._feature_sets)

    def call(self, request: Request, timeout: float | None) -> Outputs:
        return self._loaded.call(request, timeout)

    def hold(self, fitted: FeatureSet) -> str:
        return self._loaded.hold(fitted)

    def info(self, timeout: float | None) -> Info:
        return self._loaded.info(timeout)

    def close(self) -> None:
        """Nothing is open."""
