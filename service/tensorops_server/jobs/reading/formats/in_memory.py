"""Reading a frame, without a copy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

import pyarrow as pa

from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading.files import Contents, Layout, Piece
from tensorops_server.jobs.reading.formats.base import Format, Reading, Rows, picked
from tensorops_server.jobs.reading.frames import Frame


class InMemory(Format):
    growth = 0

    def inspect(self, location: Location, names: Sequence[str]) -> Contents:
        table = cast(Frame, location).table
        return Contents(table.schema, [1.0] * bool(table.num_rows))

    def rows(
        self, pieces: Sequence[Piece], layout: Layout, schema: pa.Schema, reading: Reading
    ) -> Iterator[Rows]:
        (piece,) = pieces
        table, done = cast(Frame, piece.file.location).table, 0
        needed = list({place.path[0] for place in layout.found.values()})
        for batch in table.select(needed).to_batches():
            for length, columns in picked(batch, layout.found, reading):
                done += length
                yield Rows(piece, length, columns, done / table.num_rows)
