"""Grouping by hash table, for keys that repeat.

Each thread numbers its span of the keys in a table of its own. The distinct keys of the other
spans then go through the first span's table, which leaves all groups in order of appearance.
"""

import secrets
from typing import Any

import numpy as np

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.grouping import sorting
from tensorops_server.engine.cpu.grouping.groups import Groups, Want
from tensorops_server.engine.cpu.jit import (
    I32,
    INDEXES,
    U64,
    inline,
    kernel,
    prefetch,
    read,
    u64,
    write,
)

MOST_DISTINCT = 0.4
"""The share of distinct keys in a span past which a sort is faster and smaller."""

_BLOCK = 512
_AHEAD = 48
_ONE_MORE = u64(1 << 32)
_LOW_HALF = u64((1 << 32) - 1)
_SPREAD = u64(0x9E3779B97F4A7C15)
_NONE = np.empty(0, np.int32)


class _Table:
    """Open addressing. A slot is two words: the key, then `count << 32 | group`, 0 if free."""

    def __init__(self, expected: int, most: int) -> None:
        # Secret, so that no choice of keys can make them collide.
        self._salt = u64(secrets.randbits(64))
        # A small table can afford to be nearly empty, which spares mispredicted branches.
        self._bits = max(min(32 * expected, 2**16 - 1), 2 * expected).bit_length()
        self._slots = np.zeros(2 << self._bits, np.uint64)
        self.found = 0
        # Pages that are never written to cost nothing.
        self.keys = np.empty(most, np.uint64)
        self.first = np.empty(most, np.int32)

    def add(self, keys: Array, ids: Array, most: int) -> bool:
        """Number `keys`, unless that takes more than `most` groups."""
        at, homes = 0, np.zeros(_BLOCK + _AHEAD, np.uint64)
        while True:
            room = min(most, 1 << self._bits - 1)
            state = (self._slots, u64(64 - self._bits), self._salt, u64(self.found), u64(room))
            at, self.found = _probe(keys, u64(at), *state, self.keys, self.first, ids, homes)
            if at == keys.size or room == most:
                return bool(at == keys.size)
            self._bits = min(self._bits + 3, max(self._bits + 1, 21), (2 * most).bit_length())
            old, self._slots = self._slots, np.zeros(2 << self._bits, np.uint64)
            _move(old, self._slots, u64(64 - self._bits), self._salt)

    def counts(self) -> Array:
        counts = np.empty(self.found + 1, np.int32)
        _read_counts(self._slots, counts)
        return counts[:-1]

    def close(self) -> None:
        """Free the slots. Only `keys` and `first` remain."""
        del self._slots


def group(keys: Array, flip: np.uint64, want: Want, expected: int) -> Groups | None:
    """None if there turn out to be too many groups."""
    groups = _in_order_seen(keys, want, expected)  # Its tables are freed before the sort.
    if groups is None or not want.sorted:
        return groups
    return groups.reordered(sorting.sort(groups.keys, flip)[1])


def _in_order_seen(keys: Array, want: Want, expected: int) -> Groups | None:
    ids = np.empty(keys.size * want.inverse, want.index_dtype)
    spans = pool.split(keys.size)

    def number(start: int, stop: int) -> tuple[_Table, Array] | None:
        most = int((stop - start) * MOST_DISTINCT) + 1
        table = _Table(min(expected, most), most if start else keys.size + 1)
        if not table.add(keys[start:stop], ids[start:stop], most):
            return None
        counts = table.counts() if want.counts else _NONE
        if start:
            table.close()
        return table, counts

    numbered = [each for each in pool.run(number, spans) if each]
    if len(numbered) < len(spans):
        return None
    (whole, part_counts), *others = numbered
    most = sum(table.found for table, _ in numbered) + 1
    counts = np.zeros(most * want.counts, np.int32)
    counts[: part_counts.size] = part_counts
    renumberings = []
    for (start, stop), (table, part_counts) in zip(spans[1:], others, strict=True):
        known, to = whole.found, np.empty(table.found, np.int32)
        whole.add(table.keys[: table.found], to, most)
        _merge(to, part_counts, counts, table.first, start, whole.first[known : whole.found])
        renumberings.append((start, stop, to))
    found = whole.found
    return Groups(
        whole.keys[:found],
        whole.first[: found * want.first],
        counts[:found],
        ids,
        renumberings * want.inverse,
    )


