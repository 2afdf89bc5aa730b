"""Grouping rows. Each is packed into as few bits as its columns' ranges allow, in sort order."""

from typing import Any

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.grouping import records, scalars
from tensorops_server.engine.cpu.grouping.groups import Groups, Want
from tensorops_server.engine.cpu.grouping.keys import key_of, layout
from tensorops_server.engine.cpu.jit import U64, UNSIGNED, inline, kernel, read, u64, write

# Wider rows share one range among their columns, so that ranges never outweigh the data.
_MOST_RANGES = 64


def group(rows: Array, dtype: str, equal_nan: bool, want: Want) -> Groups:
    """The groups' `first` is always filled, and their keys mean nothing."""
    want = want._replace(first=True)
    count, columns = rows.shape
    if not rows.size:
        return scalars.group(np.zeros(count, np.uint64), u64(0), want)
    bits, (sign, infinity) = dtypes.bits(rows), layout(dtype)
    lows, highs = _ranges(bits if columns <= _MOST_RANGES else bits.reshape(-1, 1), sign, infinity)
    widths = np.array([span.bit_length() for span in (highs - lows).tolist()], np.uint64)
    # A NaN that equals nothing ends the comparison of its row: the row's position then decides.
    apart = infinity and not equal_nan and highs.max() > sign + infinity
    position_bits = count.bit_length() if apart else 0
    total = int(widths.sum()) * (columns // widths.size) + position_bits
    packed = np.empty((count, total // 64 + 1), np.uint64)
    plan = (sign, infinity, lows, widths, u64(position_bits))
    pool.over(count, lambda a, b: _pack(bits[a:b], u64(a), *plan, packed[a:b]), columns)
    if total < 64:
        return scalars.group(packed.reshape(-1), u64(0), want)
    text = packed.byteswap(inplace=True).reshape(-1).view(np.uint8)
    offsets = np.arange(count + 1) * packed.strides[0]
    return records.group(Strings(offsets, text, (count,)), want)


def _ranges(bits: Array, sign: np.uint64, infinity: np.uint64) -> tuple[Array, Array]:
    def measure(start: int, stop: int) -> tuple[Array, Array]:
        lows, highs = np.full(bits.shape[1], ~u64(0)), np.zeros(bits.shape[1], np.uint64)
        _widen(bits[start:stop], sign, infinity, lows, highs)
        return lows, highs

    lows, highs = zip(*pool.over(len(bits), measure, bits.shape[1]), strict=True)
    return np.min(lows, axis=0), np.max(highs, axis=0)


@kernel(*[(read(bits, 2), U64, U64, write(U64), write(U64)) for bits in UNSIGNED])
def _widen(bits: Array, sign: np.uint64, infinity: np.uint64, lows: Array, highs: Array) -> None:
    for start in range(0, len(bits), 256):
        for column in range(lows.size):
            low, high = lows[column], highs[column]
            for row in range(u64(start), u64(min(start + 256, len(bits)))):
                key = key_of(u64(bits[row, column]), sign, infinity)
                low, high = min(low, key), max(high, key)
            lows[column], highs[column] = low, high


@inline
def _append(
    out: Array, at: np.uint64, word: np.uint64, used: np.uint64, value: np.uint64, width: np.uint64
) -> Any:
    """Add `width` bits to a stream whose unfinished `word` holds `used`, fewer than 64."""
    if used + width < u64(64):
        return at, word << width | value, used + width
    rest = used + width - u64(64)
    out[at] = (word << (u64(64) - used) if used else u64(0)) | value >> rest
    return at + u64(1), value & ((u64(1) << rest) - u64(1)), rest


@kernel(
    *[(read(bits, 2), U64, U64, U64, read(U64), read(U64), U64, write(U64, 2)) for bits in UNSIGNED]
)
def _pack(
    bits: Array,
    start: np.uint64,
    sign: np.uint64,
    infinity: np.uint64,
    lows: Array,
    widths: Array,
    position_bits: np.uint64,
    packed: Array,
) -> None:
    for row in range(len(bits)):
        out = packed[row]
        at = word = used = position = u64(0)
        for column in range(bits.shape[1]):
            range_at = column if lows.size > 1 else 0
            key = key_of(u64(bits[row, column]), sign, infinity)
            value = u64(0) if position else key - lows[range_at]
            at, word, used = _append(out, at, word, used, value, widths[range_at])
            if position_bits and key > sign + infinity:
                position = start + u64(row + 1)
        at, word, used = _append(out, at, word, used, position, position_bits)
        out[at] = word
