"""The tasks that count: first each part of the data set, and then each range of hash bins.

A counter that outgrows its memory is spilled to a file, in bins. All that has been counted of
one value is thus in one bin of every spill.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import pairwise
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops.data.tensor import Tensor
from tensorops.errors import TensorOpsError, quoted
from tensorops.features import vocabulary_files
from tensorops.features.conversion import arrow_types
from tensorops.features.statistics import Moments
from tensorops_server.jobs.fitting import counted, ordering, spills
from tensorops_server.jobs.fitting.counted import Keys
from tensorops_server.jobs.fitting.feeds import Feed, Feeder
from tensorops_server.jobs.fitting.hash_tables import ONCE, Counter
from tensorops_server.jobs.fitting.job import FitJob, Target
from tensorops_server.jobs.fitting.ordering import Run
from tensorops_server.jobs.fitting.profiles import Profile
from tensorops_server.jobs.fitting.short_texts import sorted_out
from tensorops_server.jobs.fitting.spills import Spill, SpilledRows
from tensorops_server.jobs.locations import on_disk
from tensorops_server.jobs.reading import sizes
from tensorops_server.jobs.reading.formats.base import Rows
from tensorops_server.jobs.reading.parts import Part
from tensorops_server.jobs.running.runners import Advance
from tensorops_server.jobs.threads import in_order
from tensorops_server.jobs.writing.staging import fresh

BINS = 256
_KNOWN = 1 << 61
_KEYS_AT_ONCE = 1 << 16
# Fewer rows than this are not worth a call of their own.
_FEW_ROWS = 1 << 11


class Bins(NamedTuple):
    """A range of bins, in all the spills that have a part of it."""

    column: str
    spans: Sequence[SpilledRows]

    @property
    def rows(self) -> int:
        return sum(span.rows for span in self.spans)


class Counted(NamedTuple):
    spills: list[Spill]
    moments: list[tuple[str, Moments]]
    profiles: list[tuple[str, Profile]]


class _Tally:
    """Counters by column, within a limit on all of them together."""

    def __init__(self, job: FitJob, salt: int) -> None:
        self._job, self._salt = job, salt
        self._held = 0
        self.counters: dict[tuple[str, type[Counter]], Counter] = {}
        self.spills: list[Spill] = []
        self.moments: dict[str, Moments] = {}
        self.profiles = dict(job.profiles)

    def look_at(self, feed: Feed, x: Tensor) -> None:
        if target := self._job.targets.get(feed.target):
            self.add(feed.target, counted.keys_of(x, target.kind))
        if feed.statistic.vocabulary or not len(values := counted.present(x)):
            return
        try:
            moments = feed.statistic.measure(values)
        except TensorOpsError as error:
            if feed.chain.numbered:  # An aggregate's argument may be of several columns.
                error.within(f"column {quoted(feed.chain.inputs[0])}")
            raise feed.chain.blame_feature(error) from None
        self.moments[feed.target] = self.moments.get(feed.target, Moments()).plus(moments)

    def add(self, column: str, keys: Keys, times: Array = ONCE) -> None:
        for start in range(0, keys.size, _KEYS_AT_ONCE):
            stop = start + _KEYS_AT_ONCE
            for each in sorted_out(_slice(keys, start, stop), times[start:stop]):
                self._add(column, *each)

    def _add(self, column: str, kind: type[Counter], keys: Keys, times: Array) -> None:
        while True:
            counter = self.counters.get((column, kind)) or kind()
            others = self._held - counter.nbytes() * ((column, kind) in self.counters)
            if others + counter.nbytes(keys) <= self._job.counter_bytes or not self._can_spill():
                break
            self._spill(self._held // 2)
        counter.add(keys, times)
        self.counters[column, kind], self._held = counter, others + counter.nbytes()

    def _can_spill(self) -> bool:
        """One value cannot be split, however long it is."""
        return sum(counter.size for counter in self.counters.values()) > 1

    def _spill(self, left: int) -> None:
        """The largest counters, until at most so many bytes are held."""

        def drained() -> Iterator[tuple[str, pa.RecordBatch, Array]]:
            for key in sorted(self.counters, key=lambda each: -self.counters[each].nbytes()):
                if self._held > left:
                    self._held -= self.counters[key].nbytes()
                    yield key[0], *self.counters.pop(key).drain(self._salt, BINS)

        self.spills += spills.write(fresh(self._job.scratch), drained())

    def spill_all(self) -> list[Spill]:
        if self.counters:
            self._spill(0)
        return self.spills


def _slice(keys: Keys, start: int, stop: int) -> Keys:
    if keys.size <= _KEYS_AT_ONCE:
        return keys
    if not isinstance(keys, Strings):
        return keys[start:stop]
    texts = keys.to_arrow()[start:stop]
    return Strings.from_arrow(texts, (len(texts),))


def count_part(job: FitJob, salt: int, part: Part, cores: int, advance: Advance) -> Counted:
    feeder = Feeder(job.feeds, job.engine, job.batch_bytes)
    tallies = [_Tally(job, salt) for _ in range(cores)]
    idle: SimpleQueue[_Tally] = SimpleQueue()
    for each in tallies:
        idle.put(each)

    def count(group: Sequence[Rows]) -> None:
        tally = idle.get()
        try:
            _look_at(feeder, tally, group)
        finally:
            idle.put(tally)

    batches: Iterable[Rows] = part.batches(job.reading(cores), advance)
    if job.keeps_rows:
        batches = _only({*job.columns}, batches)
    for _ in in_order(count, _grouped(batches, job.batch_bytes), cores):
        pass
    return Counted(
        [spill for spilt in in_order(_Tally.spill_all, tallies, cores) for spill in spilt],
        [each for tally in tallies for each in tally.moments.items()],
        [each for tally in tallies for each in tally.profiles.items()],
    )


def count_known(job: FitJob, salt: int, name: str, advance: Advance) -> Counted:
    """The values of the vocabulary that is extended, with a count that no data can have."""
    tally, target = _Tally(job, salt), job.targets[name]
    assert target.known
    profile = Profile()
    with on_disk([target.known]) as (path,), vocabulary_files.blaming(path):
        for batch in vocabulary_files.read(path).batches:
            keys = counted.keys_of(batch, target.kind)
            tally.add(name, keys, np.full(keys.size, _KNOWN))
            if isinstance(keys, Strings) and target.kind == pa.string():
                profile = profile.after(keys.to_arrow())
            advance(0)
    # An earlier release did not record that an input must come as text, but its vocabulary tells.
    odd = Profile(has_odd_numerals=profile.has_odd_numerals)
    fed = [feed for feed in job.feeds if feed.target == name and feed.is_of_an_input]
    return Counted(tally.spill_all(), [], [(feed.chain.inputs[0], odd) for feed in fed])


def _only(names: Container[str], batches: Iterable[Rows]) -> Iterator[Rows]:
    """Columns that are decoded just for a transform may be of types that cannot be joined."""
    for rows in batches:
        yield rows._replace(columns={n: each for n, each in rows.columns.items() if n in names})


def _grouped(batches: Iterable[Rows], most_bytes: int) -> Iterator[list[Rows]]:
    """Short batches, as from small files, with those after them that have the same types."""
    group: list[Rows] = []
    types: dict[str, pa.DataType] = {}
    size, can_join = 0, False
    for rows in batches:
        if (kinds := {name: array.type for name, array in rows.columns.items()}) != types:
            if group:
                yield group
            group, types, size = [], kinds, 0
            can_join = all(kind == arrow_types.plain(kind) for kind in kinds.values())
        group.append(rows)
        if can_join and rows.length < _FEW_ROWS:
            size += sum(sizes.decoded_bytes(array) + 512 for array in rows.columns.values())
            if 2 * size < most_bytes:
                continue
        yield group
        group, size = [], 0
    if group:
        yield group


def _look_at(feeder: Feeder, tally: _Tally, group: Sequence[Rows]) -> None:
    columns = group[0].columns
    if len(group) > 1:
        columns = {
            name: pa.concat_arrays([rows.columns[name] for rows in group]) for name in columns
        }
    try:
        for name in columns.keys() & tally.profiles.keys():
            tally.profiles[name] = tally.profiles[name].after(columns[name])
        for feed, x in feeder.values(columns):
            tally.look_at(feed, x)
    except TensorOpsError as error:
        for rows in group[:-1]:  # The first that fails names its own file.
            _look_at(feeder, tally, [rows])
        raise error.within(str(group[-1].piece.file.location)) from None


def split(job: FitJob, group: Sequence[Spill], least: int) -> Iterator[Bins]:
    """One column's spills as at least so many ranges, each of which should fit a counter."""
    # Beside its key and count, an entry takes up to 32 bytes of free slots, and as much to sort.
    needed = sum(spill.nbytes + 32 * int(spill.starts[-1]) for spill in group)
    count = min(max(-(-needed // job.counter_bytes), least), BINS)
    for start, stop in pairwise(BINS * i // count for i in range(count + 1)):
        if spans := [span for spill in group if (span := spill.span(range(start, stop))).rows]:
            yield Bins(group[0].column, spans)


def count_bins(job: FitJob, salt: int, bins: Bins, advance: Advance) -> Run | list[Spill]:
    """The final counts in order or, if they do not fit after all, spills in finer bins."""
    tally, schema = _Tally(job, salt), counted.schema(job.targets[bins.column].kind)
    for span in bins.spans:
        for batch in span.read(schema):
            tally.add(bins.column, *counted.unpack(batch))
            advance(len(batch))
    if tally.spills:
        return tally.spill_all()
    target = job.targets[bins.column]
    counters = map(tally.counters.pop, list(tally.counters))
    batch = sizes.concatenated([_candidates(target, counter) for counter in counters])
    count = len(batch)
    batch = ordering.ordered(batch, job.top_k(bins.column), by_count=target.limits is not None)
    return ordering.write_run(job, bins.column, [batch])._replace(cut=count - len(batch))


def _candidates(target: Target, counter: Counter) -> pa.RecordBatch:
    batch, _ = counter.drain(0, 1)
    if target.limits and (target.limits.min_count > 1 or target.known):
        times = counted.unpack(batch)[1]
        is_kept = (times >= target.limits.min_count) & (times < _KNOWN)
        batch = counted.take(batch, np.flatnonzero(is_kept))
    return batch
