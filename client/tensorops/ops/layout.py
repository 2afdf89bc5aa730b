"""The models of the ops that rearrange elements: unstack, unfold and their gradients."""

import math
from typing import Annotated, ClassVar, Literal, TypeVar

import numpy as np
from pydantic import Field

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Lod, Shape, Spec, Tensor, check_shape
from tensorops.errors import InvalidArgumentError, InvalidTypeError
from tensorops.ops.base import Scratch, Stage, Step, require_dense, require_dtype, resolve_axis
from tensorops.ops.padding import PADDED, Number, filler
from tensorops.ops.parameters import Axis, Count, FromNumpy, Positive


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """`shape` as three axes: all before `axis`, `axis`, and all after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _in_parts(stage: Stage) -> int:
    """The cpu backend works on a copy of each part of a complex tensor."""
    return (stage.x.nbytes + stage.output.nbytes) * (stage.x.dtype in dtypes.COMPLEX)


class Unstack(Step):
    """Split a tensor along an axis. Row i of `pieces` is piece i."""

    name = "unstack"
    outputs = ("pieces",)
    shares_rows: ClassVar[bool] = True
    example = {"input": [[1, 2, 3], [4, 5, 6]], "axis": 1}

    axis: Axis = 0
    """The axis to split along."""
    num: Count | None = None
    """If given, it must equal the length of the axis."""

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, dtypes.NUMERIC)
        require_dense(x)
        axis = resolve_axis(self.axis, len(x.shape))
        length = x.shape[axis]
        if self.num is not None and (self.num != length if x.exact else self.num > length):
            raise InvalidArgumentError(f"num={self.num} must equal the axis length, {length}")
        shape = (length, *x.shape[:axis], *x.shape[axis + 1 :])
        return {"pieces": Spec(x.dtype, shape, exact=x.exact)}


class Stack(Step):
    """Join the rows of a tensor along a new axis: the reverse of unstack, and its gradient."""

    name = "stack"
    outputs = ("output",)
    shares_rows: ClassVar[bool] = True
    example = {"input": [[1, 4], [2, 5], [3, 6]], "axis": 1}

    axis: Axis = 0
    """The axis of the output that the pieces lie along."""

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, dtypes.NUMERIC)
        require_dense(x)
        axis = resolve_axis(self.axis, len(x.shape))
        shape = (*x.shape[1 : axis + 1], x.shape[0], *x.shape[axis + 1 :])
        return {"output": Spec(x.dtype, shape, exact=x.exact)}


Padding = Annotated[int, Field(ge=0, lt=2**31), FromNumpy]
Tail = Literal["drop", "pad"]
Lengths = TypeVar("Lengths", int, Array)


def _overhangs(length: Lengths, size: int, step: int, whole: Lengths) -> bool | Array:
    """Whether one window more than the `whole` ones would cover a place that they leave out."""
    last = (whole - 1) * step
    overhangs: bool | Array = (whole == 0) | (length - last > max(size, step))
    return overhangs


def _count(length: int, size: int, step: int, tail: Tail) -> int:
    whole = (length - size) // step + 1 if length >= size else 0
    overhangs = tail == "pad" and length > 0 and _overhangs(length, size, step, whole)
    return whole + 1 if overhangs else whole


class Unfold(Step):
    """Sliding windows along an axis; on a ragged tensor, inside each innermost sequence."""

    name = "unfold"
    outputs = ("windows",)
    shares_rows: ClassVar[bool] = True
    example = {"input": [1, 2, 3, 4, 5], "axis": 0, "size": 3}

    axis: Axis
    """The axis to slide along."""
    size: Count
    """The length of a window, which becomes a new last axis."""
    step: Positive = 1
    """The distance between the starts of two windows."""
    pad_before: Padding = 0
    """How many elements to put before the axis, or before each sequence."""
    pad_after: Padding = 0
    """How many elements to put after the axis, or after each sequence."""
    pad_value: Number = 0
    """The value of those elements."""
    tail: Tail = "drop"
    """With "pad", what is left after the last whole window is padded to one more."""

    @property
    def padding(self) -> int:
        return self.pad_before + self.pad_after

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, PADDED)
        axis = resolve_axis(self.axis, len(x.shape) or 1)
        if self.pad_value:  # Every dtype has a zero.
            filler(self.pad_value, x.dtype)
        shape = list(x.shape or (1,))
        if x.lod and axis:
            raise InvalidArgumentError(f"axis={self.axis} must be 0 for a ragged input")
        lod = self.output_lod(x.lod)
        if lod:
            shape[0] = int(lod[-1].sum(dtype=np.float64))
        elif self.tail == "drop" and self.size > shape[axis] + self.padding:
            padded = " with its padding" if self.padding else ""
            raise InvalidArgumentError(
                f"size={self.size} must not exceed the axis length{padded}, "
                f"{shape[axis] + self.padding}"
            )
        else:
            shape[axis] = self.count(shape[axis])
        if not x.shape:
            # As in torch, a 0-d tensor gives its one window, with no axis to count windows on.
            if self.padding or self.size > 1:
                raise InvalidArgumentError("a 0-d tensor has no axis to pad")
            shape = []
        return {"windows": Spec(x.dtype, check_shape((*shape, self.size)), lod, exact=x.exact)}

    def keeps_rows(self, x: Spec) -> bool:
        return bool(x.lod) or resolve_axis(self.axis, len(x.shape)) > 0

    def scratch(self, stage: Stage) -> Scratch:
        x, out = stage.x, stage.output
        if not self.is_view(x):
            places = x.lod[-1].size if x.lod else out.size // (self.size or 1)
            return Scratch(cpu=_in_parts(stage) + 32 * places, torch=64 * out.size)
        shape = list(x.shape or (1,))
        if not (added := self.pad_before + self.after(shape[self.axis])):
            return Scratch(cpu=0, torch=0)
        shape[self.axis] += added
        padded = Spec(x.dtype, tuple(shape)).nbytes
        return Scratch(cpu=padded, torch=padded)

    def is_view(self, x: Spec | Tensor) -> bool:
        """Whether the axis is padded and viewed, instead of each window being gathered.

        A view costs nothing per window, but far-apart windows may need little of a vast padding.
        """
        if x.lod:
            return False
        length = (x.shape or (1,))[self.axis]
        added = self.pad_before + self.after(length)
        return not added or length + added <= self.count(length) * self.size

    def after(self, length: int) -> int:
        """How many elements go after a dense axis of this length, those for the tail included."""
        count = self.count(length)
        reach = (count - 1) * self.step + self.size if count else 0
        return max(self.pad_after, reach - self.pad_before - length)

    def count(self, length: int) -> int:
        """How many windows a dense axis of this length gives."""
        padded = length + self.padding
        return _count(padded, self.size, self.step, self.tail if length else "drop")

    def output_lod(self, lod: Lod) -> Lod:
        """`lod` with its innermost level counting windows instead of rows."""
        if not lod:
            return ()
        counts = lod[-1] + (self.padding - self.size)
        if self.step > 1:
            counts //= self.step
        counts += 1
        np.maximum(counts, 0, out=counts)
        if self.tail == "pad":
            padded = lod[-1] + self.padding
            counts += _overhangs(padded, self.size, self.step, counts) & (lod[-1] > 0)
        return (*lod[:-1], counts)


class Fold(Step):
    """Add windows back into place: the reverse of unfold, and its gradient."""

    name = "fold"
    outputs = ("output",)
    shares_rows: ClassVar[bool] = True
    example = {"input": [[1, 2], [3, 4], [5, 6]], "axis": 0, "length": 4}

    axis: Axis
    """The axis of the output that the windows lie along."""
    length: Count
    """The length of that axis in the output."""
    step: Positive = 1
    """The distance between the starts of two windows."""
    reduce: Literal["sum", "mean"] = "sum"
    """How overlapping elements combine."""
    tail: Tail = "drop"
    """With "pad", the last window may reach past `length`, as unfold made it; that part is cut."""

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, (*dtypes.INTEGERS, *dtypes.FLOATS, *dtypes.COMPLEX))
        require_dense(x)
        if self.reduce == "mean" and x.dtype in dtypes.INTEGERS:
            raise InvalidTypeError(f"reduce='mean' needs floats, but the input is {x.dtype}")
        if len(x.shape) < 2:
            raise InvalidArgumentError(
                f"shape {x.shape} needs an axis of windows and a last axis of their elements"
            )
        *shape, size = x.shape
        axis = resolve_axis(self.axis, len(shape))
        too_short = self.tail == "drop" and size > self.length
        if x.exact and (too_short or shape[axis] != self.count(size)):
            raise InvalidArgumentError(
                f"length={self.length} with step={self.step} does not unfold into "
                f"{shape[axis]} windows of {size}"
            )
        shape[axis] = self.length
        return {"output": Spec(x.dtype, check_shape(shape), exact=x.exact)}

    def keeps_rows(self, x: Spec) -> bool:
        return resolve_axis(self.axis, len(x.shape) - 1) > 0

    def scratch(self, stage: Stage) -> Scratch:
        x, out = stage.x, stage.output
        widened = 4 * (x.size + out.size) * (x.dtype in ("float16", "bfloat16"))
        overhang = (2 * x.nbytes + out.nbytes) * (self.tail == "pad")
        return Scratch(
            cpu=_in_parts(stage) + widened + out.size + 40 * self.length * (self.reduce == "mean"),
            torch=4 * x.size + 2 * out.nbytes + 8 * out.size + 48 * self.length + overhang,
        )

    def count(self, size: int) -> int:
        """How many windows of this size the output unfolds into."""
        return _count(self.length, size, self.step, self.tail)

    def overlaps(self, size: int) -> Array:
        """What `mean` divides by: the windows over each place, or 1 where there are none."""
        places = np.arange(self.length)
        last = np.minimum(places // self.step, self.count(size) - 1)
        before_first = np.maximum((places - size) // self.step, -1)
        return np.asarray(np.maximum(last - before_first, 1))
