"""Side tables: a ranker's call of ids alone, and what a large table takes to fit and to serve."""

import shutil
import statistics
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

import tensorops_server
from benchmarks import inputs
from benchmarks.criteo.online import AS_JSON, connected
from benchmarks.harness import check, heading, medians, milliseconds, row
from benchmarks.resources import megabytes, proportional_bytes
from benchmarks.wire import peer_server, requests_per_second, require_wrk
from tensorops import Feature, FeatureSet, FillNull, Join, Log, Lookup, Pad, SideTable, Split
from tests.support.server import Server

USERS, ITEMS, LARGE = 100_000, 100_000, 10_000_000
PATH = "/v1/transform?feature_set=ranker/1"
COLUMNS = {
    "users": {"id": "int64", "age": "int32", "spent": "float32", "country": "string"},
    "items": {
        "id": "int64",
        "price": "float32",
        "sold": "int32",
        "brand": "string",
        "tags": "string",
    },
}


def joined(table, column, *steps):
    return Feature(table.removesuffix("s"), Join(table=table, column=column), *steps)


NUMBERS = {"age": "users", "spent": "users", "price": "items", "sold": "items"}
RANKER = FeatureSet(
    inputs={"user": "int64", "item": "int64"},
    tables={name: SideTable("id", columns) for name, columns in COLUMNS.items()},
    features={
        **{x: joined(table, x, FillNull(value=0), Log(offset=1)) for x, table in NUMBERS.items()},
        "country": joined("users", "country", Lookup(vocabulary="country")),
        "brand": joined("items", "brand", Lookup(vocabulary="brand")),
        "tags": joined(
            "items", "tags", Split(separator="|"), Lookup(vocabulary="tag"), Pad(length=4)
        ),
    },
    groups={
        "dense": {"layout": "matrix", "features": list(NUMBERS)},
        "sparse": {"layout": "matrix", "features": ["country", "brand", "tags"]},
    },
)


def write_data(folder, items):
    """Both tables, and 100,000 clicks. Gives the table of items."""
    rng = inputs.rng()

    def words(stem, variety, count):
        return pa.array([f"{stem}{n}" for n in range(variety)]).take(
            rng.integers(variety, size=count)
        )

    def numbers(dtype, count):
        return pa.array(rng.lognormal(3, 1, count).astype(dtype), mask=rng.random(count) < 0.05)

    users = inputs.all_distinct(USERS), numbers("int32", USERS), numbers("float32", USERS)
    users = pa.table([*users, words("country", 50, USERS)], list(COLUMNS["users"]))
    tags = pc.binary_join_element_wise(*(words("tag", 300, items) for _ in range(3)), "|")
    cells = inputs.all_distinct(items), numbers("float32", items), numbers("int32", items)
    catalogue = pa.table([*cells, words("brand", 2000, items), tags], list(COLUMNS["items"]))
    clicks = {
        name: table["id"].take(rng.integers(len(table), size=100_000))
        for name, table in (("user", users), ("item", catalogue))
    }
    folder.mkdir(exist_ok=True)
    for name, table in (("users", users), ("items", catalogue), ("clicks", pa.table(clicks))):
        parquet.write_table(table, folder / f"{name}.parquet")
    return catalogue


def fit(folder):
    tables = {name: folder / f"{name}.parquet" for name in COLUMNS}
    shutil.rmtree(folder / "sets", ignore_errors=True)
    source, output = folder / "clicks.parquet", folder / "sets/ranker"
    tensorops_server.fit(source, RANKER, output, tables=tables, progress=False)


def body_of(folder):
    clicks = parquet.read_table(folder / "clicks.parquet")[:200]
    rows = clicks.select(["item"]).to_pylist()
    return orjson.dumps({"context": {"user": clicks["user"][0].as_py()}, "rows": rows})


def ranker_call():
    require_wrk()
    heading(f"A ranker's call of ids alone, with side tables of {ITEMS:,} users and items")
    with tempfile.TemporaryDirectory() as name:
        write_data(folder := Path(name), ITEMS)
        fit(folder)
        body = body_of(folder)
        with (
            Server(feature_sets=folder / "sets") as server,
            peer_server(Path(__file__).with_name("by_hand.py"), folder) as peer,
        ):
            with connected(server.http_port) as ours, connected(peer) as theirs:
                got, expected = orjson.loads(ours(PATH, body)), orjson.loads(theirs("/", body))
            dense = np.float32(got["dense.output"]["data"]), np.float32(expected["dense"])
            np.testing.assert_array_max_ulp(*dense, 1)
            check([got["sparse.output"]["data"]], [expected["sparse"]])
            urls = f"{server.http}{PATH}", f"http://127.0.0.1:{peer}/"
            rates = [[requests_per_second(at, body, AS_JSON) for at in urls] for _ in range(5)]
    rate, other = map(statistics.median, zip(*rates, strict=True))
    cells = f"{rate:,.0f}/s", f"FastAPI {other:,.0f}/s", f"{rate / other:.2f}x the rate"
    row("one user and 200 item ids as JSON, under wrk", *cells, "1.5x", rate >= 1.5 * other)


def load_beside_calls(server, version, sets, body):
    """The seconds until a new version is served, and those of each call in the meantime."""
    with connected(server.http_port) as ask:
        call = partial(ask, PATH, body)
        idle, busy = timeit.repeat(call, number=1, repeat=1000), []
        start = time.perf_counter()
        version.rename(sets / "ranker/2")
        while b"ranker/2" not in ask("/v1/info"):
            busy += timeit.repeat(call, number=1, repeat=20)
        seconds = time.perf_counter() - start
    return seconds, np.percentile(busy, 99), np.percentile(idle, 99)


def large_table():
    heading(f"A side table of {LARGE:,} rows")
    with tempfile.TemporaryDirectory() as name:
        small, large = Path(name, "small"), Path(name, "large")
        write_data(small, LARGE // 10)
        arrow_bytes = write_data(large, LARGE).nbytes
        times = medians({each: partial(fit, each) for each in (small, large)}, rounds=3)
        ratio = times[large] / times[small]
        cells = milliseconds(times[large]), f"a tenth of it {milliseconds(times[small])}"
        row("fit with it", *cells, f"{ratio:.1f}x the time", "within 12x", ratio <= 12)

        sets, version = small / "sets", large / "sets/ranker/1"
        for workers in (1, 3):
            with Server(feature_sets=sets, workers=workers, backend="cpu") as server:
                before = proportional_bytes(server)
                seconds, busy, idle = load_beside_calls(server, version, sets, body_of(small))
                ratio = (nbytes := proportional_bytes(server) - before) / arrow_bytes
            (sets / "ranker/2").rename(version)
            cells = megabytes(nbytes), f"Arrow {megabytes(arrow_bytes)}", f"{ratio:.2f}x the size"
            row(f"a server's memory for it, `--workers {workers}`", *cells, "2x", ratio <= 2)
            if workers == 1:
                row("from its folder's arrival until it is served", milliseconds(seconds), "", "")
                cells = milliseconds(busy), f"before {milliseconds(idle)}"
                row("a call's p99 in the meantime", *cells, f"{busy / idle:.2f}x the time")
