"""A feature set's inputs, from a table of any types or from rows, as one typed Arrow table.

An input of the context is a run-end encoded column of one run, so it is sent and computed once.
"""

from collections.abc import Callable, Collection, Container, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tensorops.data import dtypes
from tensorops.data.strings import arrow_numbers
from tensorops.data.tensor import Inputs, Tensor
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.features import row_keys
from tensorops.features.conversion import arrow_types
from tensorops.features.conversion.converter import Converted, Converter
from tensorops.ops import Op
from tensorops.wire.codecs.arrow import Batch, read_column, writing
from tensorops.wire.codecs.arrow.columns import refusing_malformed
from tensorops.wire.codecs.reading import IN_PROCESS, Allowance, ReadOptions
from tensorops.wire.tables.needed_columns import NeededColumns

Column: TypeAlias = Tensor | list[Any]
Context: TypeAlias = Mapping[str, Any] | None

# A conversion goes through a few copies, of which text is the largest.
_COPIES, _BYTES_AN_ELEMENT = 6, 128


class TypedInputs:
    def __init__(self, of_set: Mapping[str, Converter], needed: Container[str]) -> None:
        """A row or a context may have the set's other inputs too, which are then not read."""
        self.converters = converters = {name: of_set[name] for name in of_set if name in needed}
        self.types = inputs = {name: each.type for name, each in converters.items()}
        self._all = NeededColumns(names=list(inputs))
        self._forms = {
            name: _form(arrow_types.to_tensor(pa.nulls(0, kind)))
            for name, kind in self.types.items()
            if converters[name].keeps_declared
        }
        """The form in which a column needs no conversion, for the inputs that have one."""
        self._keys = {*of_set, *(root for name in of_set for root in row_keys.roots(name))}
        self._spelling = row_keys.Spelling(inputs, others=of_set)
        self._fitting = ""
        """The key of the last layout whose columns all had their types."""

    def needed(self, context: Context) -> Op:
        """For reading the table: the inputs that the context lacks."""
        if not context:
            return self._all
        for name in context.keys() - self._keys:
            raise InvalidArgumentError(
                f"context has {quoted(name)}, but the inputs are {quoted(list(self.types))}"
            )
        self._spelling.check(context, "context")
        names = [name for name in self.types if not _is_in(name, context)]
        return NeededColumns(names=names)

    def of_table(
        self, read: Callable[[Op], Inputs], context: Context, allowance: Allowance
    ) -> Inputs:
        if not (needed := self.needed(context)).columns:
            raise InvalidArgumentError("context has every input, so the table would have none")
        given = read(needed)
        if not isinstance(given, Batch):
            return self.of_columns(given, context, allowance)
        if not context and given.layout.key == self._fitting:
            return given
        as_declared = {
            name: Converted(given.table.column(column.position), 0)
            for name, column in given.layout.plain.items()
            if (column.dtype, bool(column.list_width), ()) == self._forms.get(name)
        }
        if not context and len(as_declared) == len(self.types):
            self._fitting = given.layout.key
            return given
        columns = {
            name: as_declared.get(name) or self._of_batch(name, given, allowance) for name in given
        }
        return self.batch(self._with_context(columns, context, allowance), allowance, given.trusted)

    def _of_batch(self, name: str, given: Batch, allowance: Allowance) -> Converted:
        position, *below = given.layout.paths[name]
        column = given.table.column(position)
        if below or not pa.types.is_run_end_encoded(column.type) or column.num_chunks != 1:
            return self.convert(name, given[name], allowance)
        with refusing_malformed():
            column.validate(full=True)
        runs = column.chunk(0)
        if runs.find_physical_length() != 1:
            return self.convert(name, given[name], allowance)
        value = runs.values.slice(runs.find_physical_offset(), 1)
        one = read_column(value, ReadOptions(in_table=True), allowance)
        return _repeated(self.convert(name, one, allowance), len(runs))

    def of_columns(
        self, given: Mapping[str, Column], context: Context, allowance: Allowance
    ) -> Inputs:
        columns = {name: self.convert(name, column, allowance) for name, column in given.items()}
        return self.batch(self._with_context(columns, context, allowance), allowance)

    def convert_rows(
        self, rows: object, context: Context, names: Collection[str], allowance: Allowance
    ) -> dict[str, Converted]:
        """Check all keys of the rows, and convert these inputs from their cells."""
        if not isinstance(rows, list) or not set(map(type, rows)) <= {dict}:
            raise InvalidTypeError('rows must be a list of objects, such as [{"item": 7}]')
        keys, row_inputs = set().union(*rows), set(self.needed(context).columns or ())
        for name in self.types:
            if name not in row_inputs and _is_in(name, keys):
                raise InvalidArgumentError(f"{quoted(name)} is both in the context and in a row")
        if any(map(self._spelling.is_doubtful, keys)):
            for number, row in enumerate(rows):
                self._spelling.check({**context, **row} if context else row, f"row {number}")
        allowance.spend(_BYTES_AN_ELEMENT * len(rows) * len(names) // 2)  # Rows may leave keys out.
        return {
            name: self.convert(name, row_keys.column(rows, name), allowance)
            if name in row_inputs
            else self._in_every_row(name, context, len(rows), allowance)
            for name in names
        }

    def convert(self, name: str, column: Column, allowance: Allowance) -> Converted:
        converter = self.converters[name]
        try:
            if isinstance(column, list):
                return converter.from_cells(column)
            if _form(column) == self._forms.get(name) and not column.shape[1:]:
                return Converted(writing.to_array(column), 0)
            allowance.spend(_COPIES * column.spec.nbytes + _BYTES_AN_ELEMENT * column.data.size)
            if arrow_types.depth(converter.type) > len(column.lod):  # Text such as "[1,1,1]".
                allowance.spend(_BYTES_AN_ELEMENT * column.spec.text_bytes // 2)
            return converter.from_arrow(_to_arrow(column, converter.type))
        except TensorOpsError as error:
            raise error.within(f"column {quoted(name)}") from None

    def batch(
        self, columns: Mapping[str, Converted], allowance: Allowance, trusted: bool = True
    ) -> Batch:
        """The table of all inputs. Unless it is `trusted`, its columns are yet to be validated."""
        with refusing_malformed():
            table = pa.Table.from_arrays([columns[n].values for n in self.types], [*self.types])
        shared = {
            name: arrow_types.to_tensor(values.values)
            for name, (values, _) in columns.items()
            if isinstance(values, pa.RunEndEncodedArray)
        }
        batch = Batch(self._all, table, IN_PROCESS if trusted else ReadOptions(), allowance, shared)
        batch.shared = tuple(sorted(shared))
        batch.invalid = {name: each.invalid for name, each in columns.items() if each.invalid}
        return batch

    def _with_context(
        self, columns: dict[str, Converted], context: Context, allowance: Allowance
    ) -> dict[str, Converted]:
        rows = next((len(each.values) for each in columns.values()), 0)
        for name, (values, _) in columns.items():
            if len(values) != rows:
                raise InvalidArgumentError(
                    f"column {quoted(name)} has {len(values)} rows, but another has {rows}"
                )
        others = [name for name in self.types if name not in columns]
        return columns | {n: self._in_every_row(n, context, rows, allowance) for n in others}

    def _in_every_row(
        self, name: str, context: Context, rows: int, allowance: Allowance
    ) -> Converted:
        try:
            return _repeated(self.convert(name, [row_keys.cell(context, name)], allowance), rows)
        except TensorOpsError as error:
            raise error.within("context") from None


def _repeated(one: Converted, rows: int) -> Converted:
    if not rows:
        return Converted(one.values.slice(0, 0), one.invalid)
    ends = arrow_numbers(np.array([rows], np.int64))
    return Converted(pa.RunEndEncodedArray.from_arrays(ends, one.values), one.invalid)


def _form(x: Tensor) -> tuple[str, int, tuple[int, ...]]:
    return x.dtype, len(x.lod), x.shape[1:]


def _to_arrow(x: Tensor, kind: pa.DataType) -> pa.Array:
    if x.dtype == "bfloat16":
        x = x.with_data(x.data.astype(np.float32), "float32")
    if x.dtype in dtypes.COMPLEX:
        raise InvalidTypeError(f"it is {x.dtype}, which no input can be")
    described = dtypes.describe(x.dtype)
    if described.kind in (dtypes.TIMESTAMP, dtypes.DURATION) and described.unit[-1] != "s":
        raise InvalidTypeError(f"it is {x.dtype}; give it in seconds, or in a finer unit")
    if x.shape[1:] == (1,) and not (x.lod or arrow_types.depth(kind)):  # As Triton's callers do.
        x = x.reshape(x.shape[:1])
    return writing.to_array(x)


def _is_in(name: str, keys: Collection[str]) -> bool:
    return name in keys or any(root in keys for root in row_keys.roots(name))
