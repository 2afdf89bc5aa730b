"""The model of unique."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from tensorops.core import dtypes
from tensorops.core.dtypes import Array
from tensorops.core.errors import InvalidArgumentError, TooLargeError
from tensorops.core.ops.base import Axis, Flag, Op, require_dtype, resolve_axis
from tensorops.core.tensor import Lod, Outputs, Spec, Tensor
from tensorops.sdk.results import UNIQUE_FLAGS, UniqueResult

MAX_ELEMENTS = 2**31 - 1
_TAKES = (*dtypes.REAL, dtypes.STRING)


def _dtype_name(value: Any) -> Any:
    if isinstance(value, np.dtype) or type(value).__module__ == "torch":
        return str(value).removeprefix("torch.")
    return value.__name__ if value is np.int32 or value is np.int64 else value


class Unique(Op[UniqueResult[Array, Array]]):
    """The distinct elements of a tensor, or its distinct slices along an axis."""

    name = "unique"
    outputs = ("values", *UNIQUE_FLAGS)

    sorted: Flag = True
    """Ascending order; if false, order of first appearance."""
    return_inverse: Flag = False
    """Also return `inverse`: where each element or slice is found in `values`."""
    return_counts: Flag = False
    """Also return `counts`: how often each value occurs."""
    return_index: Flag = False
    """Also return `indices`: where each value first occurs."""
    axis: Axis | None = None
    """Compare whole slices along this axis instead of elements."""
    equal_nan: Flag = False
    """Count all NaNs as one value."""
    consecutive: Flag = False
    """Merge only neighbours, and keep their order."""
    index_dtype: Annotated[Literal["int32", "int64"], BeforeValidator(_dtype_name)] = "int64"
    """The dtype of `inverse`, `counts` and `indices`."""
    per_sequence: Flag = False
    """Work inside each innermost sequence of a ragged input."""

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, _TAKES)
        axis = None if self.axis is None else resolve_axis(self.axis, len(x.shape))
        size = x.size
        items = size if axis is None else x.shape[axis]
        if max(size, items) > MAX_ELEMENTS:
            raise TooLargeError(f"shape {x.shape} is past the limit of 2**31 - 1 elements")
        if x.lod and axis:
            raise InvalidArgumentError(f"axis={self.axis} must be 0 or absent for a ragged input")
        if self.per_sequence and not x.lod:
            raise InvalidArgumentError("per_sequence=True needs an input with a lod")

        most = items if axis is not None else min(items, self._possible(x.dtype))
        shape = (most,) if axis is None else x.shape
        lod = (*x.lod[:-1], self.items_per_sequence(x)) if self.per_sequence else ()
        per_value = Spec(self.index_dtype, (most,), lod, exact=False)
        planned = {"values": Spec(x.dtype, shape, lod, x.text_bytes, exact=False)}
        if self.return_inverse:
            shape = x.shape if axis is None else (items,)
            planned["inverse"] = Spec(self.index_dtype, shape, x.lod, exact=x.exact)
        if self.return_counts:
            planned["counts"] = per_value
        if self.return_index:
            planned["indices"] = per_value
        return planned

    def _possible(self, dtype: str) -> int:
        """How many values the dtype alone allows."""
        repeats = self.consecutive or self.per_sequence
        if repeats or dtype == dtypes.STRING or (dtype in dtypes.FLOATS and not self.equal_nan):
            return MAX_ELEMENTS
        return 1 << 8 * dtypes.NUMPY[dtype].itemsize

    def items_per_sequence(self, x: Spec | Tensor) -> Array:
        """How many elements, or with an axis how many slices, each innermost sequence holds."""
        return x.lod[-1] * (math.prod(x.shape[1:]) if self.axis is None else 1)

    def assemble(
        self, x: Tensor, values: Any, inverse: Any, counts: Any, indices: Any, lengths: Array | None
    ) -> Outputs:
        """Name a backend's arrays. `lengths` counts the values of each sequence, if it applies."""
        lod: Lod = () if lengths is None else (*x.lod[:-1], lengths)
        outputs = {"values": Tensor(values, x.dtype, lod)}
        if self.return_inverse:
            shaped = inverse.reshape(x.shape) if self.axis is None else inverse
            outputs["inverse"] = Tensor(shaped, self.index_dtype, x.lod)
        if self.return_counts:
            outputs["counts"] = Tensor(counts, self.index_dtype, lod)
        if self.return_index:
            outputs["indices"] = Tensor(indices, self.index_dtype, lod)
        return outputs
