"""Grouping by a stable radix sort, for keys that mostly differ and whose positions are wanted.

One parallel pass deals the keys into buckets that fit a core's cache, and each bucket is then
sorted on its own. Every pass looks only at the bits in which its keys differ, so shared
prefixes cost nothing. NumPy's vectorised sort is not stable, and so is no substitute.
"""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.grouping.groups import Groups, Want
from tensorops_server.engine.cpu.jit import (
    I32,
    INDEXES,
    U16,
    U64,
    bits_over,
    helper,
    kernel,
    prefetch,
    read,
    u64,
    write,
)

ONE_BUCKET = 1 << 16
_BUCKET = 1 << 13
_MOST_BUCKETS = 1024
_FINE_BITS = 16
_SHORT = 24
_AHEAD = 32
_NO_FLIP = u64(0)


def group(keys: Array, flip: np.uint64, want: Want) -> Groups:
    groups = _in_sorted_order(keys, flip, want)
    return groups if want.sorted else groups.reordered(argsort(groups.first))


def _in_sorted_order(keys: Array, flip: np.uint64, want: Want) -> Groups:
    ordered, order = sort(keys, flip)
    spans = pool.split(keys.size)
    if len(spans) > 1:  # Move each cut to the start of a group.
        cuts = ordered.searchsorted(ordered[[start for start, _ in spans]]).tolist()
        spans = list(pairwise([*cuts, keys.size]))
    bases = [0, *accumulate(pool.run(lambda a, b: count_groups(ordered[a:b]), spans))]
    found = bases[-1]
    groups = Groups(
        keys=ordered if found == keys.size else np.empty(found, np.uint64),
        first=np.empty(found * (want.first or not want.sorted), want.index_dtype),
        counts=np.empty(found * want.counts, want.index_dtype),
        ids=np.empty(keys.size * want.inverse, want.index_dtype),
    )
    arrays = (groups.keys, groups.first, groups.counts, groups.ids)
    pool.run(
        lambda a, b, base: _fill(ordered[a:b], order[a:b], flip, u64(base), *arrays),
        [(a, b, base) for (a, b), base in zip(spans, bases, strict=False)],
    )
    return groups


def argsort(positions: Array) -> Array:
    return sort(positions.astype(np.uint64))[1]


def sort(keys: Array, flip: np.uint64 = _NO_FLIP) -> tuple[Array, Array]:
    """The keys with `flip` applied, ascending, and the position that each one came from."""
    if keys.size <= ONE_BUCKET:
        ordered, order = keys ^ flip, np.arange(keys.size, dtype=np.int32)
        _sort_runs(ordered, order, np.array([0, keys.size], np.uint64), *workspace(keys.size))
        return ordered, order
    ordered, order, bounds = _dealt(keys, flip)

    def sort_buckets(start: int, stop: int) -> None:
        first, last = bounds.searchsorted(np.array([start, stop], np.uint64))
        span_bounds = bounds[first : last + 1]
        _sort_runs(
            ordered, order, span_bounds, *workspace(int(np.diff(span_bounds).max(initial=0)))
        )

    pool.over(keys.size, sort_buckets, weight=4)
    return ordered, order


def workspace(longest: int) -> tuple[Array, Array]:
    """What `sort_run` needs for runs up to this length."""
    return np.empty(longest, np.uint64), np.empty(4 * longest + 16, np.int32)


def _dealt(keys: Array, flip: np.uint64) -> tuple[Array, Array, Array]:
    spans = pool.split(keys.size, weight=2)
    lows, highs = zip(*pool.run(lambda a, b: _extremes(keys[a:b], flip), spans), strict=True)
    low = u64(min(lows))
    shift = u64(max((max(highs) - min(lows)).bit_length() - _FINE_BITS, 0))
    fine = np.zeros((len(spans), 1 << _FINE_BITS), np.int32)
    pool.run(
        _count_bins, [(keys[a:b], flip, low, shift, fine[i]) for i, (a, b) in enumerate(spans)]
    )

    # Neighbouring bins share a bucket, so that buckets are even however the keys cluster.
    totals = fine.sum(axis=0)
    bucket_of = (totals.cumsum() - totals) // max(_BUCKET, keys.size // _MOST_BUCKETS)
    sizes = np.array([np.bincount(bucket_of, counts) for counts in fine], np.uint64)
    cursors = (sizes.T.cumsum().reshape(-1, len(spans)).T - sizes).copy()
    bounds = np.append(cursors[0], u64(keys.size))
    ordered, order = np.empty(keys.size, np.uint64), np.empty(keys.size, np.int32)
    table = bucket_of.astype(np.uint16)
    pool.run(
        lambda a, b, at: _deal(keys[a:b], a, flip, low, shift, table, at, ordered, order),
        [(a, b, at) for (a, b), at in zip(spans, cursors, strict=True)],
    )
    return ordered, order, bounds


