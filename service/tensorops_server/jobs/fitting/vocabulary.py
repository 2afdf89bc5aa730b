"""The last task of a fit: a column's sorted counts, merged into its vocabulary's file."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from tensorops.errors import quoted
from tensorops.features import vocabulary_files
from tensorops.features.vocabulary_files import (
    COUNT_COLUMN,
    FORMAT_KEY,
    FORMAT_VERSION,
    VALUE_COLUMN,
)
from tensorops_server.jobs.fitting import counted, ordering
from tensorops_server.jobs.fitting.job import FitJob
from tensorops_server.jobs.fitting.ordering import Run
from tensorops_server.jobs.fitting.remarks import Remarks
from tensorops_server.jobs.locations import Location, on_disk
from tensorops_server.jobs.reading import sizes
from tensorops_server.jobs.running.runners import Advance
from tensorops_server.jobs.writing.staging import fresh

_GROUP_BYTES = 4 << 20


class Written(NamedTuple):
    location: Location
    size: int
    remarks: Sequence[str]
    digest: str = ""
    """Where it is known already."""


def write(
    job: FitJob,
    column: str,
    runs: Sequence[Run],
    folder: Location,
    remarks: Remarks,
    advance: Advance,
) -> Written:
    location, rows, kind = fresh(folder, ".parquet"), 0, job.targets[column].kind
    schema = pa.schema(
        [pa.field(VALUE_COLUMN, kind, False), pa.field(COUNT_COLUMN, pa.int64(), False)],
        {FORMAT_KEY: str(FORMAT_VERSION)},
    )
    with (
        location.create() as sink,
        parquet.ParquetWriter(
            sink,
            schema,
            use_dictionary=False,
            column_encoding={COUNT_COLUMN: "DELTA_BINARY_PACKED"},
            write_statistics=False,
            write_page_checksum=True,
        ) as writer,
    ):
        for group in _row_groups(_entries(job, column, runs, advance)):
            keys, times = group.columns
            values = counted.values_of(keys, kind)
            writer.write_batch(pa.record_batch([values, times], schema=schema))
            if kind == pa.string():
                remarks.look_at(values, times)
            rows += len(group)
    said, target = remarks.said(), job.targets[column]
    if target.known and (top_k := job.top_k(column)):
        with on_disk([target.known]) as (path,):
            added = rows - vocabulary_files.read(path).size
        if kept_out := sum(run.rows + run.cut for run in runs) - added:
            said.append(
                f"vocabulary {quoted(column)} is full, so top_k={top_k} kept out {kept_out:,} new "
                f"value{'s' * (kept_out != 1)}; raise top_k to give them ids"
            )
    return Written(location, rows, said)


def _entries(
    job: FitJob, name: str, runs: Sequence[Run], advance: Advance
) -> Iterator[pa.RecordBatch]:
    """Those of the vocabulary that is extended, and then as many new ones as `top_k` leaves."""
    target, left = job.targets[name], job.top_k(name) or sys.maxsize
    for batch in _known(target.known, target.kind) if target.known else ():
        yield batch
        left -= len(batch)
        advance(0)
    for batch in ordering.merged(job, runs, advance):
        if left <= 0:
            return
        yield batch[:left]
        left -= len(batch)


def _known(location: Location, kind: pa.DataType) -> Iterator[pa.RecordBatch]:
    """With the counts that the file has, or else 0."""
    with on_disk([location]) as (path,), vocabulary_files.blaming(path):
        counts, unread = vocabulary_files.counts(path), np.empty(0, np.int64)
        for batch in vocabulary_files.read(path).batches:
            keys = counted.keys_of(batch, kind)
            while unread.size < keys.size:
                unread = np.concatenate([unread, next(counts, np.zeros(keys.size, np.int64))])
            yield counted.pack(keys, unread[: keys.size])
            unread = unread[keys.size :]


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Cut by the rows alone, so that the file's bytes do not depend on the budget either."""
    rest: list[pa.RecordBatch] = []
    for batch in batches:
        rest.append(batch)
        if sum(each.nbytes for each in rest) > _GROUP_BYTES:
            joined = sizes.concatenated(rest)
            while (rows := ordering.rows_within(joined, _GROUP_BYTES)) < len(joined):
                yield joined[:rows]
                joined = joined[rows:]
            rest = [joined]
    if any(map(len, rest)):
        yield sizes.concatenated(rest)
