"""Nested lists, from JSON or from Python, as tensors: without losing a digit."""

import math
import re
import sys
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from itertools import chain
from types import UnionType
from typing import Any
from uuid import UUID

import numpy as np

from tensorops.data import dtypes, objects, times
from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops.data.tensor import Lod, NullForm, Shape, Tensor, check_levels, check_shape
from tensorops.errors import InvalidArgumentError, InvalidTypeError

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_DECIMAL = re.compile(r"[+-]?[0-9]{1,30}")
_NESTED = {list, tuple, range}
_UNEVEN = (
    "the lists at depth {} differ in length; "
    "give sequences as flat values with a lod, or in Python as Ragged.from_lists(lists)"
)
# A tensor holds one family. bool and timedelta64 come first, being integers too.
_FAMILIES: dict[str, tuple[type, ...]] = {
    "a boolean": (bool,),
    "a duration": (timedelta, np.timedelta64),
    "a number": (int, float, complex),
    "a string": (str,),
    "bytes": (bytes, bytearray),
    "a UUID": (UUID,),
    "a date or time": (date, np.datetime64),
}
_READABLE = tuple(chain.from_iterable(_FAMILIES.values()))
_DTYPES = {
    "a boolean": "bool",
    "a string": dtypes.STRING,
    "bytes": dtypes.BYTES,
    "a UUID": dtypes.UUID,
}


def to_tensor(nested: object, dtype: str | None = None, *, json: bool = False) -> Tensor:
    """Read nested lists as `dtype`, or by the rule for untyped input.

    With `json`, the names of non-finite floats count as floats where they stand among numbers.
    """
    leaves, shape, kinds = _flatten(nested)
    absent = kinds & null_types()
    if not absent:
        return _from_leaves(leaves, shape, kinds, dtype, json)
    nulls = np.fromiter((type(leaf) in absent for leaf in leaves), bool, len(leaves))
    leaves = [None if type(leaf) in absent else leaf for leaf in leaves]
    tensor = _from_leaves(leaves, shape, kinds - absent, dtype, json, has_nulls=True)
    if tensor.shape != shape:
        raise InvalidArgumentError(_UNEVEN.format(len(shape)))
    form: NullForm = "masked" if type(np.ma.masked) in absent else "literal"
    return tensor.with_nulls(nulls.reshape(shape), form)


def is_sequence(cell: object) -> bool:
    return isinstance(cell, list | tuple | range) or (
        isinstance(cell, np.ndarray) and cell.ndim > 0
    )


def null_types() -> set[type]:
    """pandas' own can only occur where it has been imported."""
    pandas = sys.modules.get("pandas")
    others = (pandas.NA, pandas.NaT) if pandas else ()
    return {type(null) for null in (None, np.ma.masked, *others)}


def _from_leaves(
    leaves: list[Any],
    shape: Shape,
    kinds: set[type],
    dtype: str | None,
    json: bool,
    has_nulls: bool = False,
) -> Tensor:
    """A null is None among the leaves, and is not among their `kinds`."""
    if any(issubclass(kind, np.generic | np.ndarray) for kind in kinds):
        return _from_numpy_leaves(leaves, shape, dtype)
    for kind in kinds:
        if not issubclass(kind, _READABLE):
            position = _first(leaves, lambda leaf: type(leaf) is kind)  # noqa: B023
            raise InvalidTypeError(f"element {position} is a {kind.__name__}, {_advice(kind)}")
    name = dtype or _infer(leaves, kinds, json)
    if name == dtypes.STRING:
        _require(leaves, kinds, str, name)
        return Tensor(Strings.from_text(_filled(leaves, "", has_nulls), shape), name)
    if name not in dtypes.NUMPY:
        return objects.to_tensor(leaves, kinds, name).reshape(shape)
    _require(leaves, kinds, int | float | complex | str, name)
    leaves = _filled(leaves, 0, has_nulls)
    array = _numbers(leaves, kinds, name)
    if (
        dtype is None
        and name not in dtypes.INTEGERS
        and any(issubclass(k, int) for k in kinds - {bool})
    ):
        _check_digits_kept(leaves, array)
    return Tensor(array.reshape(shape), name)


def _filled(leaves: list[Any], blank: object, has_nulls: bool) -> list[Any]:
    return [blank if leaf is None else leaf for leaf in leaves] if has_nulls else leaves


def _advice(kind: type) -> str:
    if issubclass(kind, Decimal):  # A hash depends on both, so they cannot come from the values.
        return (
            "which has no fixed precision and scale; use pyarrow.array(x, pyarrow.decimal128(p, s))"
        )
    return "not a number, a string, bytes, a UUID, a date, a datetime or a timedelta"


