"""The task of a transform: a file's rows through the features, into a Parquet file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple, Protocol, TypeAlias

import pyarrow as pa

from tensorops.errors import InvalidTypeError, TensorOpsError
from tensorops.features.conversion import arrays
from tensorops.ops import Transform
from tensorops.wire.codecs.arrow import writing
from tensorops_server.jobs import batches
from tensorops_server.jobs.batches import Columns, Prepared, Session, Totals
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading.formats.base import Reading
from tensorops_server.jobs.reading.parts import Part
from tensorops_server.jobs.running.runners import Advance
from tensorops_server.jobs.threads import in_order
from tensorops_server.jobs.writing import feature_files
from tensorops_server.jobs.writing.staging import fresh

Transformed: TypeAlias = tuple[dict[str, tuple[Location, int]], Totals]
"""By name, each file that a task wrote, with its rows; and the task's counts of values."""


class Executor(Protocol):
    """Where a transform computes: on the `Engine`, or on a `Remote` server."""

    files: Mapping[str, Location]
    """The files of the vocabularies that it loads."""
    nbytes: int
    most_batch_bytes: int

    @property
    def digests(self) -> Mapping[str, str]: ...

    def open(self, op: Transform) -> Session: ...


class OutputFile(NamedTuple):
    name: str
    """Its path, from the output folder."""
    part: Part
    keep: Sequence[str]


class _Slice(NamedTuple):
    first_row: int
    columns: Columns
    call: Prepared


@dataclass(frozen=True, slots=True)
class Transformer:
    op: Transform
    column_names: Mapping[str, str]
    """By output of the call, its column."""
    executor: Executor
    folder: Location
    share: int

    def __call__(self, files: Sequence[OutputFile], cores: int, advance: Advance) -> Transformed:
        written, metadata = {}, feature_files.metadata(self.op, self.executor.digests)
        features = {*self.column_names.values()}
        with closing(self.executor.open(self.op)) as session:
            for file in files:
                slices, location = self._slices(session, file, cores, advance), fresh(self.folder)
                results = in_order(partial(self._transformed, file), slices, cores)
                try:
                    rows = feature_files.write(location, results, features, metadata, self.share)
                except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
                    raise InvalidTypeError(
                        f"{file.part.pieces[0].file.location}: "
                        f"a kept column cannot be written as Parquet ({error})"
                    ) from None
                written[file.name] = location, rows
            return written, session.totals()

    def reading(self, cores: int) -> Reading:
        scratch = self.folder.path if self.folder.is_local else None
        batch_bytes = min(self.share // 64, self.executor.most_batch_bytes)
        return Reading(self.share, batch_bytes, cores, scratch=scratch)

    def _slices(
        self, session: Session, file: OutputFile, cores: int, advance: Advance
    ) -> Iterator[_Slice]:
        """There is at least one, which gives a file with no rows its columns."""
        schema, reading, done = file.part.schema, self.reading(cores), 0
        read = (rows.columns for rows in file.part.batches(reading, advance))
        for batch in chain([next(read, batches.no_rows(schema))], read):
            with _blaming(file, done):
                for columns, call in batches.in_slices(session, schema, batch, reading.batch_bytes):
                    yield _Slice(done, columns, call)
                    done += batches.row_count(columns)

    def _transformed(self, file: OutputFile, rows: _Slice) -> pa.RecordBatch:
        with _blaming(file, rows.first_row):
            outputs = rows.call.run()
            made = [writing.column(name, outputs[key]) for key, name in self.column_names.items()]
        kept = [
            (field, arrays.in_layout(rows.columns[field.name], field.type))
            for field in map(file.part.schema.field, file.keep)
        ]
        fields, columns = zip(*made, *kept, strict=True)
        whole = pa.RecordBatch.from_arrays(list(columns), schema=pa.schema(fields))
        return pa.record_batch(whole)  # The import makes tensor types of the fields' metadata.


@contextmanager
def _blaming(file: OutputFile, row: int) -> Iterator[None]:
    try:
        yield
    except TensorOpsError as error:
        where = f", from row {row}" if row else ""
        raise error.within(f"{file.part.pieces[0].file.location}{where}") from None
