"""`by_duckdb.py SOURCE FOLDER`: the recipe in DuckDB, with all rows in memory."""

import sys

import duckdb

NUMBERS, IDS = [f"i{n}" for n in range(1, 14)], [f"c{n}" for n in range(1, 27)]
source, folder = sys.argv[1:]

if source.endswith(".tsv"):
    types = dict.fromkeys(["label", *NUMBERS], "INTEGER") | dict.fromkeys(IDS, "VARCHAR")
    rows = f"read_csv('{source}', delim = '\t', auto_detect = false, columns = {types})"
else:
    rows = f"read_parquet('{source}/*.parquet')"
duckdb.sql(f"SET enable_progress_bar = false; CREATE TABLE rows AS FROM {rows}")

for name in IDS:
    duckdb.sql(f"""
        CREATE TABLE {name} AS SELECT {name} AS value, count(*) AS count FROM rows
        WHERE {name} IS NOT NULL GROUP BY value ORDER BY count DESC, value DESC;
        COPY {name} TO '{folder}/{name}.parquet';
        CREATE TYPE of_{name} AS ENUM (SELECT value FROM {name})
    """)
numbers = [f"ln(greatest(coalesce({n}, 0), 0)::DOUBLE + 1)::FLOAT AS {n}" for n in NUMBERS]
ids = [f"coalesce(enum_code({n}::of_{n})::BIGINT + 2, 0) AS {n}" for n in IDS]
columns = ", ".join([*numbers, *ids, "label"])
duckdb.sql(f"COPY (SELECT {columns} FROM rows) TO '{folder}/encoded.parquet'")
