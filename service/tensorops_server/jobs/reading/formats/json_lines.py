"""JSON Lines. DuckDB finds each value's text, and what that is worth is decided here.

DuckDB's own conversions would round 7.5 to an integer, and make a string of anything.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features.conversion import arrays, arrow_types
from tensorops.features.conversion.converter import Converted, Converter
from tensorops.features.conversion.refusals import BadValueError, shown
from tensorops.features.conversion.table import NUMBERS, Kind, Values, kind_of
from tensorops_server.jobs import tally
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading import columns
from tensorops_server.jobs.reading.columns import Place
from tensorops_server.jobs.reading.files import Contents, Layout
from tensorops_server.jobs.reading.formats import text
from tensorops_server.jobs.reading.formats.json_queries import literal, querying, selected
from tensorops_server.jobs.reading.formats.odd_json import Keys, would_change_a_number
from tensorops_server.jobs.reading.formats.text import Block, Parsed, Text

_SAMPLED_LINES = 10_000
_MOST_DEPTH = 64
_KEY_BYTES = 64 << 10  # DuckDB's vectors for each step of `_tagged`.
_MIXED = pa.binary()  # JSON has none, so it can stand for values of several kinds.
_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_NUMERAL_STARTS = arrays.texts([*"-0123456789NnIi"]).view(pa.binary())
_TESTS: dict[Kind, Callable[[pa.Array], pa.Array]] = {
    Kind.TEXT: partial(pc.starts_with, pattern='"'),
    Kind.NUMERAL: lambda tagged: pc.is_in(
        pc.binary_slice(tagged.view(pa.binary()), 0, 1), _NUMERAL_STARTS
    ),
    Kind.BOOLEAN: partial(pc.ends_with, pattern="e"),
    Kind.OTHER: partial(pc.match_substring_regex, pattern=r"^[\[{]"),
}

_Keys: TypeAlias = "dict[str, tuple[int, _Keys]]"
"""The keys to read of an object: how many lists are around each value, and the keys in that."""


class _Shape:
    """All that has been seen in one place of the objects."""

    def __init__(self) -> None:
        self._kinds: set[type] = set()
        self._inner: dict[str | None, _Shape] = defaultdict(_Shape)
        """By key, and under None the elements of lists."""

    def add(self, values: Sequence[object], depth: int = 0) -> None:
        self._kinds |= (kinds := set(map(type, values)) - {type(None)})
        inner: dict[str | None, list[object]] = defaultdict(list)
        for value in values if kinds & {list, dict} and depth < _MOST_DEPTH else ():
            if isinstance(value, list):
                inner[None] += value
            elif isinstance(value, dict):
                for key, each in value.items():
                    inner[key].append(each)
        for key, inner_values in inner.items():
            self._inner[key].add(inner_values, depth + 1)

    @property
    def type(self) -> pa.DataType:
        kinds = self._kinds - {int} if float in self._kinds else self._kinds
        if kinds == {list}:
            return pa.list_(self._inner[None].type)
        if kinds == {dict}:
            return pa.struct([(key, each.type) for key, each in self._inner.items()])
        return _MIXED if len(kinds) > 1 else _TYPES[min(kinds, key=str)] if kinds else pa.null()


class JsonLines(Text):
    def inspect(self, location: Location, names: Sequence[str]) -> Contents:
        shape, rows = _Shape(), 0
        start = self.dialect.skip_rows + 1
        for block in self._blocks(location, start, text.FIRST_BYTES):
            rows += _look_at(block, names, shape)
            if rows >= _SAMPLED_LINES:
                break
        held = _KEY_BYTES * len(names)
        return Contents(self._schema(shape, names), [1.0] * bool(rows), start, held)

    def search(self, location: Location, name: str) -> Place | None:
        """Look through all of the file for a value of a key that its first lines lack."""
        shape, found = _Shape(), None
        key = name.rpartition(".")[2]
        spellings = {json.dumps(key, ensure_ascii=only)[1:].encode() for only in (True, False)}
        for block in self._blocks(location, self.dialect.skip_rows + 1, 1 << 18):
            if any(each in block.saved for each in spellings):
                _look_at(block, [name], shape)
                found = columns.find(self._schema(shape, [name]), [name]).get(name)
                if found and not arrow_types.is_open(found.type):
                    break
        return found

    def _schema(self, shape: _Shape, names: Sequence[str]) -> pa.Schema:
        schema = pa.schema(shape.type if shape.type.num_fields else [])
        for name, place in columns.find(schema, names).items():
            if pa.types.is_struct(arrow_types.element(place.type)):
                raise InvalidArgumentError(
                    f"column {quoted(name)} holds objects, which may have more keys further on; "
                    f"name each one, as in {quoted(f'{name}.key')}"
                )
            if arrow_types.element(place.type) == _MIXED and name not in self.dialect.types:
                raise InvalidArgumentError(
                    f"column {quoted(name)} has values of several kinds, such as numbers and "
                    "strings; --types converts them to one type"
                )
            if "" in place.path:
                raise InvalidArgumentError(f"column {quoted(name)}: an empty key cannot be read")
        return schema

    def _separator(self, layout: Layout) -> str:
        return json.dumps({self._mark: self._mark})

    def _parse(self, block: Block, layout: Layout, schema: pa.Schema) -> Parsed:
        keys = Keys(layout.found, self.dialect)
        tagged = self._queried(block, layout, schema)
        if would_change_a_number(block, schema.types):
            tagged = None
        if tagged and any(_has_nulls(tagged[name]) for name in keys.doubtful):
            tagged = None if keys.are_irregular(block) else tagged
        found = tagged or keys.cells(block, self._mark)
        converted = {}
        for name in layout.found:
            converter = self.dialect.converters.get(name) or _Inferred(
                schema.field(name).type, tuple(self.dialect.null_values)
            )
            try:
                if tagged:
                    converted[name] = converter.from_arrow(found[name], _by_kind)
                else:
                    converted[name] = converter.from_cells(found[name])
            except BadValueError as error:
                place = f"column {quoted(name)}: line {_line(block, error.row)}"
                raise InvalidArgumentError(f"{place}: {error.reason}") from None
        for name, each in converted.items():
            tally.count_invalid(name, each.invalid)
        marks = found[self._mark] if tagged else pa.array(found[self._mark], pa.string())
        return Parsed(marks, {name: each.values for name, each in converted.items()})

    def _queried(
        self, block: Block, layout: Layout, schema: pa.Schema
    ) -> dict[str, pa.Array] | None:
        """The mark and each column's tagged values, or None if one is no list where others are."""
        depths = {name: arrow_types.depth(schema.field(name).type) for name in layout.found}
        tagged: dict[str, pa.Array] = {}
        try:
            with querying(block.text) as (connection, path):
                for turn in _turns(layout.found):
                    query = _query(path, block, self._mark, turn, depths)
                    tagged.update(
                        zip([self._mark, *turn], selected(connection, query), strict=True)
                    )
        except InvalidArgumentError as error:
            list(_objects(block))  # It names the line of what is not JSON.
            if not (found := re.search(r" in line (\d+): (.*)", str(error))):
                raise
            if found[2].startswith("Expected ") and layout.found.keys() & self.dialect.converters:
                return None
            raise InvalidArgumentError(
                f"line {_line(block, int(found[1]) - 1)}: {found[2]}"
            ) from None
        return tagged


