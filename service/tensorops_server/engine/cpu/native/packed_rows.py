"""Kernels that write rows into registers, from the MessagePack that msgspec has made of them.

That is a list of the context and then the rows. Each is a list with a cell for every input, in
which empty bytes stand for a key that was left out. No caller's bytes are walked, so it is sound.
"""

from typing import Any

import numpy as np

from tensorops.data.dtypes import Array, Bytes
from tensorops_server.engine.cpu.jit import (
    I64,
    U8,
    float_of,
    helper,
    inline,
    kernel,
    read,
    u64,
    write,
)
from tensorops_server.engine.cpu.native.addresses import array_at, copy_bytes, record
from tensorops_server.engine.cpu.native.registers import REGISTER, Register

NULL, ABSENT, BOOLEAN, INTEGER, PAST_INT64, FLOAT, TEXT, LIST, OBJECT = range(9)
"""The kinds of cells. A column that takes NULL is left to the table of conversions."""

COLUMN = record("takes width is_list lowest highest is_left in_context null_count")
"""What a column takes. `measure` fills the last three fields, and sets `is_left` on other cells."""

_FLOAT32_OVERFLOWS_FROM = 2.0**128 - 2.0**103
_BYTES_TAG = 0xC4
_ALIGNMENT = 16
# So few bytes are counted at a time that one byte holds each sum, which suits vector instructions.
_SURVEYED = 128


@kernel((read(U8),))
def survey(text: Bytes) -> tuple[int, int, int]:
    """Upper bounds on the objects and the keys in JSON text, and on its numbers `-0`."""
    objects = keys = minus_zeros = 0
    for start in range(0, text.size - 2, _SURVEYED):
        block = text[start : start + _SURVEYED + 2]
        new_objects = new_keys = new_zeros = np.uint8(0)
        for at in range(block.size - 2):
            first, second, third = block[u64(at)], block[u64(at + 1)], block[u64(at + 2)]
            is_key = (first <= ord('"')) & (second == ord(":"))  # A quote, or white space.
            ends = (third <= ord(",")) | (third == ord("]")) | (third == ord("}"))
            is_zero = (first == ord("-")) & (second == ord("0")) & ends
            new_objects = np.uint8(new_objects + (first == ord("{")))
            new_keys, new_zeros = np.uint8(new_keys + is_key), np.uint8(new_zeros + is_zero)
        objects, keys = objects + int(new_objects), keys + int(new_keys)
        minus_zeros += int(new_zeros)
    return objects, keys, minus_zeros


@inline
def _number(packed: Bytes, at: int, width: int) -> Any:
    """The big-endian number after the tag at `at`, and where it ends."""
    value = 0
    for i in range(width):
        value = (value << 8) | np.int64(packed[u64(at + 1 + i)])  # type: ignore[assignment]
    return value, at + 1 + width


@inline
def _token(packed: Bytes, at: int) -> tuple[int, int, int]:
    """A cell's kind, its value or bits or length, and where its head ends."""
    tag: Any = np.int64(packed[u64(at)])
    if 0xA0 <= tag < 0xC0:
        return TEXT, tag - 0xA0, at + 1
    if tag < 0x80 or tag >= 0xE0:
        return INTEGER, tag if tag < 0x80 else tag - 0x100, at + 1
    if tag < 0xA0:
        return (OBJECT if tag < 0x90 else LIST), tag & 0xF, at + 1
    if tag <= 0xC3:
        return (NULL if tag == 0xC0 else BOOLEAN), tag & 1, at + 1
    if tag == _BYTES_TAG:
        return ABSENT, 0, at + 2
    if tag == 0xCB:
        bits, end = _number(packed, at, 8)
        return FLOAT, bits, end
    if tag <= 0xCF:
        value, end = _number(packed, at, 1 << (tag - 0xCC))
        return (INTEGER if value >= 0 else PAST_INT64), value, end
    if tag <= 0xD3:
        value, end = _number(packed, at, 1 << (tag - 0xD0))
        unused_bits = 64 - (8 << (tag - 0xD0))
        return INTEGER, (value << unused_bits) >> unused_bits, end
    length, end = _number(packed, at, 1 << (tag - 0xD9) if tag <= 0xDB else 2 << (tag & 1))
    return (TEXT if tag <= 0xDB else LIST if tag <= 0xDD else OBJECT), length, end


@helper
def _skip(packed: Bytes, at: int) -> int:
    """Where the cell at `at` ends, with all that is in it."""
    pending = 1
    while pending:
        kind, length, at = _token(packed, at)
        at += length * (kind == TEXT)
        pending += length * ((kind == LIST) + 2 * (kind == OBJECT)) - 1
    return at


@inline
def _as_float(kind: int, value: int) -> Any:
    if kind == FLOAT:
        return float_of(u64(value))
    return np.float64(value) if kind == INTEGER else np.float64(u64(value))


@inline
def _suits(column: Any, kind: int, value: int) -> Any:
    """Whether the column stores this value as it is."""
    if column.takes == FLOAT and INTEGER <= kind <= FLOAT:
        return column.width == 8 or abs(_as_float(kind, value)) < _FLOAT32_OVERFLOWS_FROM
    if column.takes == INTEGER and kind == PAST_INT64:
        return column.width == 8 and column.lowest == 0
    if column.takes == INTEGER and kind == INTEGER:
        return column.lowest <= value <= column.highest
    return column.takes == kind


