"""The table of conversions: what a value of each kind is worth as each other kind.

A conversion takes a flat array and the type to give. It gives null for a value that it cannot
read. A pair that the table lacks has no value that can be read.
"""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.data import objects
from tensorops.features.conversion import arrays, to_numbers, to_times

Conversion: TypeAlias = Callable[[pa.Array, pa.DataType], pa.Array]


class Kind(Enum):
    BOOLEAN = auto()
    INTEGER = auto()
    FLOAT = auto()
    DECIMAL = auto()
    NUMERAL = auto()
    """A number that is held as its text, so that it has all its digits, as in JSON."""
    TEXT = auto()
    BYTES = auto()
    UUID = auto()
    MOMENT = auto()
    """A date or a timestamp."""
    ISO_MOMENT = auto()
    """One of Python's dates or times, held as ISO 8601 text."""
    TIME_OF_DAY = auto()
    DURATION = auto()
    OTHER = auto()
    """A list, an object or anything else that is no single value."""


class Values(NamedTuple):
    """Those of a column's values that are of one kind. The array is null where the others are."""

    kind: Kind
    array: pa.Array


NUMBERS = (Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL, Kind.NUMERAL)

_KINDS = {
    pa.types.is_boolean: Kind.BOOLEAN,
    pa.types.is_integer: Kind.INTEGER,
    pa.types.is_floating: Kind.FLOAT,
    pa.types.is_decimal: Kind.DECIMAL,
    pa.types.is_string: Kind.TEXT,
    pa.types.is_binary: Kind.BYTES,
    pa.uuid().equals: Kind.UUID,
    pa.types.is_date: Kind.MOMENT,
    pa.types.is_timestamp: Kind.MOMENT,
    pa.types.is_time: Kind.TIME_OF_DAY,
    pa.types.is_duration: Kind.DURATION,
}


@lru_cache(maxsize=256)
def kind_of(plain_type: pa.DataType) -> Kind:
    return next((kind for is_kind, kind in _KINDS.items() if is_kind(plain_type)), Kind.OTHER)


def convert(values: Values, target: pa.DataType, format: str | None = None) -> pa.Array:
    """The values as the target type, with a null for each one that cannot be read as that."""
    kind, array = values
    if array.type == target and kind == kind_of(target):
        return array
    if format and kind in (Kind.TEXT, Kind.BYTES, *NUMBERS):
        return to_times.with_format(_spelling(values, format), target, format)
    conversion = _CONVERSIONS.get((kind, kind_of(target)))
    if conversion is None or array.null_count == len(array):
        return pa.nulls(len(array), target)
    return conversion(array, target)