def _has_nulls(column: pa.Array) -> bool:
    is_list = arrow_types.depth(column.type)
    return bool(column.null_count or (is_list and _has_nulls(column.flatten())))


def _line(block: Block, row: int) -> int:
    filled = [n for n, each in enumerate(block.text.split(b"\n"), block.line) if each.strip()]
    return filled[: row + 1][-1]


def _objects(block: Block) -> Iterator[dict[str, object]]:
    for number, line in enumerate(block.text.split(b"\n"), block.line):
        if line.strip():
            try:
                row = json.loads(line.decode())
            except UnicodeError:
                raise InvalidArgumentError(f"line {number} is not UTF-8; give --encoding") from None
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                start = quoted(line[:200].decode(errors="replace"))
                raise InvalidArgumentError(f"line {number} is not a JSON object: {start}")
            yield row


def _look_at(block: Block, names: Sequence[str], shape: _Shape) -> int:
    """Add the block's keys to `shape`, with the values of those in use. Gives its rows."""
    used = {root for name in names for root in columns.roots(name)}
    rows = list(_objects(block))
    shape.add([{key: row[key] if key in used else None for key in row} for row in rows])
    return len(rows)


def _turns(found: Mapping[str, Place]) -> list[Mapping[str, Place]]:
    """DuckDB cannot be asked at once for two keys that differ only in case."""
    starts = {each.path[: n + 1] for each in found.values() for n in range(len(each.path))}
    if len({tuple(map(str.lower, start)) for start in starts}) == len(starts):
        return [found]
    return [{name: place} for name, place in found.items()]


