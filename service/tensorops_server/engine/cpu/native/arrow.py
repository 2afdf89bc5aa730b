"""Arrow's arrays as registers, through its C data interface.

That interface has no sizes of buffers. pyarrow's quick validation has checked them, and the first
and last offsets. The offsets in between are checked here, before anything follows one.
"""

from typing import Any, NamedTuple

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Spec
from tensorops.data.times import NAT
from tensorops_server.engine.cpu.jit import helper, inline, load64, u64
from tensorops_server.engine.cpu.native.addresses import array_at, record
from tensorops_server.engine.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    span,
)

ARRAY = record(
    "length null_count offset n_buffers n_children buffers children dictionary release _"
)


class ArrowColumn(NamedTuple):
    """The detail of a `load_arrow` node."""

    position: int
    """Among the batch's columns."""
    register: int
    width: int
    """The bytes of a number, or of a string's offset."""
    list_width: int
    """The bytes of a list's offset, or 0."""
    is_text: bool
    checks_text: bool


SOURCE = record(" ".join(ArrowColumn._fields))


@inline
def _child(array: Any, position: int) -> Any:
    return array_at(array_at(array.children, position + 1, np.int64)[position], 1, ARRAY)[0]


@inline
def _offset(offsets: int, width: int, i: int) -> int:
    if width == 4:
        return np.int64(array_at(offsets, i + 1, np.int32)[u64(i)])  # type: ignore[return-value]
    return array_at(offsets, i + 1, np.int64)[u64(i)]  # type: ignore[no-any-return]


@helper
def describe(batch: Any, source: Any, x: Register) -> Any:
    """Fill `x` with the column as it lies. False if `_load` cannot take it so."""
    array = _child(batch, source.position)
    start, count = 0, array.length
    if source.list_width and count:
        width, buffers = source.list_width, array_at(array.buffers, 2, np.int64)
        x.sequences, x.lengths = count, buffers[1] + width * array.offset
        if x.lengths % width:
            return False
        valid = array_at(buffers[0], array.offset + count, np.uint8)
        start = end = _offset(x.lengths, width, 0)
        for i in range(count):
            before, end, bit = end, _offset(x.lengths, width, i + 1), array.offset + i
            is_null = array.null_count and buffers[0] and not valid[bit >> 3] >> (bit & 7) & 1
            if end < before or (is_null and end != before):
                return False
        array, count = _child(array, 0), end - start
        if start < 0 or end > array.length:
            return False
    if not count:
        return True
    buffers = array_at(array.buffers, 3, np.int64)
    x.count, x.first_bit = count, array.offset + start
    x.values = buffers[1] + source.width * x.first_bit
    x.nulls = buffers[0] if array.null_count else 0
    if x.values % source.width:
        return False
    if source.is_text:
        first, last = _offset(x.values, source.width, 0), _offset(x.values, source.width, count)
        checked = _offset(buffers[1], source.width, array.offset + array.length)
        x.text, x.text_bytes = buffers[2] + first, last - first
        return 0 <= first <= last <= checked
    return True


@inline
def _rebase(offsets: Array, out: Array, start: int, stop: int) -> bool:
    """Make them count from 0. Tells whether one falls."""
    first, falls = np.int64(offsets[0]), False
    for i in range(u64(start), u64(stop)):
        out[i + u64(1)] = offsets[i + u64(1)] - first
        falls |= offsets[i + u64(1)] < offsets[i]
    return falls


@inline
def _is_ascii(text: Array) -> bool:
    seen = u64(0)
    for i in range(u64(text.size >> 3)):
        seen |= load64(text, i * u64(8))
    for i in range(text.size & ~7, text.size):
        seen |= u64(text[i])
    return not seen & u64(0x8080_8080_8080_8080)


@inline
def _unpack_nulls(bitmap: int, first: int, count: int, nulls: int) -> None:
    """Eight at a time, so `nulls` has room up to a multiple of eight."""
    valid = array_at(bitmap + (first >> 3), ((first & 7) + count + 7) >> 3, np.uint8)
    out, last = array_at(nulls, (count + 7) >> 3, np.uint64), u64(valid.size - 1)
    for i in range(u64(out.size)):
        pair = u64(valid[i]) | u64(valid[min(i + u64(1), last)]) << u64(8)
        bits = (~pair >> u64(first & 7) & u64(0xFF)) * u64(0x0101_0101_0101_0101)
        bits = (bits & u64(0x8040_2010_0804_0201)) + u64(0x7F7F_7F7F_7F7F_7F7F)
        out[i] = bits >> u64(7) & u64(0x0101_0101_0101_0101)


def load_arrow(source: ArrowColumn, x: Spec) -> list[Instruction]:
    given = np.array([source], SOURCE)
    if dtypes.kind(x.dtype) == dtypes.TIMESTAMP:
        return [Instruction(_load_times, given, weight=0.3, divisible=False)]
    return [Instruction(_load, given, weight=0.3)]


@instruction(SOURCE)
def _load_times(x: Register, out: Register, given: Given, part: int, parts: int, _: int) -> int:
    """NumPy's NaT is a null too."""
    has_bitmap = x.nulls != 0
    if has_bitmap:
        _unpack_nulls(x.nulls, x.first_bit, x.count, out.nulls)
    counts, nulls = array_at(x.values, x.count, np.int64), array_at(out.nulls, x.count, np.uint8)
    for i in range(u64(x.count)):
        nulls[i] = (has_bitmap & (nulls[i] != 0)) | (counts[i] == NAT)
    return 0


@instruction(SOURCE)
def _load(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    """From what `describe` has filled to a register like any other."""
    if not x.nulls:
        out.nulls = 0
    elif not part:
        _unpack_nulls(x.nulls, x.first_bit, x.count, out.nulls)
    lengths, width = array_at(out.lengths, x.sequences, np.int64), given.list_width
    start, stop = span(x.sequences, part, parts)
    for i in range(start, stop):
        lengths[i] = _offset(x.lengths, width, i + 1) - _offset(x.lengths, width, i)
    if not given.is_text:
        return 0
    offsets = array_at(out.values, x.count + 1, np.int64)
    offsets[0] = 0
    if not x.count:
        return 0
    start, stop = span(x.text_bytes, part, parts)
    if given.checks_text and not _is_ascii(array_at(x.text + start, stop - start, np.uint8)):
        out.not_ascii = 1
    start, stop = span(x.count, part, parts)
    if given.width == 4:
        return int(_rebase(array_at(x.values, x.count + 1, np.int32), offsets, start, stop))
    return int(_rebase(array_at(x.values, x.count + 1, np.int64), offsets, start, stop))
