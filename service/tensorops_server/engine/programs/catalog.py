"""All programs of a process: those of plain ops, and those of each version of a feature set."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from tensorops.features.calls import Version
from tensorops.features.feature_set import FeatureSet
from tensorops.ops import Op
from tensorops.wire.calls import Info
from tensorops.wire.codecs.arrow import Batch
from tensorops.wire.codecs.reading import IN_PROCESS, Allowance
from tensorops_server.engine.backend import Backend
from tensorops_server.engine.programs.binding import Binder
from tensorops_server.engine.programs.counting import Counts
from tensorops_server.engine.programs.program import Programs
from tensorops_server.engine.series import Series
from tensorops_server.engine.versions.folder import Loaded


class CompiledVersion(NamedTuple):
    fitted: FeatureSet
    op: Version
    programs: Programs


class Snapshot(NamedTuple):
    """The versions at one moment. A call keeps to one, so it cannot mix two."""

    versions: Mapping[str, CompiledVersion]
    ops: Mapping[str, Version]
    plain: Programs

    def programs(self, op: Op) -> Programs:
        return self.versions[op.reference].programs if isinstance(op, Version) else self.plain


class Catalog:
    def __init__(self, backend: Backend, *, counts_values: bool = False) -> None:
        self._backend, self._counts_values = backend, counts_values
        self._snapshot = Snapshot({}, {}, self._programs(backend, None))
        self._next: tuple[Snapshot, Callable[[], bool]] | None = None

    @property
    def snapshot(self) -> Snapshot:
        if (coming := self._next) and coming[1]():
            return coming[0]
        return self._snapshot

    def prepare(self, versions: Mapping[str, Loaded], is_due: Callable[[], bool]) -> None:
        """Compile these versions, which calls get from the moment that `is_due`."""
        now = self._snapshot.versions
        compiled = {
            name: now[name]
            if name in now and now[name].fitted.digest == each.fitted.digest
            else self._compiled(name, each)
            for name, each in versions.items()
        }
        ops = {name: each.op for name, each in compiled.items()}
        self._next = Snapshot(compiled, ops, self._snapshot.plain), is_due

    def settle(self) -> None:
        """Let go of the snapshot before."""
        if self._next:
            self._snapshot, self._next = self._next[0], None

    def hold(self, versions: Mapping[str, Loaded]) -> None:
        self.prepare(versions, lambda: True)
        self.settle()

    def _programs(self, backend: Backend, fitted: FeatureSet | None) -> Programs:
        counts = Counts(backend.vocabularies, fitted) if self._counts_values else None
        return Programs(backend, counts)

    def _compiled(self, name: str, loaded: Loaded) -> CompiledVersion:
        op = Version.of(name, loaded.fitted)
        programs = self._programs(self._backend.having(loaded.vocabularies), loaded.fitted)
        rows = op.typed.of_columns({name: [None] for name in op.typed.types}, None, Allowance())
        assert isinstance(rows, Batch)
        pa.array([""], pa.string())  # Its first use imports pandas, wherever that is installed.
        for trusted in (True, False):
            batch = Batch(
                op.typed.needed(None), rows.table, replace(IN_PROCESS, trusted=trusted), Allowance()
            )
            programs.find(op, batch, Allowance())
        programs.find(op, op.derived(Binder).no_rows(), Allowance())
        if labels := list(loaded.fitted.labels):  # No call is to wait while a kernel is compiled.
            of_labels = op.selected(labels)
            programs.find(of_labels, of_labels.derived(Binder).no_rows(), Allowance())
        return CompiledVersion(loaded.fitted, op, programs)

    def describe(self, limits: dict[str, int]) -> Info:
        sets = {name: each.op.listing() for name, each in self.snapshot.versions.items()}
        return self._backend.describe(limits) | {"feature_sets": sets}

    def new_counts(self) -> Iterator[tuple[str, Series, str, int]]:
        """Those since the last time: a version or "", a series, a result and how many."""
        snapshot = self.snapshot
        programs = {name: each.programs for name, each in snapshot.versions.items()}
        for reference, each in {"": snapshot.plain, **programs}.items():
            for series, result, amount in each.counts.new() if each.counts else ():
                yield reference, series, result, amount
