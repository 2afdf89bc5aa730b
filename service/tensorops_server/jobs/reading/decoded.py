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
        self._nbytes = self._room = 0
        self._lock = threading.Lock()

    def open(self, room: int) -> None:
        """Start to keep what is read, up to so many bytes."""
        self._room = room

    def close_within(self, room: int) -> int:
        """Keep no more, and nothing at all if it takes more than `room`. Gives what it takes."""
        self._room = 0
        if self._nbytes > room or not self._kept:
            self._kept, self._nbytes = {}, 0
            pa.system_memory_pool().release_unused()
        return self._nbytes

    def keeping(self, batches: Iterable[Rows], recipes: Recipes) -> Iterator[Rows]:
        """Pass the batches on, and keep each piece that fits. Each batch has all columns."""
        for _, of_piece in groupby(batches, lambda rows: id(rows.piece)):
            held: list[Rows] | None = []
            for rows in of_piece:
                if held is not None and (copy := self._copy_if_it_fits(rows)):
                    held.append(copy)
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

    def _copy_if_it_fits(self, rows: Rows) -> Rows | None:
        """A reader's arrays may be slices of larger ones, and Arrow's own pool rounds sizes up.

        Kept as they are, they would take a third more memory than their sizes tell.
        """
        if not self._room:
            return None
        pool = pa.system_memory_pool()
        columns = {name: pa.concat_arrays([each], pool) for name, each in rows.columns.items()}
        size = sum(_ARRAY_BYTES + each.get_total_buffer_size() for each in columns.values())
        with self._lock:
            if self._nbytes + size > self._room:
                self._room = 0
                return None
            self._nbytes += size
        return rows._replace(columns=columns)


def _key(piece: Piece, section: int) -> tuple[object, ...]:
    return piece.file.location, piece.file.version, piece.file.first_line, section
