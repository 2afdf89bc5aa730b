"""The columns of an Arrow table, found by name and read as tensors."""

from collections.abc import Sequence

import pyarrow as pa

from tensorops.data.tensor import Tensor
from tensorops.ops import Op
from tensorops.wire.codecs.arrow.columns import data_columns, read_column, refusing_malformed
from tensorops.wire.codecs.arrow.writing import LAYOUT_KEY
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops.wire.tables import selection
from tensorops.wire.tables.paths import Columns

Path = tuple[int, ...]
"""A column's position in its table, and then that of each field on the way down its structs."""

_LISTS = {
    pa.ListType: pa.list_,
    pa.LargeListType: pa.large_list,
    pa.ListViewType: pa.list_view,
    pa.LargeListViewType: pa.large_list_view,
}


def is_list(kind: pa.DataType) -> bool:
    return type(kind) in _LISTS or isinstance(kind, pa.FixedSizeListType)


def struct_in(kind: pa.DataType) -> pa.StructType | None:
    """The type of a column's structs, if it holds structs or lists of them."""
    while is_list(kind):
        kind = kind.value_type
    return kind if isinstance(kind, pa.StructType) else None


class Fields:
    """The fields of a table, by name."""

    def __init__(self, schema: pa.Schema) -> None:
        self._columns = Columns(schema.names, lambda at: (schema, (at,)))

    def find(self, name: str) -> Path:
        path: Path = self._columns.find(name, _fields_of)[1]
        return path


def _fields_of(place: tuple[pa.Schema | pa.StructType, Path], wanted: str) -> Columns | None:
    owner, path = place
    if (struct := struct_in(owner.field(path[-1]).type)) is None:
        return None
    return Columns(struct.names, lambda at: (struct, (*path, at)))


def field_of(array: pa.Array, position: int, allowance: Allowance) -> pa.Array:
    """A field of an array's structs, inside the same lists. It is null where a struct is.

    No offset is read here, so the array need have passed only the quick validation.
    """
    kind = array.type
    if not is_list(kind):
        allowance.spend(len(array) * kind.num_fields // 8)
        return array.flatten()[position]
    values = field_of(array.values, position, allowance)
    list_type = (
        _LISTS[type(kind)](values.type)
        if type(kind) in _LISTS
        else pa.list_(values.type, kind.list_size)
    )
    buffers = array.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(
        list_type, len(array), buffers, offset=array.offset, children=[values]
    )


def field_at(schema: pa.Schema, path: Sequence[int]) -> pa.Field:
    field = schema.field(path[0])
    for position in path[1:]:
        field = (struct_in(field.type) or field.type).field(position)
    return field


def paths_of(op: Op, schema: pa.Schema) -> dict[str, Path]:
    """Where the columns that `op` reads are."""
    names = schema.names
    if op.columns is None:
        names = [names[position] for position in data_columns(schema)]
    return selection.each_column(op, names, Fields(schema).find)


class Reader:
    """Reads the columns of a table, which may be one that we wrote."""

    def __init__(self, table: pa.Table, options: ReadOptions, allowance: Allowance) -> None:
        self._table, self._schema = table, table.schema
        self._options, self._allowance = options, allowance
        self._one_row = table.num_rows == 1 and (
            (self._schema.metadata or {}).get(LAYOUT_KEY) == b"one-row"
        )

    def read(self, path: Path) -> Tensor:
        column = self._table.column(path[0])
        if self._one_row or len(path) > 1:
            with refusing_malformed():
                column.validate()
                for position in path[1:]:
                    chunks = column.chunks or [pa.nulls(0, column.type)]
                    column = pa.chunked_array(
                        [field_of(c, position, self._allowance) for c in chunks]
                    )
                if self._one_row and isinstance(column.type, pa.ListType | pa.LargeListType):
                    column = pa.chunked_array([chunk.flatten() for chunk in column.chunks])
        metadata = field_at(self._schema, path).metadata
        return read_column(column, self._options, self._allowance, metadata)
