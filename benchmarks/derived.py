"""Derived columns in SQL: embedded against Polars, and what they add to a served row."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
from pyarrow import parquet

import tensorops_server
from benchmarks import inputs
from benchmarks.criteo.online import connected
from benchmarks.harness import check, compare, heading
from benchmarks.tables import in_turn
from tensorops import Feature, FeatureSet, Lookup
from tests.support.server import Server

ZONE = "America/Chicago"
INPUTS = {
    "fare": "float64",
    "tips": "float64",
    "miles": "float64",
    "seconds": "int64",
    "start": f"timestamp[us,{ZONE}]",
    "company": "string",
}
fare, tips, miles, seconds, start, company = map(pl.col, INPUTS)
EXPRESSIONS = {
    "total": ("fare + tips", fare + tips),
    "tip_share": ("tips / (fare + 1)", tips / (fare + 1)),
    "speed": ("miles * 3600 / (seconds + 1)", miles * 3600 / (seconds + 1)),
    "generous": ("tips > 0.2 * fare", tips > 0.2 * fare),
    "log_miles": (
        "CASE WHEN miles > 0 THEN ln(miles) ELSE 0 END",
        pl.when(miles > 0).then(miles.log()).otherwise(0.0),
    ),
    "log_fare": (
        "CASE WHEN fare > 5 THEN ln(fare) ELSE fare / 5 END",
        pl.when(fare > 5).then(fare.log()).otherwise(fare / 5),
    ),
    "hour": ("hour(start)", start.dt.hour()),
    "month": ("month(start)", start.dt.month()),
    "weekend": ("isodow(start) >= 6", start.dt.weekday() >= 6),
    "is_taxi": ("substr(company, 1, 4) = 'Taxi'", company.str.slice(0, 4) == "Taxi"),
}
"""By name, the SQL and the same in Polars."""
DERIVED = FeatureSet(
    inputs=INPUTS,
    derived={name: sql for name, (sql, _) in EXPRESSIONS.items()},
    features={name: Feature(name) for name in EXPRESSIONS},
)
PLAIN = FeatureSet(
    inputs=INPUTS,
    features={
        **{f"{name}_{n}": Feature(name) for name in list(INPUTS)[:4] for n in (1, 2)},
        **{name: Feature(name, Lookup(vocabulary=name)) for name in ("start", "company")},
    },
)
"""It reads the same inputs, and gives as many numbers."""
TEXT = FeatureSet(
    inputs={"company": "string"},
    derived={"prefix": "substr(company, 1, 4)"},
    features={"prefix": Feature("prefix")},
)


def trips(rows, draw):
    companies = ["Flash Cab", "Taxi Affiliation Services", "Sun Taxi", "Café Medallion Leasing"]
    microseconds = 10**6 * draw.integers(1_672_531_200, 1_735_689_600, rows)
    return pa.table(
        {
            "fare": draw.lognormal(2.5, 0.8, rows).round(2),
            "tips": draw.exponential(2, rows).round(2),
            "miles": (draw.exponential(4, rows) * (draw.random(rows) > 0.1)).round(1),
            "seconds": draw.integers(0, 3600, rows),
            "start": pa.array(microseconds, pa.timestamp("us", ZONE)),
            "company": draw.choice(companies, rows),
        }
    )


def against_polars(ops, tables, faster):
    by_polars = [expression.alias(name) for name, (_, expression) in EXPRESSIONS.items()]
    frames = [pl.from_arrow(table) for table in tables]
    found, expected = ops.transform(tables[0], "derived/1"), frames[0].select(by_polars)
    for name, column in expected.to_dict().items():
        if column.dtype.is_float():
            np.testing.assert_allclose(found[name], column, rtol=1e-14)
        else:
            check([found[name].tolist()], [column.to_list()])
    ours = in_turn(partial(ops.transform, features="derived/1"), tables)
    peers = {"Polars": in_turn(lambda frame: frame.select(by_polars), frames)}
    work = f"ten expressions on {len(tables[0]):,} rows, embedded"
    compare(work, ours, peers, faster=faster, rounds=201)


def as_text(ops, table):
    """A model takes numbers. Text comes back in NumPy's own layout, which costs a copy of each."""
    ours = partial(ops.transform, table, "text/1")
    peer = partial(pl.from_arrow(table).select, company.str.slice(0, 4))
    check([ours()["prefix"].tolist()], [peer()["company"].to_list()])
    compare(f"a substring of {len(table):,} rows, returned as text", ours, {"Polars": peer})


def served_row(sets, table):
    bodies = [orjson.dumps({"rows": [row]}) for row in table.to_pylist()]
    with Server(feature_sets=sets) as server, connected(server.http_port) as ask:
        ours, plain = (
            in_turn(partial(ask, f"/v1/transform?feature_set={name}/1"), bodies)
            for name in ("derived", "plain")
        )
        work, peers = "one JSON row with those ten, served", {"without them": plain}
        compare(work, ours, peers, within=1.2, rounds=2001)


def derived_columns():
    heading("Derived columns: arithmetic, CASE with ln, parts of a time, and a substring")
    draw = inputs.rng()
    with tempfile.TemporaryDirectory() as folder:
        file, sets = Path(folder, "trips.parquet"), Path(folder, "sets")
        parquet.write_table(trips(1000, draw), file)
        for name, described in (("derived", DERIVED), ("plain", PLAIN), ("text", TEXT)):
            tensorops_server.fit(file, described, sets / name, progress=False)
        ops = tensorops_server.embedded(feature_sets=sets)
        for rows, faster in ((200, 3), (65_536, 1.5)):
            against_polars(ops, [trips(rows, draw) for _ in range(8)], faster)
        as_text(ops, trips(65_536, draw))
        served_row(sets, trips(64, draw))
