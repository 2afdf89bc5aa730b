"""The tasks that count: first each part of the data set, and then each range of hash bins.

A counter that outgrows its memory is spilled to a file, in bins. All that has been counted of
one value is thus in one bin of every spill.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.core.dtypes import Array
from tensorops.core.errors import TensorOpsError, quoted
from tensorops.core.strings import Strings
from tensorops_server.datasets.fitting import counted, ordering
from tensorops_server.datasets.fitting.counted import Keys
from tensorops_server.datasets.fitting.hash_tables import ONCE, Counter, counter_for
from tensorops_server.datasets.fitting.job import Job
from tensorops_server.datasets.fitting.ordering import Run
from tensorops_server.datasets.locations import Location
from tensorops_server.datasets.reading import columns
from tensorops_server.datasets.reading.data_set import Part
from tensorops_server.datasets.running.runners import Advance
from tensorops_server.datasets.writing.staging import fresh

BINS = 256
_KEYS_AT_ONCE = 1 << 16


class Spill(NamedTuple):
    column: str
    location: Location
    rows: Array
    """By bin."""
    nbytes: int


class Bins(NamedTuple):
    """A range of bins, in all the spills that have a part of it."""

    column: str
    spills: Sequence[Location]
    bins: range
    rows: int


class _Tally:
    """Counters by column, within a limit on all of them together."""

    def __init__(self, job: Job, salt: int) -> None:
        self._job, self._salt = job, salt
        self._held = 0
        self.counters: dict[str, Counter] = {}
        self.spills: list[Spill] = []

    def add(self, column: str, keys: Keys, times: Array = ONCE) -> None:
        for start in range(0, keys.size, _KEYS_AT_ONCE):
            stop = start + _KEYS_AT_ONCE
            self._add(column, _slice(keys, start, stop), times[start:stop])

    def _add(self, column: str, keys: Keys, times: Array) -> None:
        while True:
            counter = self.counters.get(column) or counter_for(keys)
            others = self._held - counter.nbytes() * (column in self.counters)
            if others + counter.nbytes(keys) <= self._job.counter_bytes or not self._can_spill():
                break
            self.spill(max(self.counters, key=lambda name: self.counters[name].nbytes()))
        counter.add(keys, times)
        self.counters[column], self._held = counter, others + counter.nbytes()

    def _can_spill(self) -> bool:
        """One value cannot be split, however long it is."""
        return sum(counter.size for counter in self.counters.values()) > 1

    def spill(self, column: str) -> None:
        counter = self.counters.pop(column)
        self._held -= counter.nbytes()
        batch, starts = counter.drain(self._salt, BINS)
        location = fresh(self._job.scratch)
        counted.write(location, (batch[start:stop] for start, stop in pairwise(starts.tolist())))
        self.spills.append(Spill(column, location, np.diff(starts).astype(np.int32), batch.nbytes))

    def spill_all(self) -> list[Spill]:
        for column in list(self.counters):
            self.spill(column)
        return self.spills


def _slice(keys: Keys, start: int, stop: int) -> Keys:
    if keys.size <= _KEYS_AT_ONCE:
        return keys
    if not isinstance(keys, Strings):
        return keys[start:stop]
    own = keys.to_arrow()[start:stop]
    return Strings.from_arrow(own, (len(own),))


def count_part(job: Job, salt: int, part: Part, advance: Advance) -> list[Spill]:
    tally = _Tally(job, salt)
    kinds = {field.name: columns.element(columns.plain(field.type)) for field in part.schema}
    for file, batch in part.batches(job.batch_bytes, advance, together=False):
        for name, column in batch.items():
            try:
                keys = counted.keys_of(column, kinds[name])
            except TensorOpsError as error:
                raise error.within(f"column {quoted(name)}").within(str(file.location)) from None
            tally.add(name, keys)
    return tally.spill_all()


def split(job: Job, spills: Sequence[Spill], least: int) -> Iterator[Bins]:
    """One column's spills as at least so many ranges, each of which should fit a counter."""
    rows = sum((spill.rows for spill in spills), np.zeros(BINS, np.int64))
    # Beside its key and count, an entry takes up to 32 bytes of free slots, and as much to sort.
    needed = sum(spill.nbytes for spill in spills) + 32 * int(rows.sum())
    count = min(max(-(-needed // job.counter_bytes), least), BINS)
    for start, stop in pairwise(BINS * i // count for i in range(count + 1)):
        if own := [spill.location for spill in spills if spill.rows[start:stop].any()]:
            yield Bins(spills[0].column, own, range(start, stop), int(rows[start:stop].sum()))


def count_bins(job: Job, salt: int, own: Bins, advance: Advance) -> Run | list[Spill]:
    """The final counts in order or, if they do not fit after all, spills in finer bins."""
    tally = _Tally(job, salt)
    for spill in own.spills:
        for batch in counted.read(spill, own.bins):
            tally.add(own.column, *counted.unpack(batch))
            advance(len(batch))
    if tally.spills:
        return tally.spill_all()
    return ordering.write_run(job, own.column, [_kept(job, tally.counters.pop(own.column))])


def _kept(job: Job, counter: Counter) -> pa.RecordBatch:
    batch, _ = counter.drain(0, 1)
    if job.min_count > 1:
        batch = counted.take(batch, np.flatnonzero(counted.unpack(batch)[1] >= job.min_count))
    return ordering.ordered(batch, job.top_k)
