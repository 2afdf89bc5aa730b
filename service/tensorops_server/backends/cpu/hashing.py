"""hash and hash_bucket."""

import math
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from tensorops.core import dtypes
from tensorops.core.dtypes import Array
from tensorops.core.ops import Hash, HashBucket
from tensorops.core.ops.hashing import Scheme
from tensorops.core.strings import Strings
from tensorops.core.tensor import Outputs, Tensor
from tensorops_server.backends.cpu import pool
from tensorops_server.backends.cpu.hash_functions import fingerprint64, murmur3, xxh64
from tensorops_server.backends.cpu.jit import (
    I8,
    I64,
    U8,
    U64,
    inline,
    kernel,
    multiply_high,
    read,
    u64,
    write,
)
from tensorops_server.backends.hash_constants import SPARK_SEED

_SCHEMES = get_args(Scheme)
_TENSORFLOW, _SKLEARN, _SPARK_HASH = map(_SCHEMES.index, ("tensorflow", "sklearn", "spark_hash"))
_BLOCK = 1 << 16
_ROWS_AT_ONCE = 512


def hash_rows(op: Hash, x: Tensor) -> Outputs:
    rows, width = x.shape[0], math.prod(x.shape[1:]) * x.data.itemsize
    data = x.data.reshape(-1).view(np.uint8)
    out = np.empty((rows, op.num_hash), np.int64)

    def fill(start: int, stop: int) -> None:
        hashes = np.empty(_ROWS_AT_ONCE, np.uint64)
        _hash_rows(data[start * width :], width, u64(op.mod_by), out[start:stop], hashes)

    pool.over(rows, fill, weight=op.num_hash * (2 + width / 16))
    return {"buckets": Tensor(out[..., None], "int64", x.lod)}


def hash_bucket(op: HashBucket, x: Tensor) -> Outputs:
    buckets = np.empty(x.data.size, np.int64)
    signs = np.empty(x.data.size * op.return_signs, np.int8)
    rule = (_SCHEMES.index(op.scheme), u64(op.mod_by))

    def fill(start: int, stop: int) -> None:
        for a in range(start, stop, _BLOCK):
            b = min(a + _BLOCK, stop)
            _hash_elements(*_as_bytes(x, a, b, op.scheme), *rule, buckets[a:b], signs[a:b])

    pool.over(buckets.size, fill, weight=4)
    outputs = {"buckets": Tensor(buckets.reshape(x.shape), "int64", x.lod)}
    if op.return_signs:
        outputs["signs"] = Tensor(signs.reshape(x.shape), "int8", x.lod)
    return outputs


def _as_bytes(x: Tensor, start: int, stop: int, scheme: Scheme) -> tuple[Array, Array]:
    """The bytes that the scheme hashes for these elements, and each element's offset."""
    if x.dtype == dtypes.STRING:
        return x.data.text, x.data.offsets[start : stop + 1]
    numbers = x.data.reshape(-1)[start:stop]
    if scheme == "tensorflow":
        decimal = Strings.from_arrow(pa.array(numbers).cast(pa.large_string()), numbers.shape)
        return decimal.text, decimal.offsets
    numbers = numbers if numbers.itemsize == 8 else numbers.astype(np.int32, copy=False)
    return numbers.view(np.uint8), np.arange(numbers.size + 1) * numbers.itemsize


@inline
def _modulo(value: Any, divisor: Any, reciprocal: Any) -> Any:
    """`value % divisor` by a multiplication, whose quotient is at most one too small."""
    rest = value - multiply_high(value, reciprocal) * divisor
    return min(rest, rest - divisor)


@inline
def _fill_rows(data: Array, width: int, divisor: Any, out: Array, hashes: Array) -> None:
    reciprocal = ~u64(0) // divisor
    for start in range(0, len(out), _ROWS_AT_ONCE):
        count = u64(min(_ROWS_AT_ONCE, len(out) - start))
        for seed in range(u64(out.shape[1])):
            # In a loop of its own the hash vectorises, which the strided stores would prevent.
            for i in range(count):
                hashes[i] = xxh64(data, (start + np.int64(i)) * width, width, seed)
            for i in range(count):
                out[u64(start) + i, seed] = _modulo(hashes[i], divisor, reciprocal)


@kernel((read(U8), I64, U64, write(I64, 2), write(U64)))
def _hash_rows(data: Array, width: int, divisor: Any, out: Array, hashes: Array) -> None:
    # With a constant width, the hash of a single id compiles to straight-line code.
    if width == 8:
        _fill_rows(data, np.int64(8), divisor, out, hashes)
    elif width == 4:
        _fill_rows(data, np.int64(4), divisor, out, hashes)
    else:
        _fill_rows(data, width, divisor, out, hashes)


@kernel((read(U8), read(I64), I64, U64, write(I64), write(I8)))
def _hash_elements(
    data: Array, offsets: Array, scheme: int, divisor: Any, buckets: Array, signs: Array
) -> None:
    reciprocal = ~u64(0) // divisor
    for i in range(buckets.size):
        at, size = offsets[i], offsets[i + 1] - offsets[i]
        if scheme == _TENSORFLOW:
            buckets[i] = _modulo(fingerprint64(data, at, size), divisor, reciprocal)
            continue
        if scheme in (_SKLEARN, _SPARK_HASH):
            spark = scheme == _SPARK_HASH
            signed = murmur3(data, at, size, u64(SPARK_SEED * spark), spark)
        else:
            signed = np.int64(xxh64(data, at, size, u64(SPARK_SEED)))
        rest = _modulo(u64(abs(signed)), divisor, reciprocal)
        # Spark's pmod is the floored remainder, while scikit-learn drops the sign.
        buckets[i] = divisor - rest if (scheme != _SKLEARN) & (signed < 0) & (rest != 0) else rest
        if signs.size:
            signs[i] = -1 if signed < 0 else 1
