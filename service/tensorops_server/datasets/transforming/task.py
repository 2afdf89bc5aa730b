"""The task of a transform: a file's rows through the features, into a Parquet file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from tensorops.core.calls import Request, Transport
from tensorops.core.codecs import arrow
from tensorops.core.codecs.arrow import writing
from tensorops.core.codecs.reading import Allowance, ReadOptions
from tensorops.core.conversion import arrays
from tensorops.core.errors import InvalidTypeError, TensorOpsError
from tensorops.core.ops import Transform
from tensorops.core.ops.plan import Plan, stages_of
from tensorops.core.tensor import Inputs
from tensorops.sdk.retries import Patience
from tensorops_server.datasets.locations import Location
from tensorops_server.datasets.reading.formats.base import Reading
from tensorops_server.datasets.reading.parts import Part
from tensorops_server.datasets.running.runners import Advance
from tensorops_server.datasets.threads import in_order
from tensorops_server.datasets.transforming import lookups
from tensorops_server.datasets.transforming.executors import Executor
from tensorops_server.datasets.transforming.lookups import Lookups, Watch
from tensorops_server.datasets.writing import feature_files
from tensorops_server.datasets.writing.staging import fresh

_Encoded: TypeAlias = tuple[pa.RecordBatch, list[tuple[str, Lookups]]]


class OutputFile(NamedTuple):
    name: str
    """The output's path, from the output folder."""
    part: Part
    keep: Sequence[str]


class _Call(NamedTuple):
    """A slice of a file's rows."""

    start: int
    rows: Mapping[str, pa.Array]
    request: Request


@dataclass(frozen=True, slots=True)
class Transformer:
    op: Transform
    names: Mapping[str, str]
    """By output of the call, its column."""
    watches: Sequence[Watch]
    executor: Executor
    folder: Location
    share: int
    metadata: Mapping[str, bytes]

    def __call__(
        self, targets: Sequence[OutputFile], cores: int, advance: Advance
    ) -> tuple[dict[str, tuple[Location, int]], dict[str, Lookups]]:
        """By name, the file that was written and its rows; and what came of the lookups."""
        counts: dict[str, Lookups] = {}

        def counting(encoded: _Encoded) -> pa.RecordBatch:
            lookups.add(counts, encoded[1])
            return encoded[0]

        reading, written = self.reading(cores), {}
        with closing(self.executor.open()) as transport:
            for target in targets:
                calls, location = self._calls(target, reading, advance), fresh(self.folder)
                batches = map(
                    counting, in_order(partial(self._encoded, transport, target), calls, cores)
                )
                try:
                    rows = feature_files.write(location, batches, self.metadata, self.share)
                except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
                    raise InvalidTypeError(
                        f"{target.part.pieces[0].file.location}: "
                        f"a kept column cannot be written as Parquet ({error})"
                    ) from None
                written[target.name] = location, rows
        return written, counts

    def reading(self, cores: int) -> Reading:
        scratch = self.folder.path if self.folder.is_local else None
        return Reading(self.share, self._batch_bytes, cores, scratch=scratch)

    @property
    def _batch_bytes(self) -> int:
        return min(self.share // 64, self.executor.most_batch_bytes)

    def _calls(self, target: OutputFile, reading: Reading, advance: Advance) -> Iterator[_Call]:
        """At least one."""
        batches = (rows.columns for rows in target.part.batches(reading, advance))
        done = 0
        for rows in chain([next(batches, no_rows(target.part.schema))], batches):
            with _blaming(target, done):
                for own, inputs in self._planned(target.part.schema, rows):
                    yield _Call(done, own, Request(self.op, inputs))
                    done += len(next(iter(own.values())))

    def _encoded(self, transport: Transport, target: OutputFile, call: _Call) -> _Encoded:
        with _blaming(target, call.start):
            outputs = Patience(self.executor.timeout, None).run(
                partial(transport.call, call.request)
            )
            own = [writing.column(name, outputs[key]) for key, name in self.names.items()]
        fields = [target.part.schema.field(name) for name in target.keep]
        kept = [arrays.in_layout(call.rows[field.name], field.type) for field in fields]
        schema = pa.schema([*(field for field, _ in own), *fields])
        whole = pa.RecordBatch.from_arrays([*(array for _, array in own), *kept], schema=schema)
        whole = pa.record_batch(whole)  # The import makes tensor types of the fields' metadata.
        return whole, [watch.of(outputs) for watch in self.watches]

    def _planned(
        self, schema: pa.Schema, rows: Mapping[str, pa.Array]
    ) -> Iterator[tuple[Mapping[str, pa.Array], Inputs]]:
        """The rows in as many slices as keep the outputs small, which padding can make vast."""
        inputs = read_inputs(self.op, schema, rows)
        stages = [
            stage
            for each in self.op.chains(inputs)
            for stage in stages_of(each, [inputs.size_of(name) for name in each.inputs])
        ]
        size = sum(spec.nbytes for stage in stages for spec in stage.outputs.values())
        size += max(stage.scratch.cpu for stage in stages) // 4
        count = len(next(iter(rows.values())))
        if count <= 1 or size <= 2 * self._batch_bytes:
            yield rows, inputs
            return
        step = max(count * self._batch_bytes // size, 1)
        for start in range(0, count, step):
            yield from self._planned(schema, {k: v.slice(start, step) for k, v in rows.items()})


@contextmanager
def _blaming(target: OutputFile, row: int) -> Iterator[None]:
    try:
        yield
    except TensorOpsError as error:
        where = f", from row {row}" * bool(row)
        raise error.within(f"{target.part.pieces[0].file.location}{where}") from None


def no_rows(schema: pa.Schema) -> dict[str, pa.Array]:
    return {field.name: pa.nulls(0, field.type) for field in schema}


def read_inputs(op: Transform, schema: pa.Schema, rows: Mapping[str, pa.Array]) -> arrow.Batch:
    """As a server reads them, should the same rows be sent to it."""
    fields = [schema.field(name).with_type(rows[name].type) for name in op.columns]
    table = pa.Table.from_arrays([rows[name] for name in op.columns], schema=pa.schema(fields))
    return arrow.Batch(op, table, ReadOptions(), Allowance())


def column_names(planned: Plan) -> dict[str, str]:
    """By output of the call, its column: a feature's first output takes the feature's name."""
    return {
        each.prefix + output: each.prefix + output if at else str(each.feature)
        for each, stages in planned.chains
        for at, output in enumerate(stages[-1].outputs)
    }
