"""The engine that serves calls, as a job uses it. A task takes it to whichever process runs it."""

import secrets
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain

from tensorops.errors import InvalidArgumentError, TensorOpsError
from tensorops.features import vocabulary_files
from tensorops.features.calls import Version
from tensorops.ops import Op
from tensorops.wire.codecs import arrow
from tensorops.wire.codecs.reading import Allowance
from tensorops_server.engine import devices
from tensorops_server.engine.backend import Backend
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.lookup import loading
from tensorops_server.engine.programs.counting import Counts
from tensorops_server.engine.programs.program import Programs
from tensorops_server.engine.vocabularies import Vocabularies
from tensorops_server.jobs.batches import Prepared, Totals
from tensorops_server.jobs.locations import Location, on_disk

_loaded: weakref.WeakValueDictionary[str, Vocabularies] = weakref.WeakValueDictionary()
"""By an engine's token. The tasks that run in a process at once share one copy."""
_loading = threading.Lock()


class Engine:
    most_batch_bytes = 64 << 20

    def __init__(
        self, device: str, files: Mapping[str, Location], digests: Mapping[str, str]
    ) -> None:
        """Each vocabulary's file must have its digest, or else keep the one that it has now."""
        self._device, self._token = device, secrets.token_hex()
        self.files = files
        with on_disk([*files.values()]) as paths:
            self.digests = {
                name: digests.get(name) or vocabulary_files.digest(path)
                for name, path in zip(files, paths, strict=True)
            }
            self.nbytes = loading.estimate(paths)
            """What a process takes to hold the vocabularies."""

    def open(self, op: Op) -> "EngineSession":
        with _loading:
            shared = _loaded.get(self._token) or _loaded.setdefault(self._token, self._load())
        device = devices.choose_device(self._device)
        backend = devices.create(devices.choose_backend("auto", device), device)
        return EngineSession(op, backend, shared)

    def _load(self) -> Vocabularies:
        with on_disk([*self.files.values()]) as paths:
            sized = sorted(zip(self.files, paths, strict=True), key=lambda f: f[1].stat().st_size)
            lanes = min(pool.lanes(self.nbytes / 64), len(sized))
            groups = [dict(sized[lane::lanes]) for lane in range(lanes)]
            built = pool.run(loading.build, [([*group.values()],) for group in groups])
        by_name = dict(zip(chain(*groups), chain(*built), strict=True))
        for name, vocabulary in by_name.items():
            if vocabulary.digest != self.digests[name]:
                raise InvalidArgumentError(
                    f"{self.files[name]}: it is damaged or was replaced: it is version "
                    f"{vocabulary.digest}, not {self.digests[name]}"
                )
        return Vocabularies(None, by_name)


class EngineSession:
    def __init__(self, op: Op, backend: Backend, shared: Vocabularies) -> None:
        self.op = op
        # Each task has its counts, so that one that fails leaves none behind.
        self._counts = Counts(shared, op.fitted if isinstance(op, Version) else None)
        self._programs = Programs(backend.having(shared), self._counts)

    def prepare(self, inputs: arrow.Batch, allowance: Allowance) -> Prepared:
        with self._blaming():
            program = self._programs.find(self.op, inputs, Allowance())
            job = program.prepare(inputs, sys.maxsize, allowance)
        scratch = job.cost.memory - job.cost.kept  # A bound that usual data stays far below.
        return Prepared(job.cost.kept + scratch // 4, self._blaming()(job.run))

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        """An error starts with the op's name, as it does from a server."""
        try:
            yield
        except TensorOpsError as error:
            raise error.within(self.op.name) from None

    def totals(self) -> Totals:
        return Totals({(series, result): n for series, result, n in self._counts.new()})

    def close(self) -> None:
        """Let go of the vocabularies, which the traceback of an error would otherwise hold."""
        del self._counts, self._programs
