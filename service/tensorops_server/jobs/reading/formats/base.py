"""What a reader of a format is told, and what it gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading import columns, sizes
from tensorops_server.jobs.reading.columns import Place
from tensorops_server.jobs.reading.dialect import Dialect
from tensorops_server.jobs.reading.files import Contents, Layout, Piece


class Reading(NamedTuple):
    """How a task reads."""

    share: int
    """The memory of each of its threads."""
    batch_bytes: int
    cores: int = 1
    together: bool = True
    """Whether a batch must have all of the columns."""
    scratch: str | None = None
    """A local folder with room, if one is known."""

    @property
    def most_bytes(self) -> int:
        """What a reader may hold at worst, before it cuts that into batches."""
        return self.share // 8


class Rows(NamedTuple):
    piece: Piece
    length: int
    columns: dict[str, pa.Array]
    done: float
    """The share of the piece that has been read after them."""


class Format:
    growth = 1
    """How many times a file's size its rows take in memory, as a rule at least.

    It is 0 for a format that is read so quickly that no rows are kept for a later pass.
    """

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def inspect(self, location: Location, names: Sequence[str]) -> Contents:
        """The schema has at least the columns in which these names are found."""
        raise NotImplementedError

    def rows(
        self, pieces: Sequence[Piece], layout: Layout, schema: pa.Schema, reading: Reading
    ) -> Iterator[Rows]:
        """The columns that `layout` has found. `schema` has the types that they are to end in."""
        raise NotImplementedError


def picked(
    batch: pa.RecordBatch, found: Mapping[str, Place], reading: Reading
) -> Iterable[tuple[int, dict[str, pa.Array]]]:
    """Slices of the right size: the length of each, and its columns."""
    for each in sizes.cut(batch, reading.batch_bytes):
        paths = ((name, place.path) for name, place in found.items())
        yield len(each), {name: columns.pick(each[path[0]], path[1:]) for name, path in paths}