def to_lod(levels: object) -> Lod:
    """Read a `lod` as its levels. `Tensor.with_lod` checks them."""
    levels = list(levels) if isinstance(levels, np.ndarray) and levels.ndim else levels
    if not isinstance(levels, list | tuple) or not all(
        isinstance(level, list | tuple | range | np.ndarray) for level in levels
    ):
        raise InvalidTypeError("lod must be a list of levels of lengths, such as [[2, 6]]")
    check_levels(len(levels))
    try:
        return tuple(level if type(level) is np.ndarray else _lengths(level) for level in levels)
    except (InvalidArgumentError, InvalidTypeError) as error:
        raise error.within("lod") from None


def from_array(array: Array) -> Tensor:
    """Any of NumPy's own arrays: masked, of objects, or of strings that can be missing."""
    if isinstance(array, np.ma.MaskedArray):
        mask, data = np.ma.getmaskarray(array), np.asarray(array.data)
        if data.dtype.kind in "OSUT":  # What is masked must not decide the dtype.
            data = data.copy()
            data[mask] = None if data.dtype.kind == "O" else ""
        tensor = from_array(data)
        if tensor.shape != mask.shape:
            raise InvalidTypeError("a masked array must not hold lists or arrays")
        return tensor.with_nulls(mask, "masked")
    array = np.asarray(array)
    if array.dtype.kind == "O":
        return (
            to_tensor(array.tolist()) if array.size else Tensor.from_numpy(array.astype(np.int64))
        )
    if not isinstance(getattr(array.dtype, "na_object", ""), str):
        items = array.reshape(-1).tolist()
        nulls = np.array([type(item) is not str for item in items], bool).reshape(array.shape)
        strings = Strings.from_text(
            [each if type(each) is str else "" for each in items], nulls.shape
        )
        return Tensor(strings, dtypes.STRING).with_nulls(nulls)
    return Tensor.from_numpy(array)


def _lengths(level: Sequence[object]) -> Array:
    tensor = from_array(level) if isinstance(level, np.ndarray) else to_tensor(level)
    if tensor.nulls is not None or tensor.dtype not in dtypes.NUMPY:
        found = "nulls" if tensor.nulls is not None else f"{tensor.dtype.removesuffix('s')}s"
        raise InvalidTypeError(f"lengths must be integers, not {found}")
    return np.asarray(tensor.data)


def _flatten(nested: object) -> tuple[list[Any], Shape, set[type]]:
    items: list[Any] = [nested]
    shape: Shape = ()
    while (kinds := set(map(type, items))) & _NESTED:
        lengths = set(map(len, items)) if kinds <= _NESTED else set()
        if len(lengths) != 1:
            raise InvalidArgumentError(_UNEVEN.format(len(shape)))
        shape = check_shape((*shape, lengths.pop()))
        items = list(chain.from_iterable(items))
    return items, shape, kinds


def _from_numpy_leaves(leaves: list[Any], shape: Shape, dtype: str | None) -> Tensor:
    """NumPy's scalars and rows keep their dtype if they agree on one: width changes a hash."""
    present = [leaf for leaf in leaves if leaf is not None]
    found = {
        leaf.dtype if isinstance(leaf, np.generic | np.ndarray) else np.dtype(object)
        for leaf in present
    }
    if any(kind.kind in "mM" for kind in found) and len(found) > 1:
        if not all(isinstance(leaf, times.OBJECTS) for leaf in present):
            raise InvalidTypeError("the elements mix times with other units or other values")
        name = _infer(leaves, set(map(type, present)), False)
        return objects.to_tensor(leaves, set(), name).reshape(shape)
    for kind in found:
        if kind.kind not in "OSUT":
            dtypes.name_of(kind)
    rows = {leaf.shape if isinstance(leaf, np.ndarray) else () for leaf in present}
    if len(rows) != 1:
        raise InvalidArgumentError(
            "the arrays differ in shape; give sequences as Ragged.from_lists(arrays)"
        )
    if dtype is None and len(found) == 1 and found.pop().kind not in "OS":
        filled = _filled(leaves, present[0], len(present) < len(leaves))
        masked = any(isinstance(leaf, np.ma.MaskedArray) for leaf in present)
        stacked = np.ma.stack(filled) if masked else np.array(filled)
        return from_array(stacked.reshape(shape + rows.pop()))
    plain = np.empty(len(leaves), object)
    for position, leaf in enumerate(leaves):
        plain[position] = leaf.tolist() if isinstance(leaf, np.generic | np.ndarray) else leaf
    tensor = to_tensor(plain.reshape(shape).tolist(), dtype)
    if tensor.dtype == dtypes.BYTES and dtype is None and tensor.data.is_utf8():
        from_numpy = all(isinstance(leaf, np.generic | np.ndarray) for leaf in present)
        return tensor.with_data(tensor.data, dtypes.STRING) if from_numpy else tensor
    return tensor


def _family(kind: type) -> str:
    return next(name for name, members in _FAMILIES.items() if issubclass(kind, members))