def _query(
    path: str, block: Block, mark: str, found: Mapping[str, Place], depths: Mapping[str, int]
) -> str:
    keys: _Keys = {}
    fields = []
    for name, place in found.items():
        steps = list(zip(place.path, (*place.lists, depths[name] - sum(place.lists)), strict=True))
        inner = keys
        for key, lists in steps:
            inner = inner.setdefault(key, (lists, {}))[1]
        fields.append(_tagged("line", steps))
    declared = "".join(f", {literal(k)}: {literal(_type(*v))}" for k, v in keys.items())
    return f"""
        SELECT {", ".join([mark, *fields])} FROM read_json(
            '{path}', columns = {{{mark}: 'VARCHAR'{declared}}}, records = true,
            format = 'newline_delimited', maximum_object_size = {len(block.saved) + 16}
        ) AS line
    """


def _identifier(key: str) -> str:
    return '"' + key.replace('"', '""') + '"'


def _type(lists: int, keys: _Keys) -> str:
    fields = ", ".join(f"{_identifier(key)} {_type(*each)}" for key, each in keys.items())
    return (f"STRUCT({fields})" if keys else "JSON") + "[]" * lists


def _tagged(value: str, steps: Sequence[tuple[str, int]], lists: int = 0) -> str:
    """SQL for a value's JSON. A string is unescaped, and keeps its outer quotes."""
    if lists > 0:
        each = f"v{len(steps)}_{lists}"
        return f"list_transform({value}, lambda {each}: {_tagged(each, steps, lists - 1)})"
    if steps:
        return _tagged(f"{value}.{_identifier(steps[0][0])}", steps[1:], steps[0][1])
    has_escapes = f"contains({value}, '\\') AND starts_with({value}, '\"')"
    return f"if({has_escapes}, '\"' || ({value} ->> '$') || '\"', {value}::VARCHAR)"


def _by_kind(tagged: pa.Array) -> Iterator[Values]:
    """Each kind of value that occurs, with nulls in the places of the others."""
    left = present = len(tagged) - tagged.null_count
    for kind, is_of_kind in _TESTS.items():
        if not left or not (count := (mask := is_of_kind(tagged)).true_count):
            continue
        left -= count
        array = arrays.only(tagged, mask) if count < present else tagged
        if kind == Kind.TEXT:
            array = pc.binary_slice(array.view(pa.binary()), 1, -1).view(pa.string())
        yield Values(kind, array.cast(pa.bool_()) if kind == Kind.BOOLEAN else array)


class _Inferred(Converter):
    """For a column whose type only its first values tell. It takes no other kind of value."""

    def elements(self, values: Values) -> Converted:
        kind, array = values
        expected = (
            Kind.NUMERAL if kind_of(self.element_type) in NUMBERS else kind_of(self.element_type)
        )
        if kind == Kind.TEXT != expected:
            array = arrays.without(array, self.null_texts)
        if kind != expected and array.null_count < len(array):
            first = pc.indices_nonzero(array.is_valid())[0].as_py()
            raise BadValueError(
                first,
                f"{shown(values, first)} is of another kind than the values before it, which are "
                f"{self.element_type}; --types converts them to one type",
            )
        if kind == Kind.NUMERAL and self.element_type == pa.float64():
            _check_not_rounded(array)
        return Converter(self.element_type).elements(Values(kind, array))


def _check_not_rounded(numerals: pa.Array) -> None:
    """An integer among floats may be an id."""
    is_long = pc.match_substring_regex(numerals, r"^-?\d{16,}$")
    for row in pc.indices_nonzero(is_long).to_pylist():
        if float(digits := numerals[row].as_py()) != Decimal(digits):
            raise BadValueError(row, f"{digits:.60} would be rounded as a float64; give --types")
