"""8-byte integers spelt as the bytes that a scheme hashes.

Each goes into a cell of its own, and ends where that does. `starts` says where it begins.
"""

import numpy as np

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu.hash_functions import (
    LOW_32,
    Word,
    fingerprint_to_16,
    fingerprint_to_32,
)
from tensorops_server.engine.cpu.jit import (
    bits_over,
    helper,
    inline,
    load64,
    prefer_wide_vectors,
    select,
    swap_bytes,
    trailing_zeros,
    u64,
)

CELL_WORDS = 3
CELL_BYTES = 8 * CELL_WORDS

_EIGHT_DIGITS = u64(10**8)
_ZEROS = u64(int.from_bytes(b"0" * 8))
_ZERO_TO_MINUS = u64(ord("0") ^ ord("-"))


@inline
def _digits(value: Word) -> Word:
    """The eight digits of a value below 10**8, a byte each, the first one lowest.

    Each product and shift is a division that is exact in its range: by 10**4, 100 and 10.
    """
    value &= LOW_32
    high = value * u64(109_951_163) >> u64(40)
    value = high | (value - high * u64(10**4)) << u64(32)
    high = value * u64(10_486) >> u64(20) & u64(0x0000_007F_0000_007F)
    value = (value << u64(16)) - high * u64((100 << 16) - 1)
    high = value * u64(103) >> u64(10) & u64(0x000F_000F_000F_000F)
    return (value << u64(8)) - high * u64((10 << 8) - 1)


@inline
def _leading_zeros(digits: Word) -> Word:
    """The last digit never counts."""
    return trailing_zeros(digits | u64(1 << 56)) >> u64(3)


@inline
def _decimal(value: Word, signed: bool) -> tuple[Word, Word, Word, Word]:
    """The words of a cell that ends with the value's text, and the byte where that starts."""
    negative = value >> u64(63) & u64(signed)
    value = (value ^ -negative) + negative
    # A float's quotient, made a little small, is right or one too small.
    high = u64(np.float64(value) * (1e-8 - 1e-22))
    high += u64(value - high * _EIGHT_DIGITS >= _EIGHT_DIGITS)
    top = (high >> u64(8) & LOW_32) * u64(2**50 // 5**8 + 1) >> u64(50)
    a, b = _digits(top), _digits(high - top * _EIGHT_DIGITS)
    c = _digits(value - high * _EIGHT_DIGITS)
    word = select(a != 0, 0, select(b != 0, 1, 2))
    start = word * u64(8) + _leading_zeros(select(a != 0, a, select(b != 0, b, c))) - negative
    sign, word = (-negative & _ZERO_TO_MINUS) << (start & u64(7)) * u64(8), start >> u64(3)
    return (
        a ^ _ZEROS ^ select(word == u64(0), sign, 0),
        b ^ _ZEROS ^ select(word == u64(1), sign, 0),
        c ^ _ZEROS ^ select(word == u64(2), sign, 0),
        start,
    )


@inline
def _straddling(first: Word, second: Word, start: Word) -> Word:
    """The word that begins at byte `start % 8` of the first."""
    shift = (start & u64(7)) * u64(8)
    return first >> shift | second << u64(1) << u64(63) - shift


@helper
def decimal_fingerprints(data: Array, signed: bool, nulls: Array, out: Array, spare: Array) -> None:
    """Fingerprint64 of each integer's decimal text. `spare` has three words for each."""
    prefer_wide_vectors()
    count, largest = u64(out.size), u64(0)
    for i in range(count):
        largest = max(largest, load64(data, i * u64(8)))
    if largest < _EIGHT_DIGITS:
        for i in range(count):
            digits = _digits(load64(data, i * u64(8)))
            start, text = _leading_zeros(digits), digits | _ZEROS
            out[i] = fingerprint_to_16(text >> start * u64(8), text, u64(8) - start)
        return
    shorter = u64(0)
    for i in range(count):
        a, b, c, start = _decimal(load64(data, i * u64(8)), signed)
        size, in_a, in_b = u64(CELL_BYTES) - start, start < u64(8), start < u64(16)
        head = _straddling(select(in_a, a, select(in_b, b, c)), select(in_a, b, c), start)
        out[i] = fingerprint_to_32(head, _straddling(b, c, start), b, c, size)
        spare[i], spare[i + count], spare[i + count + count] = head, c, size
        shorter += u64((size <= u64(16)) & (nulls[i] == 0))
    for i in range(count * u64(shorter != 0)):
        size = spare[i + count + count]
        h = fingerprint_to_16(spare[i], spare[i + count], size)
        out[i] = select(size <= u64(16), h, out[i])


@helper
def decimal(data: Array, signed: bool, cells: Array, starts: Array) -> None:
    for i in range(starts.size):
        at = i * CELL_WORDS
        cells[at], cells[at + 1], cells[at + 2], start = _decimal(load64(data, 8 * i), signed)
        starts[i] = 8 * at + np.int64(start)


@helper
def shortest(data: Array, cells: Array, starts: Array) -> None:
    """Big-endian two's complement."""
    for i in range(starts.size):
        value = load64(data, 8 * i)
        cells[(i + 1) * CELL_WORDS - 1] = swap_bytes(value)
        beyond_one = bits_over(value ^ -(value >> u64(63)), 0) >> u64(3)
        starts[i] = (i + 1) * CELL_BYTES - 1 - np.int64(beyond_one)
