"""Parquet, read directly, since pyarrow's dataset scanner decodes a whole row group at a time.

pyarrow reads a given number of rows, however many bytes they take. So the number is chosen for
each row group, such that no order of short and long rows can make a batch too large.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features.conversion import arrays, arrow_types
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading import columns, sizes
from tensorops_server.jobs.reading.columns import Place
from tensorops_server.jobs.reading.files import Contents, Layout, Piece
from tensorops_server.jobs.reading.formats.base import Format, Reading, Rows, picked

LONGEST_ROW = 128 << 10
"""Where the footer cannot tell, a row is taken to be no longer than this."""

# An open column holds a buffer, a page before and after decompression, and a dictionary.
_OPEN_COLUMN_BYTES = 5 << 20
# A value takes at most this beside its text: its levels, its offset or its number.
_VALUE_BYTES = 16
_SPARK = b"org.apache.spark.version"
_PARSED_FOOTER = 12  # Times its size in the file.


class Parquet(Format):
    growth = 4

    def inspect(self, location: Location, names: Sequence[str]) -> Contents:
        with location.open() as raw:
            file = _opened(raw)
            about, schema = file.metadata, file.schema_arrow
        groups = [about.row_group(at) for at in range(about.num_row_groups)]
        if not (total := sum(group.num_rows for group in groups)):
            return Contents(schema, [])
        largest = max(groups, key=lambda group: group.total_byte_size)
        pages = 3 * largest.total_byte_size
        if pages > _OPEN_COLUMN_BYTES:
            leaves = _leaves(schema, columns.find(schema, names).values())
            chunks = (largest.column(leaf).total_uncompressed_size for leaf in leaves)
            pages = sum(min(3 * size, _OPEN_COLUMN_BYTES) for size in chunks)
        sections = [group.num_rows / total for group in groups]
        return Contents(schema, sections, 1, _PARSED_FOOTER * about.serialized_size, pages)

    def rows(
        self, pieces: Sequence[Piece], layout: Layout, schema: pa.Schema, reading: Reading
    ) -> Iterator[Rows]:
        together = [(layout.found, _leaves(layout.schema, layout.found.values()))]
        zoned = {
            name: _leaves(layout.schema, [place])[0]
            for name, place in layout.found.items()
            if arrow_types.has_zone(schema.field(name).type)
        }
        for piece in pieces:
            turns = together
            if not reading.together and piece.file.open_bytes > reading.most_bytes:
                places = layout.found.items()
                turns = [({n: p}, _leaves(layout.schema, [p])) for n, p in places] or together
            with piece.file.reading() as raw:
                file, done, sections = _opened(raw), 0.0, piece.file.sections
                instants = {
                    n
                    for n, leaf in zoned.items()
                    if file.schema.column(leaf).physical_type == "INT96"
                }
                total = len(turns) * sum(sections[at] for at in piece.sections)
                for (found, leaves), at in product(turns, piece.sections):
                    if not sections[at]:
                        continue
                    group = _RowGroup(raw, file, at, reading)
                    for batch in group.batches(leaves):
                        for length, by_name in picked(batch, found, reading):
                            done += sections[at] * length / group.length
                            by_name |= {
                                n: arrays.in_utc(by_name[n]) for n in instants & by_name.keys()
                            }
                            yield Rows(piece, length, by_name, done / total)


def _opened(raw: pa.NativeFile, int96: str = "us", **options: object) -> parquet.ParquetFile:
    """INT96 is Spark's timestamp. In pyarrow's nanoseconds, a year past 2262 would wrap round."""
    return parquet.ParquetFile(
        raw,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96,
        **options,
    )


def _leaves(schema: pa.Schema, places: Iterable[Place]) -> list[int]:
    """Parquet's own columns that make up these. It has one for each type that nests no other."""
    starts = list(accumulate(map(_leaf_count, schema.types), initial=0))
    leaves: set[int] = set()
    for place in places:
        at = schema.get_field_index(place.path[0])
        start, kind = starts[at], schema.field(at).type
        for name in place.path[1:]:
            struct = arrow_types.element(kind)
            at = struct.get_field_index(name)
            start += sum(_leaf_count(struct.field(before).type) for before in range(at))
            kind = struct.field(at).type
        leaves.update(range(start, start + _leaf_count(kind)))
    return sorted(leaves)


def _leaf_count(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(at).type) for at in range(kind.num_fields)) or 1


