"""The model of unique."""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Lod, Outputs, Spec, Tensor, offsets_of
from tensorops.errors import InvalidArgumentError, TooLargeError
from tensorops.ops.base import Scratch, Stage, Step, require_dtype, resolve_axis
from tensorops.ops.parameters import Axis, Flag

MAX_ELEMENTS = 2**31 - 1
_TAKES = (*dtypes.REAL, dtypes.STRING, dtypes.BYTES, dtypes.UUID, *dtypes.TEMPORAL)


def _dtype_name(value: Any) -> Any:
    if isinstance(value, np.dtype) or type(value).__module__ == "torch":
        return str(value).removeprefix("torch.")
    return value.__name__ if value is np.int32 or value is np.int64 else value


def is_narrow(dtype: str) -> bool:
    """Whether a histogram can hold a bin for every value."""
    return dtype in dtypes.NUMPY and dtypes.NUMPY[dtype].itemsize <= 2


class Unique(Step):
    """The distinct elements of a tensor, or its distinct slices along an axis."""

    name = "unique"
    outputs = ("values", "inverse", "counts", "indices")
    flags = {"inverse": "return_inverse", "counts": "return_counts", "indices": "return_index"}
    shares_rows: ClassVar[bool] = False
    example = {"input": [9, 4, 9, 6], "return_inverse": True, "return_counts": True}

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
    skip_nulls: Flag = False
    """A null is no value, and its `inverse` is -1. So is a slice that holds one."""
    of_sequences: Flag = False
    """Compare whole innermost sequences of a ragged input. `values` is then ragged."""

    @property
    def null_advice(self) -> str | None:
        return None if self.skip_nulls else "set skip_nulls to leave nulls out"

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
        if self.of_sequences:
            return self._plan_sequences(x)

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

    def _plan_sequences(self, x: Spec) -> dict[str, Spec]:
        if not x.lod:
            raise InvalidArgumentError(
                "of_sequences=True needs an input with a lod; axis=0 compares a dense one's rows"
            )
        if self.per_sequence:
            raise InvalidArgumentError("of_sequences and per_sequence exclude each other")
        found = self.of_keys().plan(Spec("int64", x.lod[-1].shape, exact=x.exact))
        found["values"] = Spec(x.dtype, x.shape, x.lod[-1:], x.text_bytes, exact=False)
        if self.return_inverse:
            found["inverse"] = replace(found["inverse"], lod=x.lod[:-1])
        if not self.return_index:
            del found["indices"]
        return found

    def keeps_rows(self, x: Spec) -> bool:
        """Positions count from the start of the whole input."""
        return self.per_sequence and not (self.return_inverse or self.return_index)

    def scratch(self, stage: Stage) -> Scratch:
        x = stage.x
        if self.of_sequences:
            per_sequence = 160 * x.lod[-1].size + 16 * min(x.shape[0], x.size)
            return Scratch(
                cpu=3 * x.text_bytes + 112 * x.size + per_sequence,
                torch=144 * x.size + per_sequence,
            )
        items = x.size if self.axis is None else x.shape[self.axis]
        in_pairs = self.per_sequence or self.axis is not None
        cpu = self._cpu_scratch(x, items, sum([each.nbytes for each in stage.outputs.values()]))
        torch = (160 if in_pairs else 96) * max(x.size, items)
        without_nulls = (x.nbytes + 32 * x.size) * x.has_nulls
        return Scratch(cpu + without_nulls, torch + without_nulls)

    def _cpu_scratch(self, x: Spec, items: int, outputs: int) -> int:
        if dtypes.is_strings(x.dtype):
            if self.per_sequence or self.axis is not None:
                return 2 * x.text_bytes + 96 * x.size + 96 * items
            return x.text_bytes + 72 * x.size + min(16 * x.size, 4 << 20)
        # A sort has freed most of its room by the time that the outputs take theirs.
        keys = max(38 * items - outputs, 14 * items) + min(16 * items, 4 << 20)
        keys += 32 * items * (not self.sorted)
        if self.axis is not None:
            in_one_key = x.nbytes < 8 * items and x.dtype in dtypes.INTEGERS
            rows = x.nbytes + keys + 20 * items if in_one_key else 4 * x.nbytes + 112 * items
            return rows + 96 * items * self.per_sequence
        if self.per_sequence:
            return 112 * items
        if self.consecutive:
            return 32 * items
        if not is_narrow(x.dtype):
            return keys + 20 * items * (x.dtype not in ("int64", "uint64"))
        # A histogram takes no room per element, unless that element is a NaN of its own.
        apart = x.dtype in dtypes.FLOATS and not self.equal_nan
        return min(64 * items, 8 << 20) + items * apart * (20 if self.sorted else 64)

    def narrowed(self) -> Self:
        """Positions always fit in int32."""
        return self.model_copy(update={"index_dtype": "int32"})

    def _possible(self, dtype: str) -> int:
        """How many values the dtype alone allows."""
        repeats = self.consecutive or self.per_sequence
        if repeats or dtype not in dtypes.NUMPY or (dtype in dtypes.FLOATS and not self.equal_nan):
            return MAX_ELEMENTS
        return 1 << 8 * dtypes.NUMPY[dtype].itemsize

    def items_per_sequence(self, x: Spec | Tensor) -> Array:
        """How many elements, or with an axis how many slices, each innermost sequence holds."""
        return x.lod[-1] * (math.prod(x.shape[1:]) if self.axis is None else 1)

    def present(self, x: Tensor) -> tuple[Array, Lod]:
        """The positions of the elements or slices that are free of nulls, and their own lod."""
        assert x.nulls is not None
        nulls = x.nulls
        if self.axis is not None:
            slices = np.moveaxis(nulls, self.axis, 0)
            nulls = np.asarray(slices.any(axis=tuple(range(1, nulls.ndim))))
        kept = np.flatnonzero(~nulls)
        if not x.lod:
            return kept, ()
        return kept, (
            *x.lod[:-1],
            np.diff(kept.searchsorted(offsets_of(self.items_per_sequence(x)))),
        )

    def ranking(self) -> "Unique":
        """For `of_sequences`: the op whose inverse numbers the elements as they are to compare."""
        ordered = self.sorted and not self.consecutive
        return Unique(
            sorted=ordered, return_inverse=True, equal_nan=self.equal_nan, index_dtype="int32"
        )

    def of_keys(self) -> Self:
        """For `of_sequences`: the same op on one key per sequence, with `indices`."""
        return self.model_copy(update={"of_sequences": False, "axis": None, "return_index": True})

    def null_sequences(self, x: Tensor) -> Array | None:
        """Which innermost sequences hold a null."""
        if x.nulls is None:
            return None
        rows = np.flatnonzero(x.nulls.any(axis=tuple(range(1, x.nulls.ndim))))
        return np.diff(rows.searchsorted(offsets_of(x.lod[-1]))) > 0

    def assemble_sequences(self, x: Tensor, values: Tensor, of_keys: Outputs) -> Outputs:
        """Turn the outputs of `of_keys()` into this op's."""
        outputs = of_keys | {"values": values}
        if self.return_inverse:
            outputs["inverse"].lod = x.lod[:-1]
        if not self.return_index:
            del outputs["indices"]
        return outputs

    def assemble(
        self, x: Tensor, values: Any, inverse: Any, counts: Any, indices: Any, lengths: Array | None
    ) -> Outputs:
        """Name a backend's arrays. `lengths` counts the values of each sequence, if it applies."""
        lod: Lod = () if lengths is None else (*x.lod[:-1], lengths)
        outputs = {"values": Tensor(values, x.dtype, lod)}
        if self.return_inverse:
            shaped = inverse.reshape(x.data.shape) if self.axis is None else inverse
            outputs["inverse"] = Tensor(shaped, self.index_dtype, x.lod)
        if self.return_counts:
            outputs["counts"] = Tensor(counts, self.index_dtype, lod)
        if self.return_index:
            outputs["indices"] = Tensor(indices, self.index_dtype, lod)
        return outputs
