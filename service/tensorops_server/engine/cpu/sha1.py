"""SHA-1 of sixteen strings at a time, each in a lane of the processor's vectors."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu.jit import (
    I64,
    inline,
    load32,
    prefer_wide_vectors,
    select,
    swap_bytes,
    u64,
)
from tensorops_server.engine.cpu.native.addresses import array_at, routine
from tensorops_server.engine.cpu.native.registers import REGISTER, Register

_LANES = 16
_START = (0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0)
_ADDENDS = (0x5A827999, 0x6ED9EBA1, 0x8F1BBCDC, 0xCA62C1D6)
_VECTOR = ir.VectorType(ir.IntType(32), _LANES)


@intrinsic  # type: ignore[untyped-decorator]
def _compress(context: Any, space: Any) -> Any:
    """Of the 16 words at `space`, in memory's byte order, into the 5 of the state after them.

    The next word gets the first four bytes of the digest so far.
    """

    def generate(context: Any, build: Any, signature: Any, values: Any) -> None:
        first = build.inttoptr(values[0], _VECTOR.as_pointer())
        places = [build.gep(first, [ir.IntType(32)(i)]) for i in range(22)]

        def every(number: int) -> Any:
            return _VECTOR([number] * _LANES)

        def rotated(word: Any, by: int) -> Any:
            return build.or_(build.shl(word, every(by)), build.lshr(word, every(32 - by)))

        def swapped(word: Any) -> Any:
            even = build.and_(rotated(word, 8), every(0x00FF_00FF))
            return build.or_(even, build.and_(rotated(word, 24), every(0xFF00_FF00)))

        w = [swapped(build.load(place, align=4)) for place in places[:16]]
        a, b, c, d, e = state = [build.load(place, align=4) for place in places[16:21]]
        for t in range(80):
            if t >= 16:
                mixed = build.xor(build.xor(w[t - 3], w[t - 8]), build.xor(w[t - 14], w[t - 16]))
                w.append(rotated(mixed, 1))
            if t < 20:
                f = build.xor(d, build.and_(b, build.xor(c, d)))
            elif 40 <= t < 60:
                f = build.or_(build.and_(b, c), build.and_(d, build.or_(b, c)))
            else:
                f = build.xor(build.xor(b, c), d)
            rest = build.add(build.add(e, every(_ADDENDS[t // 20])), build.add(f, w[t]))
            a, b, c, d, e = build.add(rotated(a, 5), rest), a, rotated(b, 30), c, d
        sums = [build.add(*pair) for pair in zip(state, (a, b, c, d, e), strict=True)]
        for word, place in zip([*sums, swapped(sums[0])], places[16:], strict=True):
            build.store(word, place, align=4)

    return types.none(I64), generate


@routine(REGISTER)
def first_words(x: Register, first: int, count: int, target: int, space: int, _: int) -> int:
    """The first four bytes of the digest of each of some strings, read as little-endian."""
    prefer_wide_vectors()
    text, out = array_at(x.text, x.text_bytes, np.uint8), array_at(target, count, np.uint32)
    offsets = array_at(x.values + 8 * first, count + 1, np.int64)
    words = array_at(space, 22 * _LANES, np.uint32)
    for base in range(0, out.size, _LANES):
        lanes, blocks = min(_LANES, out.size - base), 1
        for lane in range(lanes):
            blocks = max(blocks, (offsets[base + lane + 1] - offsets[base + lane] + 72) >> 6)
        for word in range(5):
            for lane in range(_LANES):
                words[u64((16 + word) * _LANES + lane)] = _START[word]
        for block in range(blocks):
            for at in range(16 * _LANES):
                words[at] = 0
            for lane in range(lanes):
                start, end = offsets[u64(base + lane)], offsets[u64(base + lane + 1)]
                _lay_out(text, start + 64 * block, end, end - start, words[lane:])
            _compress(space)
            for lane in range(lanes):
                if (offsets[u64(base + lane + 1)] - offsets[u64(base + lane)] + 8) >> 6 == block:
                    out[u64(base + lane)] = words[u64(21 * _LANES + lane)]
    return 0


@inline
def _lay_out(text: Array, at: int, end: int, size: int, words: Array) -> None:
    """One block of a string of this size: its bytes from `at` on, then its padding."""
    left = end - at
    if 0 <= left < 11 and at + 12 <= text.size:  # The usual word, in steps that do not branch.
        for word in range(3):
            words[word * _LANES] = _ended(load32(text, at + 4 * word), left - 4 * word)
    else:
        for word in range(min(left >> 2, 16)):
            words[u64(word * _LANES)] = load32(text, at + 4 * word)
        if 0 <= left < 64:
            last = u64(0x80)
            for byte in range(left & 3):
                last = last << u64(8) | u64(text[end - 1 - byte])
            words[u64((left >> 2) * _LANES)] = last
    if left < 56:
        bits = swap_bytes(u64(8 * size))
        words[14 * _LANES], words[15 * _LANES] = bits & u64(0xFFFF_FFFF), bits >> u64(32)


@inline
def _ended(word: np.uint64, left: int) -> Any:
    """With the mark of the end after so many of its bytes, and zeros after that."""
    mark = u64(1) << u64(8 * min(max(left, 0), 4))
    return select(left < 0, 0, (word & mark - u64(1) | mark << u64(7)) & u64(0xFFFF_FFFF))
