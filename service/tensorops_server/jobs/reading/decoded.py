"""Rows that one pass of a job has decoded, kept in memory so that later passes need not."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from tensorops_server.jobs.reading.files import Piece
from tensorops_server.jobs.reading.formats.base import Rows

Recipes: TypeAlias = Mapping[str, object]
"""By column, all that decides which values it gets from a file."""

_ARRAY_BYTES = 1 << 10  # What an array takes beside its buffers.


class _Kept(NamedTuple):
    stop: int
    """The section of the file that follows these batches."""
    recipes: Recipes
    batches: Sequence[Rows]


class DecodedRows:
    """It keeps whole pieces of files until its room is used up. The others are decoded again."""

    def __init__(self) -> None:
        self._kept: dict[tuple[object, ...], _Kept] = {}
        self._addresses: set[int] = set()
        self._nbytes = self._room = 0
        self._lock = threading.Lock()

    def open(self, room: int) -> None:
        """Start to keep what is read, up to so many bytes."""
        self._room = room

    def close_within(self, room: int) -> int:
        """Keep no more, and nothing at all if it takes more than `room`. Gives what it takes."""
        self._room = 0
        if self._nbytes > room or not self._kept:
            self._kept, self._addresses, self._nbytes = {}, set(), 0
            pa.default_memory_pool().release_unused()
        return self._nbytes

    def keeping(self, batches: Iterable[Rows], recipes: Recipes) -> Iterator[Rows]:
        """Pass the batches on, and keep each piece that fits and has all columns in each batch."""
        for _, of_piece in groupby(batches, lambda rows: id(rows.piece)):
            held: list[Rows] | None = []
            for rows in of_piece:
                if held is not None and len(rows.columns) == len(recipes) and self._admits(rows):
                    held.append(rows)
                else:
                    held = None
                yield rows
            if held:
                piece = held[0].piece
                kept = _Kept(piece.sections.stop, recipes, held)
                self._kept[_key(piece, piece.sections.start)] = kept

    def find(self, piece: Piece, recipes: Recipes) -> list[Rows]:
        """The piece's batches, or none unless all were kept, and were read in the same way."""
        batches: list[Rows] = []
        section = piece.sections.start
        while section < piece.sections.stop:
            kept = self._kept.get(_key(piece, section))
            if not (kept and kept.stop <= piece.sections.stop):
                return []
            if any(kept.recipes.get(name) != recipe for name, recipe in recipes.items()):
                return []
            batches += kept.batches
            section = kept.stop
        return [
            Rows(piece, rows.length, {n: rows.columns[n] for n in recipes}, number / len(batches))
            for number, rows in enumerate(batches, 1)
        ]

    def _admits(self, rows: Rows) -> bool:
        with self._lock:
            if not self._room:
                return False
            size = sum(map(self._new_bytes, rows.columns.values()))
            if self._nbytes + size > self._room:
                self._room = 0
                return False
            self._nbytes += size
            return True

    def _new_bytes(self, array: pa.Array) -> int:
        """Slices of one array share its buffers, as where small files were parsed together."""
        addresses = {buffer.address for buffer in array.buffers() if buffer}
        if addresses <= self._addresses:
            return _ARRAY_BYTES
        self._addresses |= addresses
        return _ARRAY_BYTES + int(array.get_total_buffer_size())


def _key(piece: Piece, section: int) -> tuple[object, ...]:
    return piece.file.location, piece.file.version, piece.file.first_line, section
