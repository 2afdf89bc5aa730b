"""Grouping a batch of keys that fits the cache: one call of one kernel, on one thread.

At this size the time goes to mispredicted branches, fresh pages and calls from Python. So the
loops do not branch on whether a key is new, and they work in memory that is used again.
"""

import secrets
from typing import Any

import numpy as np

from tensorops.data import buffers
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Spec
from tensorops.ops import Unique
from tensorops_server import machine
from tensorops_server.engine.cpu.grouping import key_sort
from tensorops_server.engine.cpu.grouping.groups import Groups, Want
from tensorops_server.engine.cpu.grouping.runs import read_runs
from tensorops_server.engine.cpu.grouping.sorting import sort_run
from tensorops_server.engine.cpu.grouping.table import scattered
from tensorops_server.engine.cpu.jit import (
    bits_over,
    helper,
    inline,
    prefetch,
    u64,
)
from tensorops_server.engine.cpu.native.addresses import (
    address_of,
    array_at,
    beside,
    call,
    copy_bytes,
    filled,
    record,
    routine,
)
from tensorops_server.engine.cpu.native.registers import Given, Instruction, Register, instruction

MOST_KEYS = _KEPT_KEYS = 1 << 18
"""Up to here no other method is faster, and the workspace is kept."""

_FREE = np.int32(2**31 - 1)
# Few collisions are worth more than a table that stays in the nearest cache, up to this size.
_ROOMY_SLOTS = 1 << 17
_MULTIPLIER = u64(6364136223846793005)  # Knuth's, which goes through all 2**64 seeds.
_AHEAD = 24
_MANY_KEYS = 1 << 14
_NO_IDS = np.empty(0, np.int32)
_SIGNED, _SORTED, _COUNTED, _NARROW, _IS_A_SORT = 1, 2, 4, 8, 16
_SAMPLED = 32
# A table beats a sort where a key comes up this often on average.
_REPEATS = 12
_HEAD = 3
"""A workspace starts with a seed, the address of NumPy's sort, and that of room for the counts."""
# The last three are the places of those outputs after the first, or 0.
_GIVEN = record("group sort flags inverse counts indices", words="seed")


class _Workspace:
    """Only the pages that a call has touched take memory."""

    def __init__(self, keys: int) -> None:
        self.distinct, self.counts = np.empty(keys, np.uint64), np.empty(keys, np.int64)
        self.words = np.empty(_HEAD + keys + max(4 * keys + 16, _ROOMY_SLOTS), np.uint64)
        # The seed of each call's hash is secret, so that no choice of keys makes them collide.
        self.words[:_HEAD] = secrets.randbits(64), key_sort.ADDRESS, address_of(self.counts)
        self.addresses = address_of(self.words), address_of(self.distinct)


_idle: list[_Workspace] = []
_MOST_IDLE = machine.cores()


def _flags(signed: bool, want: Want) -> int:
    flags = _SIGNED * signed | _SORTED * want.sorted | _COUNTED * want.counts
    flags |= _IS_A_SORT * (want.is_a_sort and key_sort.ADDRESS != 0)
    return flags | _NARROW * (want.index_dtype == "int32")


def group(keys: Array, flip: np.uint64, want: Want) -> Groups:
    size, is_kept = keys.size, keys.size <= _KEPT_KEYS
    try:
        space = _idle.pop() if is_kept else _Workspace(size)
    except IndexError:
        space = _Workspace(_KEPT_KEYS)
    ids = buffers.empty(size, want.index_dtype) if want.inverse else _NO_IDS
    flags = _flags(bool(flip), want)
    found = _group(address_of(keys), size, flags, *space.addresses, ids.size and address_of(ids))
    first = (
        space.words[_HEAD + size :].view(np.int32)[: found * want.first].astype(want.index_dtype)
    )
    counts = space.counts.view(want.index_dtype)[: found * want.counts].copy()
    groups = Groups(space.distinct[:found].copy(), first, counts, ids)
    if is_kept and len(_idle) < _MOST_IDLE:
        _idle.append(space)
    return groups


