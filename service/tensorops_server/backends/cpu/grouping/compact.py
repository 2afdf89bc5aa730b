"""Grouping a batch of keys that fits the cache: one call of one kernel, on one thread.

At this size the time goes to mispredicted branches, fresh pages and calls from Python. So the
loops do not branch on whether a key is new, and they work in memory that is used again.
"""

import secrets
from typing import Any

import numpy as np

from tensorops.core import buffers
from tensorops.core.dtypes import Array
from tensorops_server import machine
from tensorops_server.backends.cpu.grouping.groups import Groups, Want
from tensorops_server.backends.cpu.grouping.sorting import sort_run
from tensorops_server.backends.cpu.grouping.table import scattered
from tensorops_server.backends.cpu.jit import (
    I32,
    INDEXES,
    U8,
    U64,
    bits_over,
    helper,
    kernel,
    prefetch,
    read,
    u64,
    write,
)

MOST_KEYS = _KEPT_KEYS = 1 << 18
"""Up to here no other method is faster, and the workspace is kept."""

_FREE = np.int32(2**31 - 1)
# Few collisions are worth more than a table that stays in the nearest cache, up to this size.
_ROOMY_SLOTS = 1 << 17
_MULTIPLIER = u64(6364136223846793005)  # Knuth's, which goes through all 2**64 seeds.
_AHEAD = 24
_MANY_KEYS = 1 << 14
_NO_IDS = np.empty(0, np.int32)


class _Workspace:
    """Only the pages that a call has touched take memory."""

    def __init__(self, keys: int) -> None:
        self.words = np.empty(2 * keys + 2, np.uint64)
        self.numbers = np.empty(max(8 * keys + 32, 2 * _ROOMY_SLOTS), np.int32)
        # The seed of each call's hash. It is secret, so that no choice of keys makes them collide.
        self.words[0] = secrets.randbits(64)


_idle: list[_Workspace] = []
_MOST_IDLE = machine.cores()


def ids_for(size: int, want: Want) -> Array:
    return buffers.empty(size, want.index_dtype) if want.inverse else _NO_IDS


def group(keys: Array, flip: np.uint64, want: Want, ids: Array | None = None) -> Groups:
    size, is_kept = keys.size, keys.size <= _KEPT_KEYS
    try:
        space = _idle.pop() if is_kept else _Workspace(size)
    except IndexError:
        space = _Workspace(_KEPT_KEYS)
    words, numbers = space.words, space.numbers
    ids = ids_for(size, want) if ids is None else ids
    found = _group(keys, flip, want.sorted, want.counts, words, numbers, ids)
    first = numbers[:found].astype(want.index_dtype) if want.first else _NO_IDS
    counts = (
        numbers[size + 1 : size + 1 + found].astype(want.index_dtype) if want.counts else _NO_IDS
    )
    groups = Groups(words[1 : found + 1].copy(), first, counts, ids)
    if is_kept and len(_idle) < _MOST_IDLE:
        _idle.append(space)
    return groups


@kernel(*[(read(U64), U64, U8, U8, write(U64), write(I32), write(index)) for index in INDEXES])
def _group(
    keys: Array,
    flip: np.uint64,
    ordered: int,
    counted: int,
    words: Array,
    numbers: Array,
    ids: Array,
) -> Any:
    """Leaves each group's key in `words`, and its first place and count in `numbers`."""
    size = keys.size
    words[0] = words[0] * _MULTIPLIER + u64(1)
    distinct, first, counts = words[1:], numbers, numbers[size + 1 :]
    seen, rest = numbers[2 * size + 2 :], numbers[3 * size + 2 :]
    _find_first_places(keys, words[0], rest, seen)
    found = _number(keys, seen, distinct, first)
    if ordered:
        _sort(distinct, found, flip, first, words[size + 2 :], rest)
        rank = rest[np.int64(found) :]
        for i in range(size):
            seen[i] = rank[u64(seen[i])]
    for i in range(ids.size):
        ids[i] = seen[i]
    if counted:
        for i in range(found):
            counts[i] = 0
        for i in range(size):
            counts[u64(seen[i])] += 1
    return found


@helper
def _find_first_places(keys: Array, salt: np.uint64, slots: Array, places: Array) -> None:
    """A slot holds the first place of a key, or a number past all places while it is free."""
    size = u64(keys.size)
    least = max(u64(2) * size, min(u64(4) * size, u64(_ROOMY_SLOTS)), u64(2))
    bits = bits_over(least - u64(1), u64(0))
    shift, mask = u64(64) - bits, (u64(1) << bits) - u64(1)
    for at in range(mask + u64(1)):
        slots[at] = _FREE
    # Vector multiplication slows some processors' clocks, for longer than a small call takes.
    hashed_ahead = size >= _MANY_KEYS
    for i in range(size * u64(hashed_ahead)):
        places[i] = scattered(keys[i], salt) >> shift
    for i in range(size):
        key = keys[i]
        at = u64(places[i]) if hashed_ahead else scattered(key, salt) >> shift
        if mask >= _ROOMY_SLOTS:
            prefetch(slots, u64(places[i + u64(_AHEAD)]))  # Past the end, any address will do.
        place = min(u64(slots[at]), i)
        while keys[place] != key:
            at = (at + u64(1)) & mask
            place = min(u64(slots[at]), i)
        slots[at] = places[i] = place


@helper
def _number(keys: Array, places: Array, distinct: Array, first: Array) -> Any:
    """Replace each first place by its group, numbered in order of appearance."""
    found = u64(0)
    for i in range(u64(keys.size)):
        place = u64(places[i])
        distinct[found], first[found], places[i] = keys[i], i, found
        places[i] = places[place]
        found += u64(place == i)
    return found


@helper
def _sort(
    distinct: Array,
    found: np.uint64,
    flip: np.uint64,
    first: Array,
    spare_keys: Array,
    spare: Array,
) -> None:
    """Put the groups in order of their keys. Each one's new number is left in `spare[found:]`."""
    count = np.int64(found)
    order, rank, moved = spare, spare[count:], spare[2 * count :]
    for i in range(found):
        distinct[i], order[i] = distinct[i] ^ flip, i
    sort_run(distinct, order, u64(0), found, spare_keys[:count], spare[count:])
    for i in range(found):
        distinct[i], rank[u64(order[i])], moved[i] = distinct[i] ^ flip, i, first[u64(order[i])]
    for i in range(found):
        first[i] = moved[i]
