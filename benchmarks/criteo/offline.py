"""fit and transform of Criteo's recipe, each side as a whole process."""

import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from pyarrow import parquet

from benchmarks.criteo import data
from benchmarks.data_sets import compile_sources, report, run
from benchmarks.harness import check, heading, medians, row
from tests.support.server import COMMAND

ROWS = int(os.environ.get("BENCH_CRITEO_ROWS", "4_000_000"))
PEERS = {"Polars": "by_polars.py", "DuckDB": "by_duckdb.py"}


def by_tensorops(source, folder, *flags):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    data.RECIPE.save(described := folder / "criteo.json")
    if source.suffix == ".tsv":
        flags = *flags, "--names", ",".join(data.NAMES), "--types", "label=int32"
    flags = *flags, "--transform-to", folder / "encoded", "--keep", "label"
    run(*COMMAND, "fit", source, *flags, "--feature-set", described, "-o", folder / "criteo")


def by_peer(name, source, folder):
    folder.mkdir(exist_ok=True)
    run(sys.executable, Path(__file__).with_name(PEERS[name]), source, folder)


def check_same(ours, theirs):
    for name in data.NAMES:
        column, other = (parquet.read_table(each, columns=[name])[0] for each in (ours, theirs))
        if name in data.NUMBERS:  # The peers take the system's logarithm.
            np.testing.assert_array_max_ulp(column.to_numpy(), other.to_numpy(), 1)
        else:
            check([column], [other])


def criteo_offline():
    heading(f"Criteo's recipe: fit and transform of {ROWS / 1e6:g}M rows, as a whole process")
    compile_sources()
    with tempfile.TemporaryDirectory() as scratch:
        folder, ours = Path(scratch), Path(scratch, "ours")
        data.write_parquet(folder / "rows", ROWS)
        data.write_tsv(folder / "rows", folder / "rows.tsv")
        by_tensorops(folder / "rows/part-00.parquet", ours)  # Compiles the kernels, if need be.
        for work, name, target in (("Parquet", "rows", 1.5), ("one TSV", "rows.tsv", 1)):
            source = folder / name
            peers = {peer: partial(by_peer, peer, source, folder / peer) for peer in PEERS}
            times = medians({"ours": partial(by_tensorops, source, ours), **peers}, rounds=3)
            for peer in PEERS:
                check_same(ours / "encoded", folder / peer / "encoded.parquet")
            seconds, best = times.pop("ours"), min(times, key=times.get)
            report(f"fit and transform of Criteo, from {work}", seconds, best, times[best], target)


def criteo_scaling():
    heading(f"Ten times those rows, {ROWS / 1e5:g}M, within a budget of 2 GiB")
    compile_sources()
    with tempfile.TemporaryDirectory() as name:
        folder, tasks = Path(name), {}
        for count in (ROWS, 10 * ROWS):
            data.write_parquet(source := folder / str(count), count)
            tasks[count] = partial(by_tensorops, source, folder / "ours", "--memory-budget=2GiB")
        tasks[ROWS]()
        small, large = medians(tasks, rounds=1).values()
        check_last_file(source, folder / "ours")
    cells = f"{large:.0f} s", f"a tenth of the rows {small:.1f} s", f"{large / small:.1f}x the time"
    row("from Parquet", *cells, "within 11x", large <= 11 * small)


def check_last_file(source, folder):
    """Each id is the place of its value in the vocabulary, which has counted every value."""
    last = max(source.iterdir())
    raw, encoded = parquet.read_table(last), parquet.read_table(folder / "encoded" / last.name)
    for name in data.IDS:
        vocabulary = parquet.read_table(folder / f"criteo/1/{name}.parquet")
        ids = encoded[name].to_numpy()
        check([vocabulary["value"].take(ids[ids > 0] - 2)], [raw[name].drop_null()])
        column = parquet.read_table(source, columns=[name])[0]
        check([vocabulary["count"].to_numpy().sum()], [len(column) - column.null_count])
