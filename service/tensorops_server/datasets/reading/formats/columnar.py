"""Parquet and Arrow."""

from __future__ import annotations

import mmap
from collections.abc import Sequence

import pyarrow as pa
from pyarrow import parquet

from tensorops_server.datasets.reading.formats.base import Batches, Contents, Format, Wanted

_MOST_ROWS = 1 << 16
_FIRST_ROWS = 64


class Parquet(Format):
    def inspect(self, names: Sequence[str]) -> Contents:
        with self._open() as raw:
            file = _parquet_file(raw)
            rows = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            total = sum(rows)
            return Contents(file.schema_arrow, [each / total for each in rows if total])

    def batches(self, wanted: Wanted) -> Batches:
        names = list(dict.fromkeys(".".join(path) for path in wanted.paths))
        # Each column that is being read holds megabytes of pages.
        turns = [names] if wanted.together or not names else [[name] for name in names]
        with self._open() as raw:
            file, done = _parquet_file(raw), 0
            total = len(turns) * sum(file.metadata.row_group(i).num_rows for i in wanted.sections)
            for turn in turns if total else ():
                for batch in file.iter_batches(_FIRST_ROWS, wanted.sections, turn, False):
                    # The footer cannot tell how large dictionary-encoded rows are.
                    fitting = _fitting_rows(batch, wanted.batch_bytes)
                    file.reader.set_batch_size(min(fitting, 32 * max(len(batch), _FIRST_ROWS)))
                    done += len(batch)
                    yield batch, done / total


def _parquet_file(raw: pa.NativeFile) -> parquet.ParquetFile:
    return parquet.ParquetFile(
        raw, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )


class Arrow(Format):
    def _mapped(self) -> tuple[pa.NativeFile, mmap.mmap | None]:
        """A local file is mapped, since one record batch can be all of it."""
        if not self.location.is_local:
            return self._open(), None
        with open(self.location.path, "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        return pa.BufferReader(mapped), mapped

    def inspect(self, names: Sequence[str]) -> Contents:
        schema, batches = _arrow_batches(self._mapped()[0], [0])
        return Contents(schema, [1.0] * any(len(batch) for batch, _ in batches))

    def batches(self, wanted: Wanted) -> Batches:
        raw, mapped = self._mapped()
        schema, _ = _arrow_batches(raw, [])
        needed = {*wanted.schema.names}
        positions = [i for i, name in enumerate(schema.names) if name in needed]
        before = 0.0
        for batch, after in _arrow_batches(raw, positions or [0])[1]:
            rows = _fitting_rows(batch, wanted.batch_bytes)
            for start in range(0, len(batch), rows):
                share = min((start + rows) / len(batch), 1)
                yield batch.slice(start, rows), before + (after - before) * share
                if mapped:
                    mapped.madvise(mmap.MADV_DONTNEED)
            before = after


def _arrow_batches(raw: pa.NativeFile, positions: list[int]) -> tuple[pa.Schema, Batches]:
    """Either of Arrow's two containers: Hugging Face names streams `.arrow`."""

    def opened(fields: list[int]) -> pa.ipc.RecordBatchFileReader | pa.RecordBatchReader:
        raw.seek(0)
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(raw, options=options)

    def batches() -> Batches:
        reader = opened(positions)
        if is_file:
            count = reader.num_record_batches
            found = ((reader.get_batch(i), (i + 1) / count) for i in range(count))
        else:
            found = ((batch, raw.tell() / raw.size()) for batch in reader)
        for batch, done in found:
            batch.validate()
            yield batch, done

    is_file = raw.read_at(min(6, raw.size()), 0) == b"ARROW1"
    return opened([]).schema, batches()


def _fitting_rows(batch: pa.RecordBatch, most_bytes: int) -> int:
    size = sum(map(_decoded_bytes, batch.columns))
    return max(min(most_bytes * len(batch) // max(size, 1), _MOST_ROWS), 1)


def _decoded_bytes(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray | pa.RunEndEncodedArray):
        values = array.dictionary if isinstance(array, pa.DictionaryArray) else array.values
        return len(array) * _decoded_bytes(values) // max(len(values), 1)
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        return 8 * len(array) + _decoded_bytes(array.values)
    return int(array.get_total_buffer_size()) + 8 * len(array)
