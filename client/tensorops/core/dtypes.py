"""The element types, by the names that they have on the wire."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tensorops.core.errors import InvalidTypeError, quoted

Array: TypeAlias = NDArray[Any]
Bytes: TypeAlias = NDArray[np.uint8]

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
REAL = ("bool", *INTEGERS, *FLOATS)
NUMERIC = (*REAL, *COMPLEX)
STRING = "string"
ALL = (*NUMERIC, STRING)

NUMPY: dict[str, np.dtype[Any]] = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in NUMERIC
}
_NAMES = {dtype: name for name, dtype in NUMPY.items()}


def checked(name: object) -> str:
    """`name`, if it is the name of a dtype."""
    if not isinstance(name, str) or name not in ALL:
        raise InvalidTypeError(f"dtype={quoted(name)} is not one of {', '.join(ALL)}")
    return name


def name_of(dtype: np.dtype[Any]) -> str:
    """The name of a numeric NumPy dtype in either byte order."""
    name = _NAMES.get(dtype) or _NAMES.get(dtype.newbyteorder())
    if name is None:
        raise InvalidTypeError(f"dtype {quoted(str(dtype))} is not one of {', '.join(ALL)}")
    return name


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
