"""A Parquet file of features, which says what they were made by."""

import math
from collections.abc import Container, Iterator, Mapping
from typing import Any

import orjson
import pyarrow as pa
from pyarrow import parquet

from tensorops.features.calls import Version
from tensorops.ops import Transform
from tensorops_server.jobs.locations import Location

_MOST_GROUP_BYTES = 64 << 20
_GROUPS_A_SHARE = 16
# What the writer keeps of each column of each row group, until it writes the footer.
_CHUNK_NOTE_BYTES = 1 << 10


def metadata(op: Transform, digests: Mapping[str, str]) -> dict[str, bytes]:
    of_set = {"tensorops.feature_set": op.digest.encode()} if isinstance(op, Version) else {}
    return of_set | {
        "tensorops.features": orjson.dumps(op.given()["features"]),
        "tensorops.vocabularies": orjson.dumps(digests, option=orjson.OPT_SORT_KEYS),
    }


def least_share(columns: int, nbytes: int) -> int:
    """With less, a file of this size would have so many row groups that the footer did not fit."""
    return math.isqrt(4 * _GROUPS_A_SHARE * nbytes * columns * _CHUNK_NOTE_BYTES)


def write(
    location: Location,
    batches: Iterator[pa.RecordBatch],
    features: Container[str],
    about: Mapping[str, bytes],
    share: int,
) -> int:
    """There must be at least one batch. Gives the number of rows."""
    group = [next(batches)]
    rows, size, schema = len(group[0]), group[0].nbytes, group[0].schema
    schema = schema.with_metadata({**(schema.metadata or {}), **about})
    dictionary = min(share // 512, 1 << 20)  # Its hash table takes up to 20 times as much.
    with (
        location.create() as sink,
        parquet.ParquetWriter(
            sink, schema, dictionary_pagesize_limit=dictionary, **_encodings(schema, features)
        ) as writer,
    ):
        for batch in batches:
            if size >= min(share // _GROUPS_A_SHARE, _MOST_GROUP_BYTES):
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
            group.append(batch)
            rows, size = rows + len(batch), size + batch.nbytes
        writer.write_table(pa.Table.from_batches(group))
    return rows


def _encodings(schema: pa.Schema, features: Container[str]) -> dict[str, Any]:
    """Building dictionaries of the features' numbers would take longer than computing them.

    Readers filter rows by the columns that are kept, so only those get statistics.
    """
    computed = {path: kind for f in schema if f.name in features for path, kind in _leaves(f)}
    kept = [path for field in schema if field.name not in features for path, _ in _leaves(field)]
    integers = [p for p, kind in computed.items() if kind in ("INT32", "INT64") and p not in kept]
    texts = [path for path, kind in computed.items() if kind == "BYTE_ARRAY"]
    return {
        "column_encoding": dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        "use_dictionary": texts + kept,
        "write_statistics": kept,
    }


def _leaves(field: pa.Field) -> list[tuple[str, str]]:
    """The path and the physical type of each Parquet column that makes up the field."""
    found: list[parquet.FileMetaData] = []
    empty = pa.schema([field])
    parquet.ParquetWriter(pa.MockOutputStream(), empty, metadata_collector=found).close()
    return [(each.path, each.physical_type) for each in found[0].schema]