def _infer(leaves: list[Any], kinds: set[type], json: bool) -> str:
    families = set(map(_family, kinds))
    named = json and families == {"a number", "a string"}
    if len(families) > 1 and not (named and {v for v in leaves if type(v) is str} <= {*NON_FINITE}):
        _refuse_mix(leaves, named)
    if len(families) == 1 and (name := _DTYPES.get(*families)):
        return name
    if families & {"a date or time", "a duration"}:
        return times.dtype_of(leaf for leaf in leaves if leaf is not None)
    if any(issubclass(kind, complex) for kind in kinds):
        return "complex128"
    if named or any(issubclass(kind, float) for kind in kinds):
        return "float64"
    return "uint64" if max(filter(None, leaves), default=0) >= 2**63 else "int64"


def _refuse_mix(leaves: list[Any], named: bool) -> None:
    first = None
    for position, leaf in enumerate(leaves):
        if leaf is not None:
            family = "a number" if named and leaf in NON_FINITE else _family(type(leaf))
            first = first or (position, family)
            if family != first[1]:
                raise InvalidTypeError(
                    f"element {position} is {family}, but element {first[0]} is {first[1]}; "
                    "a tensor cannot mix them"
                )


def _numbers(leaves: list[Any], kinds: set[type], dtype: str) -> Array:
    if dtype == "bool":
        if kinds - {bool}:
            _refuse(leaves, lambda leaf: leaf not in (0, 1), "is not true, false, 0 or 1")
        return np.array(leaves, bool)
    if bool in kinds:
        position = _first(leaves, lambda leaf: type(leaf) is bool)
        raise InvalidTypeError(f"element {position} is a boolean, which {dtype} does not hold")
    if dtype in dtypes.INTEGERS:
        return _integers(leaves if kinds <= {int} else _each(leaves, _integer, dtype), dtype)
    return _floats(_each(leaves, _float, dtype) if str in kinds else leaves, dtype)


def _integers(leaves: list[int], dtype: str) -> Array:
    try:
        return np.array(leaves, dtype)
    except OverflowError:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        _refuse(leaves, lambda leaf: not low <= leaf <= high, f"is out of range for {dtype}")
        raise


def _floats(leaves: list[Any], dtype: str) -> Array:
    try:
        wide = np.array(leaves, np.complex128 if dtype in dtypes.COMPLEX else np.float64)
    except OverflowError:
        raise InvalidArgumentError(f"an integer is out of range for {dtype}") from None
    array = rounded(wide, dtype)
    with np.errstate(all="ignore"):
        overflowed = np.isinf(array) & np.isfinite(wide)
    if overflowed.any():
        raise InvalidArgumentError(f"element {overflowed.argmax()} is out of range for {dtype}")
    return array


def rounded(wide: Array, dtype: str) -> Array:
    """Once, to the nearest. What is too large becomes an infinity."""
    with np.errstate(all="ignore"):
        near = _rounded_to_odd(wide) if dtype == "bfloat16" else wide
        return near.astype(dtypes.NUMPY[dtype], copy=False)


def _rounded_to_odd(wide: Array) -> Array:
    """As float32, through which ml_dtypes converts, such that rounding again rounds but once."""
    near = wide.astype(np.float32)
    inexact = np.isfinite(wide) & (near != wide)
    toward_zero = dtypes.bits(near) - (np.abs(near) > np.abs(wide))
    return np.asarray((toward_zero | inexact).view(np.float32))


def _integer(leaf: Any) -> int | None:
    if isinstance(leaf, str):
        return int(leaf) if _DECIMAL.fullmatch(leaf) else None
    if isinstance(leaf, float):
        # From 2**53 on, the text may have had digits that the float has not.
        return int(leaf) if leaf.is_integer() and abs(leaf) < 2**53 else None
    return int(leaf)


def _float(leaf: Any) -> Any:
    return NON_FINITE.get(leaf) if isinstance(leaf, str) else leaf


def _each(leaves: list[Any], convert: Callable[[Any], Any], dtype: str) -> list[Any]:
    converted = list(map(convert, leaves))
    if None in converted:
        raise InvalidTypeError(f"element {converted.index(None)} is not exactly a {dtype} number")
    return converted


def _check_digits_kept(leaves: list[Any], array: Array) -> None:
    for position in np.flatnonzero(np.abs(array) >= 2**53).tolist():
        if isinstance(leaves[position], int) and float(leaves[position]) != leaves[position]:
            raise InvalidArgumentError(
                f"element {position} is an integer that would lose digits among floats"
            )


def _require(leaves: list[Any], kinds: set[type], kind: type | UnionType, dtype: str) -> None:
    if not all(issubclass(found, kind) for found in kinds):
        position = _first(leaves, lambda leaf: leaf is not None and not isinstance(leaf, kind))
        raise InvalidTypeError(f"element {position} is not a {dtype}")


def _refuse(leaves: list[Any], wrong: Callable[[Any], bool], rule: str) -> None:
    if any(map(wrong, leaves)):
        raise InvalidArgumentError(f"element {_first(leaves, wrong)} {rule}")


def _first(leaves: list[Any], test: Callable[[Any], bool]) -> int:
    return next(position for position, leaf in enumerate(leaves) if test(leaf))
