"""XXH64, Murmur3-32 and FarmHash Fingerprint64 of `data[at:at + size]`, for kernels to call."""

from typing import Any

import numpy as np

from tensorops.core.dtypes import Array
from tensorops_server.backends import hash_constants
from tensorops_server.backends.cpu.jit import helper, inline, load32, load64, rotate_left, u64

P1, P2, P3, P4, P5 = map(u64, hash_constants.XXH64)
K0, K1, K2 = map(u64, hash_constants.FARM)
C1, C2, C3, C4, C5 = map(u64, hash_constants.MURMUR)
LOW_32 = u64(0xFFFF_FFFF)


@inline
def _round(lane: Any, word: Any) -> Any:
    return rotate_left(lane + word * P2, 31) * P1


@helper
def _stripes(data: Array, at: int, stop: int, seed: Any) -> Any:
    a, b, c, d = seed + P1 + P2, seed + P2, seed, seed - P1
    for i in range(at, stop, 32):
        a, b = _round(a, load64(data, i)), _round(b, load64(data, i + 8))
        c, d = _round(c, load64(data, i + 16)), _round(d, load64(data, i + 24))
    h = rotate_left(a, 1) + rotate_left(b, 7) + rotate_left(c, 12) + rotate_left(d, 18)
    for lane in (a, b, c, d):
        h = (h ^ _round(u64(0), lane)) * P1 + P4
    return h


@inline
def xxh64(data: Array, at: int, size: int, seed: Any) -> Any:
    h = (_stripes(data, at, at + (size & ~31), seed) if size >= 32 else seed + P5) + u64(size)
    at += size & ~31
    for _ in range((size & 31) >> 3):
        h = rotate_left(h ^ _round(u64(0), load64(data, at)), 27) * P1 + P4
        at += 8
    if size & 4:
        h = rotate_left(h ^ load32(data, at) * P1, 23) * P2 + P3
        at += 4
    for i in range(size & 3):
        h = rotate_left(h ^ u64(data[at + i]) * P5, 11) * P1
    h = (h ^ h >> u64(33)) * P2
    h = (h ^ h >> u64(29)) * P3
    return h ^ h >> u64(32)


@inline
def _scramble(word: Any) -> Any:
    word = word * C1 & LOW_32
    return (word << u64(15) | word >> u64(17)) * C2 & LOW_32


@inline
def _absorb(h: Any, word: Any) -> Any:
    h ^= _scramble(word)
    return ((h << u64(13) | h >> u64(19)) * u64(5) + C3) & LOW_32


@inline
def murmur3(data: Array, at: int, size: int, h: Any, spark: bool) -> Any:
    """Signed. Spark takes each of the last 1 to 3 bytes, with its sign, for a whole word."""
    tail = at + (size & ~3)
    for i in range(at, tail, 4):
        h = _absorb(h, load32(data, i))
    last = u64(0)
    for i in range(size & 3):
        if spark:
            h = _absorb(h, u64(np.int64(np.int8(data[tail + i]))) & LOW_32)
        else:
            last |= u64(data[tail + i]) << u64(8 * i)
    h ^= _scramble(last) ^ (u64(size) & LOW_32)
    h = (h ^ h >> u64(16)) * C4 & LOW_32
    h = (h ^ h >> u64(13)) * C5 & LOW_32
    return np.int64(np.int32(h ^ h >> u64(16)))


@inline
def _shift_mix(value: Any) -> Any:
    return value ^ value >> u64(47)


@inline
def _pair(u: Any, v: Any, factor: Any) -> Any:
    return _shift_mix((v ^ _shift_mix((u ^ v) * factor)) * factor) * factor


@inline
def _quad(a: Any, b: Any, c: Any, d: Any, addend: Any) -> Any:
    return (
        rotate_left(a + b, 21) + rotate_left(c, 34) + d,
        a + rotate_left(b + addend, 46) + c,
    )


@helper
def fingerprint64(data: Array, at: int, size: int) -> Any:
    end, factor = at + size, K2 + u64(2 * size)
    if size > 64:
        return _fingerprint_long(data, at, size)
    if size > 16:
        a = load64(data, at) * (K2 if size > 32 else K1)
        c, d = load64(data, end - 8) * factor, load64(data, end - 16) * K2
        y, v = _quad(a, load64(data, at + 8), c, d, K2)
        z = _pair(y, v, factor)
        if size <= 32:
            return z
        g, h = (y + load64(data, end - 32)) * factor, (z + load64(data, end - 24)) * factor
        y, v = _quad(load64(data, at + 16) * factor, load64(data, at + 24), g, h, a)
        return _pair(y, v, factor)
    if size >= 8:
        a, b = load64(data, at) + K2, load64(data, end - 8)
        return _pair(rotate_left(b, 27) * factor + a, (rotate_left(a, 39) + b) * factor, factor)
    if size >= 4:
        return _pair(u64(size) + (load32(data, at) << u64(3)), load32(data, end - 4), factor)
    if size:
        y = u64(data[at]) + (u64(data[at + size // 2]) << u64(8))
        z = u64(size) + (u64(data[end - 1]) << u64(2))
        return _shift_mix(y * K2 ^ z * K0) * K2
    return K2


@inline
def _half_block(data: Array, at: int, a: Any, b: Any) -> Any:
    last = load64(data, at + 24)
    start = a + load64(data, at)
    total = start + load64(data, at + 8) + load64(data, at + 16)
    return total + last, rotate_left(b + start + last, 43) + rotate_left(total, 20) + start


@helper
def _fingerprint_long(data: Array, at: int, size: int) -> Any:
    x = u64(81) * K2 + load64(data, at)
    y = u64(81) * K1 + u64(113)
    z = _shift_mix(y * K2 + u64(113)) * K2
    v0 = v1 = w0 = w1 = u64(0)
    factor, weight, blocks = K1, u64(1), (size - 1) // 64
    for block in range(blocks + 1):
        start = at + 64 * block
        if block == blocks:  # The last block is the last 64 bytes, and is mixed differently.
            start, factor, weight = at + size - 64, K1 + ((z & u64(0xFF)) << u64(1)), u64(9)
            w0 += u64((size - 1) & 63)
            v0 += w0
            w0 += v0
        x = rotate_left(x + y + v0 + load64(data, start + 8), 27) * factor ^ w1 * weight
        y = rotate_left(y + v1 + load64(data, start + 48), 22) * factor
        y += v0 * weight + load64(data, start + 40)
        z = rotate_left(z + w0, 31) * factor
        v0, v1 = _half_block(data, start, v1 * factor, x + w0)
        w0, w1 = _half_block(data, start + 32, z + w1, y + load64(data, start + 16))
        x, z = z, x
    return _pair(_pair(v0, w0, factor) + _shift_mix(y) * K0 + z, _pair(v1, w1, factor) + x, factor)
