"""Arrays for a batch's columns, in memory that the batch before has left."""

import numpy as np
import pyarrow as pa

from tensorops.data.dtypes import NUMPY, Array

_LEAST_BYTES, _MOST_BYTES = 1 << 16, 1 << 26


def empty(size: int, dtype: str) -> Array:
    """malloc gives a freed batch back to the system, and fresh pages cost more than the kernels.

    Arrow's pool keeps them for a while. NumPy does better on large arrays, with huge pages.
    """
    stored = NUMPY[dtype]
    if not _LEAST_BYTES <= size * stored.itemsize <= _MOST_BYTES:
        return np.empty(size, stored)
    return np.frombuffer(pa.allocate_buffer(size * stored.itemsize), stored)


def converted(vector: Array, dtype: str) -> Array:
    out = empty(vector.size, dtype)
    out[:] = vector
    return out
