"""unique at the sizes of real batches, against staying at home."""

from functools import partial

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import tensorops_server
from benchmarks import inputs
from benchmarks.harness import check, compare, heading
from benchmarks.inputs import BOTH, torch_unique
from benchmarks.wire import clients

SIZES = (10_000, 100_000, 1_000_000, 10_000_000)


def rounds_for(size):
    return max(9, min(501, 30_000_000 // size)) | 1


def by_pandas(x):
    codes, values = pd.factorize(x, sort=True)
    return values, codes, np.bincount(codes)


def sorted_peers(x):
    """Each gives the values in order, the inverse and the counts."""
    return {"torch": partial(torch_unique, x, **BOTH), "pandas": partial(by_pandas, x)}


def over_the_wire():
    heading("Round trips of unique, against the call in the caller's process")
    with clients() as each:
        for size, faster in zip(SIZES, (0.7, 0.7, 1.5, 3), strict=True):
            x, rounds = inputs.skewed(size), rounds_for(size)
            calls = {name: partial(ops.unique, x, **BOTH) for name, ops in each.items()}
            for call in calls.values():
                check(call(), torch_unique(x, **BOTH))
            work = f"unique of {size:,} ids"
            compare(f"{work}, REST", calls["REST"], sorted_peers(x), faster=faster, rounds=rounds)
            within = 1.4 if size >= 100_000 else None
            peers = {"REST": calls["REST"]}
            compare(f"{work}, gRPC", calls["gRPC"], peers, within=within, rounds=rounds)


def in_process():
    heading("unique by size, embedded")
    ops, database = tensorops_server.embedded(), duckdb.connect()
    for size in SIZES:
        x, rounds = inputs.skewed(size), rounds_for(size)
        ours = partial(ops.unique, x, **BOTH)
        check(ours(), torch_unique(x, **BOTH))
        compare(f"{size:,} ids, sorted", ours, sorted_peers(x), faster=1.2, rounds=rounds)

        ours = partial(ops.unique, x, sorted=False, return_inverse=True)
        check(ours(), pd.factorize(x)[::-1])
        peers = {"pandas": partial(pd.factorize, x), "Arrow": pa.array(x).dictionary_encode}
        compare(f"{size:,} ids, first seen", ours, peers, faster=1.3, rounds=rounds)

        # Polars and DuckDB have no inverse, so they meet us on counts.
        ours, series = partial(ops.unique, x, return_counts=True), pl.Series("id", x)
        database.register("ids", pa.table({"id": x}))
        query = "SELECT id, count(*) FROM ids GROUP BY id ORDER BY id"
        peers = {
            "Polars": lambda series=series: series.value_counts().sort("id").get_columns(),
            "DuckDB": lambda query=query: database.sql(query).fetchnumpy().values(),
        }
        for peer in peers.values():
            check(ours(), peer())
        compare(f"{size:,} ids, sorted, counts only", ours, peers, faster=1, rounds=rounds)
    counts_against_numpy(ops)


def counts_against_numpy(ops):
    """In rounds of their own, since Polars and DuckDB leave the caches cold for whoever is next."""
    for size, faster in zip(SIZES, (0.9, 1, 1, 1), strict=True):
        for kind, make in (("repeated", inputs.skewed), ("distinct", inputs.all_distinct)):
            x = make(size)
            ours, theirs = (partial(f, x, return_counts=True) for f in (ops.unique, np.unique))
            check(ours(), theirs())
            work = f"{size:,} {kind} ids, counts only"
            compare(work, ours, {"NumPy": theirs}, faster=faster, rounds=rounds_for(size))
