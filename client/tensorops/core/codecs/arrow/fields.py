"""The columns of an Arrow table, found by name and read as tensors."""

from collections import Counter
from collections.abc import Iterable

import pyarrow as pa

from tensorops.core.codecs.arrow.columns import data_columns, read_column, refusing_malformed
from tensorops.core.codecs.arrow.writing import LAYOUT_KEY
from tensorops.core.codecs.reading import Allowance, ReadOptions
from tensorops.core.ops import Op
from tensorops.core.tables import selection
from tensorops.core.tensor import Inputs, Tensor

Path = tuple[int, ...]
"""A column's position in its table, and then that of each field on the way down its structs."""


class Fields:
    """The fields of a table or a struct, by name."""

    def __init__(self, owner: pa.Schema | pa.StructType) -> None:
        self._owner = owner
        self._names: list[str] = owner.names
        self._positions = {name: position for position, name in enumerate(self._names)}
        repeated = len(self._positions) < len(self._names)
        self._repeated = {k for k, n in Counter(self._names).items() if n > 1} if repeated else ()

    def find(self, name: str) -> Path:
        """The column of that name or, failing that, for `a.b` the field `b` of the struct `a`."""
        if name in self._repeated:
            raise selection.ambiguous()
        if name in self._positions:
            return (self._positions[name],)
        for struct, field in selection.splits(name, self._positions):
            (position,) = self.find(struct)
            if pa.types.is_struct(kind := self._owner.field(position).type):
                return (position, *Fields(kind).find(field))
        raise selection.absent(self._names)


def paths_of(op: Op, schema: pa.Schema) -> dict[str, Path]:
    """Where the columns that `op` reads are."""
    names = schema.names
    if op.columns is None:
        names = [names[position] for position in data_columns(schema)]
    return selection.each_column(op, names, Fields(schema).find)


def fields_in(paths: Iterable[Path]) -> list[int]:
    return sorted({path[0] for path in paths})


def read_columns(op: Op, table: pa.Table, options: ReadOptions, allowance: Allowance) -> Inputs:
    reader = Reader(table, options, allowance)
    paths = paths_of(op, table.schema)
    return selection.each_column(op, paths, lambda name: reader.read(paths[name]))


class Reader:
    """Reads the columns of a table, which may be one that we wrote."""

    def __init__(self, table: pa.Table, options: ReadOptions, allowance: Allowance) -> None:
        self._table, self._schema = table, table.schema
        self._options, self._allowance = options, allowance
        self._one_row = table.num_rows == 1 and (
            (self._schema.metadata or {}).get(LAYOUT_KEY) == b"one-row"
        )

    def read(self, path: Path) -> Tensor:
        column, field = self._table.column(path[0]), self._schema.field(path[0])
        if self._one_row or len(path) > 1:
            with refusing_malformed():
                column.validate()
                for position in path[1:]:
                    self._allowance.spend(len(column) * field.type.num_fields // 8)
                    column, field = column.flatten()[position], field.type.field(position)
                if self._one_row and isinstance(column.type, pa.ListType | pa.LargeListType):
                    column = pa.chunked_array([chunk.flatten() for chunk in column.chunks])
        return read_column(column, self._options, self._allowance, field.metadata)
