"""Outputs that are not numbers, as the arrays that a caller gets."""

from uuid import UUID

import numpy as np
import pyarrow as pa

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Tensor
from tensorops.wire.codecs.arrow import writing


def to_array(tensor: Tensor) -> Array | pa.Array:
    """The elements without their lod, in memory of their own."""
    data, dtype = tensor.data, tensor.dtype
    if dtype == dtypes.STRING:
        return data.to_numpy()
    if dtype in (dtypes.BYTES, dtypes.UUID):
        items = np.empty(data.size, object)
        for start, stop in data.blocks():
            block = data.to_bytes(start, stop)
            items[start:stop] = block if dtype == dtypes.BYTES else [UUID(bytes=b) for b in block]
        return items.reshape(data.shape)
    described = dtypes.describe(dtype)
    if described.zone or described.kind == dtypes.DECIMAL:  # NumPy has neither.
        return writing.to_array(Tensor(data, dtype))
    return (data if data.flags.writeable else data.copy()).view(dtypes.time_dtype(dtype))
