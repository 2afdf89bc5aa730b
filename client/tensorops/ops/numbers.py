"""The models of the steps for numbers: fill_null, clip, log, standardize and bucketize."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, Self

import ml_dtypes
import numpy as np
from pydantic import Field, PlainValidator, WithJsonSchema, model_validator
from pydantic_core import PydanticCustomError

from tensorops.data import dtypes, lists
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Spec
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.ops.base import Elementwise, require_dtype
from tensorops.ops.parameters import Flag, FromNumpy, from_numpy

MAX_BOUNDARIES = 10_000
_NUMBERS = (*dtypes.INTEGERS, *dtypes.FLOATS)


def _finite(given: object) -> int | float:
    value = from_numpy(given)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise PydanticCustomError("number_type", "must be a number")
    if not (-(2**63) <= value < 2**64 if isinstance(value, int) else math.isfinite(value)):
        raise PydanticCustomError("number", "must be finite, and an integer must fit in 64 bits")
    return int(value) if isinstance(value, int) else float(value)


def _filling(given: object) -> bool | int | float | str:
    if isinstance(value := from_numpy(given), str):
        value.encode()  # A lone surrogate is a ValueError.
    return value if isinstance(value, bool | str) else _finite(value)


def _boundaries(given: object) -> tuple[int | float, ...]:
    values = given.tolist() if isinstance(given, np.ndarray) else given
    if not isinstance(values, list | tuple | range):
        raise PydanticCustomError("list_type", "must be a list of numbers")
    if len(values) > MAX_BOUNDARIES:
        raise PydanticCustomError("boundaries", f"must be at most {MAX_BOUNDARIES} numbers")
    numbers = tuple(map(_finite, values))
    if any(low > high for low, high in pairwise(numbers)):
        raise PydanticCustomError("boundaries", "must be in ascending order")
    return numbers


_NUMBER = {"type": "number"}
Finite = Annotated[int | float, PlainValidator(_finite), WithJsonSchema(_NUMBER)]
Filling = Annotated[
    bool | int | float | str,
    PlainValidator(_filling),
    WithJsonSchema({"anyOf": [_NUMBER, {"type": "string"}, {"type": "boolean"}]}),
]
Boundaries = Annotated[
    Sequence[int | float],
    PlainValidator(_boundaries),
    WithJsonSchema({"type": "array", "items": _NUMBER, "maxItems": MAX_BOUNDARIES}),
]


def _numbers(x: Spec, dtype: str) -> Spec:
    """The output of a step that may make a null of any NaN."""
    return replace(x, dtype=dtype, only_nulls=x.only_nulls and dtype == x.dtype)


class FillNull(Elementwise):
    """Put a value in place of each null, and of each NaN."""

    name = "fill_null"
    outputs = ("output",)
    example = {"input": [4, 9, 6], "value": 0}

    value: Filling
    """A number, a boolean or a string, as the input has."""

    @property
    def passes_nulls(self) -> bool:
        return False

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, (*dtypes.REAL, dtypes.STRING, dtypes.BYTES))
        dtype = lists.to_tensor([self.value]).dtype if x.is_untyped else x.dtype
        text_bytes = x.text_bytes + x.size * self.filler(dtype).size * dtypes.is_strings(dtype)
        return {"output": Spec(dtype, x.shape, x.lod, text_bytes, x.exact)}

    def filler(self, dtype: str) -> Array:
        """The value as an array of one element, or else its UTF-8."""
        is_text = dtypes.is_strings(dtype)
        if isinstance(self.value, str) and is_text:
            return np.frombuffer(self.value.encode(), np.uint8)
        try:
            if not (isinstance(self.value, str) or is_text):
                return np.asarray(lists.to_tensor([self.value], dtype).data)
        except TensorOpsError:
            pass
        advice = f'; give it in double quotes, as "{self.value}"' * is_text
        raise InvalidTypeError(f"value={quoted(self.value)} is no {dtype} value{advice}")


class Clip(Elementwise):
    """Raise each number to at least `min`, and lower it to at most `max`."""

    name = "clip"
    outputs = ("output",)
    example = {"input": [-1, 5, 200], "min": 0, "max": 100}

    min: Finite | None = None
    """The least value of the output."""
    max: Finite | None = None
    """The greatest value of the output."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise InvalidArgumentError(f"min={self.min} must not be above max={self.max}")
        return self

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, _NUMBERS)
        self.bounds(dtype := self._dtype(x))
        return {"output": _numbers(x, dtype)}

    def _dtype(self, x: Spec) -> str:
        has_fraction = any(bound and bound % 1 for bound in (self.min, self.max))
        return "float64" if x.is_untyped and has_fraction else x.dtype

    def bounds(self, dtype: str) -> Array:
        """Both, as that dtype. One that lies past all its finite values is the last of these."""
        stored = dtypes.NUMPY[dtype]
        describe: Any = np.iinfo if dtype in dtypes.INTEGERS else ml_dtypes.finfo
        limits = describe(stored)
        kind = int if dtype in dtypes.INTEGERS else float
        least, most = kind(limits.min), kind(limits.max)
        ends = (least, most) if dtype in dtypes.INTEGERS else (-math.inf, math.inf)
        low = ends[0] if self.min is None else max(self.min, least)
        high = ends[1] if self.max is None else min(self.max, most)
        for name, bound in (("min", low), ("max", high)):
            if bound in ends:
                continue
            if not least <= bound <= most or (kind is int and bound % 1):
                raise InvalidTypeError(f"{name}={bound} is no {dtype} value")
        return np.asarray(lists.to_tensor([kind(low), kind(high)], dtype).data)


