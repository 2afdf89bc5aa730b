"""What a reader of a format is told, and what it gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from tensorops_server.datasets.locations import Location
from tensorops_server.datasets.reading import columns

Batches: TypeAlias = Iterator[tuple[pa.RecordBatch, float]]
"""Each batch, with the share of the work that is done after it."""


@dataclass(frozen=True, slots=True)
class Dialect:
    """What the user says of the files."""

    format: str | None
    types: Mapping[str, pa.DataType]
    names: Sequence[str] | None
    delimiter: str | None
    encoding: str
    quoting: bool


class Contents(NamedTuple):
    schema: pa.Schema
    sections: Sequence[float] = (1.0,)
    """The shares of the file that can be read apart. There are none if it has no rows."""


class Wanted(NamedTuple):
    schema: pa.Schema
    """The file's columns that are needed, with the types that text is to be parsed as."""
    paths: Sequence[columns.FieldPath]
    sections: range
    batch_bytes: int
    together: bool
    """Whether a batch must have all of the columns."""


@dataclass(frozen=True, slots=True)
class Format:
    location: Location
    dialect: Dialect

    def inspect(self, names: Sequence[str]) -> Contents:
        """The schema has at least the columns in which these names are found."""
        raise NotImplementedError

    def batches(self, wanted: Wanted) -> Batches:
        raise NotImplementedError

    def parsed_type(self, seen: pa.DataType, wanted: pa.DataType) -> pa.DataType:
        """What to read a column as, given what `inspect` saw. The rest is left to a cast."""
        return wanted

    def _open(self) -> pa.NativeFile:
        return self.location.system.open_input_file(self.location.path)
