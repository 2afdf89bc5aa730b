"""Python's objects, as JSON or a caller gives them, sorted into Arrow arrays by their kinds."""

import datetime
import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from tensorops.data import lists
from tensorops.errors import quoted
from tensorops.features.conversion.table import Kind, Values
from tensorops.wire.codecs.json import without_repeats

_NONE = type(None)


class Numeral(str):
    """The text of a number. A float would lose digits, and an integer the sign of -0."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class _IsoMoment(str):
    __slots__ = ()


class _Other(str):
    """How a message shows a cell that is no single value."""

    __slots__ = ()


_ARRAYS = {
    bool: (Kind.BOOLEAN, pa.bool_()),
    int: (Kind.INTEGER, pa.int64()),
    float: (Kind.FLOAT, pa.float64()),
    np.float32: (Kind.FLOAT, pa.float32()),
    Numeral: (Kind.NUMERAL, pa.string()),
    str: (Kind.TEXT, pa.string()),
    bytes: (Kind.BYTES, pa.binary()),
    UUID: (Kind.UUID, pa.uuid()),
    _IsoMoment: (Kind.ISO_MOMENT, pa.string()),
    datetime.timedelta: (Kind.DURATION, pa.duration("us")),
    _Other: (Kind.OTHER, pa.string()),
}

parse_json = json.JSONDecoder(
    parse_int=Numeral,
    parse_float=Numeral,
    parse_constant=Numeral,
    object_pairs_hook=without_repeats,
).decode
"""Read the text of a JSON value as a cell in which each number is a `Numeral`."""


def by_kind(cells: Sequence[Any]) -> list[Values]:
    """`pa.array` is given only cells of the type that it is told, or it would change them."""
    try:
        return _arrays(cells)
    except (KeyError, OverflowError, UnicodeError):
        return _arrays(list(_plain_cells(cells)))


def _plain_cells(cells: Sequence[Any]) -> Iterator[object]:
    """A refusal shows only the first cell that is no value, so the others share its text."""
    absent, first_other = lists.null_types(), None
    for cell in cells:
        plain = None if type(cell) in absent else _plain(cell)
        if type(plain) is _Other:
            plain = first_other = first_other or plain
        yield plain


def _arrays(cells: Sequence[Any]) -> list[Values]:
    types, found = set(map(type, cells)) - {_NONE}, []
    for python_type in types:
        kind, arrow_type = _ARRAYS[python_type]
        alike = cells if len(types) == 1 else [c if type(c) is python_type else None for c in cells]
        if python_type is UUID:
            alike = [getattr(cell, "bytes", None) for cell in alike]
        found.append(Values(kind, pa.array(alike, arrow_type)))
        del alike  # Or two such lists would be in memory at once.
    return found


def _plain(cell: Any) -> object:
    """The same value as one of the types that Arrow can take."""
    if isinstance(cell, np.datetime64):
        return None if np.isnat(cell) else _IsoMoment(cell)
    if isinstance(cell, np.float16 | np.float32):  # It has fewer digits to lose than a float.
        return np.float32(cell)
    if isinstance(cell, np.generic) and not isinstance(cell, np.timedelta64):
        cell = cell.item()
    if isinstance(cell, bool | Numeral | UUID):
        return cell
    if isinstance(cell, int) and type(cell) is not int and str(float(cell)) == "-0.0":
        return Numeral("-0")
    if isinstance(cell, int):
        return int(cell) if abs(cell) < 2**63 else Numeral(Decimal(cell))
    if isinstance(cell, Decimal):
        is_whole = cell.is_finite() and cell == cell.to_integral_value()
        return Numeral(f"{cell.to_integral_value():f}" if is_whole else cell)
    if isinstance(cell, float):
        return float(cell)
    if isinstance(cell, bytes):
        return bytes(cell)
    if isinstance(cell, str) and cell.encode(errors="replace").decode() == cell:
        return str.__str__(cell)
    if isinstance(cell, datetime.date):
        return _IsoMoment(cell.isoformat())
    if isinstance(cell, datetime.timedelta) and _fits_microseconds(cell):
        return datetime.timedelta(cell.days, cell.seconds, cell.microseconds)
    return _Other(quoted(cell))


def _fits_microseconds(span: datetime.timedelta) -> bool:
    return not getattr(span, "nanoseconds", 0) and abs(span) // span.resolution < 2**63
