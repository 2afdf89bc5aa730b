"""Hash tables that count keys over many batches, and say beforehand what memory that takes."""

import mmap
import secrets
from contextlib import suppress

import numpy as np
import pyarrow as pa

from tensorops.data import buffers
from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops_server.engine.cpu.grouping.records import word_at
from tensorops_server.engine.cpu.jit import (
    I64,
    U8,
    U64,
    inline,
    kernel,
    multiply_high,
    prefetch,
    read,
    u64,
    write,
)
from tensorops_server.jobs.fitting import counted
from tensorops_server.jobs.fitting.counted import Keys

ONCE = np.empty(0, np.int64)
"""In place of counts, where every key counts once."""

_BLOCK = 512
_AHEAD = 32
_SPREAD = u64(0x9E3779B97F4A7C15)
_LOW_HALF = u64((1 << 32) - 1)
_LENGTH = u64((1 << 48) - 1)
_FULLEST = 0.7


def zeros(count: int, dtype: str = "uint64") -> Array:
    """In memory that another table has outgrown, since fresh pages cost more than counting."""
    array = buffers.empty(count, dtype)
    array.fill(0)
    return array


def _reserved(count: int) -> Array:
    """Words that cost nothing until they are written to, and go back as soon as they are freed."""
    if count < 1 << 14:
        return np.zeros(count, np.uint64)
    pages = mmap.mmap(-1, 8 * count, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint64)


class Counter:
    """Open addressing, by the upper bits of a salted hash. A free slot is all zeros."""

    _slot_words: int

    def __init__(self) -> None:
        # Secret, so that no choice of keys can make them collide.
        self._salt = u64(secrets.randbits(64))
        self._bits = 4
        self._slots = zeros(self._slot_words << self._bits)
        self._homes = np.zeros(_BLOCK + 2 * _AHEAD, np.uint64)
        self.size = 0

    def nbytes(self, coming: Keys | None = None) -> int:
        """What it holds, or the most that it will once it has added these keys."""
        return 8 * self._slot_words << self._bits_for(0 if coming is None else coming.size)

    def add(self, keys: Keys, times: Array = ONCE) -> None:
        raise NotImplementedError

    def drain(self, salt: int, bins: int) -> tuple[pa.RecordBatch, Array]:
        """All keys with their counts, grouped in bins by a hash, and where each bin starts.

        It takes at most `nbytes` more, and is the last use of the counter.
        """
        raise NotImplementedError

    def _bits_for(self, more: int) -> int:
        return max(int((self.size + more) / _FULLEST).bit_length(), self._bits)

    @property
    def _shift(self) -> np.uint64:
        return np.uint64(64 - self._bits)

    def _grow(self, more: int) -> Array | None:
        """The slots that were given up, if any."""
        bits = self._bits_for(more)
        if bits == self._bits:
            return None
        old, self._slots, self._bits = self._slots, zeros(self._slot_words << bits), bits
        return old


class Numbers(Counter):
    """A slot is a key and its count."""

    _slot_words = 2

    def add(self, keys: Keys, times: Array = ONCE) -> None:
        if (old := self._grow(keys.size)) is not None:
            _move_numbers(old, self._slots, self._shift, self._salt)
            del old
        self.size += _add_numbers(keys, times, self._slots, self._shift, self._salt, self._homes)

    def drain(self, salt: int, bins: int) -> tuple[pa.RecordBatch, Array]:
        starts = np.zeros(bins + 1, np.int64)
        _gather_numbers(self._slots, u64(salt), starts[1:])
        starts = starts.cumsum()
        keys, times = zeros(self.size), zeros(self.size, "int64")
        _deal_numbers(self._slots, u64(salt), starts[:-1].copy(), keys, times)
        del self._slots
        return counted.pack(keys, times), starts


