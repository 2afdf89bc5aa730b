"""What one task reads: pieces of files, as batches of the data set's columns and types."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa

from tensorops.core.conversion import arrow_types, declared, exact
from tensorops.core.errors import InvalidArgumentError
from tensorops_server.datasets.reading.dialect import Dialect
from tensorops_server.datasets.reading.files import Layout, Piece
from tensorops_server.datasets.reading.formats import FORMATS
from tensorops_server.datasets.reading.formats.base import Reading, Rows
from tensorops_server.datasets.threads import in_order


@dataclass(frozen=True, slots=True)
class Part:
    schema: pa.Schema
    dialect: Dialect
    pieces: Sequence[Piece]

    @property
    def size(self) -> float:
        return sum(piece.size for piece in self.pieces)

    def batches(
        self, reading: Reading, advance: Callable[[float], None]
    ) -> Generator[Rows, None, None]:
        """Rows in order, in any layout of their type. `advance` is told of the bytes read."""
        told, before, piece = 0.0, 0.0, None
        filled = [piece for piece in self.pieces if piece.sections]
        for layout, pieces in groupby(filled, lambda piece: piece.file.layout):
            assert layout
            found = FORMATS[layout.format](self.dialect).rows(
                [*pieces], layout, self.schema, reading
            )
            for rows in in_order(_Completer(self, layout), _numbered(found), reading.cores):
                yield rows
                if rows.piece is not piece:
                    piece, size, before = rows.piece, rows.piece.size, 0.0
                advance(amount := size * (rows.done - before))
                told, before = told + amount, rows.done
        advance(self.size - told)


def _numbered(batches: Iterable[Rows]) -> Iterator[tuple[Rows, int]]:
    """With the first row of each in its piece, whose columns may come one after another."""
    piece, seen = None, dict[str | None, int]()
    for rows in batches:
        if rows.piece is not piece:
            piece, seen = rows.piece, {}
        first = seen.get(name := next(iter(rows.columns), None), 0)
        seen[name] = first + rows.length
        yield rows, first


class _Completer:
    """Adds the columns that files of one layout lack, and converts those that they have."""

    def __init__(self, part: Part, layout: Layout) -> None:
        self._types = dict(zip(part.schema.names, part.schema.types, strict=True))
        self._markers, self._inputs = part.dialect.null_values, part.dialect.inputs
        self._lacking = [name for name in self._types if name not in layout.found]
        self._first = next((name for name in layout.found), None)
        self._converted = {*self._lacking, *part.dialect.types} | {
            name for name, place in layout.found.items() if arrow_types.is_open(place.type)
        }

    def __call__(self, numbered: tuple[Rows, int]) -> Rows:
        rows, first = numbered
        file, own = rows.piece.file, rows.columns
        if self._first is None or self._first in own:  # Once, if columns come one at a time.
            for name in self._lacking:
                value = file.partitions.get(name)
                own[name] = pa.nulls(rows.length, self._types[name])
                if value is not None:
                    own[name] = pa.repeat(exact.texts([value])[0], rows.length)
        for name, array in own.items():
            kind = self._types[name]
            is_converted = name in self._converted and array.type != kind
            if self._markers or is_converted:
                with file.blaming(), exact.naming(name):
                    array = exact.without(array, self._markers)
                    if is_converted and name in self._inputs:
                        array = self._as_declared(name, array, rows.piece, first)
                    own[name] = exact.converted(array, kind) if is_converted else array
        return rows

    def _as_declared(self, name: str, array: pa.Array, piece: Piece, first: int) -> pa.Array:
        try:
            return declared.converted(array, self._types[name], self._inputs[name])
        except declared.BadValueError as error:
            after = f" from row group {piece.sections.start} on" * bool(piece.sections.start)
            raise InvalidArgumentError(f"row {first + error.row}{after}: {error.reason}") from None
