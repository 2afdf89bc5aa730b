"""The tensor as codecs, engine and backends pass it around, and its description without data."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from tensorops.data import decimals, dtypes, times
from tensorops.data.dtypes import Array, Bytes
from tensorops.data.strings import Strings
from tensorops.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    TensorOpsError,
    TooLargeError,
    quoted,
)

MAX_RANK = 32
# No tensor of this size fits in memory, but an empty one can declare any shape. The bound keeps
# all arithmetic on shapes and strides inside 64 bits.
MAX_EXTENT = 2**48
_NULLS = ".nulls"

Shape: TypeAlias = tuple[int, ...]
Lod: TypeAlias = tuple[Array, ...]
"""Levels of int64 sequence lengths over axis 0, outermost first."""
NullForm: TypeAlias = Literal["column", "literal", "masked"]
"""How the caller gave its nulls, which is how a refusal speaks of them."""


@dataclass(slots=True)
class Spec:
    """What an op needs to know of a tensor in order to check it and to size its outputs."""

    dtype: str
    shape: Shape
    lod: Lod = ()
    text_bytes: int = 0
    exact: bool = True
    """False where `shape` and `lod` are upper bounds, because they depend on the data."""
    has_nulls: bool = False
    only_nulls: bool = False
    """Whether every element is null, in which case the dtype may be int64 for want of a value."""
    first_null: int = 0
    """Its row-major position."""
    null_form: NullForm = "column"
    size: int = field(init=False)
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = size = math.prod(self.shape)
        self.nbytes = size * (dtypes.width(self.dtype) + self.has_nulls) + self.text_bytes
        for level in self.lod:
            self.nbytes += level.nbytes

    @property
    def is_untyped(self) -> bool:
        """Whether it may be int64 only for want of a value, as `[]` and `[null]` are."""
        return self.dtype == "int64" and (self.only_nulls or not self.size)

    def null_error(self, advice: str) -> TensorOpsError:
        """The refusal of this tensor's nulls. `advice` names the rule that would take them."""
        if self.null_form == "literal":
            return InvalidTypeError(f"element {self.first_null} is null; {advice}")
        what = "a masked element" if self.null_form == "masked" else "a null"
        return InvalidArgumentError(f"the input has {what} at position {self.first_null}; {advice}")


