"""unique of whole sequences: each becomes a byte string that sorts as it does."""

import math
from collections.abc import Callable

import numpy as np

from tensorops.data import dtypes
from tensorops.data.strings import Strings
from tensorops.data.tensor import Outputs, Tensor, offsets_of, rows_of
from tensorops.ops import Unique


def unique_sequences(op: Unique, x: Tensor, unique: Callable[[Unique, Tensor], Outputs]) -> Outputs:
    """`unique` is that of elements."""
    lengths, width = x.lod[-1], math.prod(x.shape[1:])
    if width:
        ranks = unique(op.ranking(), Tensor(x.data, x.dtype))["inverse"].data.reshape(-1)
        text = ranks.byteswap(inplace=True).view(np.uint8)
        offsets = offsets_of(lengths) * (ranks.itemsize * width)
        keys = Tensor(Strings(offsets, text, lengths.shape), dtypes.BYTES)
    else:  # Empty rows differ only in their number, which may be vast.
        keys = Tensor(lengths, "int64")
    found = unique(op.of_keys(), keys.with_nulls(op.null_sequences(x)))
    first = found["indices"].data
    shape = (int(lengths[first].sum()), *x.shape[1:])
    rows = rows_of(lengths, first) if width else first[:0]
    if isinstance(x.data, Strings):
        values = x.data.take(
            np.add.outer(rows * width, np.arange(width if rows.size else 0)).reshape(shape)
        )
    else:
        values = x.data.take(rows, 0).reshape(shape)
    return op.assemble_sequences(x, Tensor(values, x.dtype, (lengths[first],)), found)