class _RowGroup:
    def __init__(
        self, raw: pa.NativeFile, file: parquet.ParquetFile, index: int, reading: Reading
    ) -> None:
        self._raw, self._file, self._index, self._reading = raw, file, index, reading
        self._about = file.metadata.row_group(index)
        self.length: int = self._about.num_rows

    def batches(self, leaves: Sequence[int]) -> Iterator[pa.RecordBatch]:
        chunks = {leaf: self._about.column(leaf) for leaf in leaves}
        rows = self._rows_at_once(chunks)
        for leaf, chunk in chunks.items():
            if chunk.physical_type == "INT96" and _SPARK not in (
                self._file.metadata.metadata or {}
            ):
                self._check_microseconds(leaf, rows)
        batches = self._read(self._file, rows, leaves)
        return (
            batches
            if rows >= self.length
            else sizes.joined(batches, self._reading.batch_bytes // 2)
        )

    def _read(
        self, file: parquet.ParquetFile, rows: int, leaves: Sequence[int]
    ) -> Iterator[pa.RecordBatch]:
        yield from file.reader.iter_batches(rows, [self._index], leaves, use_threads=False)

    def _rows_at_once(self, chunks: Mapping[int, parquet.ColumnChunkMetaData]) -> int:
        count, most = self.length, self._reading.most_bytes
        stored = sum(
            chunk.total_uncompressed_size + _VALUE_BYTES * chunk.num_values
            for chunk in chunks.values()
        )
        rows = min(count * self._reading.batch_bytes // max(stored, 1), count, sizes.MOST_ROWS)
        few = max(min(most // LONGEST_ROW, rows), 1)
        if rows <= few:
            return few
        # At worst, a batch has all of `fixed`, and `each` for each of its rows.
        fixed, each = 0.0, 0.0
        for leaf, chunk in chunks.items():
            width = self._most_value_bytes(leaf, chunk, most // len(chunks) // (2 * rows))
            if chunk.physical_type == "BYTE_ARRAY":
                fixed += chunk.total_uncompressed_size
            each += width
            fixed += width * (chunk.num_values - count) if chunk.num_values > count else 0
            if fixed + few * each > most:
                return few
        return min(rows, int((most - fixed) // each)) if each else rows

    def _most_value_bytes(self, leaf: int, chunk: parquet.ColumnChunkMetaData, small: int) -> float:
        """What one value may grow to, beyond the bytes that it takes in its page."""
        if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
            return _VALUE_BYTES + int(self._file.schema.column(leaf).length)
        if chunk.physical_type != "BYTE_ARRAY":
            return _VALUE_BYTES
        longest: int = chunk.total_uncompressed_size
        encodings = " ".join(chunk.encodings)
        if longest <= small or "DELTA_BYTE_ARRAY" in encodings:  # A value may repeat another.
            return _VALUE_BYTES + longest
        if "DICTIONARY" not in encodings:
            return _VALUE_BYTES
        as_stored = _opened(self._raw, metadata=self._file.metadata, read_dictionary=[leaf])
        first = _innermost(next(self._read(as_stored, 1, [leaf])))
        if isinstance(first, pa.DictionaryArray) and len(first.dictionary):
            longest = pc.max(pc.binary_length(first.dictionary)).as_py()
        return _VALUE_BYTES + longest

    def _check_microseconds(self, leaf: int, rows: int) -> None:
        """INT96 has room for nanoseconds. Spark leaves them out, but other writers may not."""
        finer = _opened(self._raw, "ns", metadata=self._file.metadata)
        pairs = zip(*(self._read(file, rows, [leaf]) for file in (self._file, finer)), strict=True)
        for pair in pairs:
            micros, nanos = (
                arrow_types.to_tensor(_innermost(each).drop_null()).data for each in pair
            )
            if not np.array_equal(micros * 1000, nanos):  # Both wrap round alike.
                raise InvalidArgumentError(
                    f"column {quoted(self._file.schema.column(leaf).path)} is INT96 with "
                    "nanoseconds, and INT96 is read in microseconds; rewrite it as timestamp[ns]"
                )


def _innermost(batch: pa.RecordBatch) -> pa.Array:
    """The values of a batch that has one of Parquet's columns."""
    array = batch.column(0)
    while isinstance(array, pa.ExtensionArray) or array.type.num_fields:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        else:
            array = array.field(0) if isinstance(array, pa.StructArray) else array.values
    return array