@dataclass(slots=True)
class Tensor:
    data: Any
    """A NumPy array or `Strings`; inside a backend, that backend's array."""
    dtype: str
    lod: Lod = ()
    nulls: Array | None = None
    """Row-major booleans of the tensor's shape, True at a null; None if there is no null.

    The data under a null can be read, but may be any value.
    """
    null_form: NullForm = "column"

    @classmethod
    def from_numpy(cls, array: Array) -> Tensor:
        """Normalise any NumPy array to aligned, row-major and native-endian."""
        check_shape(array.shape)
        if array.dtype.kind in "SUT":
            strings = Strings.from_numpy(array)
            is_text = array.dtype.kind != "S" or strings.is_utf8()
            return cls(strings, dtypes.STRING if is_text else dtypes.BYTES)
        name = dtypes.name_of(array.dtype)
        if array.dtype.kind in "mM":
            counts = np.require(array, dtypes.time_dtype(name), ["C", "A"]).view(np.int64)
            return cls(counts, name).with_nulls(np.asarray(np.isnat(array)))
        if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
            array = array.astype(dtypes.NUMPY[name], order="C")
        if name == "bool" and array.size and array.view(np.uint8).max() > 1:
            array = array.view(np.uint8).astype(bool)  # Pillow, for one, stores True as 255.
        return cls(array, name)

    @classmethod
    def from_bytes(cls, data: Bytes, dtype: str, shape: Sequence[int]) -> Tensor:
        """View raw little-endian bytes. Strings are int64 offsets, then their text."""
        shape = check_shape(shape)
        dtype = dtypes.checked(dtype)
        if not dtypes.is_strings(dtype):
            stored = dtypes.NUMPY[dtypes.storage(dtype)]
            check_size(data.size, math.prod(shape) * stored.itemsize, dtype, shape)
            tensor = cls.from_numpy(data.view(stored).reshape(shape))
            return tensor if dtype in dtypes.NUMPY else tensor.named(dtype)
        split = 8 * (math.prod(shape) + 1)
        check_size(min(data.size, split), split, "string offsets", shape)
        offsets = np.require(data[:split].view(np.int64), requirements="A")
        return cls(Strings(offsets, data[split:], shape).validate(dtype), dtype).named(dtype)

    def named(self, dtype: str) -> Tensor:
        """Storage from outside as a dtype that is stored so. NaT is a null."""
        tensor, kind = self.with_data(self.data, dtype), dtypes.kind(dtype)
        if kind in dtypes.TEMPORAL:
            return tensor.with_nulls(np.asarray(self.data == times.NAT))
        if kind == dtypes.DECIMAL:
            decimals.check(self.data, dtype, self.nulls)
        return tensor

    @property
    def shape(self) -> Shape:
        return tuple(self.data.shape)

    @property
    def rows(self) -> int:
        """As a column. A ragged one has a row for each outermost sequence."""
        return int(self.lod[0].size if self.lod else (self.data.shape or (1,))[0])

    @property
    def spec(self) -> Spec:
        text_bytes = self.data.text.size if type(self.data) is Strings else 0
        shape, nulls = tuple(self.data.shape), self.nulls
        if nulls is None:
            return Spec(self.dtype, shape, self.lod, text_bytes)
        first = int(nulls.argmax())
        only = not first and bool(nulls.flat[nulls.argmin()])
        return Spec(
            self.dtype, shape, self.lod, text_bytes, True, True, only, first, self.null_form
        )

    def reshape(self, shape: Shape) -> Tensor:
        """The same dense elements in another shape."""
        nulls = None if self.nulls is None else self.nulls.reshape(shape)
        return Tensor(self.data.reshape(shape), self.dtype, (), nulls, self.null_form)

    def with_data(self, data: Any, dtype: str | None = None) -> Tensor:
        """Other data of the same shape, with this tensor's lod and nulls."""
        return Tensor(data, dtype or self.dtype, self.lod, self.nulls, self.null_form)

    def with_nulls(self, nulls: Array | None, form: NullForm = "column") -> Tensor:
        """This tensor with nulls wherever `nulls` is true, beside those that it has."""
        if nulls is None or not nulls.any():
            return self
        nulls = np.require(nulls if self.nulls is None else nulls | self.nulls, bool, "C")
        return Tensor(self.data, self.dtype, self.lod, nulls, form)

    def with_lod(self, levels: Sequence[Array]) -> Tensor:
        """This tensor with levels that came from outside, once they are checked."""
        if not levels:
            return self
        if not self.shape:
            raise InvalidArgumentError("lod counts rows, and a 0-d tensor has none")
        check_levels(len(levels))
        size = self.shape[0]
        for depth, level in reversed(list(enumerate(levels))):
            if level.dtype.kind not in "iu":
                raise InvalidTypeError(f"lod[{depth}] must hold integers, not {level.dtype}")
            if level.ndim != 1:
                raise InvalidArgumentError(f"lod[{depth}] must be a flat list of lengths")
            if level.size and level.min() < 0:
                raise InvalidArgumentError(f"lod[{depth}] holds a negative length")
            # A float sum cannot wrap around, and it is exact up to MAX_EXTENT.
            total = int(level.sum(dtype=np.float64))
            if total != size:
                below = "rows" if depth == len(levels) - 1 else f"sequences of lod[{depth + 1}]"
                raise InvalidArgumentError(
                    f"lod[{depth}] sums to {total}, but must cover the {size} {below} "
                    "(a level holds lengths, not offsets)"
                )
            size = level.size
        lod = tuple(np.require(level, np.int64, ["C", "A"]) for level in levels)
        return Tensor(self.data, self.dtype, lod, self.nulls, self.null_form)


Inputs: TypeAlias = Mapping[str, Tensor]
Outputs: TypeAlias = dict[str, Tensor]


