"""The answer of every method of grouping, and how its groups are put in another order."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.jit import I32, INDEXES, U8, U16, kernel, read, u64, write


class Want(NamedTuple):
    """Which order the groups are to have, and which arrays must be filled."""

    sorted: bool
    inverse: bool = True
    counts: bool = True
    first: bool = True
    index_dtype: str = "int32"

    @property
    def is_a_sort(self) -> bool:
        """Whether sorting the keys alone gives it all, with no positions to carry along."""
        return self.sorted and not (self.inverse or self.first)


@dataclass(slots=True)
class Groups:
    """Equal items, numbered. An array that was not wanted may be empty."""

    keys: Array
    """By group, the key of its first item."""
    first: Array
    counts: Array
    ids: Array
    """By item, its group, once the renumberings have been applied."""
    renumberings: list[tuple[int, int, Array]] = field(default_factory=list)
    """Tables that spans of `ids` have yet to go through. Several then cost one pass."""

    def reordered(self, order: Array) -> Groups:
        """These groups, with `order[i]` as the new group i."""
        arrays = [take(a, order) if a.size else a for a in (self.keys, self.first, self.counts)]
        pending = []
        if self.ids.size:
            rank = ranks(order)
            done = self.renumberings[0][0] if self.renumberings else self.ids.size
            pending = [(0, done, rank)] if done else []
            pending += [(start, stop, take(rank, to)) for start, stop, to in self.renumberings]
        return Groups(arrays[0], arrays[1], arrays[2], self.ids, pending)

    def inverse(self) -> Array:
        for start, stop, table in self.renumberings:
            look_up(table, self.ids[start:stop], self.ids[start:stop])
        self.renumberings = []
        return self.ids


def take(array: Array, positions: Array) -> Array:
    """`array[positions]`, in parallel."""
    out = np.empty((positions.size, *array.shape[1:]), array.dtype)
    pool.over(
        positions.size,
        lambda start, stop: array.take(positions[start:stop], 0, out[start:stop], "clip"),
        weight=2,
    )
    return out


def ranks(order: Array) -> Array:
    """The inverse of a permutation."""
    rank = np.empty(order.size, np.int32)
    pool.over(order.size, lambda start, stop: _invert(order[start:stop], start, rank), weight=2)
    return rank


def look_up(table: Array, ids: Array, out: Array) -> None:
    pool.over(ids.size, lambda start, stop: _look_up(table, ids[start:stop], out[start:stop]))


@kernel((read(I32), I32, write(I32)))
def _invert(order: Array, start: int, rank: Array) -> None:
    for i in range(order.size):
        rank[u64(order[i])] = start + i


@kernel(*[(read(I32), read(ids), write(out)) for out in INDEXES for ids in (U8, U16, out)])
def _look_up(table: Array, ids: Array, out: Array) -> None:
    for i in range(ids.size):
        out[i] = table[u64(ids[i])]
