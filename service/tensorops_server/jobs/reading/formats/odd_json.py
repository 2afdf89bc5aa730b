"""The lines of JSON that DuckDB would misread, and how a call would read them.

DuckDB is asked for each column under one path. It gives null for a row that has `u.x` as one key
where others nest it, and for a row that misspells a key. It also writes each number anew.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.data.strings import Strings
from tensorops.errors import InvalidArgumentError
from tensorops.features import row_keys
from tensorops.features.conversion import arrow_types, cells
from tensorops_server.jobs.reading.columns import Place
from tensorops_server.jobs.reading.dialect import Dialect
from tensorops_server.jobs.reading.formats import json_queries
from tensorops_server.jobs.reading.formats.text import Block

_MINUS_ZERO = re.compile(rb"-0\s*[,\]}]")
_OVER_15_DIGITS = "|".join([r"\d{16}[.eE]", *(rf"\d{{{n}}}\.\d{{{16 - n}}}" for n in range(1, 16))])


def would_change_a_number(block: Block, types: Iterable[pa.DataType]) -> bool:
    """DuckDB drops the sign of -0, and the digits of a decimal that a float64 has no room for."""
    elements = set(map(arrow_types.element, types))
    if any(map(pa.types.is_floating, elements)) and _MINUS_ZERO.search(block.saved):
        return True
    if not any(map(pa.types.is_decimal, elements)):
        return False
    whole = Strings.from_bytes([block.saved], (1,)).to_arrow().cast(pa.large_binary())
    return bool(pc.match_substring_regex(whole, _OVER_15_DIGITS).true_count)


class Keys:
    """The columns that are read from some files, and the inputs that a row may misspell."""

    def __init__(self, found: Mapping[str, Place], dialect: Dialect) -> None:
        inputs = {name for name, each in dialect.converters.items() if each.in_set}
        self._found, self._spelling = found, row_keys.Spelling(inputs)
        self._roots = {root for name in inputs for root in row_keys.roots(name)}
        self._elsewhere = dict.fromkeys(inputs - found.keys())
        """The inputs that come from folder names, or that this pass does not need."""
        self.doubtful = [name for name in found if name in inputs or "." in name]
        """The columns in which DuckDB's null may be wrong."""

    def are_irregular(self, block: Block) -> bool:
        """Whether any line has a key that is near an input, or another path to a column."""
        dotted = {name: place.path for name, place in self._found.items() if "." in name}
        for path in _paths_in(block, nested=bool(dotted)):
            key = ".".join(path)
            if key not in self._roots and self._spelling.is_doubtful(key):
                return True
            for name, usual in dotted.items():
                if f"{name}.".startswith(f"{key}.") and path != usual[: len(path)]:
                    return True
        return False

    def cells(self, block: Block, mark: str) -> dict[str, list[Any]]:
        """The cells of each column and of the mark, as a call finds them in its rows."""
        columns: dict[str, list[Any]] = {name: [] for name in (mark, *self._found)}
        for number, line in enumerate(block.text.split(b"\n"), block.line):
            if not line.strip():
                continue
            try:
                row = cells.parse_json(line.decode())
            except InvalidArgumentError as error:
                raise error.within(f"line {number}") from None
            self._spelling.check(self._elsewhere | row, f"line {number}")
            for name, column in columns.items():
                column.append(row_keys.cell(row, name))
        return columns


def _paths_in(block: Block, *, nested: bool) -> list[tuple[str, ...]]:
    """The keys that any line has. Those of inner objects take twice as long to find."""
    with json_queries.querying(block.text) as (connection, path):
        lines = f"read_ndjson_objects('{path}', maximum_object_size = {len(block.saved) + 16})"
        if nested:
            found = connection.sql(f"SELECT json_group_structure(json) FROM {lines}").fetchall()
            return list(_paths(json.loads(found[0][0])))
        return connection.sql(f"SELECT DISTINCT unnest(json_keys(json)) FROM {lines}").fetchall()


def _paths(structure: object, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(structure, list):
        yield from _paths(structure[0], prefix)
    elif isinstance(structure, dict):
        for key, inner in structure.items():
            yield (*prefix, key)
            yield from _paths(inner, (*prefix, key))
