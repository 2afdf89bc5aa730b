"""Made-up rows in Criteo's layout, and the feature set that encodes them."""

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks import inputs
from tensorops import Clip, Feature, FeatureSet, FillNull, Log, Lookup

NUMBERS, IDS = [f"i{n}" for n in range(1, 14)], [f"c{n}" for n in range(1, 27)]
NAMES = ["label", *NUMBERS, *IDS]
ROWS_A_FILE = 1_000_000

_LOGGED = FillNull(value=0), Clip(min=0), Log(offset=1)
RECIPE = FeatureSet(
    inputs=dict.fromkeys(NUMBERS, "int32") | dict.fromkeys(IDS, "string"),
    features={name: Feature(name, *_LOGGED) for name in NUMBERS}
    | {name: Feature(name, Lookup(vocabulary=name)) for name in IDS},
    groups={
        "dense": {"layout": "matrix", "features": NUMBERS},
        "sparse": {"layout": "jagged", "features": IDS},
    },
)


def _hex(numbers, nulls):
    text = pa.py_buffer(numbers.astype(">u4").tobytes().hex().encode())
    offsets = pa.py_buffer(np.arange(0, 8 * len(numbers) + 1, 8, dtype=np.int32))
    whole = pa.StringArray.from_buffers(len(numbers), offsets, text)
    return whole.take(pa.array(np.arange(len(numbers)), mask=nulls))


def rows(count, number=0):
    """Ids fall off as in Zipf(1.15), among 3 to 10M. A column has none, few or many nulls."""
    draw = inputs.rng().spawn(number + 1)[number]

    def nulls(position):
        return draw.random(count, np.float32) < (0, 0.03, 0.4)[position % 3]

    columns = [pa.array((draw.random(count) < 0.25).astype(np.int32))]
    for position in range(len(NUMBERS)):
        values = np.floor(draw.lognormal(position / 3, 1.5, count) - 1).astype(np.int32)
        columns.append(pa.array(values, mask=nulls(position)))
    for position, distinct in enumerate(np.geomspace(3, 10**7, len(IDS)).astype(int)):
        ranks = np.minimum((1 - draw.random(count)) ** (-1 / 0.15), 2**62).astype(np.int64)
        ranks = np.where(ranks < 2**62, ranks, draw.integers(distinct, size=count)) % distinct
        columns.append(_hex((ranks + 10**7 * position) * 0x9E3779B1 % 2**32, nulls(position)))
    return pa.table(columns, NAMES)


def write_parquet(folder, count):
    folder.mkdir()
    for number in range(-(-count // ROWS_A_FILE)):
        part = rows(min(count - number * ROWS_A_FILE, ROWS_A_FILE), number)
        parquet.write_table(part, folder / f"part-{number:02}.parquet")


def write_tsv(folder, path):
    """The rows of those Parquet files, with no header."""
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        for part in sorted(folder.iterdir()):
            csv.write_csv(parquet.read_table(part), file, options)
