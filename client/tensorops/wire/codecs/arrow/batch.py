"""An Arrow table as the inputs of an op. A program reads its plain columns as they lie."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from tensorops.data import dtypes
from tensorops.data.tensor import Tensor
from tensorops.errors import TensorOpsError
from tensorops.ops import Op
from tensorops.wire.codecs.arrow import elements
from tensorops.wire.codecs.arrow.fields import Path, Reader, field_at, paths_of
from tensorops.wire.codecs.arrow.writing import DTYPE_KEY, EXTENSION_KEY, LAYOUT_KEY, SHAPE_KEY
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops.wire.tables import selection, untyped

_LIST_WIDTHS = {pa.ListType: 4, pa.LargeListType: 8}
ELEMENTS = {
    **{kind: (name, dtypes.width(name)) for kind, name in elements.NUMBERS.items()},
    pa.string().id: (dtypes.STRING, 4),
    pa.large_string().id: (dtypes.STRING, 8),
    pa.binary().id: (dtypes.BYTES, 4),
    pa.large_binary().id: (dtypes.BYTES, 8),
}
_KEPT_SCHEMAS, _KEPT_SCHEMA_BYTES = 4, 64 << 10


class Plain(NamedTuple):
    """A column that needs no decoding: timestamps, or numbers or strings, or lists of those two."""

    position: int
    dtype: str
    width: int
    """The bytes of a number, or of a string's offset."""
    list_width: int
    """The bytes of a list's offset, or 0."""


class SchemaLayout(NamedTuple):
    """Where a schema has the columns of an op."""

    paths: Mapping[str, Path]
    fields: list[int]
    """The positions of the table's columns that these are, or are in."""
    plain: Mapping[str, Plain]
    order: list[int] | None
    """Their positions, unless they are all of the table's columns as they stand."""
    untyped: list[str]
    key: str
    """Stands for the names and the plain columns."""


def layout_of(op: Op, schema: pa.Schema) -> SchemaLayout:
    """Batch after batch has the same schema, so the op keeps its last few layouts."""
    kept = op.derived(_no_layouts)
    for known, layout in kept:
        if known.equals(schema, check_metadata=True):
            return layout
    paths = paths_of(op, schema)
    fields = {name: field_at(schema, path) for name, path in paths.items()}
    is_wrapped = LAYOUT_KEY in (schema.metadata or {})
    plain = {
        name: column
        for name, (position, *below) in paths.items()
        if not (below or is_wrapped) and (column := _plain(position, fields[name]))
    }
    nulls = [name for name, field in fields.items() if field.type == pa.null()]
    used = sorted({path[0] for path in paths.values()})
    order = [each.position for each in plain.values()]
    key = f"{[*paths]}{[*plain]}{[each[1:] for each in plain.values()]}"
    layout = SchemaLayout(
        paths, used, plain, None if order == [*range(len(schema))] else order, nulls, key
    )
    if schema.serialize().size <= _KEPT_SCHEMA_BYTES:
        kept[:] = [(schema, layout), *kept[: _KEPT_SCHEMAS - 1]]
    return layout


def _no_layouts(op: Op) -> list[tuple[pa.Schema, SchemaLayout]]:
    return []


def _plain(position: int, field: pa.Field) -> Plain | None:
    if not {DTYPE_KEY, EXTENSION_KEY, SHAPE_KEY}.isdisjoint(field.metadata or ()):
        return None
    if pa.types.is_timestamp(field.type):
        name = dtypes.Described(dtypes.TIMESTAMP, field.type.unit, field.type.tz).name
        return Plain(position, name, 8, 0) if re.match(dtypes.PATTERN, name) else None
    list_width = _LIST_WIDTHS.get(type(field.type), 0)
    found = ELEMENTS.get((field.type.value_type if list_width else field.type).id)
    return Plain(position, *found, list_width) if found else None


class Batch(Mapping[str, Tensor]):
    """A column becomes a tensor only when it is asked for as one."""

    def __init__(
        self,
        op: Op,
        table: pa.Table,
        options: ReadOptions,
        allowance: Allowance,
        tensors: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`tensors` take the place of the table's columns of those names."""
        layout = layout_of(op, table.schema)
        if len(layout.fields) < table.num_columns:
            table = table.select(layout.fields)
            layout = layout_of(op, table.schema)
        if options.dtype or options.lists:
            layout = layout._replace(plain={}, order=[], key=f"{[*layout.paths]}")
        self.table, self.layout, self.trusted = table, layout, options.trusted
        self.tensors = dict(tensors or ())
        self.invalid: dict[str, int] = {}
        """By input, how many values `invalid="null"` turned into nulls."""
        self.shared: tuple[str, ...] = ()
        """The inputs of a call's context. The tensor of each is one row that stands for all."""
        self.rows: int = table.num_rows
        self._op, self._options, self._allowance = op, options, allowance
        if blank := [name for name in layout.untyped if name not in self.tensors]:
            self.tensors |= untyped.settled(op, self, blank)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.tensors:
            path = self.layout.paths[name]
            reader = Reader(self.table, replace(self._options, in_table=True), self._allowance)
            try:
                self.tensors[name] = reader.read(path)
            except TensorOpsError as error:
                raise selection.blamed(error, self._op, self, name) from None
        return self.tensors[name]

    def __reduce__(self) -> tuple[type["Batch"], tuple[object, ...], dict[str, object]]:
        """An allowance stays in its process."""
        given = self._op, self.table, self._options, Allowance(), self.tensors
        return Batch, given, {"invalid": self.invalid, "shared": self.shared}

    def __contains__(self, name: object) -> bool:
        return name in self.layout.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.layout.paths)

    def __len__(self) -> int:
        return len(self.layout.paths)

    def plain_columns(self) -> pa.RecordBatch | None:
        """In the order of the layout, with buffers of the right sizes. None if they are not."""
        table = self.table if self.layout.order is None else self.table.select(self.layout.order)
        try:
            table.validate()
            if len(batches := table.to_batches()) > 1:
                self._allowance.spend(table.get_total_buffer_size())
                batches = table.combine_chunks().to_batches()
        except pa.ArrowException:
            return None
        return batches[0] if len(batches) == 1 else None
