"""The element types, by the names that they have on the wire."""

import re
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tensorops.errors import InvalidTypeError, quoted

Array: TypeAlias = NDArray[Any]
Bytes: TypeAlias = NDArray[np.uint8]

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
REAL = ("bool", *INTEGERS, *FLOATS)
NUMERIC = (*REAL, *COMPLEX)
STRING, BYTES, UUID, DATE = "string", "bytes", "uuid", "date"
PLAIN = (*NUMERIC, STRING, BYTES, UUID, DATE)
"""The dtypes whose name is just their kind."""

# Kinds that take parameters: timestamp[us], timestamp[us,UTC], duration[s], decimal[10,2].
TIMESTAMP, DURATION, DECIMAL = "timestamp", "duration", "decimal"
TEMPORAL = (DATE, TIMESTAMP, DURATION)
UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")
NARROW_DIGITS, MAX_DIGITS = 18, 76

_UNIT = "|".join(UNITS)
_TIME = re.compile(rf"(timestamp|duration)\[({_UNIT})(?:, ?([A-Za-z0-9_/:+-]{{1,64}}))?\]")
_DECIMAL = re.compile(r"decimal\[([1-9][0-9]?), ?(0|-?[1-9][0-9]?)\]")
PATTERN = rf"^({'|'.join(PLAIN)}|{_TIME.pattern}|{_DECIMAL.pattern})$"
"""What a dtype's name looks like."""
_KNOWN = ", ".join(
    (*PLAIN, "timestamp[unit]", "timestamp[unit,zone]", "duration[unit]", "decimal[digits,scale]")
)

NUMPY: dict[str, np.dtype[Any]] = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in NUMERIC
}
_NAMES = {dtype: name for name, dtype in NUMPY.items()}


class Described(NamedTuple):
    """A dtype's name, taken apart."""

    kind: str
    unit: str = ""
    """As NumPy spells it. A date's is "D"."""
    zone: str | None = None
    precision: int = 0
    scale: int = 0

    @property
    def name(self) -> str:
        if self.kind == DECIMAL:
            return f"decimal[{self.precision},{self.scale}]"
        if self.kind in (TIMESTAMP, DURATION):
            return f"{self.kind}[{self.unit}{f',{self.zone}' if self.zone else ''}]"
        return self.kind


@lru_cache(maxsize=1024)
def describe(name: str) -> Described:
    if name in (DATE, "timestamp[D]"):
        return Described(DATE, "D")
    if name in PLAIN:
        return Described(name)
    time, decimal = _TIME.fullmatch(name), _DECIMAL.fullmatch(name)
    if time and (not time[3] or (time[1] == TIMESTAMP and time[2].endswith("s"))):
        return Described(time[1], time[2], time[3])
    if decimal and int(decimal[1]) <= MAX_DIGITS:
        return Described(DECIMAL, precision=int(decimal[1]), scale=int(decimal[2]))
    raise InvalidTypeError(f"dtype={quoted(name)} is not one of {_KNOWN}")


def checked(name: object) -> str:
    """The one spelling of `name`, if it is the name of a dtype."""
    if not isinstance(name, str):
        raise InvalidTypeError(f"dtype={quoted(name)} is not one of {_KNOWN}")
    return describe(name).name


def kind(name: str) -> str:
    """The name without its parameters."""
    return name.partition("[")[0]


@lru_cache(maxsize=1024)
def is_strings(name: str) -> bool:
    """Whether the data is `Strings`. A wide decimal: its shortest big-endian two's complement."""
    return name in (STRING, BYTES, UUID) or describe(name).precision > NARROW_DIGITS


def storage(name: str) -> str:
    """The numeric dtype of the array that holds the data, where that is not `Strings`.

    A date, a timestamp or a duration is a count of its unit, and a decimal is unscaled.
    """
    return name if name in NUMPY else "int64"


def width(name: str) -> int:
    """The bytes of an element or, for `Strings`, of its offset."""
    return NUMPY[name].itemsize if name in NUMPY else 8


def name_of(dtype: np.dtype[Any]) -> str:
    """The name of a NumPy dtype of numbers or times, in either byte order."""
    if name := _NAMES.get(dtype):
        return name
    if dtype.kind in "mM":
        unit, count = np.datetime_data(dtype)
        if unit not in UNITS or count != 1:
            raise InvalidTypeError(
                f"dtype {quoted(str(dtype))} must have one of the units {', '.join(UNITS)}"
            )
        return checked(f"{TIMESTAMP if dtype.kind == 'M' else DURATION}[{unit}]")
    if name := _NAMES.get(dtype.newbyteorder()):
        return name
    raise InvalidTypeError(
        f"dtype {quoted(str(dtype))} is not one of {', '.join(NUMERIC)}, "
        "nor one of strings, datetime64 or timedelta64"
    )


def time_dtype(name: str) -> np.dtype[Any]:
    """The `datetime64` or `timedelta64` as which a temporal dtype's counts can be viewed."""
    described = describe(name)
    return np.dtype(f"{'m' if described.kind == DURATION else 'M'}8[{described.unit}]")


def bits(array: Array) -> Array:
    """The same memory as unsigned integers of the elements' width (up to 8 bytes)."""
    return array.view(f"u{array.itemsize}")


def parts(array: Array) -> Array:
    """A complex array as a real one with a last axis of (real, imaginary)."""
    return array[..., None].view(array.real.dtype)


def from_parts(array: Array, dtype: str) -> Array:
    """The reverse of `parts`."""
    part = f"float{NUMPY[dtype].itemsize * 4}"
    if array.shape[-1:] != (2,) or array.dtype != part:
        raise InvalidTypeError(f"{dtype} travels as pairs of {part}: [real, imaginary]")
    return array.view(NUMPY[dtype])[..., 0]
