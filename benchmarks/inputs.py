"""The kinds of input. BENCH_SEED picks other arrays of the same kinds."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

N = 10_000_000
BOTH = {"return_inverse": True, "return_counts": True}


def rng():
    return np.random.default_rng(int(os.environ.get("BENCH_SEED", "0")))


def skewed(n=N, distinct=1_000_000):
    draw = rng()
    pool = draw.integers(0, 2**63, distinct)
    return pool[(draw.zipf(1.1, n) - 1) % pool.size]


def all_distinct(n=N):
    return rng().integers(-(2**63), 2**63, n)


def halves():
    x = rng().random((208, 3136, 19, 5), np.float32) * 20 - 10
    return x.astype(np.float16)


def words(n=5_000_000):
    """Skewed item ids such as "item_4711", of 6 to 13 bytes."""
    ids = pa.array(skewed(n) % 10 ** (skewed(n) % 4 + 5)).cast(pa.string())
    return pc.binary_join_element_wise("item", ids, "_")


def click_batch(rows, number=0):
    """Like Criteo's: 18 columns of 8 hex digits and 8 of int64, with none, few or many nulls."""
    draw, columns = rng().spawn(number + 1)[number], {}
    for position, distinct in enumerate(np.geomspace(3, 10**7, 26).astype(np.uint64)):
        ranks = draw.zipf(1.15, rows).astype(np.uint64) % distinct + np.uint64(position << 32)
        ids = ranks * np.uint64(0x9E3779B97F4A7C15)
        nulls = draw.random(rows) < (0, 0.03, 0.4)[position // 2 % 3]
        if position % 13 % 3 == 2:
            column = pa.array((ids >> np.uint64(1)).astype(np.int64), mask=nulls)
        else:
            column = pa.array([f"{each >> 32:08x}" for each in ids.tolist()], "string", mask=nulls)
        columns[f"c{position}"] = column
    return pa.table(columns)


def torch_unique(x, **flags):
    return torch.unique(torch.from_numpy(x), **flags)
