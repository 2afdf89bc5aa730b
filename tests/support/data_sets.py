"""Data sets as users keep them, and what a fit of them must give."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
from pyarrow import csv, feather, parquet

from tensorops import Feature, FeatureSet
from tensorops_server import fit, transform
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.dialect import read_dialect
from tensorops_server.jobs.reading.formats.base import Reading
from tensorops_server.jobs.reading.listing import list_files
from tests.support import formats
from tests.support.server import clean_environment

BUDGET = 64 << 20
COLUMNS = ["user_id", "item_id", "history"]
BUCKET = {"op": "hash_bucket", "mod_by": 1000, "scheme": "tensorflow", "mask": True}
LOOKUP = {"op": "lookup", "vocabulary": "item_id"}
FEATURES = {
    "user": {"columns": ["user_id"], "steps": [BUCKET]},
    "history": {"columns": ["history"], "steps": [LOOKUP, {"op": "pad", "length": 3}]},
}

_MEASURED = """
import json, re, sys, pathlib
from tensorops_server import cli

def status(field):
    text = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search(field + r":\\s*(\\d+)", text)[1])

small, large = json.loads(sys.argv[1])
# Python, the libraries and the kernels are not the data's.
cli.main(small)
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = status("VmRSS")
cli.main(large)
print(status("VmHWM") - before)
"""


def growth(table, path, command, *flags, budget=BUDGET, **options):
    """By how many bytes the command's peak memory on `table` exceeds that on a few of its rows."""
    small = write(table[-9:], path.parent / "small" / path.name)
    if not path.exists():
        write(table, path, **options)
    if any(flag.startswith("--columns") for flag in flags):
        flags = *flags, "--overwrite"
    return growth_between([command, small, *flags], [command, path, *flags], budget)


def growth_between(small, large, budget=BUDGET):
    lines = [[*map(str, line), f"--memory-budget={budget}"] for line in (small, large)]
    command = [sys.executable, "-c", _MEASURED, json.dumps(lines)]
    return int(subprocess.check_output(command, env=clean_environment()).split()[-1])


def write(table, path, **options):
    """In the format that the name tells."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(table)
    name = path.name.removesuffix(".gz").removesuffix(".zst").rpartition(".")[2]
    with pa.output_stream(str(path)) as sink:
        if name == "parquet":
            parquet.write_table(table, sink, **options)
        elif name == "feather":
            feather.write_feather(table, sink, **options)
        elif name == "arrow":
            sink.write(formats.ipc(table))
        elif name == "jsonl":
            sink.write("".join(f"{json.dumps(row)}\n" for row in table.to_pylist()).encode())
        else:
            csv.write_csv(table, sink, csv.WriteOptions(delimiter={"csv": ",", "tsv": "\t"}[name]))
    return path


def rows(path):
    table = parquet.read_table(path)
    return list(zip(table["value"].to_pylist(), table["count"].to_pylist(), strict=True))


def fitted(source, column="x", **keywords):
    fit(source, column, "vocab", overwrite=True, **keywords)
    return rows(f"vocab/{column}.parquet")


def read_rows(source, *columns, batch_bytes=1 << 21, cores=1, **keywords):
    """The values of a data set in order, by column, as fit and transform get them."""
    data = DataSet.open(list_files(source), columns, read_dialect(**keywords))
    reading = Reading(32 * batch_bytes, batch_bytes, cores)
    found = {name: [] for name in columns}
    for batch in data.whole(*data.files).batches(reading, lambda amount: None):
        for name, column in batch.columns.items():
            found[name] += column.to_pylist()
    return found


def expected(values):
    """Python orders strings by code point, which is the order of their UTF-8 too."""
    counts = Counter(value for value in values if value is not None)
    return sorted(counts.items(), key=lambda pair: pair[::-1], reverse=True)


def sorted_counts(column):
    """`expected` by Arrow, for columns of millions."""
    counted = (
        pa.table({"value": column}).drop_null().group_by("value").aggregate([([], "count_all")])
    )
    return counted.sort_by([("count_all", "descending"), ("value", "descending")]).columns


def contents(folder):
    """Every file and folder below, hidden ones too."""
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def encoded(folder):
    """By path, each Parquet file's schema, with its metadata, and its rows."""
    tables = {path: parquet.ParquetFile(path).read() for path in folder.rglob("*.parquet")}
    return {
        str(path.relative_to(folder)): (table.schema, table.schema.metadata, table.to_pydict())
        for path, table in tables.items()
    }


def write_extreme_integers(path):
    """Features whose deltas overflow, as those of hashes do. Gives their values by column."""
    draw, columns = np.random.default_rng(0), {}
    for dtype in ("int64", "uint64", "int32", "uint32", "int8", "uint8"):
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        ends = np.tile(np.array([least, most, most, least], dtype), 300)
        columns[dtype] = np.append(ends, draw.integers(least, most, 2000, dtype))
    columns["lists"] = [columns["int64"][n : n + n % 4] for n in range(3200)]
    table = pa.table(columns)
    features = {name: Feature(name) for name in columns}
    transform(table, fit(table, FeatureSet(features=features), path.parent / "set"), path)
    return table.to_pydict()


def clicks(folder, rows=120_000, files=6):
    """Writes a partitioned data set of skewed ids with nulls, and returns all of its rows."""
    draw = np.random.default_rng(0)

    def skewed(count):
        return (draw.random(count) ** 3 * rows).astype(np.int64)

    def words(count):
        return pa.array(skewed(count), mask=draw.random(count) < 0.1).cast(pa.string())

    offsets = np.append(0, draw.integers(0, 5, rows).cumsum())
    history = pa.ListArray.from_arrays(offsets, words(offsets[-1]))
    table = pa.table(
        {"user_id": skewed(rows) * 2**40 - 7, "item_id": words(rows), "history": history}
    )
    size = rows // files
    for number in range(files):
        write(table.slice(number * size, size), folder / f"day={number}/part-0.parquet")
    return table
