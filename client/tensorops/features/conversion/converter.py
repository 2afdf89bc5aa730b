"""Reading a column as its declared type: null markers, lists, and values that cannot be read."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.data import lists
from tensorops.data.dtypes import Array
from tensorops.data.strings import arrow_numbers
from tensorops.errors import quoted
from tensorops.features.conversion import arrays, arrow_types, cells, refusals, table, to_numbers
from tensorops.features.conversion.input import Input, marker_text
from tensorops.features.conversion.refusals import BadValueError
from tensorops.features.conversion.table import Kind, Values

Column: TypeAlias = pa.Array | Sequence[Any]
Sorter: TypeAlias = Callable[[pa.Array], Iterable[Values]]
"""It sorts a flat array's values by their kinds."""

_TEXTS = (Kind.TEXT, Kind.BYTES)


class Converted(NamedTuple):
    values: pa.Array
    invalid: int
    """How many values `invalid="null"` turned into nulls."""


def _of_one_kind(array: pa.Array) -> list[Values]:
    array = array.cast(pa.float32()) if array.type == pa.float16() else array
    return [Values(table.kind_of(array.type), array)]


@dataclass(frozen=True)
class Converter:
    """How one column is read. Its methods raise `BadValueError`, which tells the row."""

    type: pa.DataType
    null_texts: tuple[str, ...] = ()
    """All of its null markers, each as text."""
    format: str | None = None
    nulls_invalid: bool = False
    text_only: bool = False
    left_to_program: tuple[str, ...] | None = None
    """The markers of its set, which a program finds in text by itself. None outside a set."""

    @classmethod
    def of(cls, declared: Input, null_values: Sequence[str]) -> Self:
        """The converter for an input of a set that has these `null_values`."""
        markers = (*null_values, *map(marker_text, declared.null_values))
        return cls(
            type=declared.arrow_type,
            null_texts=tuple(dict.fromkeys(markers)),
            format=declared.format,
            nulls_invalid=declared.invalid == "null",
            text_only=declared.text_only,
            left_to_program=tuple(null_values),
        )

    @property
    def in_set(self) -> bool:
        return self.left_to_program is not None

    @cached_property
    def element_type(self) -> pa.DataType:
        return arrow_types.element(arrow_types.plain(self.type))

    @cached_property
    def null_elements(self) -> pa.Array:
        """The values of the element type that the markers stand for, such as -1 for "-1.0"."""
        return self._markers_as(self.element_type, self.format)

    @cached_property
    def keeps_declared(self) -> bool:
        """Whether a column that already has the declared type is left as it is."""
        if table.kind_of(self.element_type) in _TEXTS:
            return not self._markers_in_text
        return not len(self.null_elements)

    def from_arrow(self, column: pa.Array, sort: Sorter = _of_one_kind) -> Converted:
        if sort is _of_one_kind and self.keeps_declared and column.type == self.type:
            return Converted(column, 0)
        return self._column(arrays.decoded(column), self.type, sort)

    def from_cells(self, column: Sequence[Any]) -> Converted:
        """Read Python's objects, which may be of several types."""
        return self._column(column, self.type, _of_one_kind)

    def _column(self, column: Column, target: pa.DataType, sort: Sorter) -> Converted:
        if arrow_types.depth(target):
            return self._lists(column, target, sort)
        sorted_values = sort(column) if isinstance(column, pa.Array) else cells.by_kind(column)
        parts = [self.elements(values) for values in sorted_values]
        if not parts:
            return Converted(pa.nulls(len(column), target), 0)
        merged = parts[0].values if len(parts) == 1 else _merged([each.values for each in parts])
        merged = merged if merged.type == target else merged.cast(target)
        return Converted(merged, sum(each.invalid for each in parts))

    def elements(self, values: Values) -> Converted:
        """Read flat values of one kind."""
        stays_text = values.kind in _TEXTS and table.kind_of(self.element_type) in _TEXTS
        markers = self._markers_in_text if stays_text else self.null_texts
        if values.kind in _TEXTS and markers:
            values = Values(values.kind, arrays.without_texts(values.array, markers))
        if self.text_only and values.kind in table.NUMBERS:
            result = pa.nulls(len(values.array), self.element_type)
        else:
            result = table.convert(values, self.element_type, self.format)
        invalid = 0
        if result.null_count > values.array.null_count:
            invalid = self._count_invalid(values, result)
        return Converted(result if stays_text else _without(result, self.null_elements), invalid)

    def _count_invalid(self, values: Values, result: pa.Array) -> int:
        """Count or refuse the values that became null, unless they are NaN or a marker's number."""
        positions = pc.indices_nonzero(pc.and_(result.is_null(), values.array.is_valid()))
        failed = Values(values.kind, values.array.take(positions))
        numbers, not_numbers = arrays.numbers(table.convert(failed, pa.float64()))
        markers, _ = arrays.numbers(self._markers_as(pa.float64(), None))
        is_invalid = not_numbers | ~(np.isnan(numbers) | np.isin(numbers, markers))
        if is_invalid.any() and not self.nulls_invalid:
            first = int(is_invalid.argmax())
            value = refusals.shown(failed, first)
            raise self._refusal(positions[first].as_py(), failed.kind, value, self.element_type)
        return int(is_invalid.sum())

    def _lists(self, column: Column, target: pa.DataType, sort: Sorter) -> Converted:
        if isinstance(column, pa.Array) and arrow_types.depth(column.type):
            lengths, nulls = arrays.numbers(pc.list_value_length(column))
            lengths, flat, invalid = lengths * ~nulls, column.flatten(), 0
        else:
            rows, invalid = self._sequences(column, target)
            lengths = np.array([len(row or ()) for row in rows], np.int64)
            nulls = np.array([row is None for row in rows], bool)
            flat = list(chain.from_iterable(filter(None, rows)))
        offsets = np.append(0, lengths).cumsum()
        try:
            elements = self._column(flat, target.value_type, sort)
        except BadValueError as error:
            row = int(np.searchsorted(offsets, error.row, "right")) - 1
            raise BadValueError(row, error.reason) from None
        if self.in_set and hasattr(
            target, "list_size"
        ):  # A tensor has a null list as an empty one.
            nulls = lengths == 0
        misfits = self._misfits(lengths, nulls, target)
        mask = arrow_numbers(lengths, nulls | misfits).is_null()
        starts = arrow_numbers(offsets).cast(pa.int32())
        result = pa.ListArray.from_arrays(starts, elements.values, mask=mask)
        if misfits.any():  # Arrow would look at the length of a null too.
            result = arrays.decoded(result)
        return Converted(result.cast(target), invalid + elements.invalid + int(misfits.sum()))

    def _sequences(self, column: Column, target: pa.DataType) -> tuple[Sequence[Any], int]:
        """Each cell as a list or None, and how many were invalid."""
        rows = _as_cells(column) if isinstance(column, pa.Array) else list(column)
        absent, invalid = lists.null_types(), 0
        for row, cell in enumerate(rows):
            if cell is None or type(cell) is list:
                continue
            rows[row] = _as_list(cell)
            if rows[row] is None and type(cell) not in absent and not self._is_null_list(cell):
                if not self.nulls_invalid:
                    raise self._refusal(row, Kind.OTHER, quoted(cell), target)
                invalid += 1
        return rows, invalid

    def _is_null_list(self, cell: object) -> bool:
        if isinstance(cell, str) and cell in self.null_texts:
            return True
        with suppress(TypeError, ValueError, OverflowError):
            number = float(cell)  # type: ignore[arg-type]
            return number != number or number in self._markers_as(pa.float64(), None).to_pylist()
        return False

    def _misfits(self, lengths: Array, nulls: Array, target: pa.DataType) -> Array:
        """Which lists do not have the size that the type fixes."""
        misfits: Array = ~nulls & (lengths != getattr(target, "list_size", lengths))
        if misfits.any() and not self.nulls_invalid:
            row = int(misfits.argmax())
            raise self._refusal(row, Kind.OTHER, f"a list of length {lengths[row]}", target)
        return misfits

    @cached_property
    def _markers_in_text(self) -> list[str]:
        return [text for text in self.null_texts if text not in (self.left_to_program or ())]

    def _markers_as(self, target: pa.DataType, format: str | None) -> pa.Array:
        markers = [text for text in self.null_texts if text]
        kind = Kind.TEXT
        if not pa.types.is_temporal(target) and target != pa.uuid():  # So "N" is not also false.
            markers, kind = list(filter(to_numbers.NUMBER.fullmatch, markers)), Kind.NUMERAL
        if not markers:
            return pa.nulls(0, target)
        return table.convert(Values(kind, arrays.texts(markers)), target, format).drop_null()

    def _refusal(self, row: int, kind: Kind, value: str, target: pa.DataType) -> BadValueError:
        if self.text_only and kind in table.NUMBERS:
            return BadValueError(
                row,
                f"{value} is a number, but this input must come as text, since a number cannot "
                "tell 02134 from 2134, or 3.0 from 3. Send it as a string; in pandas, read the "
                "column with dtype=str",
            )
        name, takes = refusals.name_of(target), refusals.takes(target, self.format)
        remedy = refusals.remedy(kind, value, target, in_set=self.in_set)
        return BadValueError(
            row, f"{value} cannot be read as {name}, which takes {takes}; {remedy}"
        )


