"""Building the tables of a folder's vocabularies, one after another in a file that has no name."""

import mmap
import os
import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from tensorops.data import dtypes
from tensorops.data.dtypes import Array, Bytes
from tensorops.errors import InvalidArgumentError, TooLargeError, quoted
from tensorops.features import table_files, vocabulary_files
from tensorops.features.vocabulary_files import Stored
from tensorops_server import machine
from tensorops_server.engine import table_columns
from tensorops_server.engine.cpu import jit
from tensorops_server.engine.cpu.lookup import table
from tensorops_server.engine.vocabularies import SharedMemory, Vocabularies, Vocabulary

_BLOCK = 1 << 17
_NO_OFFSETS, _NO_TEXT = np.empty(0, np.int64), np.empty(0, np.uint8)


class RepeatedValueError(InvalidArgumentError):
    """Two rows hold the same value."""

    row: int
    """The later one."""


def load(folder: str | os.PathLike[str], names: Collection[str] | None = None) -> Vocabularies:
    """All of the folder's vocabularies, or those among `names`."""
    paths = vocabulary_files.find(folder, names)
    return Vocabularies(
        Path(folder).absolute(), dict(zip(paths, build([*paths.values()]), strict=True))
    )


def build(paths: Sequence[Path]) -> list[Vocabulary]:
    """In one piece of memory, which is freed with the last of them."""
    if not paths:
        return []
    built = []
    with ExitStack() as on_failure:
        file = on_failure.enter_context(machine.nameless_file("vocabularies"))
        for path in paths:
            with vocabulary_files.blaming(path):
                built.append(_build(path, file))
        pa.default_memory_pool().release_unused()
        on_failure.pop_all()
    memory = SharedMemory(file)
    return [each(memory) for each in built]


def estimate(paths: Iterable[Path]) -> int:
    """About the bytes that these vocabularies take once they are loaded."""
    total = 0
    for path in paths:
        with vocabulary_files.blaming(path):
            stored = vocabulary_files.read(path)
        total += sum(_fixed_bytes(stored)) + stored.text_bytes
    return total


def _fixed_bytes(stored: Stored) -> tuple[int, int]:
    """Of the table, and of the offsets."""
    return table.bytes_for(stored.size), 8 * (stored.size + 1) * dtypes.is_strings(stored.dtype)


def _build(path: Path, file: IO[bytes]) -> Callable[[SharedMemory], Vocabulary]:
    stored = vocabulary_files.read(path)
    start = file.seek(0, os.SEEK_END)
    start += -start % mmap.ALLOCATIONGRANULARITY
    table_bytes, offset_bytes = _fixed_bytes(stored)
    offsets_at, text_at = start + table_bytes, start + table_bytes + offset_bytes
    _check_room(stored.size, text_at + stored.text_bytes)
    file.truncate(text_at)
    fixed = _mapped(file, start)
    builder = _Builder(path, stored, fixed[:table_bytes])
    if offset_bytes:
        offsets = fixed[table_bytes:].view(np.int64)
        file.seek(text_at)
        builder.copy_strings(offsets, file)
        builder.add_strings(offsets, _mapped(file, start)[fixed.size :])
    else:
        builder.add_numbers()
    digest = str(builder.digest)
    end = file.seek(0, os.SEEK_END)
    parts = slice(start, offsets_at), slice(offsets_at, text_at), slice(text_at, end)
    columns: dict[str, table_columns.StoredColumn] = {}
    if path.suffix == table_files.SUFFIX:
        columns, digest = table_columns.append(path, stored.size, digest, file)
    seed = int(builder.seed)
    return partial(Vocabulary, builder.dtype, stored.size, digest, seed, *parts, columns)


def _check_room(rows: int, nbytes: int) -> None:
    if rows > table.MAX_ROWS:
        raise TooLargeError(f"it has {rows} rows, past the limit of {table.MAX_ROWS}")
    if nbytes > machine.memory():
        raise TooLargeError(
            f"with it the vocabularies take {nbytes >> 20} MiB, "
            f"but there are only {machine.memory() >> 20} MiB of memory"
        )


def _mapped(file: IO[bytes], start: int) -> Bytes:
    flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
    return np.frombuffer(mmap.mmap(file.fileno(), 0, flags, offset=start), np.uint8)


class _Builder:
    """Fills one vocabulary's table, and digests its values."""

    def __init__(self, path: Path, stored: Stored, lines: Bytes) -> None:
        self._path, self._batches, self._lines = path, stored.batches, lines
        self.dtype = stored.dtype
        self.seed = jit.u64(secrets.randbits(64))
        self.digest = vocabulary_files.Digest(stored.dtype)

    def add_numbers(self) -> None:
        row = 0
        for batch in self._batches:
            keys = batch.data.astype(np.int64, copy=False).view(np.uint64)
            self.digest.add(keys)
            self._insert(keys, row, _NO_OFFSETS, _NO_TEXT)
            row += keys.size

    def copy_strings(self, offsets: Array, text: IO[bytes]) -> None:
        row = 0
        for batch in self._batches:
            self.dtype = dtypes.BYTES if batch.dtype == dtypes.BYTES else self.dtype
            in_batch = batch.data.offsets
            offsets[row : row + in_batch.size] = in_batch + offsets[row]
            text.write(batch.data.text)
            row += in_batch.size - 1
        text.flush()

    def add_strings(self, offsets: Array, text: Bytes) -> None:
        self.digest.add(offsets)
        self.digest.add(text)
        for row in range(0, offsets.size - 1, _BLOCK):
            in_block = offsets[row : row + _BLOCK + 1]
            keys = np.empty(in_block.size - 1, np.uint64)
            table.keys_of(text, in_block, self.seed, keys)
            self._insert(keys, row, offsets, text)

    def _insert(self, keys: Array, first: int, offsets: Array, text: Bytes) -> None:
        earlier, row = table.insert(self._lines, self.seed, keys, first, offsets, text)
        if row >= 0:
            places = [vocabulary_files.place(self._path, each) for each in (earlier, row)]
            value = ""
            if self.dtype == dtypes.STRING:
                value = f", {quoted(text[offsets[row] : offsets[row + 1]].tobytes().decode())}"
            error = RepeatedValueError(f"{' and '.join(places)} hold the same value{value}")
            error.row = row
            raise error
