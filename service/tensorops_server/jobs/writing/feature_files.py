"""A Parquet file of features, which says what they were made by."""

import math
from collections.abc import Iterator, Mapping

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
    location: Location, batches: Iterator[pa.RecordBatch], about: Mapping[str, bytes], share: int
) -> int:
    """There must be at least one batch. Gives the number of rows."""
    group = [next(batches)]
    rows, size, schema = len(group[0]), group[0].nbytes, group[0].schema
    schema = schema.with_metadata({**(schema.metadata or {}), **about})
    dictionary = min(share // 512, 1 << 20)  # Its hash table takes up to 20 times as much.
    with (
        location.create() as sink,
        parquet.ParquetWriter(sink, schema, dictionary_pagesize_limit=dictionary) as writer,
    ):
        for batch in batches:
            if size >= min(share // _GROUPS_A_SHARE, _MOST_GROUP_BYTES):
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
            group.append(batch)
            rows, size = rows + len(batch), size + batch.nbytes
        writer.write_table(pa.Table.from_batches(group))
    return rows