def _as_cells(column: pa.Array) -> list[Any]:
    """Only text and numbers can stand for a list or its null. Python cannot hold every time."""
    if table.kind_of(column.type) in (Kind.TEXT, *table.NUMBERS):
        return list(column.to_pylist())
    return [column.type if is_valid else None for is_valid in column.is_valid().to_pylist()]


def _as_list(cell: object) -> list[Any] | None:
    if lists.is_sequence(cell):
        return list(cell)  # type: ignore[call-overload,no-any-return]
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return list(cells.parse_json(cell))
    return None


def _without(values: pa.Array, markers: pa.Array) -> pa.Array:
    if not len(markers):
        return values
    if isinstance(values, pa.ExtensionArray):
        return _without(values.storage, markers.storage).cast(values.type)
    if pa.types.is_floating(values.type):  # Arrow would tell 0.0 from -0.0.
        floats, nulls = arrays.numbers(values)
        return arrow_numbers(floats, nulls | np.isin(floats, arrays.numbers(markers)[0]))
    return arrays.only(values, pc.invert(pc.is_in(values, markers)))


def _merged(parts: Sequence[pa.Array]) -> pa.Array:
    """One array of several, of which at most one has a value in each row."""
    if isinstance(parts[0], pa.ExtensionArray):
        return _merged([each.storage for each in parts]).cast(parts[0].type)
    return pc.coalesce(*parts)
