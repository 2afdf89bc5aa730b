"""Grouping byte strings of any length: string elements, and rows too wide for one key.

They are grouped by a 64-bit digest, and each is then compared with the first of its group.
Only the distinct ones are sorted, seven bytes at a time.
"""

import secrets
from itertools import pairwise
from typing import Any

import numpy as np

from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.grouping import scalars, sorting
from tensorops_server.engine.cpu.grouping.groups import Groups, Want
from tensorops_server.engine.cpu.grouping.sorting import sort_run
from tensorops_server.engine.cpu.jit import (
    I32,
    I64,
    INDEXES,
    U8,
    U64,
    inline,
    kernel,
    leading_bytes,
    load64,
    multiply_high,
    prefetch,
    read,
    u64,
    write,
)

_AHEAD = 16
_GOES_ON = 8


def group(records: Strings, want: Want) -> Groups:
    """The groups' `first` is always filled, and their keys mean nothing."""
    want = want._replace(inverse=True, first=True)
    groups = scalars.group(digests(records), u64(0), want._replace(sorted=False))
    everything_differs = groups.first.size == records.size
    distinct = records if everything_differs else records.take(groups.first)
    if everything_differs or _all_match(records, groups.inverse(), distinct):
        return groups.reordered(sort(distinct)[1]) if want.sorted else groups
    ranks, order = sort(records)
    keys = np.empty(records.size, np.uint64)
    keys[order] = ranks
    return scalars.group(keys, u64(0), want)


def digests(records: Strings) -> Array:
    out = np.empty(records.size, np.uint64)
    salts = u64(secrets.randbits(64)), u64(secrets.randbits(64))
    text, offsets = records.text, records.offsets
    pool.over(out.size, lambda a, b: _digest(text, offsets[a : b + 1], *salts, out[a:b]), 4)
    return out


def _all_match(records: Strings, ids: Array, distinct: Strings) -> bool:
    text, offsets, theirs = records.text, records.offsets, (distinct.text, distinct.offsets)
    return all(pool.over(ids.size, lambda a, b: _match(text, offsets[a:], ids[a:b], *theirs), 4))


def sort(records: Strings) -> tuple[Array, Array]:
    """Ascending ranks, equal where the records are, and the record that each belongs to."""
    text, offsets = records.text, records.offsets
    depth = u64(_shared_prefix(text, offsets))
    keys = np.empty(records.size, np.uint64)
    pool.over(keys.size, lambda a, b: _first_keys(text, offsets[a:], depth, keys[a:b]), 4)
    keys, order = sorting.sort(keys)

    def refine(start: int, stop: int) -> None:
        stack = np.empty(3 * ((stop - start) // 2 + 1), np.uint64)
        spare = sorting.workspace(stop - start)
        _refine(text, offsets, depth, keys, order, u64(start), u64(stop), stack, *spare)

    starts = [start for start, _ in pool.split(keys.size, weight=8)]
    cuts = keys.searchsorted(keys[starts]).tolist() if keys.size else []
    pool.run(refine, list(pairwise([*cuts, keys.size])))
    return keys, order


@inline
def word_at(text: Array, at: np.uint64, stop: np.uint64) -> Any:
    """Up to eight bytes from `at`, those from `stop` on as zeros."""
    if at + u64(8) <= u64(text.size):
        word = load64(text, at)
        return word if stop - at >= u64(8) else word & ((u64(1) << (stop - at) * u64(8)) - u64(1))
    word = u64(0)
    for i in range(at, stop):
        word |= u64(text[i]) << (i - at) * u64(8)
    return word


@inline
def _key(text: Array, offsets: Array, record: np.uint64, depth: np.uint64) -> Any:
    """Seven bytes from `depth` on, then how many there were, or _GOES_ON."""
    at, stop = u64(offsets[record]) + depth, u64(offsets[record + u64(1)])
    left = min(stop - at, u64(_GOES_ON))
    return leading_bytes(word_at(text, at, stop), min(left, u64(7))) | left


@kernel((read(U8), read(I64), U64, U64, write(U64)))
def _digest(text: Array, offsets: Array, salt: np.uint64, pepper: np.uint64, out: Array) -> None:
    for i in range(out.size):
        at, stop = u64(offsets[i]), u64(offsets[i + 1])
        state = (stop - at) * salt
        while at < stop:
            a, b = word_at(text, at, stop) ^ salt, state ^ pepper
            state = multiply_high(a, b) ^ (a * b)
            at += u64(8)
        out[i] = state


@kernel(*[(read(U8), read(I64), read(index), read(U8), read(I64)) for index in INDEXES])
def _match(text: Array, offsets: Array, ids: Array, known: Array, known_offsets: Array) -> bool:
    difference = u64(0)
    for i in range(ids.size):
        if i + 2 * _AHEAD < ids.size:
            prefetch(known_offsets, u64(ids[i + 2 * _AHEAD]))
            prefetch(known, u64(known_offsets[u64(ids[i + _AHEAD])]))
        at, stop = u64(offsets[i]), u64(offsets[i + 1])
        other, other_stop = u64(known_offsets[u64(ids[i])]), u64(known_offsets[u64(ids[i] + 1)])
        if stop - at != other_stop - other:
            return False
        while at < stop:
            difference |= word_at(text, at, stop) ^ word_at(known, other, other_stop)
            at += u64(8)
            other += u64(8)
    return not difference


@kernel((read(U8), read(I64)))
def _shared_prefix(text: Array, offsets: Array) -> int:
    shared = text.size
    for i in range(offsets.size - 1):
        start, same = offsets[i], 0
        shared = min(shared, offsets[i + 1] - start)
        while same < shared and text[start + same] == text[same]:
            same += 1
        shared = same
    return shared


@kernel((read(U8), read(I64), U64, write(U64)))
def _first_keys(text: Array, offsets: Array, depth: np.uint64, keys: Array) -> None:
    for i in range(keys.size):
        keys[i] = _key(text, offsets, u64(i), depth)


@kernel(
    (read(U8), read(I64), U64, write(U64), write(I32), U64, U64, write(U64), write(U64), write(I32))
)
def _refine(
    text: Array,
    offsets: Array,
    depth: np.uint64,
    keys: Array,
    order: Array,
    lo: np.uint64,
    hi: np.uint64,
    stack: Array,
    spare_keys: Array,
    spare: Array,
) -> None:
    """Sort each run of equal keys by its next bytes, until every key can give way to a rank."""
    top = 0
    while True:
        while lo < hi:
            key, end = keys[lo], lo + u64(1)
            while end < hi and keys[end] == key:
                end += u64(1)
            if end - lo > u64(1) and key & u64(0xFF) == u64(_GOES_ON):
                stack[top], stack[top + 1], stack[top + 2] = lo, end, depth + u64(7)
                top += 3
            else:
                for i in range(lo, end):
                    keys[i] = lo
            lo = end
        if not top:
            return
        top -= 3
        lo, hi, depth = stack[top], stack[top + 1], stack[top + 2]
        for i in range(lo, hi):
            keys[i] = _key(text, offsets, u64(order[i]), depth)
        sort_run(keys, order, lo, hi, spare_keys, spare)
