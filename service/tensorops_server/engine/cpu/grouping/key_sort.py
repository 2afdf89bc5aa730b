"""Grouping where no positions are wanted: NumPy's vectorised sort, and a pass over its runs."""

import ctypes
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tensorops.data import buffers
from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.grouping.groups import Groups, Want
from tensorops_server.engine.cpu.grouping.runs import read_runs
from tensorops_server.engine.cpu.grouping.sorting import count_groups
from tensorops_server.engine.cpu.jit import (
    I64,
    U64,
    kernel,
    read,
    u64,
    write,
)

_SAMPLE = 1021
_NONE = np.empty(0, np.int32)
# NumPy's C API has a table of functions for each dtype, `PyArray_ArrFuncs`. These two positions
# are part of the ABI of NumPy 2: that of the function that gives the table, and that of `sort`.
_GET_ARR_FUNCS, _SORT = 365, 33


def _address() -> int:
    if not np.__version__.startswith("2."):
        return 0
    table = ctypes.POINTER(ctypes.c_size_t)
    opener = ctypes.PYFUNCTYPE(table, ctypes.py_object, ctypes.c_char_p)
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    api = opener(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    functions_of = ctypes.PYFUNCTYPE(table, ctypes.py_object)(api[_GET_ARR_FUNCS])
    return int(functions_of(np.dtype(np.uint64))[_SORT])


ADDRESS = _address()
"""For kernels: `sort(keys, count, NULL)` sorts uint64 in place. 0 if this NumPy offers none."""


def group(keys: Array, flip: np.uint64, want: Want) -> Groups:
    ordered, ranges = _in_ranges(keys, flip)

    def sort(start: int, stop: int) -> Any:
        ordered[start:stop].sort()
        return count_groups(ordered[start:stop])

    bases = [0, *accumulate(pool.run(sort, ranges))]
    found = bases[-1]
    distinct = ordered if found == keys.size else buffers.empty(found, "uint64")
    counts = buffers.empty(found * want.counts, "int64")
    pool.run(
        lambda a, b, at, end: _read_runs(ordered[a:b], flip, distinct[at:end], counts[at:end]),
        [(*span, *groups) for span, groups in zip(ranges, pairwise(bases), strict=True)],
    )
    return Groups(distinct, _NONE, counts, _NONE)


def _in_ranges(keys: Array, flip: np.uint64) -> tuple[Array, list[pool.Span]]:
    """The keys with `flip` applied, in a span for each thread. All in one are less than the next's.

    `np.partition` could do that, but takes ten times as long if one key is very common.
    """
    ordered, spans = buffers.empty(keys.size, "uint64"), pool.split(keys.size)
    if len(spans) == 1:
        return np.bitwise_xor(keys, flip, ordered), spans
    sample = np.sort(keys[:: keys.size // _SAMPLE + 1] ^ flip)
    pivots = sample[np.arange(1, len(spans)) * sample.size // len(spans)]
    # By span and range. Each row is padded, so that no two threads write to one cache line.
    cursors = np.zeros((len(spans), len(spans) + 16), np.uint64)
    shares = [(keys[a:b], flip, pivots, row) for (a, b), row in zip(spans, cursors, strict=True)]
    pool.run(_count_ranges, shares)
    cursors[:] = cursors.T.cumsum().reshape(-1, len(spans)).T - cursors
    bounds = cursors[0, : len(spans) + 1].tolist()
    pool.run(_deal, [(*share, ordered) for share in shares])
    return ordered, list(pairwise(bounds))


@kernel((read(U64), U64, read(U64), write(U64)))
def _count_ranges(keys: Array, flip: np.uint64, pivots: Array, counts: Array) -> None:
    before = u64(0)
    for at in range(pivots.size):
        below = u64(0)
        for i in range(keys.size):
            below += u64(keys[i] ^ flip < pivots[at])
        counts[at], before = below - before, below
    counts[pivots.size] = u64(keys.size) - before


@kernel((read(U64), U64, read(U64), write(U64), write(U64)))
def _deal(keys: Array, flip: np.uint64, pivots: Array, cursors: Array, ordered: Array) -> None:
    for i in range(keys.size):
        key, part = keys[i] ^ flip, u64(0)
        for at in range(pivots.size):
            part += u64(key >= pivots[at])
        ordered[cursors[part]] = key
        cursors[part] += u64(1)


@kernel((read(U64), U64, write(U64), write(I64)))
def _read_runs(ordered: Array, flip: np.uint64, distinct: Array, counts: Array) -> None:
    read_runs(ordered, flip, distinct, counts)
