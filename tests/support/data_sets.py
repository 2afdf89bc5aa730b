"""Data sets as users keep them, and what a fit of them must give."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
from pyarrow import csv, feather, parquet

from tests.support import formats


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
