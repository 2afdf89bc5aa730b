"""The rows that `fit` is given for a side table, from files or from a frame, with their types."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.features.conversion import arrays, arrow_types
from tensorops.features.conversion.converter import Converter
from tensorops.features.feature_set import FeatureSet
from tensorops.features.side_tables import SideTable
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.dialect import Keywords, read_dialect
from tensorops_server.jobs.reading.formats.base import Reading
from tensorops_server.jobs.reading.frames import Frame, frame_or_paths
from tensorops_server.jobs.reading.listing import list_files


class Cells(NamedTuple):
    origin: str
    """The file that they are from, or "the frame"."""
    columns: Mapping[str, pa.Array]


@dataclass(frozen=True)
class TableSource:
    declared: SideTable
    rows: DataSet
    null_values: Sequence[str]

    @property
    def held_bytes(self) -> int:
        """The most that reading takes beside the batches."""
        return self.rows.held_bytes(together=True)

    def batches(self, reading: Reading) -> Iterator[Cells]:
        """In order. The set's markers and NaN are nulls, so that no call has to look for them."""
        for rows in self.rows.whole(*self.rows.files).batches(reading, lambda _: None):
            columns = {name: self._marked(name, column) for name, column in rows.columns.items()}
            yield Cells(str(rows.piece.file.location), columns)

    def _marked(self, name: str, column: pa.Array) -> pa.Array:
        kind = self.declared.columns[name].arrow_type
        if pa.types.is_floating(element := arrow_types.element(kind)):
            column = arrow_types.map_elements(column, _without_nan)
        elif element in (pa.string(), pa.binary()) and self.null_values:
            blank = partial(arrays.without_texts, markers=self.null_values)
            column = arrow_types.map_elements(column, blank)
        return column.cast(kind)


def _without_nan(numbers: pa.Array) -> pa.Array:
    return arrays.only(numbers, pc.invert(pc.is_nan(numbers)))


def open_all(
    described: FeatureSet,
    given: Mapping[str, Any],
    options: Mapping[str, Keywords],
    kept: Container[str],
) -> dict[str, TableSource]:
    """`kept` are the tables that an earlier version has, and that need not be given."""
    for name in (*given, *options):
        if name not in described.tables:
            raise InvalidArgumentError(
                f"--table {quoted(name)}: the feature set has no such table; "
                f"its tables are {quoted(list(described.tables))}"
            )
    for name in described.tables:
        if name not in given and (name in options or name not in kept):
            raise InvalidArgumentError(
                f"the rows of the table {quoted(name)} are missing; give --table {name}=PATH, "
                f"or in Python tables={{{name!r}: ...}}"
            )
    sources = {}
    for name, declared in described.tables.items():
        try:
            if name in given:
                rows = _open(given[name], declared, options.get(name, {}), described.null_values)
                sources[name] = TableSource(declared, rows, described.null_values)
        except TensorOpsError as error:
            if "--delimiter" in str(error):
                error.args = (f"{error}. A table takes them as --table-flags {name}='...'",)
            raise error.within(f"tables[{quoted(name)}]") from None
    return sources


def _open(
    given: Any, declared: SideTable, keywords: Keywords, null_values: Sequence[str]
) -> DataSet:
    source = frame_or_paths(given)
    if keywords and isinstance(source, Frame):
        raise InvalidArgumentError("table_options are for files, but this table is a frame")
    if keywords.get("types"):
        raise InvalidArgumentError("--types does not go with a table, whose columns have theirs")
    dialect = read_dialect(**keywords)
    markers = [*null_values, *dialect.null_values]
    dialect = replace(
        dialect,
        types={name: each.arrow_type for name, each in declared.columns.items()},
        converters={name: Converter.of(each, markers) for name, each in declared.columns.items()},
    )
    return DataSet.open(list_files(source), list(declared.columns), dialect)