class Texts(Counter):
    """A slot is the upper half of a key's hash, and where in `_records` the key is.

    A record is whole words: the count, the length, and the bytes.
    """

    _slot_words = 1

    def __init__(self) -> None:
        super().__init__()
        self._records = _reserved(8)
        self._end = 1  # So that no slot in use is 0.

    def nbytes(self, coming: Keys | None = None) -> int:
        return super().nbytes(coming) + 8 * self._end_after(coming)

    def _end_after(self, coming: Keys | None) -> int:
        more = 3 * coming.size + coming.text.size // 8 if isinstance(coming, Strings) else 0
        return self._end + more

    def add(self, keys: Keys, times: Array = ONCE) -> None:
        assert isinstance(keys, Strings)
        if (old := self._grow(keys.size)) is not None:
            _move_texts(old, self._slots, self._shift)
            del old
        if (end := self._end_after(keys)) > self._records.size:
            records = _reserved(4 * end)
            records[: self._end] = self._records[: self._end]
            self._records = records
        table = (self._slots, self._shift, self._salt, self._records, u64(self._end))
        found, self._end = _add_texts(keys.text, keys.offsets, times, *table, self._homes)
        self.size += found

    def drain(self, salt: int, bins: int) -> tuple[pa.RecordBatch, Array]:
        del self._slots
        records = self._records[1 : self._end]
        starts = np.zeros((2, bins + 1), np.int64)
        _bin_texts(records, records.view(np.uint8), u64(salt), starts[0, 1:], starts[1, 1:])
        starts = starts.cumsum(axis=1)
        offsets, times = zeros(self.size + 1, "int64"), zeros(self.size, "int64")
        text = zeros(int(starts[1, -1]), "uint8")
        _deal_texts(records, records.view(np.uint8), *starts.copy(), offsets, text, times)
        del self._records
        return counted.pack(Strings(offsets, text, (self.size,)), times), starts[0]


@inline
def _mix(key: np.uint64, salt: np.uint64) -> np.uint64:
    mixed = (key ^ salt) * (salt | u64(1))
    spread: np.uint64 = (mixed ^ mixed >> u64(32)) * _SPREAD
    return spread


@inline
def _digest(text: Array, at: np.uint64, stop: np.uint64, salt: np.uint64) -> np.uint64:
    state = (stop - at) * salt
    while at < stop:
        a, b = word_at(text, at, stop) ^ salt, state ^ salt * _SPREAD
        state = multiply_high(a, b) ^ (a * b)
        at += u64(8)
    spread: np.uint64 = state * _SPREAD
    return spread


@kernel((read(U64), read(I64), write(U64), U64, U64, write(U64)))
def _add_numbers(
    keys: Array, times: Array, slots: Array, shift: np.uint64, salt: np.uint64, homes: Array
) -> int:
    one, size, mask, found = u64(1), u64(keys.size), u64(slots.size - 1), 0
    for base in range(u64(0), size, u64(_BLOCK)):
        for j in range(min(u64(_BLOCK + _AHEAD), size - base)):
            homes[j] = _mix(keys[base + j], salt) >> shift << one
        for j in range(min(u64(_BLOCK), size - base)):
            prefetch(slots, homes[j + u64(_AHEAD)])
            prefetch(slots, homes[j + u64(_AHEAD)] + u64(6))  # Where a collision leads.
            key, at = keys[base + j], homes[j]
            while slots[at] != key and slots[at + one]:
                at = (at + u64(2)) & mask
            found += not slots[at + one]
            slots[at] = key
            slots[at + one] += u64(times[base + j]) if times.size else one
    return found


@kernel((read(U64), write(U64), U64, U64))
def _move_numbers(old: Array, slots: Array, shift: np.uint64, salt: np.uint64) -> None:
    for i in range(0, old.size, 2):
        if old[i + 1]:
            at = _mix(old[i], salt) >> shift << u64(1)
            while slots[at + u64(1)]:
                at = (at + u64(2)) & u64(slots.size - 1)
            slots[at], slots[at + u64(1)] = old[i], old[i + 1]


@kernel((write(U64), U64, write(I64)))
def _gather_numbers(slots: Array, salt: np.uint64, sizes: Array) -> None:
    """Move the slots in use to the front, with no branch, and count those of each bin."""
    end = u64(0)
    for i in range(0, slots.size, 2):
        key, count = slots[i], slots[i + 1]
        slots[end], slots[end + u64(1)] = key, count
        end += u64(2) * u64(count != 0)
    for at in range(u64(0), end, u64(2)):
        sizes[multiply_high(_mix(slots[at], salt), u64(sizes.size))] += 1


@kernel((read(U64), U64, write(I64), write(U64), write(I64)))
def _deal_numbers(slots: Array, salt: np.uint64, cursors: Array, keys: Array, times: Array) -> None:
    for i in range(keys.size):
        partition = multiply_high(_mix(slots[2 * i], salt), u64(cursors.size))
        at = u64(cursors[partition])
        cursors[partition] += 1
        prefetch(keys, at + u64(8))
        prefetch(times, at + u64(8))
        keys[at], times[at] = slots[2 * i], slots[2 * i + 1]


