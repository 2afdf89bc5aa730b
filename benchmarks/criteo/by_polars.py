"""`by_polars.py SOURCE FOLDER`: the recipe in Polars, with all rows in memory."""

import sys

import polars as pl

NUMBERS, IDS = [f"i{n}" for n in range(1, 14)], [f"c{n}" for n in range(1, 27)]
source, folder = sys.argv[1:]

if source.endswith(".tsv"):
    schema = dict.fromkeys(["label", *NUMBERS], pl.Int32) | dict.fromkeys(IDS, pl.String)
    frame = pl.read_csv(source, separator="\t", has_header=False, schema=schema)
else:
    frame = pl.read_parquet(source)

vocabularies = pl.collect_all(
    frame.lazy()
    .select(value=name)
    .drop_nulls()
    .group_by("value")
    .len("count")
    .sort("count", "value", descending=True)
    for name in IDS
)
ids = []
for name, vocabulary in zip(IDS, vocabularies, strict=True):
    vocabulary.write_parquet(f"{folder}/{name}.parquet", compression="snappy")
    position = pl.col(name).cast(pl.Enum(vocabulary["value"])).to_physical().cast(pl.Int64)
    ids.append((position + 2).fill_null(0))
numbers = (pl.col(NUMBERS).fill_null(0).clip(0).cast(pl.Float64) + 1).log().cast(pl.Float32)
encoded = frame.lazy().select(numbers, *ids, "label")
encoded.sink_parquet(f"{folder}/encoded.parquet", compression="snappy")