def unique(op: Unique, x: Spec) -> list[Instruction]:
    """For a program, whose columns fit the cache: of all elements of int64 or uint64."""
    want = Want(op.sorted, op.return_inverse, op.return_counts, op.return_index, op.index_dtype)
    given = filled(
        _GIVEN,
        group=_group.address,
        sort=key_sort.ADDRESS,
        flags=_flags(x.dtype == "int64", want),
        seed=secrets.randbits(64),
        **{name: at for at, name in enumerate(op.asked)},
    )
    return [Instruction(_unique, given, weight=4 if op.sorted else 2, space=52, divisible=False)]


@inline
def _copy_indexes(numbers: Array, out: int, flags: int) -> None:
    if flags & _NARROW:
        copy_bytes(out, numbers.ctypes.data, 4 * numbers.size)
    else:
        wide = array_at(out, numbers.size, np.int64)
        for i in range(u64(numbers.size)):
            wide[i] = numbers[i]


@instruction(_GIVEN)
def _unique(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    head, numbers = array_at(space, _HEAD, np.uint64), space + 8 * (_HEAD + x.count)
    given.seed = head[0] = given.seed * _MULTIPLIER + u64(1)
    head[1], head[2] = given.sort, beside(out, given.counts).values
    ids = beside(out, given.inverse).values if given.inverse else 0
    out.count = found = call(given.group, x.values, x.count, given.flags, space, out.values, ids)
    beside(out, given.counts).count = beside(out, given.indices).count = found
    if given.indices:
        first = array_at(numbers, found, np.int32)
        _copy_indexes(first, beside(out, given.indices).values, given.flags)
    return 0


@routine()
def _group(keys_at: int, size: int, flags: int, space: int, distinct_at: int, ids: int) -> Any:
    """After its head, `space` has a spare word for each key, and then `numbers`.

    Each group's key is left at `distinct_at`, and its first place at the start of `numbers`.
    """
    keys, flip = array_at(keys_at, size, np.uint64), u64(flags & _SIGNED) << u64(63)
    words = array_at(space, _HEAD + size, np.uint64)
    numbers = array_at(space + 8 * words.size, 11 * size + 64, np.int32)  # At most.
    words[0] = words[0] * _MULTIPLIER + u64(1)
    distinct, counts_at = array_at(distinct_at, size, np.uint64), np.int64(words[2])
    first, counts = numbers, numbers[size + 1 :]
    seen, rest = numbers[2 * size + 2 :], numbers[3 * size + 2 :]
    if flags & _IS_A_SORT and not _often_repeat(keys, words[0], distinct, rest, seen):
        for i in range(u64(size)):
            distinct[i] = keys[i] ^ flip
        call(words[1], distinct_at, size, 0, 0, 0, 0)
        room = size if flags & _COUNTED else 0
        if flags & _NARROW:
            return read_runs(distinct, flip, distinct, array_at(counts_at, room, np.int32))
        return read_runs(distinct, flip, distinct, array_at(counts_at, room, np.int64))
    _find_first_places(keys, words[0], rest, seen)
    found = _number(keys, seen, distinct, first)
    if flags & _SORTED:
        _sort(distinct, found, flip, first, words[_HEAD:], rest)
        rank = rest[np.int64(found) :]
        for i in range(size):
            seen[i] = rank[u64(seen[i])]
    if ids:
        _copy_indexes(seen[:size], ids, flags)
    if flags & _COUNTED:
        for i in range(found):
            counts[i] = 0
        for i in range(size):
            counts[u64(seen[i])] += 1
        _copy_indexes(counts[: np.int64(found)], counts_at, flags)
    return found


@inline
def _often_repeat(keys: Array, salt: np.uint64, sample: Array, slots: Array, places: Array) -> Any:
    """By Chao's estimator, from the keys that a sample has once and twice."""
    if keys.size < _MANY_KEYS:  # A table would gain too little to pay for the sample.
        return False
    count, times = keys.size // _SAMPLED, places[keys.size // 2 :]
    for i in range(u64(count)):
        sample[i], times[i] = keys[i * u64(_SAMPLED)], 0
    _find_first_places(sample[:count], salt, slots, places)
    for i in range(u64(count)):
        times[u64(places[i])] += 1
    found = once = twice = 0
    for i in range(u64(count)):
        found, once, twice = found + (times[i] > 0), once + (times[i] == 1), twice + (times[i] == 2)
    return (found + once * once // (2 * twice + 2)) * _REPEATS <= keys.size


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
