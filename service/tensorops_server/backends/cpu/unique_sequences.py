"""unique of whole sequences: each becomes a byte string that sorts as it does."""

import math
from collections.abc import Callable

import numpy as np

from tensorops.core import dtypes
from tensorops.core.ops import Unique
from tensorops.core.strings import Strings
from tensorops.core.tensor import Outputs, Tensor, offsets_of, rows_of


def unique_sequences(op: Unique, x: Tensor, unique: Callable[[Unique, Tensor], Outputs]) -> Outputs:
    """`unique` is that of elements."""
    lengths, width = x.lod[-1], math.prod(x.shape[1:])
    ranks = unique(op.ranking(), Tensor(x.data, x.dtype))["inverse"].data.reshape(-1)
    text = ranks.byteswap(inplace=True).view(np.uint8)
    keys = Strings(offsets_of(lengths) * (ranks.itemsize * width), text, lengths.shape)
    found = unique(op.of_keys(), Tensor(keys, dtypes.BYTES).with_nulls(op.null_sequences(x)))
    first = found["indices"].data
    rows = rows_of(lengths, first)
    if isinstance(x.data, Strings):
        places = rows[:, None] * width + np.arange(width)
        values = x.data.take(places.reshape(len(rows), *x.shape[1:]))
    else:
        values = x.data.take(rows, 0)
    return op.assemble_sequences(x, Tensor(values, x.dtype, (lengths[first],)), found)
