"""A batch of a data set's rows, as the inputs of calls whose outputs fit in memory."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import pyarrow as pa

from tensorops.data.tensor import Outputs
from tensorops.errors import TooLargeError
from tensorops.ops import Op
from tensorops.wire.codecs import arrow
from tensorops.wire.codecs.reading import Allowance, ReadOptions, Share
from tensorops_server.engine.series import Series

Columns: TypeAlias = Mapping[str, pa.Array]
Totals: TypeAlias = Counter[tuple[Series, str]]
"""How many values of an input or of a lookup had a result, such as "null"."""

_PREPARING_BATCHES = 12


class Prepared(NamedTuple):
    """A call that is checked and ready to run."""

    nbytes: int
    """About the memory that it will take."""
    run: Callable[[], Outputs]


class Session(Protocol):
    """One task's use of the engine or of a server, for one op. Several threads may share it."""

    op: Op

    def prepare(self, inputs: arrow.Batch, allowance: Allowance) -> Prepared: ...

    def totals(self) -> Totals: ...

    def close(self) -> None: ...


def as_inputs(op: Op, schema: pa.Schema, columns: Columns) -> arrow.Batch:
    """Read the op's columns as a server would, if the same rows were sent to it."""
    names = op.columns or ()
    fields = [schema.field(name).with_type(columns[name].type) for name in names]
    table = pa.Table.from_arrays([columns[name] for name in names], schema=pa.schema(fields))
    return arrow.Batch(op, table, ReadOptions(), Allowance())


def no_rows(schema: pa.Schema) -> Columns:
    return {field.name: pa.nulls(0, field.type) for field in schema}


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def in_slices(
    session: Session, schema: pa.Schema, columns: Columns, batch_bytes: int
) -> Iterator[tuple[Columns, Prepared]]:
    """Cut the rows into as many calls as keep the outputs small, which padding can make vast."""
    rows = row_count(columns)
    # On the way for tensors, derived columns are computed while the call is prepared.
    allowance = Share(granted=_PREPARING_BATCHES * batch_bytes if rows > 1 else sys.maxsize)
    try:
        prepared = session.prepare(as_inputs(session.op, schema, columns), allowance)
    except TooLargeError:
        if allowance.spent <= allowance.granted:
            raise
        step = max(rows // 4, 1)
    else:
        if rows <= 1 or prepared.nbytes <= 2 * batch_bytes:
            yield columns, prepared
            return
        step = max(rows * batch_bytes // prepared.nbytes, 1)
        del prepared  # It may hold the results of a first few steps.
    for start in range(0, rows, step):
        part = {name: column.slice(start, step) for name, column in columns.items()}
        yield from in_slices(session, schema, part, batch_bytes)