@kernel((read(U64), U64))
def _extremes(keys: Array, flip: np.uint64) -> Any:
    low = high = keys[0] ^ flip
    for i in range(keys.size):
        low, high = min(low, keys[i] ^ flip), max(high, keys[i] ^ flip)
    return low, high


@kernel((read(U64), U64, U64, U64, write(I32)))
def _count_bins(
    keys: Array, flip: np.uint64, low: np.uint64, shift: np.uint64, counts: Array
) -> None:
    for i in range(keys.size):
        counts[((keys[i] ^ flip) - low) >> shift] += 1


@kernel((read(U64), I32, U64, U64, U64, read(U16), write(U64), write(U64), write(I32)))
def _deal(
    keys: Array,
    start: int,
    flip: np.uint64,
    low: np.uint64,
    shift: np.uint64,
    bucket_of: Array,
    cursors: Array,
    ordered: Array,
    order: Array,
) -> None:
    for i in range(keys.size):
        key = keys[i] ^ flip
        bucket = bucket_of[(key - low) >> shift]
        at = cursors[bucket]
        cursors[bucket] = at + u64(1)
        prefetch(ordered, at + u64(8))
        prefetch(order, at + u64(16))
        ordered[at], order[at] = key, start + i


@kernel((write(U64), write(I32), read(U64), write(U64), write(I32)))
def _sort_runs(keys: Array, ids: Array, bounds: Array, spare_keys: Array, spare: Array) -> None:
    for run in range(bounds.size - 1):
        sort_run(keys, ids, bounds[run], bounds[run + 1], spare_keys, spare)


@helper
def sort_run(
    keys: Array, ids: Array, start: np.uint64, stop: np.uint64, spare_keys: Array, spare: Array
) -> None:
    """Sort `keys[start:stop]` stably, with `ids` alongside."""
    one = u64(1)
    # `spare` holds ids in transit, then a stack of ranges still to be split, then bin counts.
    stack = u64(spare_keys.size)
    counts = spare[2 * spare_keys.size + 4 :]
    top = stack
    if stop - start > _SHORT:
        spare[top], spare[top + one] = start, stop
        top += u64(2)
    while top > stack:
        top -= u64(2)
        lo, hi = u64(spare[top]), u64(spare[top + one])
        low = high = keys[lo]
        descents = u64(0)
        for i in range(lo + one, hi):
            low, high = min(low, keys[i]), max(high, keys[i])
            descents += u64(keys[i] < keys[i - one])
        if not descents:
            continue
        # Up to two bins a key, unless that many would no longer stay in the cache.
        bits = bits_over(hi - lo, u64(0)) if hi - lo < 1 << 17 else u64(10)
        shift = bits_over(high - low, bits)
        bins = ((high - low) >> shift) + one
        for b in range(bins):
            counts[b] = 0
        for i in range(lo, hi):
            counts[(keys[i] - low) >> shift] += 1
        total = u64(0)
        for b in range(bins):
            count = u64(counts[b])
            counts[b] = total
            if count > _SHORT and shift:
                spare[top], spare[top + one] = lo + total, lo + total + count
                top += u64(2)
            total += count
        for i in range(lo, hi):
            b = (keys[i] - low) >> shift
            at = u64(counts[b])
            counts[b] += 1
            spare_keys[at], spare[at] = keys[i], ids[i]
        for i in range(hi - lo):
            keys[lo + i], ids[lo + i] = spare_keys[i], spare[i]
    # No key is now more than _SHORT places from where it belongs.
    for i in range(start + one, stop):
        key, moved, at = keys[i], ids[i], i
        while at > start and keys[at - one] > key:
            keys[at], ids[at] = keys[at - one], ids[at - one]
            at -= one
        keys[at], ids[at] = key, moved


@kernel((read(U64),))
def count_groups(ordered: Array) -> int:
    found = min(ordered.size, 1)
    for i in range(ordered.size - 1):
        found += ordered[i + 1] != ordered[i]
    return found


@kernel(*[(read(U64), read(I32), U64, U64, write(U64), *[write(index)] * 3) for index in INDEXES])
def _fill(
    ordered: Array,
    order: Array,
    flip: np.uint64,
    base: np.uint64,
    keys: Array,
    first: Array,
    counts: Array,
    ids: Array,
) -> None:
    """Number the groups from `base` on. `keys` may be `ordered`."""
    size = u64(ordered.size)
    at = u64(0)
    while at < size:
        key, start = ordered[at], at
        while at < size and ordered[at] == key:
            if ids.size:
                if at + u64(_AHEAD) < size:
                    prefetch(ids, u64(order[at + u64(_AHEAD)]))
                ids[u64(order[at])] = base
            at += u64(1)
        keys[base] = key ^ flip
        if first.size:
            first[base] = order[start]
        if counts.size:
            counts[base] = at - start
        base += u64(1)
