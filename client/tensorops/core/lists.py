"""Nested lists, from JSON or from Python, as tensors: without losing a digit."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tensorops.core import dtypes
from tensorops.core.dtypes import Array
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError
from tensorops.core.strings import Strings
from tensorops.core.tensor import Lod, Shape, Tensor, check_levels, check_shape

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_DECIMAL = re.compile(r"[+-]?[0-9]{1,30}")
_NESTED = {list, tuple, range}


def to_tensor(nested: object, dtype: str | None = None, *, json: bool = False) -> Tensor:
    """Read nested lists as `dtype`, or by the rule for untyped input.

    With `json`, the names of non-finite floats count as floats where they stand among numbers.
    """
    leaves, shape, kinds = _flatten(nested)
    if any(issubclass(kind, np.generic | np.ndarray) for kind in kinds):
        return _from_numpy_leaves(leaves, shape, dtype)
    for kind in kinds:
        if not issubclass(kind, int | float | complex | str):
            position = _first(leaves, lambda leaf: type(leaf) is kind)  # noqa: B023
            what = "null" if leaves[position] is None else f"a {kind.__name__}"
            raise InvalidTypeError(f"element {position} is {what}, not a number or a string")
    name = dtype or _infer(leaves, kinds, json)
    if name == dtypes.STRING:
        _require(leaves, kinds, str, name)
        return Tensor(Strings.from_numpy(np.array(leaves, object).reshape(shape)), name)
    array = _numbers(leaves, kinds, name)
    if dtype is None and name not in dtypes.INTEGERS and int in kinds:
        _check_digits_kept(leaves, array)
    return Tensor(array.reshape(shape), name)


def to_lod(levels: object) -> Lod:
    """Read a `lod` as its levels. `Tensor.with_lod` checks them."""
    levels = list(levels) if isinstance(levels, np.ndarray) and levels.ndim else levels
    if not isinstance(levels, list | tuple) or not all(
        isinstance(level, list | tuple | range | np.ndarray) for level in levels
    ):
        raise InvalidTypeError("lod must be a list of levels of lengths, such as [[2, 6]]")
    check_levels(len(levels))
    try:
        return tuple(
            level if isinstance(level, np.ndarray) else _lengths(level) for level in levels
        )
    except (InvalidArgumentError, InvalidTypeError) as error:
        raise error.within("lod") from None


def refuse_masked(array: object) -> None:
    if np.ma.is_masked(array):
        raise InvalidArgumentError("the array has masked elements; fill or drop them first")


def _lengths(level: Sequence[object]) -> Array:
    tensor = to_tensor(level)
    if tensor.dtype == dtypes.STRING:
        raise InvalidTypeError("lengths must be integers, not strings")
    return np.asarray(tensor.data)


def _flatten(nested: object) -> tuple[list[Any], Shape, set[type]]:
    items: list[Any] = [nested]
    shape: Shape = ()
    while (kinds := set(map(type, items))) & _NESTED:
        lengths = set(map(len, items)) if kinds <= _NESTED else set()
        if len(lengths) != 1:
            raise InvalidArgumentError(
                f"the lists at depth {len(shape)} differ in length; "
                "give sequences as flat values with a lod"
            )
        shape = check_shape((*shape, lengths.pop()))
        items = list(chain.from_iterable(items))
    return items, shape, kinds


def _from_numpy_leaves(leaves: list[Any], shape: Shape, dtype: str | None) -> Tensor:
    """NumPy's scalars and rows keep their dtype if they agree on one: width changes a hash."""
    found = {getattr(leaf, "dtype", object) for leaf in leaves}
    for kind in found:
        if isinstance(kind, np.dtype) and kind.kind not in "OSUT":
            dtypes.name_of(kind)
    for leaf in leaves:
        if isinstance(leaf, np.ma.MaskedArray):
            refuse_masked(leaf)
    rows = {np.shape(leaf) for leaf in leaves}
    if len(rows) != 1:
        raise InvalidArgumentError("the arrays differ in shape; give sequences as a Ragged")
    if dtype is None and len(found) == 1 and object not in found:
        return Tensor.from_numpy(np.array(leaves).reshape(shape + rows.pop()))
    plain = np.empty(len(leaves), object)
    plain[:] = [leaf.tolist() if hasattr(leaf, "dtype") else leaf for leaf in leaves]
    return to_tensor(plain.reshape(shape).tolist(), dtype)


def _infer(leaves: list[Any], kinds: set[type], json: bool) -> str:
    if kinds == {bool}:
        return "bool"
    if kinds and all(issubclass(kind, str) for kind in kinds):
        return dtypes.STRING
    named = json and str in kinds and {v for v in leaves if type(v) is str} <= NON_FINITE.keys()
    if bool in kinds or (not named and any(issubclass(kind, str) for kind in kinds)):
        raise InvalidTypeError("the elements mix numbers, booleans or strings; a tensor holds one")
    if complex in kinds:
        return "complex128"
    if named or any(issubclass(kind, float) for kind in kinds):
        return "float64"
    return "uint64" if leaves and max(leaves) >= 2**63 else "int64"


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
    with np.errstate(all="ignore"):
        near = _rounded_to_odd(wide) if dtype == "bfloat16" else wide
        array = near.astype(dtypes.NUMPY[dtype], copy=False)
        overflowed = np.isinf(array) & np.isfinite(wide)
    if overflowed.any():
        raise InvalidArgumentError(f"element {overflowed.argmax()} is out of range for {dtype}")
    return array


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
        if type(leaves[position]) is int and float(leaves[position]) != leaves[position]:
            raise InvalidArgumentError(
                f"element {position} is an integer that would lose digits among floats"
            )


def _require(leaves: list[Any], kinds: set[type], kind: type, dtype: str) -> None:
    if not all(issubclass(found, kind) for found in kinds):
        position = _first(leaves, lambda leaf: not isinstance(leaf, kind))
        raise InvalidTypeError(f"element {position} is not a {dtype}")


def _refuse(leaves: list[Any], wrong: Callable[[Any], bool], rule: str) -> None:
    if any(map(wrong, leaves)):
        raise InvalidArgumentError(f"element {_first(leaves, wrong)} {rule}")


def _first(leaves: list[Any], test: Callable[[Any], bool]) -> int:
    return next(position for position, leaf in enumerate(leaves) if test(leaf))
