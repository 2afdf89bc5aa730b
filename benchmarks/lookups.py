"""lookup in a large vocabulary, and the memory that serving one takes."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

import tensorops_server
from benchmarks import inputs
from benchmarks.harness import check, compare, heading, milliseconds, row
from benchmarks.resources import proportional_bytes
from tensorops import Client
from tests.support.server import Server

ENTRIES, ASKED = 5_000_000, 1_000_000
MOST_BYTES = 32


def saved(values, folder):
    folder.mkdir()
    parquet.write_table(pa.table({"value": values}), folder / "ids.parquet")
    return folder


def bytes_of_server(folder, workers, asked):
    with Server(vocabularies=folder, workers=workers, backend="cpu") as server:
        with Client(server.http) as ops:
            ops.lookup(asked, "ids")
        return proportional_bytes(server)


def lookup():
    heading(f"Lookup of {ASKED:,} values in a vocabulary of {ENTRIES:,}")
    numbers = pa.array(inputs.all_distinct(ENTRIES + ENTRIES // 10))
    words = pc.binary_join_element_wise("item", numbers.cast(pa.string()), "_")
    # Evenly drawn, so that no cache helps, and one in eleven is unknown.
    picks = inputs.rng().integers(len(numbers), size=ASKED)
    with tempfile.TemporaryDirectory() as root:
        for kind, values in (("int64", numbers), ("strings", words)):
            known, asked = values[:ENTRIES], values.take(picks)
            folder = saved(known, Path(root, kind))
            ops = tensorops_server.embedded(vocabularies=folder)
            peers = {}
            for dtype in ("int64",) if kind == "int64" else (object, "string[pyarrow]"):
                index, target = (pd.Index(x.to_pandas(), dtype=dtype) for x in (known, asked))
                check([ops.lookup(asked, "ids")], [index.get_indexer(target) + 2])
                peers[f"`Index.get_indexer`, {index.dtype}"] = partial(index.get_indexer, target)
            compare(f"{kind}, embedded", partial(ops.lookup, asked, "ids"), peers, faster=3)
            del ops, peers, index
            start = time.perf_counter()
            tensorops_server.embedded(vocabularies=folder)
            row(f"loading the {kind}", milliseconds(time.perf_counter() - start), "", "")

        folders = Path(root, "int64"), saved(numbers[:1], Path(root, "one"))
        for workers in (1, 3):
            full, bare = (bytes_of_server(each, workers, np.arange(9)) for each in folders)
            each = (full - bare) / ENTRIES
            work = f"a server's memory for the int64, `--workers {workers}`"
            row(work, f"{each:.1f} bytes an entry", "", "", f"{MOST_BYTES}", each <= MOST_BYTES)
