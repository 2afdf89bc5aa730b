"""pad."""

import numpy as np

from tensorops.core.dtypes import Array
from tensorops.core.ops import Pad
from tensorops.core.ops.padding import filler
from tensorops.core.tensor import Outputs, Tensor
from tensorops_server.backends.cpu import pool
from tensorops_server.backends.cpu.jit import I64, UNSIGNED, kernel, read, u64, write


def pad(op: Pad, x: Tensor) -> Outputs:
    padded = np.empty(op.plan(x.spec)["padded"].shape, x.data.dtype)
    if not padded.size and not op.return_lengths:  # It may declare any number of sequences.
        return op.assemble(x, padded, None)
    firsts, kept, places = op.spans(x)
    if padded.size:
        rows, fill = _words(x.data), _words(filler(op.pad_value, x.dtype))
        out = _words(padded).reshape(len(padded), -1)
        width = out.shape[1] // op.length

        def copy(a: int, b: int) -> None:
            _pad(rows, fill, width, firsts[a:b], kept[a:b], places[a:b], out[a:b])

        pool.over(len(out), copy, weight=out.shape[1])
    return op.assemble(x, padded, kept)


def _words(array: Array) -> Array:
    """Flat, as unsigned integers: one to an element, or two to a complex128."""
    return array.reshape(-1).view(f"u{min(array.itemsize, 8)}")


@kernel(
    *[
        (read(bits), read(bits), I64, read(I64), read(I64), read(I64), write(bits, 2))
        for bits in UNSIGNED
    ]
)
def _pad(
    rows: Array, fill: Array, width: int, firsts: Array, kept: Array, places: Array, out: Array
) -> None:
    """`width` counts the words of a row."""
    first, last = fill[0], fill[fill.size - 1]
    for sequence in range(len(out)):
        own = out[sequence]
        for at in range(own.size):
            own[at] = last if at & 1 else first
        source, target = u64(firsts[sequence] * width), u64(places[sequence] * width)
        for at in range(u64(kept[sequence] * width)):
            own[target + at] = rows[source + at]
