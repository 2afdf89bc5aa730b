"""XXH64, Murmur3-32, SipHash and FarmHash of `data[at:at + size]`, for kernels to call."""

from typing import Any, TypeAlias

import numpy as np

from tensorops.data.dtypes import Array
from tensorops_server.engine import hash_constants
from tensorops_server.engine.cpu.jit import (
    helper,
    inline,
    load32,
    load64,
    rotate_left,
    select,
    u64,
)

Word: TypeAlias = Any
"""numba's uint64, which wraps around, and mixes with other integers as no Python type does."""

P1, P2, P3, P4, P5 = map(u64, hash_constants.XXH64)
K0, K1, K2 = map(u64, hash_constants.FARM)
C1, C2, C3, C4, C5 = map(u64, hash_constants.MURMUR)
S0, S1, S2, S3 = map(u64, hash_constants.SIP)
CAT = u64(hash_constants.FINGERPRINT_CAT)
LOW_32 = u64(0xFFFF_FFFF)


@inline
def _round(lane: Word, word: Word) -> Word:
    return rotate_left(lane + word * P2, 31) * P1


@helper
def _stripes(data: Array, at: int, stop: int, seed: Word) -> Word:
    a, b, c, d = seed + P1 + P2, seed + P2, seed, seed - P1
    for i in range(at, stop, 32):
        a, b = _round(a, load64(data, i)), _round(b, load64(data, i + 8))
        c, d = _round(c, load64(data, i + 16)), _round(d, load64(data, i + 24))
    h = rotate_left(a, 1) + rotate_left(b, 7) + rotate_left(c, 12) + rotate_left(d, 18)
    for lane in (a, b, c, d):
        h = (h ^ _round(u64(0), lane)) * P1 + P4
    return h


@inline
def xxh64(data: Array, at: int, size: int, seed: Word) -> Word:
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
def _scramble(word: Word) -> Word:
    word = word * C1 & LOW_32
    return (word << u64(15) | word >> u64(17)) * C2 & LOW_32


@inline
def _absorb(h: Word, word: Word) -> Word:
    h ^= _scramble(word)
    return ((h << u64(13) | h >> u64(19)) * u64(5) + C3) & LOW_32


@inline
def murmur3(data: Array, at: int, size: int, h: Word, spark: bool) -> Word:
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
def _shift_mix(value: Word) -> Word:
    return value ^ value >> u64(47)


@inline
def _pair(u: Word, v: Word, factor: Word) -> Word:
    return _shift_mix((v ^ _shift_mix((u ^ v) * factor)) * factor) * factor


@inline
def _quad(a: Word, b: Word, c: Word, d: Word, addend: Word) -> tuple[Word, Word]:
    return (
        rotate_left(a + b, 21) + rotate_left(c, 34) + d,
        a + rotate_left(b + addend, 46) + c,
    )


@inline
def fingerprint_to_16(head: Word, tail: Word, size: Word) -> Word:
    """Of up to 16 bytes, from the words that start and end with them. It has no branch."""
    factor, whole = K2 + size + size, size >= u64(8)
    a, last = head + K2, tail >> u64(32)
    u = select(whole, rotate_left(tail, 27) * factor + a, size + ((head & LOW_32) << u64(3)))
    v = select(whole, (rotate_left(a, 39) + tail) * factor, last)
    y = head & u64(0xFF) | select(size == u64(1), head << u64(8), head) & u64(0xFF00)
    z = size + (tail >> u64(56) << u64(2))
    # Under four bytes, the last two rounds of `_pair` serve for another formula.
    tiny = size < u64(4)
    first = select(tiny, y, u ^ v) * select(tiny, K2, factor)
    second = select(tiny, z, v ^ _shift_mix(first)) * select(tiny, K0, factor)
    h = _shift_mix(select(tiny, first ^ second, second)) * select(tiny, K2, factor)
    return select(size == u64(0), K2, h)