class Log(Elementwise):
    """The natural logarithm of each number plus `offset`, as float32."""

    name = "log"
    outputs = ("output",)
    example = {"input": [0, 9, 99], "offset": 1}

    offset: Finite = 0
    """What is added first. With 1, a count of 0 gives 0."""

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, _NUMBERS)
        return {"output": _numbers(x, "float32")}


def _unfitted(what: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"it is not fitted: give {what}, or fit it in a feature set")


class Standardize(Elementwise):
    """(x - mean) / std as float32, like Keras's `Normalization`."""

    name = "standardize"
    outputs = ("output",)
    example = {"input": [20, 30, 40], "mean": 30, "std": 8.2}

    mean: Finite | None = None
    """What is subtracted. `fit` supplies it if it is left out."""
    std: Finite | None = None
    """What the rest is divided by, or 1e-7 if that is more. `fit` supplies it if it is left out."""

    @model_validator(mode="after")
    def _positive(self) -> Self:
        if self.std is not None and self.std < 0:
            raise InvalidArgumentError(f"std={self.std} must not be negative")
        return self

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, dtypes.REAL)
        if self.mean is None or self.std is None:
            raise _unfitted("mean and std")
        return {"output": _numbers(x, "float32")}


class Bucketize(Elementwise):
    """How many of the boundaries each number has reached. For float32, as Keras does."""

    name = "bucketize"
    outputs = ("buckets",)
    example = {"input": [12, 18, 70], "boundaries": [18, 35, 65]}

    boundaries: Boundaries | None = None
    """In ascending order. A number that equals one is in the bucket above it."""
    quantiles: Annotated[int, Field(ge=2, le=MAX_BOUNDARIES), FromNumpy] | None = None
    """In place of boundaries: `fit` finds those that make so many buckets, about equally full."""
    mask: Flag = False
    """Keep bucket 0 for nulls, and start the others at 1."""

    @model_validator(mode="after")
    def _one_of_two(self) -> Self:
        if (self.boundaries is None) == (self.quantiles is None):
            raise InvalidArgumentError("give either boundaries or quantiles")
        return self

    @property
    def passes_nulls(self) -> bool:
        return not self.mask

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, _NUMBERS)
        if self.boundaries is None:
            raise _unfitted("boundaries")
        nullable = replace(x, dtype="int64", only_nulls=False)
        return {"buckets": Spec("int64", x.shape, x.lod, exact=x.exact) if self.mask else nullable}
