"""A whole batch in one call, against doing the same with Polars and pandas at home."""

import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

import farmhash
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from pyarrow import parquet

import tensorops_server
from benchmarks import inputs
from benchmarks.harness import check, compare, heading, medians, milliseconds, row
from benchmarks.resources import megabytes, peak_growth
from tensorops import Client, Feature, HashBucket, Lookup, Unique
from tests.support.server import Server

BUCKETS = 2**20
ROUNDS = 41
TARGETS = {
    200: {"embedded": 8, "REST": 1},
    4096: {"embedded": 3, "REST": 1},
    16_384: {"embedded": 2.5, "REST": 1},
    65_536: {"embedded": 1.8, "REST": 0.9},
}


def features_of(table):
    steps = (
        HashBucket(mod_by=BUCKETS, scheme="tensorflow", mask=True),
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
        for rows, targets in TARGETS.items():
            tables = [inputs.click_batch(rows, number) for number in range(4)]
            table = tables[0]
            peers = {"Polars and pandas": in_turn(at_home, map(pl.from_arrow, tables))}
            for place, ops in places.items():
                check_batch(ops, table)
                ours = in_turn(partial(ops.transform, features=features_of(table)), tables)
                work = f"26 columns of {rows:,} rows, {place}"
                compare(work, ours, peers, faster=targets.get(place), rounds=ROUNDS)


def looked_up():
    heading("A batch of 26 columns, each looked up in its vocabulary")
    seen, dicts = inputs.click_batch(65_536), {}
    with tempfile.TemporaryDirectory() as folder:
        for name in seen.column_names:
            values = seen[name].drop_null().unique()
            parquet.write_table(pa.table({"value": values}), Path(folder, f"{name}.parquet"))
            dicts[name] = {None: 0} | {v: 2 + i for i, v in enumerate(values.to_pylist())}
        ops = tensorops_server.embedded(vocabularies=folder)
    features = {name: Feature(name, Lookup(vocabulary=name)) for name in dicts}

    def by_hand(columns):
        return {name: [known.get(v, 1) for v in columns[name]] for name, known in dicts.items()}

    for rows, target in ((1, {"within": 3}), (200, {"faster": 3})):
        tables = [inputs.click_batch(rows, number) for number in range(1, 65)]
        check(ops.transform(tables[0], features).values(), by_hand(tables[0].to_pydict()).values())
        ours = in_turn(partial(ops.transform, features=features), tables)
        peers = {"Python dicts": in_turn(by_hand, [table.to_pydict() for table in tables])}
        compare(f"{rows} row{'s' * (rows > 1)}, embedded", ours, peers, rounds=1001, **target)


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
        for what, figures, show in (("time", times, milliseconds), ("memory", peaks, megabytes)):
            ratio = figures[name] / figures["base"]
            cells = show(figures[name]), f"base {show(figures['base'])}", f"{ratio:.1f}x"
            row(f"ten times the {name}, {what}", *cells, "within 13x", ratio <= 13)
