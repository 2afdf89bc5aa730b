"""hash."""

import math

import numpy as np

from tensorops.data.dtypes import Array
from tensorops.data.tensor import Outputs, Tensor
from tensorops.ops import Hash
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.hash_functions import Word, modulo, xxh64
from tensorops_server.engine.cpu.jit import I64, U8, U64, inline, kernel, read, u64, write

_ROWS_AT_ONCE = 512


def hash_rows(op: Hash, x: Tensor) -> Outputs:
    rows, length = op.rows(x.shape)
    width = length * x.data.itemsize
    data = x.data.reshape(-1).view(np.uint8)
    out = np.empty((math.prod(rows), op.num_hash), np.int64)

    def fill(start: int, stop: int) -> None:
        hashes = np.empty(_ROWS_AT_ONCE, np.uint64)
        _hash_rows(data[start * width :], width, u64(op.mod_by), out[start:stop], hashes)

    pool.over(len(out), fill, weight=op.num_hash * (2 + width / 16))
    return {"buckets": Tensor(out.reshape(*rows, op.num_hash, 1), "int64", x.lod)}


@inline
def _fill_rows(data: Array, width: int, divisor: Word, out: Array, hashes: Array) -> None:
    reciprocal = ~u64(0) // divisor
    for start in range(0, len(out), _ROWS_AT_ONCE):
        count = u64(min(_ROWS_AT_ONCE, len(out) - start))
        for seed in range(u64(out.shape[1])):
            # In a loop of its own the hash vectorises, which the strided stores would prevent.
            for i in range(count):
                h = xxh64(data, (start + np.int64(i)) * width, width, seed)
                hashes[i] = modulo(h, divisor, reciprocal)
            for i in range(count):
                out[u64(start) + i, seed] = hashes[i]


@kernel((read(U8), I64, U64, write(I64, 2), write(U64)))
def _hash_rows(data: Array, width: int, divisor: Word, out: Array, hashes: Array) -> None:
    # With a constant width, the hash of a single id compiles to straight-line code.
    if width == 8:
        _fill_rows(data, np.int64(8), divisor, out, hashes)
    elif width == 4:
        _fill_rows(data, np.int64(4), divisor, out, hashes)
    else:
        _fill_rows(data, width, divisor, out, hashes)
