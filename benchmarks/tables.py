"""A whole batch in one call, against doing the same with Polars and pandas at home."""

from functools import partial
from itertools import cycle

import farmhash
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import tensorops_server
from benchmarks import inputs
from benchmarks.harness import check, compare, heading, medians, milliseconds, row
from benchmarks.resources import megabytes, peak_growth
from tensorops import Client, Feature, HashBucket, Unique
from tests.support.server import Server

BUCKETS = 2**20
ROUNDS = 41


def features_of(table, scheme="tensorflow"):
    steps = (
        HashBucket(mod_by=BUCKETS, scheme=scheme, mask=True),
        Unique(sorted=False, return_inverse=True),
    )
    return {name: Feature(name, *steps) for name in table.column_names}


def at_home(frame):
    hashed = frame.select(pl.all().hash() % BUCKETS)
    return [pd.factorize(column.to_numpy()) for column in hashed]


def in_turn(task, batches):
    batches = cycle(batches)
    return lambda: task(next(batches))


def check_batch(ops, table):
    out = ops.transform(table, features_of(table))
    for name in table.column_names:
        values = table[name].to_pylist()
        known = {v: 1 + farmhash.fingerprint64(str(v)) % (BUCKETS - 1) for v in set(values)}
        codes, distinct = pd.factorize(np.array([0 if v is None else known[v] for v in values]))
        check(out[name], (distinct, codes))


def batches():
    heading("A batch of 26 columns, each hashed with a mask and made unique")
    with Server() as server, Client(server.http) as rest, Client(server.grpc) as grpc:
        places = {"embedded": tensorops_server.embedded(), "REST": rest, "gRPC": grpc}
        for rows in (4096, 16_384, 65_536):
            tables = [inputs.click_batch(rows, number) for number in range(4)]
            table = tables[0]
            peers = {"Polars and pandas": in_turn(at_home, map(pl.from_arrow, tables))}
            for place, ops in places.items():
                check_batch(ops, table)
                targets = {("embedded", 16_384): 2, ("REST", 16_384): 1, ("REST", 65_536): 1}
                faster = targets.get((place, rows))
                for scheme in ("tensorflow", "spark_xxhash64")[: 2 if faster else 1]:
                    ours = in_turn(
                        partial(ops.transform, features=features_of(table, scheme)), tables
                    )
                    work = f"26 columns of {rows:,} rows, {scheme}, {place}"
                    compare(work, ours, peers, faster=faster, rounds=ROUNDS)


def batch_scaling():
    heading("Ten times the batch, over REST, against 26 columns of 65,536 rows")
    base = inputs.click_batch(65_536)
    wide = {f"{name}_{i}": base[name] for i in range(10) for name in base.column_names}
    tables = {"base": base, "rows": inputs.click_batch(655_360), "features": pa.table(wide)}

    def send(table, server):
        with Client(server.http) as ops:
            ops.transform(table, features_of(table))

    peaks = {name: peak_growth(partial(send, table)) for name, table in tables.items()}
    with Server() as server, Client(server.http) as ops:
        times = medians({k: partial(ops.transform, t, features_of(t)) for k, t in tables.items()})
    for name in ("rows", "features"):
        for what, own, show in (("time", times, milliseconds), ("memory", peaks, megabytes)):
            ratio = own[name] / own["base"]
            cells = show(own[name]), f"base {show(own['base'])}", f"{ratio:.1f}x"
            row(f"ten times the {name}, {what}", *cells, "within 13x", ratio <= 13)
