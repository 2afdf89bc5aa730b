"""What one task reads: pieces of files, as batches of the data set's columns and types."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features.conversion import arrays, arrow_types
from tensorops.features.conversion.converter import Converter
from tensorops.features.conversion.refusals import BadValueError
from tensorops_server.jobs import tally
from tensorops_server.jobs.reading.decoded import DecodedRows, Recipes
from tensorops_server.jobs.reading.dialect import Dialect
from tensorops_server.jobs.reading.files import Layout, Piece
from tensorops_server.jobs.reading.formats import DELIMITED, FORMATS, csv_numbers
from tensorops_server.jobs.reading.formats.base import Reading, Rows
from tensorops_server.jobs.threads import in_order


@dataclass(frozen=True, slots=True)
class Part:
    schema: pa.Schema
    dialect: Dialect
    pieces: Sequence[Piece]
    decoded: DecodedRows | None = None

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
            for rows in self._of_layout([*pieces], layout, reading):
                yield rows
                if rows.piece is not piece:
                    piece, size, before = rows.piece, rows.piece.size, 0.0
                advance(amount := size * (rows.done - before))
                told, before = told + amount, rows.done
        advance(self.size - told)

    def _of_layout(
        self, pieces: Sequence[Piece], layout: Layout, reading: Reading
    ) -> Iterator[Rows]:
        if not (self.decoded and FORMATS[layout.format].growth):
            yield from self._decode(pieces, layout, reading)
            return
        recipes = self._recipes(layout)
        found = ((piece, self.decoded.find(piece, recipes)) for piece in pieces)
        for is_kept, group in groupby(found, lambda each: bool(each[1])):
            if is_kept:
                yield from (rows for _, batches in group for rows in batches)
            else:
                decoded = self._decode([piece for piece, _ in group], layout, reading)
                yield from self.decoded.keeping(decoded, recipes)

    def _decode(self, pieces: Sequence[Piece], layout: Layout, reading: Reading) -> Iterator[Rows]:
        found = FORMATS[layout.format](self.dialect).rows(pieces, layout, self.schema, reading)
        return in_order(_Completer(self, layout), _numbered(found), reading.cores)

    def _recipes(self, layout: Layout) -> Recipes:
        recipes = {}
        for field in self.schema:
            place, converter = layout.found.get(field.name), self.dialect.converters.get(field.name)
            # A fit may find that an input must come as text, which only matters if it might not.
            is_text = not place or arrow_types.element(arrow_types.plain(place.type)) == pa.string()
            if converter and is_text and layout.format != "jsonl":
                converter = replace(converter, text_only=False)
            recipes[field.name] = field.type, place, converter, layout.delimiter
        return recipes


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
        self._dialect, self._is_delimited = part.dialect, layout.format in DELIMITED
        self._lacking = [name for name in self._types if name not in layout.found]
        self._first = next((name for name in layout.found), None)
        self._only_nulls = {
            name for name, place in layout.found.items() if arrow_types.is_open(place.type)
        }
        in_folders = {name for piece in part.pieces for name in piece.file.partitions}
        self._overruled = set() if part.dialect.verbatim else in_folders & layout.found.keys()
        implied = self._types.keys() & {*part.dialect.logged, *self._overruled}
        self._converters = {
            name: Converter(self._types[name]) for name in (*self._lacking, *implied)
        }
        self._converters |= part.dialect.converters

    def __call__(self, numbered: tuple[Rows, int]) -> Rows:
        rows, first = numbered
        file, columns = rows.piece.file, rows.columns
        if self._first is None or self._first in columns:  # Once, if columns come one at a time.
            for name in self._lacking:
                columns[name] = self._of_partition(name, rows)
        with file.blaming():
            for name, array in columns.items():
                try:
                    columns[name] = self._converted(name, array)
                    if name in self._overruled and name in file.partitions:
                        columns[name] = self._overrule(name, columns[name], rows)
                except BadValueError as error:
                    raise self._refusal(name, error, rows.piece, first) from None
        return rows

    def _of_partition(self, name: str, rows: Rows) -> pa.Array:
        if (value := rows.piece.file.partitions.get(name)) is None:
            return pa.nulls(rows.length, self._types[name])
        return pa.repeat(arrays.texts([value])[0], rows.length)

    def _overrule(self, name: str, stored: pa.Array, rows: Rows) -> pa.Array:
        """A partition's value holds for all of its rows, whatever their file has."""
        values = self._converted(name, self._of_partition(name, rows))
        differing = pc.is_in(arrays.decoded(stored), arrays.decoded(values[:1])).false_count
        label = "values that gave way to their partition's (--verbatim keeps them)"
        tally.count(f"column {quoted(name)}: {label}", differing)
        return values

    def _converted(self, name: str, array: pa.Array) -> pa.Array:
        array, kind = arrays.without(array, self._dialect.null_values), self._types[name]
        if name not in self._converters:
            return arrays.in_layout(array, kind) if name in self._only_nulls else array
        if arrow_types.has_zone(kind) and arrow_types.has_zone(self._dialect.logged.get(name)):
            array = arrays.in_utc(array)  # A file may lack the zone that its table's log states.
        values, invalid = self._converters[name].from_arrow(array)
        tally.count_invalid(name, invalid)
        return values

    def _refusal(
        self, name: str, error: BadValueError, piece: Piece, first: int
    ) -> InvalidArgumentError:
        place = f"row {first + error.row}"
        if piece.sections.start:
            place += f" from row group {piece.sections.start} on"
        message = f"column {quoted(name)}: {place}: {error.reason}"
        if self._is_delimited:
            message += csv_numbers.advice(error.reason, self._types[name])
        return InvalidArgumentError(message)