def can_convert(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether any value of the one type can be read as the other."""
    return (kind_of(source), kind_of(target)) in _CONVERSIONS


def _spelling(values: Values, format: str) -> pa.Array:
    """The text that a format reads. Only a count since 1970 may have a fraction."""
    if format in to_times.EPOCH_UNITS and values.kind in NUMBERS and values.array.type != "float32":
        return values.array.cast(pa.string())
    return convert(values, pa.string())


def _cast(values: pa.Array, target: pa.DataType) -> pa.Array:
    return values.cast(target)


def _through(middle: pa.DataType, first: Conversion) -> Conversion:
    """The conversion that goes to `middle` with `first`, and by the table from there."""
    return lambda values, target: convert(Values(kind_of(middle), first(values, middle)), target)


def _numeral_to_text(numerals: pa.Array, target: pa.DataType) -> pa.Array:
    if not pc.ascii_is_decimal(numerals).false_count:
        return numerals
    return arrays.map_distinct(numerals, lambda each: str(to_numbers.read_integer(each)), target)


def _decimal_to_text(values: pa.Array, target: pa.DataType) -> pa.Array:
    return to_numbers.decimal_to_digits(values)


def _bytes_to_text(values: pa.Array, target: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return values.cast(target)
    return arrays.map_distinct(values, bytes.decode, target)


def _bytes_to_uuid(values: pa.Array, target: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return values.cast(target.storage_type).cast(target)
    whole = arrays.map_distinct(values, lambda b: b if len(b) == 16 else None, target.storage_type)
    return whole.cast(target)


def _text_to_uuid(text: pa.Array, target: pa.DataType) -> pa.Array:
    found = arrays.map_distinct(text, lambda t: objects.uuid_bytes(t.strip()), target.storage_type)
    return found.cast(target)


_number_as_text = _through(pa.string(), _cast)
_bytes_as_text = _through(pa.string(), _bytes_to_text)
_boolean_as_integer = _through(pa.uint8(), _cast)
_float_as_integer = _through(pa.int64(), to_numbers.float_to_integer)

_CONVERSIONS: dict[tuple[Kind, Kind], Conversion] = {
    (Kind.BOOLEAN, Kind.INTEGER): _cast,
    (Kind.BOOLEAN, Kind.FLOAT): _boolean_as_integer,
    (Kind.BOOLEAN, Kind.DECIMAL): _boolean_as_integer,

    (Kind.INTEGER, Kind.BOOLEAN): _number_as_text,
    (Kind.INTEGER, Kind.INTEGER): to_numbers.integer_to_integer,
    (Kind.INTEGER, Kind.FLOAT): to_numbers.number_to_float,
    (Kind.INTEGER, Kind.DECIMAL): _number_as_text,
    (Kind.INTEGER, Kind.TEXT): _cast,
    (Kind.INTEGER, Kind.BYTES): _number_as_text,

    (Kind.FLOAT, Kind.BOOLEAN): _float_as_integer,
    (Kind.FLOAT, Kind.INTEGER): to_numbers.float_to_integer,
    (Kind.FLOAT, Kind.FLOAT): to_numbers.number_to_float,
    (Kind.FLOAT, Kind.DECIMAL): to_numbers.float_to_decimal,
    (Kind.FLOAT, Kind.TEXT): _float_as_integer,
    (Kind.FLOAT, Kind.BYTES): _float_as_integer,

    (Kind.DECIMAL, Kind.BOOLEAN): _number_as_text,
    (Kind.DECIMAL, Kind.INTEGER): to_numbers.decimal_to_integer,
    (Kind.DECIMAL, Kind.FLOAT): _number_as_text,  # Arrow's own cast would round twice.
    (Kind.DECIMAL, Kind.DECIMAL): _number_as_text,
    (Kind.DECIMAL, Kind.TEXT): _decimal_to_text,
    (Kind.DECIMAL, Kind.BYTES): _through(pa.string(), _decimal_to_text),

    (Kind.NUMERAL, Kind.BOOLEAN): to_numbers.text_to_boolean,
    (Kind.NUMERAL, Kind.INTEGER): to_numbers.text_to_integer,
    (Kind.NUMERAL, Kind.FLOAT): to_numbers.text_to_float,
    (Kind.NUMERAL, Kind.DECIMAL): to_numbers.text_to_decimal,
    (Kind.NUMERAL, Kind.TEXT): _numeral_to_text,
    (Kind.NUMERAL, Kind.BYTES): _through(pa.string(), _numeral_to_text),

    (Kind.TEXT, Kind.BOOLEAN): to_numbers.text_to_boolean,
    (Kind.TEXT, Kind.INTEGER): to_numbers.text_to_integer,
    (Kind.TEXT, Kind.FLOAT): to_numbers.text_to_float,
    (Kind.TEXT, Kind.DECIMAL): to_numbers.text_to_decimal,
    (Kind.TEXT, Kind.BYTES): _cast,
    (Kind.TEXT, Kind.UUID): _text_to_uuid,
    (Kind.TEXT, Kind.MOMENT): to_times.text_to_moment,
    (Kind.TEXT, Kind.TIME_OF_DAY): to_times.text_to_time_of_day,
    (Kind.TEXT, Kind.DURATION): to_times.text_to_duration,

    (Kind.BYTES, Kind.BOOLEAN): _bytes_as_text,
    (Kind.BYTES, Kind.INTEGER): _bytes_as_text,
    (Kind.BYTES, Kind.FLOAT): _bytes_as_text,
    (Kind.BYTES, Kind.DECIMAL): _bytes_as_text,
    (Kind.BYTES, Kind.TEXT): _bytes_to_text,
    (Kind.BYTES, Kind.UUID): _bytes_to_uuid,
    (Kind.BYTES, Kind.MOMENT): _bytes_as_text,
    (Kind.BYTES, Kind.DURATION): _bytes_as_text,

    (Kind.MOMENT, Kind.MOMENT): to_times.moment_to_moment,
    (Kind.ISO_MOMENT, Kind.MOMENT): to_times.text_to_moment,
    (Kind.TIME_OF_DAY, Kind.TIME_OF_DAY): to_times.to_other_unit,
    (Kind.DURATION, Kind.DURATION): to_times.to_other_unit,
    (Kind.OTHER, Kind.OTHER): _cast,  # A struct in a Delta table, whose log types its fields.
}  # fmt: skip
