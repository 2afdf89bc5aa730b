"""Putting counts in a vocabulary's order, a block at a time: by count, then value, descending."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.data.strings import Strings
from tensorops.wire.codecs.arrow import elements
from tensorops_server.engine.cpu.grouping import records, sorting
from tensorops_server.jobs.fitting import counted
from tensorops_server.jobs.fitting.job import FitJob
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading import sizes
from tensorops_server.jobs.running.runners import Advance
from tensorops_server.jobs.writing.staging import fresh


class Run(NamedTuple):
    """A file of final counts, in order. No value is in two runs."""

    column: str
    location: Location
    rows: int
    cut: int = 0
    """How many more values it would have without `top_k`."""


def ordered(
    batch: pa.RecordBatch, most: int | None = None, by_count: bool = True
) -> pa.RecordBatch:
    """The first `most` rows in order."""
    if not len(batch):
        return batch
    keys, times = counted.unpack(batch)
    by_value = (records.sort(keys) if isinstance(keys, Strings) else sorting.sort(keys))[1]
    if not by_count:
        return counted.take(batch, by_value[::-1][:most])
    order = sorting.sort(times.view(np.uint64).take(by_value))[1]
    return counted.take(batch, by_value.take(order[::-1][:most]))


def write_run(job: FitJob, column: str, batches: Iterable[pa.RecordBatch]) -> Run:
    location, rows = fresh(job.scratch), 0

    def blocks() -> Iterator[pa.RecordBatch]:
        nonlocal rows
        for batch in batches:
            rows += len(batch)
            start = 0
            while (stop := start + rows_within(batch[start:], job.block_bytes)) < len(batch):
                yield batch[start:stop]
                start = stop
            yield batch[start:]

    counted.write(location, blocks())
    return Run(column, location, rows)


def rows_within(batch: pa.RecordBatch, nbytes: int) -> int:
    """How many of the first rows fit, but at least one."""
    head = batch.column(0)[: nbytes // 16]
    if head.type == pa.uint64() or not len(head):
        return max(len(head), 1)
    offsets = elements.view(head, "int64", more=1)
    totals = offsets - offsets[0] + 16 * np.arange(offsets.size)
    return max(int(totals.searchsorted(nbytes, "right")) - 1, 1)


def merge_runs(job: FitJob, runs: Sequence[Run], advance: Advance) -> Run:
    run = write_run(job, runs[0].column, merged(job, runs, advance))
    return run._replace(cut=sum(each.rows + each.cut for each in runs) - run.rows)


def merged(job: FitJob, runs: Sequence[Run], advance: Advance) -> Iterator[pa.RecordBatch]:
    if not runs:
        return
    left = job.top_k(runs[0].column) or sum(run.rows for run in runs)
    by_count = job.targets[runs[0].column].limits is not None
    sources = [counted.read(run.location) for run in runs]
    for batch in (
        sources[0] if len(sources) == 1 else _interleaved(sources, job.block_bytes, by_count)
    ):
        yield batch[:left]
        advance(min(len(batch), left))
        left -= len(batch)
        if left <= 0:
            return


def _interleaved(
    sources: Sequence[Iterator[pa.RecordBatch]], block_bytes: int, by_count: bool
) -> Iterator[pa.RecordBatch]:
    """Each round sorts the rows that are sure to come before all that is still unread."""
    heads: dict[Iterator[pa.RecordBatch], list[pa.RecordBatch]] = {each: [] for each in sources}
    while heads:
        last_read = []
        for source, head in heads.items():
            while sum(each.nbytes for each in head) < block_bytes:
                if (block := next(source, None)) is None:
                    break
                head += [block] * bool(len(block))
            else:
                last_read.append(_rank(head[-1], -1, by_count))
        bound, ready = max(last_read, default=None), []
        for head in heads.values():
            while head and (bound is None or _rank(head[0], -1, by_count) >= bound):
                ready.append(head.pop(0))
            if head and bound is not None:
                is_past = partial(_is_past, head[0], bound, by_count)
                cut = bisect_left(range(len(head[0])), True, key=is_past)
                ready.append(head[0][:cut])
                head[0] = head[0][cut:]
        if ready:
            yield ordered(sizes.concatenated(ready), None, by_count)
        if bound is None:
            return


def _rank(batch: pa.RecordBatch, row: int, by_count: bool) -> tuple[int, int | bytes]:
    return batch.column(1)[row].as_py() * by_count, batch.column(0)[row].as_py()


def _is_past(
    batch: pa.RecordBatch, bound: tuple[int, int | bytes], by_count: bool, row: int
) -> bool:
    return _rank(batch, row, by_count) < bound
