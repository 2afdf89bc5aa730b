"""fit of a whole data set, against DuckDB on one machine and against Dask's own on a cluster."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dask.dataframe
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks import clicks, inputs
from benchmarks.harness import heading, medians, row, speedup
from tests.support.cluster import Cluster
from tests.support.data_sets import write
from tests.support.server import COMMAND, ROOT

ROWS = int(os.environ.get("BENCH_FIT_ROWS", "50_000_000"))
COLUMNS = ("user_id", "item_id")

_DUCKDB = """
import sys, duckdb
kind, source, output, *columns = sys.argv[1:]
duckdb.sql("SET enable_progress_bar = false")
duckdb.sql(f"CREATE {kind} rows AS SELECT {', '.join(columns)} FROM {source}")
for column in columns:
    duckdb.sql(f'''
        COPY (SELECT {column} AS value, count(*) AS count FROM rows
              WHERE {column} IS NOT NULL GROUP BY value ORDER BY count DESC, value DESC)
        TO '{output}/{column}.parquet'
    ''')
"""


def run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def compile_sources():
    for package in ("client", "service"):  # As pip has done for the peers.
        compileall.compile_dir(ROOT / package, quiet=1)


def by_duckdb(kind, source, output, columns):
    """A VIEW reads the files again for each column, and a TABLE holds all rows in memory."""
    run(sys.executable, "-c", _DUCKDB, kind, source, output, *columns)


def check_same_rows(ours, theirs, columns=COLUMNS):
    for column in columns:
        fitted, other = (parquet.read_table(each / f"{column}.parquet") for each in (ours, theirs))
        if fitted.columns != other.columns:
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
        compile_sources()
        command = (*COMMAND, "fit", "--overwrite", "--columns", ",".join(COLUMNS), "-o", ours)
        one_file = next(source.iterdir())
        run(*command, one_file)  # Compiles the kernels, if they are not cached.
        contenders = {
            "ours": lambda: run(*command, source),
            "DuckDB": lambda: by_duckdb("VIEW", f"'{source}/*.parquet'", theirs, COLUMNS),
        }
        times = medians(contenders, rounds=3)
        check_same_rows(ours, theirs)
        report("fit, the whole command", times["ours"], "DuckDB", times["DuckDB"], 1)

        with Cluster(workers=2, memory_limit="4GiB") as cluster:
            command += ("--cluster", cluster.address)
            # The workers import what each side needs.
            run(*command, *sorted(source.iterdir())[:2])
            value_counts(cluster, one_file, theirs / "warm")
            seconds = medians({"ours": lambda: run(*command, source)}, rounds=3)["ours"]
            check_same_rows(ours, theirs)
            start = time.perf_counter()
            value_counts(cluster, source, theirs)
            peer = time.perf_counter() - start
        report("fit on two Dask workers, the whole command", seconds, "`value_counts`", peer, 4)


def fit_shapes():
    heading("A vocabulary of each column, from wide, split and long data sets, as whole commands")
    compile_sources()
    # Files, and the columns and rows of each.
    shapes = {
        "300 columns of 36,000 rows": (1, 300, 36_000),
        "5,000 files of 20 rows": (5000, 2, 20),
        "one file of 8M rows": (1, 2, 8_000_000),
    }
    for work, shape in shapes.items():
        for ending, spoken in (("parquet", "Parquet"), ("csv", "CSV")):
            with tempfile.TemporaryDirectory() as name:
                times = _against_duckdb(Path(name), ending, *shape)
            seconds, peer = times.pop("ours"), min(times.values())
            cells = (f"{seconds:.1f} s", f"DuckDB {peer:.1f} s", f"{seconds / peer:.2f}x the time")
            row(f"fit of {work}, {spoken}", *cells, "within 2x", seconds <= 2 * peer)


def _against_duckdb(folder, ending, files, width, rows):
    draw, columns = inputs.rng(), [f"c{n}" for n in range(width)]
    for number in range(files):
        ids = (draw.random((width, rows)) ** 3 * 10**6).astype(np.int64)
        write(pa.table(list(ids), columns), folder / f"in/{number}.{ending}")
    ours, theirs, source = folder / "ours", folder / "theirs", f"'{folder}/in/*'"
    source = (
        f"read_csv({source}, all_varchar = true)" if ending == "csv" else f"read_parquet({source})"
    )
    theirs.mkdir()
    command = (*COMMAND, "fit", folder / "in", "--overwrite", "--columns", ",".join(columns))
    contenders = {"ours": partial(run, *command, "-o", ours)}
    for kind in ["TABLE", "VIEW"][: 1 if width > 2 and ending == "csv" else 2]:
        contenders[kind] = partial(by_duckdb, kind, source, theirs, columns)
    contenders["ours"]()  # Compiles the kernels, if they are not cached.
    times = medians(contenders, rounds=5)
    check_same_rows(ours, theirs, columns)
    return times
