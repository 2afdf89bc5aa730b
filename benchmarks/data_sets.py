"""fit of a whole data set, against DuckDB on one machine and against Dask's own on a cluster."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe
from pyarrow import parquet

from benchmarks import clicks, inputs
from benchmarks.harness import heading, medians, row, speedup
from tests.support.cluster import Cluster
from tests.support.server import COMMAND, ROOT

ROWS = int(os.environ.get("BENCH_FIT_ROWS", "50_000_000"))
COLUMNS = ("user_id", "item_id")

_DUCKDB = """
import sys, duckdb
source, output, *columns = sys.argv[1:]
duckdb.sql("SET enable_progress_bar = false")
for column in columns:
    duckdb.sql(f'''
        COPY (SELECT {column} AS value, count(*) AS count FROM '{source}/*.parquet'
              WHERE {column} IS NOT NULL GROUP BY value ORDER BY count DESC, value DESC)
        TO '{output}/{column}.parquet'
    ''')
"""


def run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def check_same_rows(ours, theirs):
    for column in COLUMNS:
        own, other = (parquet.read_table(each / f"{column}.parquet") for each in (ours, theirs))
        if own.columns != other.columns:
            raise AssertionError("tensorops gave a wrong answer")


def value_counts(cluster, source, output):
    """It is spared the order by count, which costs it another shuffle."""
    frame = dask.dataframe.read_parquet(source)
    writes = [
        frame[column].value_counts(sort=False).to_frame().to_parquet(output / column, compute=False)
        for column in COLUMNS
    ]
    with cluster.client.as_current():
        cluster.client.compute(writes, sync=True)


def report(work, ours, peer, theirs, target):
    cells = (f"{ours:.1f} s", f"{peer} {theirs:.1f} s", speedup(theirs / ours))
    row(work, *cells, f"{target}x", theirs / ours >= target)


def fit():
    heading(f"A vocabulary of each of two columns, from {ROWS / 1e6:g}M rows of Parquet")
    with tempfile.TemporaryDirectory() as name:
        source, ours, theirs = (Path(name, each) for each in ("clicks", "ours", "theirs"))
        clicks.write(source, ROWS, inputs.rng())
        theirs.mkdir()
        for package in ("client", "service"):  # As pip has done for the peers.
            compileall.compile_dir(ROOT / package, quiet=1)
        command = (*COMMAND, "fit", "--columns", ",".join(COLUMNS), "-o", ours)
        one_file = next(source.iterdir())
        run(*command, one_file)  # Compiles the kernels, if they are not cached.
        contenders = {
            "ours": lambda: run(*command, source),
            "DuckDB": lambda: run(sys.executable, "-c", _DUCKDB, source, theirs, *COLUMNS),
        }
        times = medians(contenders, rounds=3)
        check_same_rows(ours, theirs)
        report("fit, the whole command", times["ours"], "DuckDB", times["DuckDB"], 1)

        with Cluster(workers=2, memory_limit="4GiB") as cluster:
            command += ("--cluster", cluster.address)
            # The workers import what each side needs.
            run(*command, *sorted(source.iterdir())[:2])
            value_counts(cluster, one_file, theirs / "warm")
            own = medians({"ours": lambda: run(*command, source)}, rounds=3)["ours"]
            check_same_rows(ours, theirs)
            start = time.perf_counter()
            value_counts(cluster, source, theirs)
            peer = time.perf_counter() - start
        report("fit on two Dask workers, the whole command", own, "`value_counts`", peer, 4)