@inline
def _measure_value(packed: Bytes, start: int, column: Any, x: Register) -> Any:
    """Add a value to the sizes of its register. Returns where the value ends."""
    kind, value, at = _token(packed, start)
    x.count += 1
    if kind <= ABSENT:
        column.null_count += 1
    elif not _suits(column, kind, value):
        column.is_left = 1
        return _skip(packed, start)
    elif kind == TEXT:
        x.text_bytes += value
        at += value
    return at


@inline
def _measure_cell(packed: Bytes, start: int, column: Any, x: Register) -> Any:
    if not column.is_list:
        return _measure_value(packed, start, column, x)
    kind, length, at = _token(packed, start)
    if kind > ABSENT and kind != LIST:
        column.is_left = 1
        return _skip(packed, start)
    for _ in range(length):
        at = _measure_value(packed, at, column, x)
    return at


@inline
def _store(address: int, width: int, integer: int) -> None:
    if width == 8:
        array_at(address, 1, np.int64)[0] = integer
    elif width == 4:
        array_at(address, 1, np.int32)[0] = integer
    elif width == 2:
        array_at(address, 1, np.int16)[0] = integer
    else:
        array_at(address, 1, np.int8)[0] = integer


@inline
def _write_value(packed: Bytes, start: int, column: Any, x: Register) -> Any:
    """Append a value that suits its column. Returns where the value ends."""
    kind, value, at = _token(packed, start)  # A null's value is 0.
    address = x.values + column.width * x.count
    if x.nulls:
        _store(x.nulls + x.count, 1, kind <= ABSENT)
    x.count += 1
    if column.takes == TEXT:
        copy_bytes(x.text + x.text_bytes, np.int64(packed.ctypes.data) + at, value)
        x.text_bytes += value
        _store(address + 8, 8, x.text_bytes)
        return at + value
    if column.takes != FLOAT:
        _store(address, column.width, value)
    elif column.width == 8:
        array_at(address, 1, np.float64)[0] = _as_float(kind, value)
    else:
        array_at(address, 1, np.float32)[0] = _as_float(kind, value)
    return at


@inline
def _write_cell(packed: Bytes, start: int, column: Any, x: Register) -> Any:
    if not column.is_list:
        return _write_value(packed, start, column, x)
    _, length, at = _token(packed, start)
    _store(x.lengths + 8 * x.sequences, 8, length)
    x.sequences += 1
    for _ in range(length):
        at = _write_value(packed, at, column, x)
    return at


@inline
def _aligned(nbytes: int) -> int:
    return (nbytes + _ALIGNMENT - 1) & -_ALIGNMENT


@inline
def _place(column: Any, x: Register, rows: int, start: int) -> Any:
    """Give a measured register its buffers from `start` on. Returns where they end."""
    x.values, rows = start, 1 if column.in_context else rows
    x.text = x.values + _aligned(column.width * (x.count + (column.takes == TEXT)))
    lengths = x.text + _aligned(x.text_bytes)
    nulls = lengths + _aligned(8 * rows * column.is_list)
    x.lengths, x.nulls = lengths * column.is_list, nulls if column.null_count else 0
    return nulls + _aligned(x.count if column.null_count else 0)


@inline
def _records(column_words: Array, register_words: Array) -> tuple[Array, Array]:
    count = len(column_words)
    columns = array_at(column_words.ctypes.data, count, COLUMN)
    return columns, array_at(register_words.ctypes.data, count, REGISTER)


@kernel((read(U8), write(I64, 2), write(I64, 2)))
def measure(packed: Bytes, column_words: Array, register_words: Array) -> Any:
    """Count into zeroed registers. Returns the rows, their keys, the bytes that `fill` needs, and
    the columns that it will leave.
    """
    columns, registers = _records(column_words, register_words)
    _, lists, at = _token(packed, 0)
    rows, keys = lists - 1, 0
    at = _token(packed, at)[2]
    for number in range(columns.size):
        column, x = columns[number], registers[number]
        column.in_context = packed[u64(at)] != _BYTES_TAG
        at = _measure_cell(packed, at, column, x) if column.in_context else _skip(packed, at)
        column.is_left |= column.in_context and not rows  # Its value must still be checked.
    for _ in range(rows):
        at = _token(packed, at)[2]
        for number in range(columns.size):
            column, is_given = columns[number], packed[u64(at)] != _BYTES_TAG
            keys += is_given
            if column.in_context:
                column.is_left |= is_given
                at = _skip(packed, at)
            else:
                at = _measure_cell(packed, at, column, registers[number])
    nbytes = left = 0
    for number in range(columns.size):
        left += columns[number].is_left
        if not columns[number].is_left:
            nbytes = _place(columns[number], registers[number], rows, nbytes)
    return rows, keys, nbytes, left


@kernel((read(U8), write(I64, 2), write(I64, 2), write(U8)))
def fill(packed: Bytes, column_words: Array, register_words: Array, memory: Bytes) -> None:
    """Write the columns that `measure` has not left into `memory`. A context's has one row."""
    columns, registers = _records(column_words, register_words)
    _, lists, at = _token(packed, 0)
    rows, free = lists - 1, np.int64(memory.ctypes.data)
    at = _token(packed, at)[2]
    for number in range(columns.size):
        column, x = columns[number], registers[number]
        if not column.is_left:
            free = _place(column, x, rows, free)
            x.count = x.text_bytes = 0
            if column.takes == TEXT:
                _store(x.values, 8, 0)
            if column.in_context:
                _write_cell(packed, at, column, x)
        at = _skip(packed, at)
    for _ in range(rows):
        at = _token(packed, at)[2]
        for number in range(columns.size):
            column = columns[number]
            if column.is_left or column.in_context:
                at = _skip(packed, at)
            else:
                at = _write_cell(packed, at, column, registers[number])