@inline
def _holds(records: Array, record: np.uint64, text: Array, at: np.uint64, stop: np.uint64) -> bool:
    if records[record + u64(1)] != stop - at:
        return False
    difference, word = u64(0), record + u64(2)
    while at < stop:
        difference |= records[word] ^ word_at(text, at, stop)
        word += u64(1)
        at += u64(8)
    return not difference


@kernel((read(U8), read(I64), read(I64), write(U64), U64, U64, write(U64), U64, write(U64)))
def _add_texts(
    text: Array,
    offsets: Array,
    times: Array,
    slots: Array,
    shift: np.uint64,
    salt: np.uint64,
    records: Array,
    end: np.uint64,
    tags: Array,
) -> tuple[int, np.uint64]:
    one, size, mask, found = u64(1), u64(offsets.size - 1), u64(slots.size - 1), 0
    for base in range(u64(0), size, u64(_BLOCK)):
        for j in range(min(u64(_BLOCK + 2 * _AHEAD), size - base)):
            start, stop = u64(offsets[base + j]), u64(offsets[base + j + one])
            tags[j] = _digest(text, start, stop, salt) & ~_LOW_HALF
        for j in range(min(u64(_BLOCK), size - base)):
            # A key costs two misses of the cache, the second of which depends on the first.
            prefetch(slots, tags[j + u64(2 * _AHEAD)] >> shift)
            tag = tags[j + u64(_AHEAD)]
            at = tag >> shift
            while slots[at] and slots[at] & ~_LOW_HALF != tag:
                at = (at + one) & mask
            prefetch(records, slots[at] & _LOW_HALF)
            prefetch(records, (slots[at] & _LOW_HALF) + u64(3))

            start, stop, tag = u64(offsets[base + j]), u64(offsets[base + j + one]), tags[j]
            at = tag >> shift
            while slots[at] and not (
                slots[at] & ~_LOW_HALF == tag
                and _holds(records, slots[at] & _LOW_HALF, text, start, stop)
            ):
                at = (at + one) & mask
            if not slots[at]:
                slots[at], records[end + one] = tag | end, stop - start
                found += 1
                end += u64(2)
                while start < stop:
                    records[end] = word_at(text, start, stop)
                    end += one
                    start += u64(8)
            records[slots[at] & _LOW_HALF] += u64(times[base + j]) if times.size else one
    return found, end


@kernel((read(U64), write(U64), U64))
def _move_texts(old: Array, slots: Array, shift: np.uint64) -> None:
    for i in range(old.size):
        if old[i]:
            at = old[i] >> shift
            while slots[at]:
                at = (at + u64(1)) & u64(slots.size - 1)
            slots[at] = old[i]


@kernel((write(U64), read(U8), U64, write(I64), write(I64)))
def _bin_texts(records: Array, text: Array, salt: np.uint64, sizes: Array, lengths: Array) -> None:
    """Count each bin's keys and bytes, and note a key's bin above its length."""
    at = u64(0)
    while at < u64(records.size):
        length, start = records[at + u64(1)], u64(8) * (at + u64(2))
        partition = multiply_high(_digest(text, start, start + length, salt), u64(sizes.size))
        sizes[partition] += 1
        lengths[partition] += np.int64(length)
        records[at + u64(1)] = partition << u64(48) | length
        at += u64(2) + (length + u64(7) >> u64(3))


@kernel((read(U64), read(U8), write(I64), write(I64), write(I64), write(U8), write(I64)))
def _deal_texts(
    records: Array,
    source: Array,
    cursors: Array,
    text_cursors: Array,
    offsets: Array,
    text: Array,
    times: Array,
) -> None:
    at = u64(0)
    while at < u64(records.size):
        partition, length = records[at + u64(1)] >> u64(48), records[at + u64(1)] & _LENGTH
        row, start = u64(cursors[partition]), u64(text_cursors[partition])
        cursors[partition] += 1
        text_cursors[partition] += np.int64(length)
        prefetch(times, row + u64(8))
        prefetch(offsets, row + u64(8))
        prefetch(text, start + u64(64))
        times[row], offsets[row + u64(1)] = records[at], start + length
        for i in range(length):
            text[start + i] = source[u64(8) * (at + u64(2)) + i]
        at += u64(2) + (length + u64(7) >> u64(3))
