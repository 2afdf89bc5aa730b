"""The task of a transform: a file's rows through the features, into a Parquet file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from pyarrow import parquet

from tensorops.core.codecs import arrow
from tensorops.core.errors import InvalidTypeError, TensorOpsError, quoted
from tensorops.core.ops import Transform
from tensorops.core.ops.plan import Plan, plan
from tensorops.core.tensor import Inputs, Tensor
from tensorops.sdk.retries import Patience
from tensorops.sdk.transports.base import Request, Transport
from tensorops_server.datasets.locations import Location
from tensorops_server.datasets.reading import columns
from tensorops_server.datasets.reading.data_set import Part
from tensorops_server.datasets.running.runners import Advance
from tensorops_server.datasets.transforming.engines import Engine
from tensorops_server.datasets.writing.staging import fresh

# Far below a server's default limits, and large enough to amortise a call.
_MOST_BATCH_BYTES = 8 << 20
_MOST_GROUP_BYTES = 64 << 20


class Target(NamedTuple):
    name: str
    """The output's path, from the output folder."""
    part: Part
    keep: Sequence[str]


@dataclass(frozen=True, slots=True)
class Encoder:
    op: Transform
    engine: Engine
    folder: Location
    share: int

    def __call__(
        self, targets: Sequence[Target], advance: Advance
    ) -> dict[str, tuple[Location, int]]:
        """By name, the file that was written and its rows."""
        self.op.for_reuse()
        with closing(self.engine.open()) as transport:
            patience = Patience(self.engine.timeout, None)
            written = {}
            for target in targets:
                try:
                    written[target.name] = self._write(
                        self._encoded(target, transport, patience, advance)
                    )
                except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
                    raise InvalidTypeError(
                        f"{target.part.pieces[0].file.location}: "
                        f"a kept column cannot be written as Parquet ({error})"
                    ) from None
            return written

    @property
    def _batch_bytes(self) -> int:
        return min(self.share // 32, _MOST_BATCH_BYTES)

    def _encoded(
        self, target: Target, transport: Transport, patience: Patience, advance: Advance
    ) -> Iterator[pa.RecordBatch]:
        """At least one batch."""
        part, done = target.part, 0
        for rows in _or_empty(part, self._batch_bytes, advance):
            try:
                for own, inputs, planned in self._planned(rows):
                    call = partial(transport.call, Request(self.op, inputs, planned))
                    outputs = patience.run(call)
                    named = {name: outputs[key] for key, name in column_names(planned).items()}
                    # As a server's reply in Arrow has them.
                    batch = pa.ipc.open_stream(arrow.encode(named).read()).read_next_batch()
                    for name in target.keep:
                        field = part.schema.field(name)
                        batch = batch.append_column(field, own[name].cast(field.type))
                    done += len(batch)
                    yield batch
            except TensorOpsError as error:
                where = f", from row {done}" * bool(done)
                raise error.within(f"{part.pieces[0].file.location}{where}") from None

    def _planned(
        self, rows: Mapping[str, pa.Array]
    ) -> Iterator[tuple[Mapping[str, pa.Array], Inputs, Plan]]:
        """The rows in as many slices as keep the outputs small, which padding can make vast."""
        inputs = read_inputs(self.op, rows)
        planned = plan(self.op, inputs)
        stages = [stage for _, own in planned.chains for stage in own]
        size = sum(spec.nbytes for stage in stages for spec in stage.outputs.values())
        size += max(stage.scratch.cpu for stage in stages) // 4
        count = len(next(iter(rows.values())))
        if count <= 1 or size <= 2 * self._batch_bytes:
            yield rows, inputs, planned
            return
        step = max(count * self._batch_bytes // size, 1)
        for start in range(0, count, step):
            yield from self._planned({k: v.slice(start, step) for k, v in rows.items()})

    def _write(self, batches: Iterator[pa.RecordBatch]) -> tuple[Location, int]:
        location, group = fresh(self.folder), [next(batches)]
        rows, size = len(group[0]), group[0].nbytes
        with (
            location.system.open_output_stream(location.path, compression=None) as sink,
            parquet.ParquetWriter(sink, group[0].schema) as writer,
        ):
            for batch in batches:
                if size >= min(self.share // 8, _MOST_GROUP_BYTES):
                    writer.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
                group.append(batch)
                rows, size = rows + len(batch), size + batch.nbytes
            writer.write_table(pa.Table.from_batches(group))
        return location, rows


def _or_empty(part: Part, batch_bytes: int, advance: Advance) -> Iterator[Mapping[str, pa.Array]]:
    is_empty = True
    for _, rows in part.batches(batch_bytes, advance, together=True):
        is_empty = False
        yield rows
    if is_empty:
        yield no_rows(part.schema)


def no_rows(schema: pa.Schema) -> dict[str, pa.Array]:
    return {field.name: pa.nulls(0, field.type) for field in schema}


def read_inputs(op: Transform, rows: Mapping[str, pa.Array]) -> Inputs:
    inputs: dict[str, Tensor] = {}
    for name in op.columns:
        try:
            inputs[name] = columns.to_tensor(rows[name])
        except TensorOpsError as error:
            raise error.within(f"column {quoted(name)}") from None
    return inputs


def column_names(planned: Plan) -> dict[str, str]:
    """By output of the call, its column: a feature's first output takes the feature's name."""
    return {
        chain.prefix + output: chain.prefix + output if at else str(chain.feature)
        for chain, stages in planned.chains
        for at, output in enumerate(stages[-1].outputs)
    }
