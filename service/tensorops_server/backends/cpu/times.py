"""Timestamps and durations in another unit."""

import numpy as np

from tensorops.core import dtypes
from tensorops.core.dtypes import Array
from tensorops.core.errors import InvalidTypeError

_FARTHEST_MONTH = 2**48


def convert(counts: Array, dtype: str, unit: str) -> tuple[Array, Array]:
    """Counts of the dtype's unit in a fixed `unit`, and which of them are the same time still.

    The others were rounded down, or overflowed.
    """
    own = dtypes.describe(dtype)
    if own.unit in ("Y", "M"):
        if own.kind == dtypes.DURATION:
            raise InvalidTypeError(f"{dtype} has no fixed length")
        near = counts.clip(-_FARTHEST_MONTH, _FARTHEST_MONTH)
        days = near.view(dtypes.time_dtype(dtype)).astype("M8[D]").view(np.int64)
        converted, exact = convert(days, dtypes.DATE, unit)
        return converted, exact & (near == counts)
    step, other = _nanoseconds(own.unit), _nanoseconds(unit)
    if step < other:
        converted = counts // (other // step)
        return converted, converted * (other // step) == counts
    converted = counts * (step // other)
    return converted, converted // (step // other) == counts


def _nanoseconds(unit: str) -> int:
    return int(np.array(1, f"m8[{unit}]").astype("m8[ns]").view(np.int64))