def check_shape(shape: Sequence[int]) -> Shape:
    if len(shape) > MAX_RANK:
        raise InvalidArgumentError(f"rank {len(shape)} is past the limit of {MAX_RANK}")
    extent = 1
    for length in shape:
        if type(length) is not int or length < 0:
            raise InvalidArgumentError(f"shape {quoted(shape)} must hold non-negative integers")
        extent *= length or 1
    if extent > MAX_EXTENT:
        raise TooLargeError(f"shape {quoted(shape)} is past the limit of 2**48 elements")
    return tuple(shape)


def check_levels(count: int) -> None:
    if count > MAX_RANK:
        raise InvalidArgumentError(f"lod has {count} levels; the limit is {MAX_RANK}")


def check_size(actual: int, expected: int, dtype: str, shape: Shape) -> None:
    if actual != expected:
        fault = "truncated" if actual < expected else "padded"
        raise InvalidArgumentError(
            f"{dtype} of shape {shape} takes {expected} bytes, but {actual} came: "
            f"the data is {fault}, or the shape is wrong"
        )


def split_lod(tensors: Mapping[str, Tensor]) -> Outputs:
    """For formats with no place for them, `lod` and nulls become tensors of their own.

    They are named `<name>.lod0`, `<name>.lod1`, ... and `<name>.nulls`.
    """
    flat = {}
    for name, tensor in tensors.items():
        if not tensor.lod and tensor.nulls is None:
            flat[name] = tensor
            continue
        flat[name] = Tensor(tensor.data, tensor.dtype)
        for depth, level in enumerate(tensor.lod):
            flat[f"{name}.lod{depth}"] = Tensor(level, "int64")
        if tensor.nulls is not None:
            flat[name + _NULLS] = Tensor(tensor.nulls, "bool")
    return flat


def join_lod(flat: Mapping[str, Tensor]) -> Outputs:
    """The reverse of `split_lod`."""
    rest = dict(flat)
    tensors = {}
    for name in [name for name in flat if not is_level(name)]:
        levels: list[Array] = []
        while (level := rest.pop(f"{name}.lod{len(levels)}", None)) is not None:
            if level.dtype not in dtypes.NUMERIC or level.nulls is not None:
                found = "nulls" if level.nulls is not None else f"{level.dtype}s"
                raise InvalidTypeError(f"lod[{len(levels)}] must hold integers, not {found}")
            levels.append(level.data)
        tensor = rest.pop(name).with_lod(levels)
        if (nulls := rest.pop(name + _NULLS, None)) is not None:
            if (nulls.dtype, nulls.shape) != ("bool", tensor.shape) or nulls.nulls is not None:
                raise InvalidTypeError(
                    f"{quoted(name + _NULLS)} must be bool of shape {tensor.shape}, "
                    f"not {nulls.dtype} of shape {nulls.shape}"
                )
            tensor = tensor.with_nulls(nulls.data)
        tensors[name] = tensor
    for name in rest:
        if name.endswith(_NULLS):
            raise InvalidArgumentError(f"{quoted(name)} marks the nulls of no tensor")
        raise InvalidArgumentError(
            f"{quoted(name)} continues no lod: levels are <tensor>.lod0, .lod1, ..."
        )
    return tensors


def is_level(name: str) -> bool:
    """Whether the name is one that `split_lod` gives to a part of another tensor."""
    _, marker, depth = name.rpartition(".lod")
    return (bool(marker) and depth.isdigit()) or name.endswith(_NULLS)


def rows_of(lengths: Array, chosen: Array) -> Array:
    """The rows of the chosen sequences, end to end."""
    chosen_lengths = lengths[chosen]
    rows = np.repeat(offsets_of(lengths)[chosen] - offsets_of(chosen_lengths)[:-1], chosen_lengths)
    rows += np.arange(rows.size)
    return rows


def offsets_of(lengths: Array) -> Array:
    """Where each sequence starts, and where the last one ends."""
    offsets = np.zeros(lengths.size + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
