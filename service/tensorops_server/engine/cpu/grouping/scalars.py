"""Choosing how to group 64-bit keys."""

import math

import numpy as np

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.grouping import compact, key_sort, sorting, table
from tensorops_server.engine.cpu.grouping.groups import Groups, Want

_SAMPLE = 1 << 14
_REPEATS_THAT_BEAT_A_SORT = 16


def group(keys: Array, flip: np.uint64, want: Want) -> Groups:
    """Every method gives the same answer, so a wrong guess costs only time."""
    if keys.size <= compact.MOST_KEYS:
        return compact.group(keys, flip, want)
    expected = _estimate(keys)
    if want.is_a_sort and expected > keys.size // _REPEATS_THAT_BEAT_A_SORT:
        return key_sort.group(keys, flip, want)
    # Until the keys are several times that many, two threads do not make up for their merge.
    most = compact.MOST_KEYS * (2 if want.sorted else 4)
    few_threads = keys.size <= most and len(pool.split(keys.size)) <= 2
    if few_threads and keys.size // 32 < expected <= (keys.size // 2 if want.sorted else math.inf):
        return compact.group(keys, flip, want)
    if expected <= keys.size // (8 if want.sorted else 5):
        groups = table.group(keys, flip, want, expected)
        if groups is not None:
            return groups
    return sorting.group(keys, flip, want)


def _estimate(keys: Array) -> int:
    """The number of distinct keys, by Chao's estimator on a sample from all parts of the input."""
    stride = max(keys.size // _SAMPLE, 16)
    places = np.arange(0, keys.size - stride + 1, stride)
    places += np.random.default_rng(0).integers(stride, size=places.size)
    want = Want(sorted=False, inverse=False, first=False)
    counts = group(keys[places], np.uint64(0), want).counts
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    least = int(counts.size + once * (once - 1) // (2 * (twice + 1)))
    if counts[counts > 2].sum() <= places.size // 4 or once <= 4 * twice:
        return least
    # That is a lower bound, and several times too low where popular keys come with a long tail.
    # The keys seen once tell how many draws come from that tail.
    tail, draws = 8 * least, int(once) * stride
    return max(least, int(-tail * math.expm1(-draws / tail)))