@inline
def fingerprint_to_32(head: Word, second: Word, third: Word, tail: Word, size: Word) -> Word:
    """Of 17 to 32 bytes, from their first two words and their last two."""
    factor = K2 + size + size
    u, v = _quad(head * K1, second, tail * factor, third * K2, K2)
    return _pair(u, v, factor)


@helper
def fingerprint64(data: Array, at: int, size: int) -> Word:
    end, factor = at + size, K2 + u64(2 * size)
    if size > 64:
        return _fingerprint_long(data, at, size)
    if size > 16:
        head, second = load64(data, at), load64(data, at + 8)
        third, tail = load64(data, end - 16), load64(data, end - 8)
        if size <= 32:
            return fingerprint_to_32(head, second, third, tail, u64(size))
        y, v = _quad(head * K2, second, tail * factor, third * K2, K2)
        g = (y + load64(data, end - 32)) * factor
        h = (_pair(y, v, factor) + load64(data, end - 24)) * factor
        y, v = _quad(load64(data, at + 16) * factor, load64(data, at + 24), g, h, head * K2)
        return _pair(y, v, factor)
    head = tail = u64(0)
    for i in range(min(size, 8)):
        head |= u64(data[at + i]) << u64(8 * i)
        tail |= u64(data[end - 1 - i]) << u64(56 - 8 * i)
    return fingerprint_to_16(head, tail, u64(size))


@inline
def _half_block(data: Array, at: int, a: Word, b: Word) -> tuple[Word, Word]:
    last = load64(data, at + 24)
    start = a + load64(data, at)
    total = start + load64(data, at + 8) + load64(data, at + 16)
    return total + last, rotate_left(b + start + last, 43) + rotate_left(total, 20) + start


@helper
def _fingerprint_long(data: Array, at: int, size: int) -> Word:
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


@inline
def fingerprint_cat(h: Word, word: Word) -> Word:
    """TensorFlow's FingerprintCat64."""
    return _shift_mix(_shift_mix((h ^ CAT ^ _shift_mix(word * CAT) * CAT) * CAT) * CAT)


@inline
def _sip_round(a: Word, b: Word, c: Word, d: Word) -> tuple[Word, Word, Word, Word]:
    a, c = a + b, c + d
    b, d = rotate_left(b, 13) ^ a, rotate_left(d, 16) ^ c
    a, c = rotate_left(a, 32) + d, c + b
    return a, rotate_left(b, 17) ^ c, rotate_left(c, 32), rotate_left(d, 21) ^ a


@helper
def siphash24(data: Array, at: int, size: int, key0: Word, key1: Word) -> Word:
    a, b, c, d = key0 ^ S0, key1 ^ S1, key0 ^ S2, key1 ^ S3
    tail, last = at + (size & ~7), u64(size) << u64(56)
    for i in range(size & 7):
        last |= u64(data[tail + i]) << u64(8 * i)
    for i in range(at, tail + 1, 8):
        word = load64(data, i) if i < tail else last
        d ^= word
        for _ in range(2):
            a, b, c, d = _sip_round(a, b, c, d)
        a ^= word
    c ^= u64(0xFF)
    for _ in range(4):
        a, b, c, d = _sip_round(a, b, c, d)
    return a ^ b ^ c ^ d


@inline
def modulo(value: Word, divisor: Word, reciprocal: Word) -> Word:
    """`value % divisor`, where `reciprocal` is `(2**64 - 1) // divisor`.

    Products of halves vectorise, unlike a wide one. The quotient is at most three too small.
    """
    half = u64(32)
    high, low, upper, lower = value >> half, value & LOW_32, reciprocal >> half, reciprocal & LOW_32
    rest = value - (high * upper + (high * lower >> half) + (low * upper >> half)) * divisor
    rest = min(rest, rest - divisor - divisor)
    return min(rest, rest - divisor)
