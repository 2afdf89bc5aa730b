"""A hash table from 64-bit keys to rows, in which nearly every search reads one cache line.

A line has five keys, their five rows counted from 1, and a flag that says whether a key has
spilled into the next line. An integer is its own key, and so is a string of up to eight bytes. A
longer string's key is its salted hash, so a match is verified against the vocabulary's text.
"""

import numpy as np

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu.grouping.records import word_at
from tensorops_server.engine.cpu.hash_functions import Word, xxh64
from tensorops_server.engine.cpu.jit import (
    I64,
    U8,
    U64,
    helper,
    inline,
    kernel,
    load32,
    load64,
    multiply_high,
    prefetch,
    read,
    select,
    u64,
    write,
)

MAX_ROWS = 2**32 - 2
_LINE, _SLOTS = 64, 5
_ROWS, _SPILLED = u64(8 * _SLOTS), u64(_LINE - 1)
_AHEAD = u64(16)
HASHED = u64(0xFF << 56)
"""The top byte of a hash. A string that is its own key has there its length, or its last byte."""


def bytes_for(rows: int) -> int:
    """Half of the slots stay empty, and then one key in forty spills."""
    return _LINE * (2 * rows // _SLOTS + 1)


@inline
def _home(table: Array, seed: Word, key: Word) -> Word:
    mixed = (key ^ seed) * u64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> u64(32)) * u64(0xD6E8FEB86659FD93)
    return multiply_high(mixed, u64(table.size) >> u64(6)) << u64(6)


@inline
def _next(table: Array, line: Word) -> Word:
    return select(line + u64(_LINE) == u64(table.size), 0, line + u64(_LINE))


@inline
def _row_in(table: Array, line: Word, key: Word) -> Word:
    """0 if there is none. The first match counts, since an empty slot has the key 0."""
    row = u64(0)
    for slot in range(_SLOTS - 1, -1, -1):
        slot_row = load32(table, line + _ROWS + u64(4 * slot))
        row = select(load64(table, line + u64(8 * slot)) == key, slot_row, row)
    return row


@inline
def _is_row(offsets: Array, text: Array, row: Word, data: Array, at: int, end: int) -> bool:
    stored_at, size = offsets[row - u64(1)], end - at
    if offsets[row] - stored_at != size:
        return False
    differs = u64(0)
    if size >= 8:
        for i in range(0, size - 8, 8):
            differs |= load64(text, stored_at + i) ^ load64(data, at + i)
        differs |= load64(text, stored_at + size - 8) ^ load64(data, end - 8)
    else:
        for i in range(size):
            differs |= u64(text[u64(stored_at + i)] ^ data[u64(at + i)])
    return not differs


@helper
def _search(
    table: Array, line: Word, key: Word, offsets: Array, text: Array, data: Array, at: int, end: int
) -> Word:
    """The row of `key` whose text, if the vocabulary has any, is `data[at:end]`; or 0."""
    while True:
        for slot in range(_SLOTS):
            row = load32(table, line + _ROWS + u64(4 * slot))
            if (
                load64(table, line + u64(8 * slot)) == key
                and row != 0
                and (offsets.size == 0 or _is_row(offsets, text, row, data, at, end))
            ):
                return row
        if not table[line + _SPILLED]:
            return u64(0)
        line = _next(table, line)


@inline
def _filled_slots(table: Array, line: Word) -> Word:
    count = 0
    for slot in range(_SLOTS):
        count += load32(table, line + _ROWS + u64(4 * slot)) != 0
    return u64(count)


@inline
def _line_with_room(table: Array, line: Word) -> Word:
    while _filled_slots(table, line) == _SLOTS:
        table[line + _SPILLED] = 1
        line = _next(table, line)
    return line


@inline
def string_keys(data: Array, offsets: Array, seed: Word, keys: Array) -> bool:
    """Tells whether any is a hash."""
    any_hashed = False
    for i in range(u64(keys.size)):
        start, stop = offsets[i], offsets[i + u64(1)]
        size = u64(stop - start)
        word = word_at(data, u64(start), u64(stop)) if size <= u64(8) else HASHED
        if (size < u64(8)) | ((word >= u64(8 << 56)) & (word < HASHED)):
            keys[i] = word | (size & u64(7)) << u64(56)
        else:
            keys[i], any_hashed = xxh64(data, start, stop - start, seed) | HASHED, True
    return any_hashed


@kernel((read(U8), read(I64), U64, write(U64)))
def keys_of(data: Array, offsets: Array, seed: Word, keys: Array) -> None:
    string_keys(data, offsets, seed, keys)


@kernel((write(U8), U64, read(U64), I64, read(I64), read(U8)))
def insert(
    table: Array, seed: Word, keys: Array, first: int, offsets: Array, text: Array
) -> tuple[Word, Word]:
    """Add the rows from `first` on. It stops at one that repeats an earlier one, and gives both."""
    words, halves, count = table.view(np.uint64), table.view(np.uint32), u64(keys.size)
    for i in range(count):
        prefetch(table, _home(table, seed, keys[min(i + _AHEAD, count - u64(1))]))
        line, row = _home(table, seed, keys[i]), first + np.int64(i)
        at, end = (offsets[row], offsets[row + 1]) if offsets.size else (0, 0)
        earlier = _search(table, line, keys[i], offsets, text, text, at, end)
        if earlier:
            return np.int64(earlier) - 1, row
        line = _line_with_room(table, line)
        slot = _filled_slots(table, line)
        words[(line >> u64(3)) + slot] = keys[i]
        halves[((line + _ROWS) >> u64(2)) + slot] = row + 1
    return -1, -1


@helper
def find(table: Array, seed: Word, keys: Array, rows: Array) -> None:
    """The first row that has each key, counted from 1; or 0."""
    count = u64(keys.size)
    for i in range(count):
        rows[i] = _home(table, seed, keys[i])
    for i in range(min(count, _AHEAD)):
        prefetch(table, rows[i])
    for i in range(count):
        prefetch(table, rows[min(i + _AHEAD, count - u64(1))])
        line, key = rows[i], keys[i]
        row = _row_in(table, line, key)
        while select(row == u64(0), table[line + _SPILLED], 0):
            line = _next(table, line)
            row = _row_in(table, line, key)
        rows[i] = row


@helper
def verify(
    table: Array,
    seed: Word,
    keys: Array,
    offsets: Array,
    text: Array,
    data: Array,
    cuts: Array,
    rows: Array,
) -> None:
    """Mend the rows that `find` gave for the strings `data[cuts[i]:cuts[i + 1]]`."""
    count = u64(keys.size)
    for i in range(count):
        prefetch(offsets, rows[min(i + _AHEAD + _AHEAD, count - u64(1))])
        prefetch(text, offsets[max(rows[min(i + _AHEAD, count - u64(1))], u64(1)) - u64(1)])
        at, end = cuts[i], cuts[i + u64(1)]
        if rows[i] and not _is_row(offsets, text, rows[i], data, at, end):
            line = _home(table, seed, keys[i])
            rows[i] = _search(table, line, keys[i], offsets, text, data, at, end)
