"""Decimals: between Arrow's fixed widths, their text, and the form in which a tensor holds them."""

import re
from collections.abc import Sequence

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array, Bytes, Described
from tensorops.data.strings import Strings
from tensorops.errors import InvalidArgumentError

_TEXT = re.compile(r"([+-]?[0-9]{1,200})(?:\.([0-9]{1,200}))?(?:[eE]([+-]?[0-9]{1,3}))?")


def from_fixed(rows: Bytes, dtype: str) -> Array | Strings:
    """Read a matrix whose rows are little-endian integers that `dtype` has room for."""
    count, width = rows.shape
    if not dtypes.is_strings(dtype):
        return rows.view(f"<i{min(width, 8)}")[:, 0].astype(np.int64)
    big = rows[:, ::-1]
    sign = (big.view(np.int8) >> 7).view(np.uint8)
    # A leading byte can go if it only repeats the sign of the next.
    kept = np.ones((count, width), bool)
    np.logical_or.accumulate(big[:, :-1] != sign[:, 1:], axis=1, out=kept[:, :-1])
    return Strings.from_lengths(kept.sum(axis=1), big[kept], (count,))


def to_fixed(data: Array | Strings, width: int) -> Bytes:
    """The reverse of `from_fixed`, for rows of 16 or 32 bytes."""
    if not isinstance(data, Strings):
        words = np.repeat(data.reshape(-1, 1) >> 63, width // 8, axis=1)
        words[:, 0] = data.reshape(-1)
        return words.view(np.uint8)
    lengths = data.lengths
    big = np.zeros((lengths.size, width), np.uint8)
    big[lengths > 0] = (data.text[data.offsets[:-1][lengths > 0]].view(np.int8) >> 7)[:, None]
    big[np.arange(width) >= width - lengths[:, None]] = data.text
    return np.ascontiguousarray(big[:, ::-1])


def from_unscaled(numbers: Sequence[int], dtype: str) -> Array | Strings:
    joined = b"".join([number.to_bytes(32, "little", signed=True) for number in numbers])
    return from_fixed(np.frombuffer(joined, np.uint8).reshape(-1, 32), dtype)


def unscaled(leaf: object, described: Described) -> int | None:
    """Of an integer or a decimal's text, if the dtype holds it exactly."""
    found = _TEXT.fullmatch(str(leaf)) if isinstance(leaf, str) or type(leaf) is int else None
    if not found:
        return None
    whole, fraction, exponent = found.groups("")
    shift = described.scale - len(fraction) + int(exponent or 0)
    number, rest = divmod(int(whole + fraction) * 10 ** max(shift, 0), 10 ** max(-shift, 0))
    return None if rest or abs(number) >= 10**described.precision else int(number)


def check(data: Array | Strings, dtype: str, nulls: Array | None) -> None:
    """Check raw decimals from outside. A byte too many would change a hash."""
    if not isinstance(data, Strings):
        limit = 10 ** dtypes.describe(dtype).precision
        wrong, rule = (data >= limit) | (data <= -limit), "has too many digits"
    else:
        rule = "is not the shortest two's complement"
        wrong = (data.lengths > 32) | (data.lengths == 0)
        longer = np.flatnonzero(data.lengths > 1)
        text, starts = data.text.view(np.int8), data.offsets[longer]
        wrong[longer] |= text[starts] == text[starts + 1] >> 7
    wrong = wrong.reshape(-1) if nulls is None else wrong.reshape(-1) & ~nulls.reshape(-1)
    if wrong.any():
        raise InvalidArgumentError(f"element {wrong.argmax()} {rule} for {dtype}")
