"""Grouping 8- and 16-bit elements with a bin for each bit pattern."""

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.grouping import scalars, sorting
from tensorops_server.engine.cpu.grouping.groups import Groups, Want, look_up, ranks
from tensorops_server.engine.cpu.grouping.keys import keys_of, layout
from tensorops_server.engine.cpu.jit import I32, U8, U16, kernel, read, write

_NEVER = np.iinfo(np.int32).max


def group(flat: Array, dtype: str, equal_nan: bool, want: Want) -> Groups:
    """The keys of these groups are the bits of their first elements."""
    bits = dtypes.bits(flat)
    spans = pool.split(bits.size, weight=0.5)
    tallies = np.zeros((len(spans), 1 << 8 * bits.itemsize), np.int32)
    pool.run(_tally, [(bits[a:b], tally) for (a, b), tally in zip(spans, tallies, strict=True)])
    totals = tallies.sum(axis=0)
    present = np.flatnonzero(totals).astype(bits.dtype)

    nans = np.empty(0, np.int32)
    if dtype in dtypes.FLOATS and not equal_nan:
        sign, infinity = (int(each) for each in layout(dtype))
        numbers = present[present & sign - 1 <= infinity]
        if numbers.size < present.size:
            present, nans = numbers, np.flatnonzero(bits & sign - 1 > infinity).astype(np.int32)

    # Several patterns can be one value: the two zeros, and NaNs that count as equal.
    merged = scalars.group(*keys_of(present.view(flat.dtype), dtype, True), Want(sorted=True))
    value_of, found = merged.inverse(), merged.keys.size
    sought = present if want.first or not want.sorted else present[merged.counts[value_of] > 1]
    first = np.full(found, _NEVER, np.int32)
    np.minimum.at(first, value_of, _first_places(bits, spans, tallies, sought)[present])
    keys = present[merged.first]
    keys[first != _NEVER] = bits[first[first != _NEVER]]
    counts = np.bincount(value_of, totals[present], found).astype(np.int32)

    groups = Groups(
        np.concatenate([keys, bits[nans]]),
        np.concatenate([first, nans]),
        np.concatenate([counts, np.ones_like(nans)]),
        ids=nans[:0],
    )
    rank = np.arange(groups.keys.size * want.inverse, dtype=np.int32)
    if not want.sorted:
        order = sorting.argsort(groups.first)
        groups, rank = groups.reordered(order), ranks(order)
    if want.inverse:
        table = np.zeros(totals.size, np.int32)
        table[present] = rank[value_of]
        groups.ids = np.empty(bits.size, want.index_dtype)
        look_up(table, bits, groups.ids)
        groups.ids[nans] = rank[found:]
    return groups


def _first_places(bits: Array, spans: list[pool.Span], tallies: Array, sought: Array) -> Array:
    """By bit pattern, where it first occurs. Each span looks only for those that it has first."""
    places = np.full(tallies.shape[1], _NEVER, np.int32)
    owners = (tallies[:, sought] > 0).argmax(axis=0)

    def search(span: int, start: int, stop: int) -> None:
        missing = np.zeros(places.size, np.uint8)
        missing[sought[owners == span]] = 1
        _search(bits[start:stop], start, missing, np.count_nonzero(missing), places)

    pool.run(search, [(span, *spans[span]) for span in set(owners.tolist())])
    return places


@kernel(*[(read(bits), write(I32)) for bits in (U8, U16)])
def _tally(bits: Array, tally: Array) -> None:
    for i in range(bits.size):
        tally[bits[i]] += 1


@kernel(*[(read(bits), I32, write(U8), I32, write(I32)) for bits in (U8, U16)])
def _search(bits: Array, start: int, missing: Array, left: int, places: Array) -> None:
    for i in range(bits.size):
        if missing[bits[i]]:
            missing[bits[i]], places[bits[i]] = 0, start + i
            left -= 1
            if not left:
                return
