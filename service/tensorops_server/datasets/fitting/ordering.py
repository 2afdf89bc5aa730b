"""Putting counts in a vocabulary's order, a block at a time: by count, then value, descending."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from tensorops.core.strings import Strings
from tensorops_server.backends.cpu.grouping import records, sorting
from tensorops_server.datasets.fitting import counted
from tensorops_server.datasets.fitting.job import Job
from tensorops_server.datasets.locations import Location
from tensorops_server.datasets.running.runners import Advance
from tensorops_server.datasets.writing.staging import fresh
from tensorops_server.vocabulary_files import (
    COUNT_COLUMN,
    FORMAT_KEY,
    FORMAT_VERSION,
    VALUE_COLUMN,
)

_GROUP_BYTES = 4 << 20


class Run(NamedTuple):
    """A file of final counts, in order. No value is in two runs."""

    column: str
    location: Location
    rows: int


def ordered(batch: pa.RecordBatch, most: int | None = None) -> pa.RecordBatch:
    """The first `most` rows in order."""
    if not len(batch):
        return batch
    keys, times = counted.unpack(batch)
    by_value = (records.sort(keys) if isinstance(keys, Strings) else sorting.sort(keys))[1]
    by_count = sorting.sort(times.view(np.uint64).take(by_value))[1]
    return counted.take(batch, by_value.take(by_count[::-1][:most]))


def write_run(job: Job, column: str, batches: Iterable[pa.RecordBatch]) -> Run:
    location, rows = fresh(job.scratch), 0

    def blocks() -> Iterator[pa.RecordBatch]:
        nonlocal rows
        for batch in batches:
            rows += len(batch)
            start = 0
            while (stop := start + _rows_within(batch[start:], job.block_bytes)) < len(batch):
                yield batch[start:stop]
                start = stop
            yield batch[start:]

    counted.write(location, blocks())
    return Run(column, location, rows)


def _rows_within(batch: pa.RecordBatch, nbytes: int) -> int:
    """How many of the first rows fit, but at least one."""
    head = batch[: nbytes // 16]
    if head.nbytes <= nbytes:
        return max(len(head), 1)
    return max(bisect_left(range(len(head)), nbytes, key=lambda rows: head[: rows + 1].nbytes), 1)


def merge_runs(job: Job, runs: Sequence[Run], advance: Advance) -> Run:
    return write_run(job, runs[0].column, _merged(job, runs, advance))


def write_vocabulary(
    job: Job, runs: Sequence[Run], kind: pa.DataType, folder: Location, advance: Advance
) -> tuple[Location, int]:
    """The file, and its number of rows."""
    location, rows = fresh(folder), 0
    schema = pa.schema(
        [pa.field(VALUE_COLUMN, kind, False), pa.field(COUNT_COLUMN, pa.int64(), False)],
        {FORMAT_KEY: str(FORMAT_VERSION)},
    )
    with (
        location.system.open_output_stream(location.path, compression=None) as sink,
        parquet.ParquetWriter(
            sink,
            schema,
            use_dictionary=False,
            column_encoding={COUNT_COLUMN: "DELTA_BINARY_PACKED"},
            write_statistics=False,
            write_page_checksum=True,
        ) as writer,
    ):
        for group in _row_groups(_merged(job, runs, advance)):
            keys, times = group.columns
            writer.write_batch(
                pa.record_batch([counted.values_of(keys, kind), times], schema=schema)
            )
            rows += len(group)
    return location, rows


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Cut by the rows alone, so that the file's bytes do not depend on the budget either."""
    rest: list[pa.RecordBatch] = []
    for batch in batches:
        rest.append(batch)
        if sum(each.nbytes for each in rest) > _GROUP_BYTES:
            joined = _joined(rest)
            while (rows := _rows_within(joined, _GROUP_BYTES)) < len(joined):
                yield joined[:rows]
                joined = joined[rows:]
            rest = [joined]
    if any(map(len, rest)):
        yield _joined(rest)


def _joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _merged(job: Job, runs: Sequence[Run], advance: Advance) -> Iterator[pa.RecordBatch]:
    left = sum(run.rows for run in runs) if job.top_k is None else job.top_k
    sources = [counted.read(run.location) for run in runs]
    for batch in sources[0] if len(sources) == 1 else _interleaved(sources, job.block_bytes):
        yield batch[:left]
        advance(min(len(batch), left))
        left -= len(batch)
        if left <= 0:
            return


def _interleaved(
    sources: Sequence[Iterator[pa.RecordBatch]], block_bytes: int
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
                last_read.append(_rank(head[-1], -1))
        bound, ready = max(last_read, default=None), []
        for head in heads.values():
            while head and (bound is None or _rank(head[0], -1) >= bound):
                ready.append(head.pop(0))
            if head and bound is not None:
                is_past = partial(_is_past, head[0], bound)
                cut = bisect_left(range(len(head[0])), True, key=is_past)
                ready.append(head[0][:cut])
                head[0] = head[0][cut:]
        if ready:
            yield ordered(_joined(ready))
        if bound is None:
            return


def _rank(batch: pa.RecordBatch, row: int) -> tuple[int, int | bytes]:
    return batch.column(1)[row].as_py(), batch.column(0)[row].as_py()


def _is_past(batch: pa.RecordBatch, bound: tuple[int, int | bytes], row: int) -> bool:
    return _rank(batch, row) < bound
