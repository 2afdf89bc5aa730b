"""A feature set's inputs, from a table of any types or from rows, as one typed Arrow table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tensorops.core import dtypes
from tensorops.core.codecs.arrow import Batch, writing
from tensorops.core.codecs.arrow.columns import refusing_malformed
from tensorops.core.codecs.reading import IN_PROCESS, Allowance, ReadOptions
from tensorops.core.conversion import arrow_types
from tensorops.core.conversion.converter import Converted, Converter
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.core.ops import Op
from tensorops.core.strings import arrow_numbers
from tensorops.core.tables import paths
from tensorops.core.tables.wanted import Wanted
from tensorops.core.tensor import Inputs, Tensor

Column: TypeAlias = Tensor | list[Any]
Context: TypeAlias = Mapping[str, Any] | None

# A conversion goes through a few copies, of which text is the largest.
_COPIES, _BYTES_AN_ELEMENT = 6, 128


class TypedInputs:
    def __init__(self, converters: Mapping[str, Converter]) -> None:
        self.converters = converters
        self.types = inputs = {name: each.type for name, each in converters.items()}
        self._all = Wanted(names=list(inputs))
        self._forms = {
            name: _form(arrow_types.to_tensor(pa.nulls(0, kind)))
            for name, kind in self.types.items()
            if converters[name].keeps_declared
        }
        """The form in which a column needs no conversion, for the inputs that have one."""
        self._keys = {*inputs, *(root for name in inputs for root in _roots(name))}
        self._fitting = ""
        """The key of the last layout whose columns all had their types."""

    def wanted(self, context: Context) -> Op:
        """For reading the table: the inputs that the context lacks."""
        if not context:
            return self._all
        for name in context.keys() - self._keys:
            raise InvalidArgumentError(
                f"context has {quoted(name)}, but the inputs are {quoted(list(self.types))}"
            )
        names = [name for name in self.types if not _is_in(name, context)]
        return Wanted(names=names)

    def of_table(
        self, read: Callable[[Op], Inputs], context: Context, allowance: Allowance
    ) -> Inputs:
        if not (wanted := self.wanted(context)).columns:
            raise InvalidArgumentError("context has every input, so the table would have none")
        given = read(wanted)
        if not isinstance(given, Batch):
            return self.of_columns(given, context, allowance)
        if not context and given.layout.key == self._fitting:
            return given
        plain, arrays = given.layout.plain, {}
        for name, own in plain.items():
            if (own.dtype, bool(own.list_width), ()) == self._forms.get(name):
                arrays[name] = given.table.column(own.position)
        if not context and len(arrays) == len(self.types):
            self._fitting = given.layout.key
            return given
        rows = given.table.num_rows if plain else None
        others = {name: given[name] for name in given if name not in arrays}
        return self._batch(arrays, others, context, allowance, rows, given.trusted)

    def of_columns(
        self, given: Mapping[str, Column], context: Context, allowance: Allowance
    ) -> Inputs:
        return self._batch({}, given, context, allowance, None, True)

    def of_rows(self, rows: object, context: Context, allowance: Allowance) -> Inputs:
        if not isinstance(rows, list) or not set(map(type, rows)) <= {dict}:
            raise InvalidTypeError('rows must be a list of objects, such as [{"item": 7}]')
        keys, count = set().union(*rows), len(rows)
        names = self.wanted(context).columns or ()
        for name in (name for name in self.types if _is_in(name, keys)) if context else ():
            if name not in names:
                raise InvalidArgumentError(f"{quoted(name)} is both in the context and in a row")
        if not keys <= self._keys:
            self._check_spelling(rows, names)
        allowance.spend(_BYTES_AN_ELEMENT * count * len(names) // 2)  # Rows may leave keys out.
        columns = {name: _cells(rows, name) for name in names}
        return self._batch({}, columns, context, allowance, count, True)

    def _check_spelling(self, rows: list[dict[str, Any]], names: Sequence[str]) -> None:
        needed = {*names}
        for number, row in enumerate(rows):
            if row.keys() >= needed or row.keys() <= self._keys:
                continue
            if lacking := [name for name in names if not _is_in(name, row)]:
                strange = next(key for key in row if key not in self._keys)
                raise InvalidArgumentError(
                    f"row {number} lacks {quoted(lacking[0])} and has {quoted(strange)}, which is "
                    "no input; if that is no misspelling, give the input as null"
                )

    def _batch(
        self,
        arrays: dict[str, pa.Array],
        others: Mapping[str, Column],
        context: Context,
        allowance: Allowance,
        rows: int | None,
        trusted: bool,
    ) -> Batch:
        invalid = {}
        for name, column in others.items():
            arrays[name], invalid[name] = self._converted(name, column, allowance)
            if (rows := len(arrays[name]) if rows is None else rows) != len(arrays[name]):
                raise InvalidArgumentError(
                    f"column {quoted(name)} has {len(arrays[name])} rows, but another has {rows}"
                )
        for name in [name for name in self.types if name not in arrays] if context else ():
            try:
                one, invalid[name] = self._converted(name, _cells([context], name), allowance)
            except TensorOpsError as error:
                raise error.within("context") from None
            allowance.expand((rows or 0) * (one.nbytes + 8), "the context in every row")
            arrays[name] = one.take(arrow_numbers(np.zeros(rows or 0, np.int32)))
        columns = [arrays[name] for name in self.types]
        options = IN_PROCESS if trusted else ReadOptions()
        with refusing_malformed():
            table = pa.Table.from_arrays(columns, names=[*self.types])
        batch = Batch(self._all, table, options, allowance)
        batch.invalid = {name: count for name, count in invalid.items() if count}
        return batch

    def _converted(self, name: str, column: Column, allowance: Allowance) -> Converted:
        converter = self.converters[name]
        try:
            if isinstance(column, list):
                return converter.from_cells(column)
            if _form(column) == self._forms.get(name) and not column.shape[1:]:
                return Converted(writing.to_array(column), 0)
            allowance.spend(_COPIES * column.spec.nbytes + _BYTES_AN_ELEMENT * column.data.size)
            return converter.from_arrow(_to_arrow(column, converter.type))
        except TensorOpsError as error:
            raise error.within(f"column {quoted(name)}") from None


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


def _roots(name: str) -> list[str]:
    """The keys under which `a.b.c` could lie as a field."""
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts))]


def _is_in(name: str, keys: Any) -> bool:
    return name in keys or ("." in name and any(root in keys for root in _roots(name)))


def _cells(rows: Sequence[Any], name: str) -> list[Any]:
    return [_field(row, name) for row in rows]


def _field(value: Any, name: str) -> Any:
    """Where an object should be and is not, it gives what no input takes."""
    if isinstance(value, list):
        return [_field(each, name) for each in value]
    if not isinstance(value, Mapping):
        return None if value is None else {}
    if name in value:
        return value[name]
    return next((_field(value[root], rest) for root, rest in paths.splits(name, value)), None)
