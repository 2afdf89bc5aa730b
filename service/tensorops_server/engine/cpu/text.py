"""lower, strip_punctuation, split, and fill_null of strings.

A column of no type has only nulls and no offsets, so none of these reads the offsets of a null.
"""

import string
from typing import Any

import numpy as np

from tensorops.data.dtypes import Array, Bytes
from tensorops.data.tensor import Spec
from tensorops.ops import FillNull, Lower, Split, StripPunctuation
from tensorops_server.engine.cpu.jit import inline, u64
from tensorops_server.engine.cpu.native.addresses import (
    address_of,
    array_at,
    copy_bytes,
    filled,
    record,
)
from tensorops_server.engine.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    span,
)

_GIVEN = record("table size")
"""The address of some bytes: a text of that size, or with a size of 0 the flags of each byte."""
_KEPT, _STARTS = 1, 2


def _flags(dropped: bytes) -> Bytes:
    flags = np.full(256, _KEPT, np.uint8)
    flags[list(dropped)] = 0
    return flags


def _given(table: Bytes, size: int = 0) -> tuple[Array, Bytes]:
    return filled(_GIVEN, table=address_of(table), size=size), table


@inline
def _is_null(x: Register, i: int) -> bool:
    return x.nulls != 0 and array_at(x.nulls, x.count, np.uint8)[u64(i)] != 0  # type: ignore[no-any-return]


@inline
def _ends(x: Register, i: int) -> tuple[int, int]:
    """Those of a string, where a null is empty."""
    offsets = array_at(x.values, x.count + 1, np.int64)
    return (0, 0) if _is_null(x, i) else (offsets[u64(i)], offsets[u64(i + 1)])


@inline
def _pass_nulls(x: Register, out: Register, start: int, stop: int) -> None:
    absent = array_at(out.nulls, stop, np.uint8)
    for i in range(start, stop):
        absent[u64(i)] = _is_null(x, i)


def lower(op: Lower, x: Spec) -> list[Instruction]:
    return [Instruction(_lower, filled(_GIVEN), weight=0.3)]


@instruction(_GIVEN)
def _lower(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    start, stop = span(x.text_bytes, part, parts)
    text, result = array_at(x.text, stop, np.uint8), array_at(out.text, stop, np.uint8)
    for at in range(u64(start), u64(stop)):
        result[at] = text[at] | (np.uint8(text[at] - 65) < 26) << 5
    start, stop = span(x.count + 1, part, parts)
    ends, offsets = array_at(x.values, stop, np.int64), array_at(out.values, stop, np.int64)
    for i in range(u64(start), u64(stop)):
        offsets[i] = ends[i] if x.text_bytes else 0
    start, stop = span(x.count, part, parts)
    _pass_nulls(x, out, start, stop)
    return 0


def strip_punctuation(op: StripPunctuation, x: Spec) -> list[Instruction]:
    return [Instruction(_strip, *_given(_flags(string.punctuation.encode())), divisible=False)]


@instruction(_GIVEN)
def _strip(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    text, result = array_at(x.text, 1, np.uint8), array_at(out.text, 1, np.uint8)
    flags, offsets = array_at(given.table, 256, np.uint8), array_at(out.values, 1, np.int64)
    size = offsets[0] = u64(0)
    for i in range(x.count):
        start, stop = _ends(x, i)
        for at in range(u64(start), u64(stop)):
            result[size] = byte = text[at]
            size += u64(flags[byte])
        offsets[u64(i + 1)] = size
    out.text_bytes = size
    _pass_nulls(x, out, 0, x.count)
    return 0


def fill_text(op: FillNull, x: Spec) -> list[Instruction]:
    value = np.frombuffer(str(op.value).encode(), np.uint8)
    return [Instruction(_fill, *_given(value, value.size), weight=3, divisible=False)]


@instruction(_GIVEN)
def _fill(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    offsets = array_at(out.values, x.count + 1, np.int64)
    size = offsets[0] = 0
    for i in range(x.count):
        start, stop = _ends(x, i)
        source, count = (given.table, given.size) if _is_null(x, i) else (x.text, stop - start)
        copy_bytes(out.text + size, source + start, count)
        size = offsets[i + 1] = size + count
    out.text_bytes = size
    return 0


def split(op: Split, x: Spec) -> list[Instruction]:
    return [Instruction(_split, *_separator(op), divisible=False)]


def count_pieces(op: Split, x: Spec) -> list[Instruction]:
    return [Instruction(_count_pieces, *_separator(op), weight=4)]


def _separator(op: Split) -> tuple[Array, Bytes]:
    separator = (op.separator or "").encode()
    if len(separator) > 1:
        return _given(np.frombuffer(separator, np.uint8), len(separator))
    flags = _flags(string.whitespace.encode() if op.separator is None else separator)
    if op.separator == "":  # Every byte but one that continues a character.
        flags[np.arange(256) >> 6 != 2] |= _STARTS
    return _given(flags)


@inline
def _starts_with(text: Array, at: int, separator: Array) -> bool:
    same = 0
    while same < separator.size and text[u64(at + same)] == separator[u64(same)]:
        same += 1
    return same == separator.size


@inline
def _cut(x: Register, out: Register, given: Given, rows: tuple[int, int], writes: bool) -> Any:
    """Gives the number of pieces and of their bytes. It writes before it knows whether a byte is
    kept, which spares a branch, and needs one byte of room past the kept ones.
    """
    text, table = array_at(x.text, 1, np.uint8), array_at(given.table, given.size, np.uint8)
    result, offsets = array_at(out.text, 1, np.uint8), array_at(out.values, 1, np.int64)
    lengths = array_at(out.lengths if writes else out.values, x.count, np.int64)
    size = pieces = u64(0)
    for i in range(rows[0], rows[1]):
        (at, stop), before, is_apart = _ends(x, i), pieces, u64(1)
        for each in range(u64(at), u64(at if table.size else stop)):
            byte = text[each]
            flags = u64(table[byte])
            is_kept = flags & u64(_KEPT)
            if writes:
                result[size], offsets[pieces] = byte, size
            pieces += is_kept & (is_apart | flags >> u64(1))
            size, is_apart = size + is_kept, is_kept ^ u64(1)
        while table.size and at < stop:
            if stop - at >= table.size and _starts_with(text, at, table):
                at, is_apart = at + table.size, u64(1)
            else:
                if writes:
                    result[size], offsets[pieces] = text[u64(at)], size
                at, size, pieces, is_apart = at + 1, size + u64(1), pieces + is_apart, u64(0)
        lengths[u64(i)] = pieces - before
    return pieces, size


@instruction(_GIVEN)
def _split(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    pieces, size = _cut(x, out, given, (0, x.count), True)
    array_at(out.values, 1, np.int64)[pieces], out.count, out.text_bytes = size, pieces, size
    return 0


@instruction(_GIVEN)
def _count_pieces(x: Register, out: Register, g: Given, part: int, parts: int, space: int) -> int:
    _cut(x, out, g, span(x.count, part, parts), False)
    return 0