@inline
def scattered(key: np.uint64, salt: np.uint64) -> Any:
    """A hash whose high bits are good."""
    mixed = (key ^ salt) * (salt | u64(1))
    return (mixed ^ mixed >> u64(32)) * _SPREAD


@inline
def _slot(key: np.uint64, shift: np.uint64, salt: np.uint64) -> Any:
    return (scattered(key, salt) >> shift) << u64(1)


@kernel(
    *[
        (read(U64), U64, write(U64), *[U64] * 4, write(U64), write(I32), write(index), write(U64))
        for index in INDEXES
    ]
)
def _probe(
    keys: Array,
    start: np.uint64,
    slots: Array,
    shift: np.uint64,
    salt: np.uint64,
    found: np.uint64,
    room: np.uint64,
    distinct: Array,
    first: Array,
    ids: Array,
    homes: Array,
) -> Any:
    """Stops at a new key that there is no room for. Returns where, and the groups found."""
    one, size, mask = u64(1), u64(keys.size), u64(slots.size - 1)
    for base in range(start, size, u64(_BLOCK)):
        # Hashing a block in a loop of its own lets it vectorise, and the prefetch run far ahead.
        for j in range(min(u64(_BLOCK + _AHEAD), size - base)):
            homes[j] = _slot(keys[base + j], shift, salt)
        for j in range(min(u64(_BLOCK), size - base)):
            if slots.size > 1 << 17:
                prefetch(slots, homes[j + u64(_AHEAD)])
                prefetch(slots, homes[j + u64(_AHEAD)] + u64(2))  # Where a collision leads.
            prefetch(keys, base + j + u64(2 * _BLOCK))
            key, at = keys[base + j], homes[j]
            while slots[at] != key and slots[at + one]:
                at = (at + u64(2)) & mask
            entry = slots[at + one]
            if not entry:
                if found == room:
                    return base + j, found
                slots[at], distinct[found], first[found] = key, key, base + j
                entry = found
                found += one
            slots[at + one] = entry + _ONE_MORE
            if ids.size:
                prefetch(ids, base + j + u64(2 * _BLOCK))
                ids[base + j] = entry & _LOW_HALF
    return size, found


@kernel((read(U64), write(U64), U64, U64))
def _move(old: Array, slots: Array, shift: np.uint64, salt: np.uint64) -> None:
    for i in range(0, old.size, 2):
        if old[i + 1]:
            at = _slot(old[i], shift, salt)
            while slots[at + u64(1)]:
                at = (at + u64(2)) & u64(slots.size - 1)
            slots[at], slots[at + u64(1)] = old[i], old[i + 1]


@kernel((read(U64), write(I32)))
def _read_counts(slots: Array, counts: Array) -> None:
    """Free slots write to a spare last element, which is faster than testing for them."""
    for i in range(slots.size // 2):
        entry = slots[2 * i + 1]
        counts[entry & _LOW_HALF if entry else u64(counts.size - 1)] = entry >> u64(32)


@kernel((read(I32), read(I32), write(I32), read(I32), I32, write(I32)))
def _merge(
    to: Array, part_counts: Array, counts: Array, part_first: Array, start: int, new_first: Array
) -> None:
    """`new_first` comes holding positions among a span's groups, and leaves with real ones."""
    for i in range(part_counts.size):
        counts[u64(to[i])] += part_counts[i]
    for i in range(new_first.size):
        new_first[i] = start + part_first[u64(new_first[i])]
