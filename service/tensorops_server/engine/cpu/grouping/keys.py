"""Elements as 64-bit keys that compare as unique wants the elements to."""

from typing import Any

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.jit import U16, U32, U64, inline, kernel, read, u64, write
from tensorops_server.engine.hash_constants import INFINITY_BITS

FLIPS = {"int64": u64(1 << 63), "uint64": u64(0)}
"""For the dtypes that are their own keys, the bits to flip in each for them to sort."""


def layout(dtype: str) -> tuple[np.uint64, np.uint64]:
    """The sign bit and the bits of infinity; each is 0 where the dtype has none."""
    signed = dtype != "bool" and not dtype.startswith("u")
    return u64(signed << 8 * dtypes.NUMPY[dtype].itemsize - 1), u64(INFINITY_BITS.get(dtype, 0))


@inline
def key_of(bits: np.uint64, sign: np.uint64, infinity: np.uint64) -> Any:
    """Both zeros get one key. So do all NaNs: `sign + infinity + 1`, the greatest."""
    if not infinity:
        return bits ^ sign
    magnitude = bits & (sign - u64(1))
    signed = sign - magnitude if bits & sign else sign + magnitude
    return sign + infinity + u64(1) if magnitude > infinity else signed


def keys_of(flat: Array, dtype: str, equal_nan: bool) -> tuple[Array, np.uint64]:
    """The keys, and the bits to flip in each for them to sort."""
    if dtype in FLIPS:
        return flat.view(np.uint64), FLIPS[dtype]
    signed = dtype.startswith("int")
    keys = np.empty(flat.size, np.uint64)
    if dtype in dtypes.FLOATS:
        bits, (sign, infinity), apart = dtypes.bits(flat), layout(dtype), u64(not equal_nan)
        pool.over(
            flat.size, lambda a, b: _float_keys(bits, u64(a), u64(b), sign, infinity, apart, keys)
        )
    else:
        wide = keys.view(np.int64) if signed else keys
        pool.over(flat.size, lambda a, b: np.copyto(wide[a:b], flat[a:b]))
    return keys, FLIPS["int64" if signed else "uint64"]


@kernel(*[(read(bits), U64, U64, U64, U64, U64, write(U64)) for bits in (U16, U32, U64)])
def _float_keys(
    bits: Array,
    start: int,
    stop: int,
    sign: np.uint64,
    infinity: np.uint64,
    apart: np.uint64,
    keys: Array,
) -> None:
    """NaNs that are to stay `apart` have their position added to their key."""
    for i in range(start, stop):
        key = key_of(u64(bits[i]), sign, infinity)
        keys[i] = key + apart * i if key > sign + infinity else key
