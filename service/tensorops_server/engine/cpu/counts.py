"""Counting a column's values by result. Each kernel adds to int64 that all threads share."""

from typing import NamedTuple

import numpy as np

from tensorops.data import dtypes
from tensorops.data.tensor import Spec
from tensorops_server.engine.cpu.jit import I64, inline, kernel, u64
from tensorops_server.engine.cpu.native import widening
from tensorops_server.engine.cpu.native.addresses import (
    add_atomically,
    array_at,
    call,
    filled,
    record,
)
from tensorops_server.engine.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    span,
)

_BLOCK = 2048
_VALUES = record("counts has_range is_float widen kind", "least most", "first width")
_IDS = record("counts last_unknown")


class CountValues(NamedTuple):
    """The detail of a `count_values` node."""

    counts: int
    """The address of the counts of usual values, of nulls, and of values outside the range."""
    fitted_range: tuple[float, float] | None


class CountIds(NamedTuple):
    """The detail of a `count_ids` node."""

    counts: int
    """The address of the counts of known values, of unknown ones, and of nulls."""
    last_unknown: int


def count_values(detail: CountValues, x: Spec) -> list[Instruction]:
    fields: dict[str, float] = {}
    if detail.fitted_range and not dtypes.is_strings(x.dtype):
        least, most = detail.fitted_range
        fields = {"has_range": True, "kind": widening.kind_of(x.dtype, floats=True)}
        if x.dtype in dtypes.FLOATS:
            widen = widening.as_integers if x.dtype == "float64" else widening.as_floats
            fields |= {"is_float": True, "widen": widen.address, "least": least, "most": most}
        else:
            fields["widen"] = widening.as_integers.address
            fields |= {"first": int(least) % 2**64, "width": int(most - least) % 2**64}
    return [Instruction(_count_values, filled(_VALUES, counts=detail.counts, **fields), weight=0.2)]


def count_ids(detail: CountIds, x: Spec) -> list[Instruction]:
    return [Instruction(_count_ids, filled(_IDS, **detail._asdict()), weight=0.2)]


@kernel((I64, I64))
def add(address: int, amount: int) -> None:
    """NumPy's `+=` would lose what a kernel adds to the same count meanwhile."""
    add_atomically(address, amount)


@inline
def _outside(x: Register, given: Given, base: int, count: int, space: int) -> int:
    """How many of a block's values are neither null nor in the fitted range."""
    at = call(given.widen, x.values, given.kind, base, count, space, 0)
    flags, outside = array_at(space + 8 * _BLOCK, count, np.uint8), 0
    if given.is_float:
        floats, least, most = array_at(at, count, np.float64), given.least, given.most
        for i in range(u64(count)):
            flags[i] = (floats[i] < least) | (floats[i] > most)
    else:  # The difference wraps around, so one comparison serves both ends and both signs.
        integers, first, width = array_at(at, count, np.uint64), given.first, given.width
        for i in range(u64(count)):
            flags[i] = integers[i] - first > width
    nulls = array_at(x.nulls + base, count, np.uint8)
    for i in range(u64(count if x.nulls else 0)):
        flags[i] &= nulls[i] == 0
    for i in range(u64(count)):
        outside += flags[i] != 0
    return outside


@instruction(_VALUES)
def _count_values(
    x: Register, out: Register, given: Given, part: int, parts: int, space: int
) -> int:
    """A list without elements counts as one null."""
    null = outside = empty = 0
    start, stop = span(x.sequences, part, parts)
    lengths = array_at(x.lengths, stop, np.int64)
    for i in range(u64(start), u64(stop)):
        empty += lengths[i] == 0
    start, stop = span(x.count, part, parts)
    nulls = array_at(x.nulls, stop, np.uint8)
    for i in range(u64(start), u64(stop if x.nulls else 0)):
        null += nulls[i] != 0
    for base in range(start, stop if given.has_range else 0, _BLOCK):
        outside += _outside(x, given, base, min(_BLOCK, stop - base), space)
    add_atomically(given.counts, stop - start - null - outside)
    if null + empty:
        add_atomically(given.counts + 8, null + empty)
    if outside:
        add_atomically(given.counts + 16, outside)
    return 0


@instruction(_IDS)
def _count_ids(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    start, stop = span(x.count, part, parts)
    ids, last_unknown, known, null = array_at(x.values, stop, np.int64), given.last_unknown, 0, 0
    for i in range(u64(start), u64(stop)):
        known += ids[i] > last_unknown
        null += ids[i] == 0
    add_atomically(given.counts, known)
    if known < stop - start:
        add_atomically(given.counts + 8, stop - start - known - null)
        add_atomically(given.counts + 16, null)
    return 0
