"""Polars and DuckDB read the files that `transform` writes."""

from pathlib import Path

import duckdb
import polars as pl
from pyarrow import parquet

from tests.support.data_sets import write_extreme_integers


def test_they_get_the_same_integers_however_far_apart_they_are():
    table = write_extreme_integers(Path("out.parquet"))
    assert pl.read_parquet("out.parquet").to_dict(as_series=False) == table
    assert duckdb.sql("FROM 'out.parquet'").to_arrow_table().to_pydict() == table
    chunk = parquet.read_metadata("out.parquet").row_group(0).column(0)
    assert "DELTA_BINARY_PACKED" in chunk.encodings
