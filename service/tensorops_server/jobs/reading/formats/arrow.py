"""Arrow files and streams, and so Feather."""

from __future__ import annotations

import io
import mmap
import tempfile
from collections.abc import Iterator, Sequence

import pyarrow as pa

from tensorops.wire.codecs.arrow import framing
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading.files import Contents, Layout, Piece
from tensorops_server.jobs.reading.formats.base import Format, Reading, Rows, picked


class Arrow(Format):
    growth = 0

    def inspect(self, location: Location, names: Sequence[str]) -> Contents:
        with location.open() as raw:
            is_file = _is_file(raw)
            schema = _opened(raw, is_file, []).schema
            has_rows = any(batch.rows for batch in framing.stored_batches(raw, is_file))
        return Contents(schema, [1.0] * has_rows)

    def rows(
        self, pieces: Sequence[Piece], layout: Layout, schema: pa.Schema, reading: Reading
    ) -> Iterator[Rows]:
        for piece in pieces:
            with piece.file.reading() as raw:
                yield from self._rows(piece, raw, layout, reading)

    def _rows(
        self, piece: Piece, raw: pa.NativeFile, layout: Layout, reading: Reading
    ) -> Iterator[Rows]:
        is_file, source = _is_file(raw), _Source(raw, reading)
        needed = {place.path[0] for place in layout.found.values()}
        fields = [at for at, name in enumerate(layout.header) if name in needed] or [0]
        # pyarrow copies the fields that it selects from a file, which `_Source` cannot help.
        is_large = is_file and any(
            batch.size > reading.most_bytes and not batch.is_compressed
            for batch in framing.stored_batches(raw, is_file)
        )
        reader = _opened(
            pa.PythonFile(source) if is_large or not is_file else raw,
            is_file,
            [] if is_large else fields,
        )
        if is_file:
            count = reader.num_record_batches
            batches = ((reader.get_batch(i), (i + 1) / count) for i in range(count))
        else:
            batches = ((batch, raw.tell() / raw.size()) for batch in reader)
        done = 0.0
        for batch, after in batches:
            batch.validate()
            step = (after - done) / max(len(batch), 1)
            selected = batch.select(fields) if is_large else batch
            for length, columns in picked(selected, layout.found, reading):
                yield Rows(piece, length, columns, done := done + length * step)
                source.forget_pages()


def _is_file(raw: pa.NativeFile) -> bool:
    """Or else a stream: Hugging Face names those `.arrow` too."""
    return bool(raw.read_at(min(len(framing.FILE_MAGIC), raw.size()), 0) == framing.FILE_MAGIC)


def _opened(
    raw: pa.NativeFile, is_file: bool, fields: list[int]
) -> pa.ipc.RecordBatchFileReader | pa.RecordBatchReader:
    raw.seek(0)
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(raw, options=options)


class _Source(io.RawIOBase):
    """A file that gives a large record batch as the map of a copy on disk, not as memory.

    Mapping the file itself would end the process with SIGBUS if someone truncated it.
    """

    def __init__(self, raw: pa.NativeFile, reading: Reading) -> None:
        self._raw, self._reading = raw, reading
        self._mapped: mmap.mmap | None = None

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        return int(self._raw.seek(position, whence))

    def tell(self) -> int:
        return int(self._raw.tell())

    def read(self, size: int = -1) -> bytes:
        return bytes(self._raw.read(size))

    def read_buffer(self, size: int) -> pa.Buffer:
        size = min(size, self._raw.size() - self._raw.tell())
        if size <= self._reading.most_bytes:
            return self._raw.read_buffer(size)
        with tempfile.TemporaryFile(dir=self._reading.scratch) as copy:
            for start in range(0, size, 1 << 20):
                copy.write(self._raw.read_buffer(min(1 << 20, size - start)))
            copy.flush()
            self._mapped = mmap.mmap(copy.fileno(), 0, prot=mmap.PROT_READ)
        return pa.py_buffer(self._mapped)

    def forget_pages(self) -> None:
        if self._mapped:
            self._mapped.madvise(mmap.MADV_DONTNEED)
