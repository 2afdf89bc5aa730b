"""Timestamps and durations in another unit."""

import numpy as np

from tensorops.core import dtypes
from tensorops.core.dtypes import Array
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError


def convert(counts: Array, dtype: str, unit: str) -> Array:
    """Counts of the dtype's unit as counts of `unit`, rounded down."""
    own = dtypes.time_dtype(dtype)
    other = np.dtype(f"{own.kind}8[{unit}]")
    if own == other:
        return counts
    if not np.can_cast(own, other, "same_kind"):
        raise InvalidTypeError(f"{dtype} has no fixed length in {unit}")
    converted = counts.view(own).astype(other)
    # NumPy wraps around where a finer unit overflows.
    if np.can_cast(own, other) and (converted.astype(own).view(np.int64) != counts).any():
        raise InvalidArgumentError(f"a value of {dtype} is too far out to be counted in {unit}")
    return converted.view(np.int64)
