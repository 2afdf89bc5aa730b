"""Python's objects, as JSON or a caller gives them, as a column of a declared type."""

import datetime
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from itertools import accumulate, chain
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core import lists
from tensorops.core.conversion import arrow_types, declared
from tensorops.core.errors import InvalidArgumentError

_NONE = type(None)
_NATURAL = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}
_NATURAL |= {bytes: pa.binary(), datetime.timedelta: pa.duration("us")}
_FLOATS = (pa.float32(), pa.float64())


def converted(cells: Sequence[Any], kind: pa.DataType, null_values: Sequence[str]) -> pa.Array:
    return declared.located(partial(convert, kind=kind, null_values=null_values), cells, kind)


def convert(cells: Sequence[Any], kind: pa.DataType, null_values: Sequence[str]) -> pa.Array:
    """`pa.array` is given only cells of the type that it is told, or it would change them."""
    types = set(map(type, cells)) - {_NONE}
    if arrow_types.depth(kind):
        return _lists(cells, types, kind, null_values)
    if not types <= _NATURAL.keys():
        absent = lists.null_types()
        cells = [None if type(cell) in absent else _plain(cell, kind) for cell in cells]
        types = set(map(type, cells)) - {_NONE}
    if types <= {int, float} and kind in _FLOATS:  # JSON's writers leave the .0 off a whole one.
        wide = np.array(cells, np.float64)
        return declared.floats(wide, np.isnan(wide), kind)
    if len(types) == 1:
        return _of_one_type(cells, types.pop(), kind, null_values)
    parts = [
        _of_one_type(
            [cell if type(cell) is own else None for cell in cells], own, kind, null_values
        )
        for own in types
    ]
    return pc.coalesce(*parts) if parts else pa.nulls(len(cells), kind)


def _of_one_type(
    cells: Sequence[Any], own: type, kind: pa.DataType, null_values: Sequence[str]
) -> pa.Array:
    try:
        is_whole = own is int and pa.types.is_integer(kind)  # It refuses one that is out of range.
        values = pa.array(cells, kind if is_whole else _NATURAL[own])
    except OverflowError:  # An integer past int64, which its digits can stand for.
        if own is not int:
            raise
        values = pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
    return declared.elements(values, kind, null_values)


def _plain(cell: Any, kind: pa.DataType) -> object:
    """As one of the natural types. A time becomes the text that JSON would have."""
    if isinstance(cell, np.datetime64 | datetime.date):
        if kind in (pa.string(), pa.binary()):
            raise InvalidArgumentError("a time has more than one text")
        if isinstance(cell, datetime.date):
            return cell.isoformat()
        return None if np.isnat(cell) else str(cell)
    if isinstance(cell, np.floating) and cell.itemsize < 8 and not pa.types.is_floating(kind):
        declared.elements(
            pa.array([float(cell)], pa.float32()), kind, ()
        )  # Has it kept its digits?
    if isinstance(cell, np.generic) and not isinstance(cell, np.timedelta64):
        cell = cell.item()
    if isinstance(cell, Decimal):
        if cell.is_finite() and cell == int(cell):
            return int(cell)
        return str(cell) if pa.types.is_decimal(kind) else float(cell)
    if isinstance(cell, UUID) and kind == pa.uuid():
        return cell.bytes
    if isinstance(cell, int) and pa.types.is_floating(kind) and type(cell) is not bool:
        return float(cell)  # JSON's -0 keeps its sign.
    if isinstance(cell, datetime.timedelta) and not getattr(cell, "nanoseconds", 0):
        return datetime.timedelta(cell.days, cell.seconds, cell.microseconds)
    for own in (bool, int, float, str, bytes):
        if isinstance(cell, own):
            return str.__str__(cell) if own is str else own(cell)  # type: ignore[arg-type]
    raise InvalidArgumentError("it is no single value")


def _lists(
    cells: Sequence[Any], types: set[type], kind: pa.DataType, null_values: Sequence[str]
) -> pa.Array:
    if not types <= {list}:
        cells = [_sequence(cell, null_values) for cell in cells]
    if isinstance(kind, pa.FixedSizeListType):
        cells = [[None] * kind.list_size if cell is None else cell for cell in cells]
    values = convert(list(chain.from_iterable(filter(None, cells))), kind.value_type, null_values)
    ends = accumulate([len(cell or ()) for cell in cells], initial=0)
    return pa.ListArray.from_arrays(pa.array(list(ends), pa.int32()), values).cast(kind)


def _sequence(cell: Any, null_values: Sequence[str]) -> list[Any] | None:
    if lists.is_sequence(cell):
        return list(cell)
    is_marker = isinstance(cell, str) and cell in null_values
    if is_marker or type(cell) in lists.null_types() or (isinstance(cell, float) and cell != cell):
        return None
    raise InvalidArgumentError("it is no list")
