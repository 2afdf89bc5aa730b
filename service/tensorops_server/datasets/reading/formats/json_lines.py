"""JSON Lines. DuckDB finds each value's text, and what that is worth is decided here.

DuckDB's own conversions would round 7.5 to an integer, and make a string of anything.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core.conversion import arrays, arrow_types
from tensorops.core.conversion.converter import Converted, Converter
from tensorops.core.conversion.refusals import BadValueError, shown
from tensorops.core.conversion.table import NUMBERS, Kind, Values, kind_of
from tensorops.core.errors import InvalidArgumentError, quoted
from tensorops_server.datasets import tally
from tensorops_server.datasets.locations import Location
from tensorops_server.datasets.reading import columns
from tensorops_server.datasets.reading.columns import Place
from tensorops_server.datasets.reading.files import Contents, Layout
from tensorops_server.datasets.reading.formats import text
from tensorops_server.datasets.reading.formats.text import Block, Parsed, Text

_SAMPLED_LINES = 10_000
_MOST_DEPTH = 64
_KEY_BYTES = 64 << 10  # DuckDB's vectors for each step of `_tagged`.
_MIXED = pa.binary()  # JSON has none, so it can stand for values of several kinds.
_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}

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
        for key, own in inner.items():
            self._inner[key].add(own, depth + 1)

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
        depths = {name: arrow_types.depth(schema.field(name).type) for name in layout.found}
        values: dict[str, pa.Array] = {}
        try:
            with text.querying(block.text) as (connection, path):
                for turn in _turns(layout.found):
                    marks, *own = text.selected(
                        connection, _query(path, block, self._mark, turn, depths)
                    )
                    values.update(zip(turn, own, strict=True))
        except InvalidArgumentError as error:
            list(_objects(block))  # It names the line of what is not JSON.
            if not (found := re.search(r" in line (\d+): (.*)", str(error))):
                raise
            raise InvalidArgumentError(
                f"line {_line(block, int(found[1]) - 1)}: {found[2]}"
            ) from None
        converted = {}
        for name, tagged in values.items():
            try:
                converted[name] = self._converted(name, tagged, schema.field(name).type)
            except BadValueError as error:
                place = f"column {quoted(name)}: line {_line(block, error.row)}"
                raise InvalidArgumentError(f"{place}: {error.reason}") from None
        for name, each in converted.items():
            tally.count_invalid(name, each.invalid)
        return Parsed(marks, {name: each.values for name, each in converted.items()})

    def _converted(self, name: str, tagged: pa.Array, kind: pa.DataType) -> Converted:
        if converter := self.dialect.converters.get(name):
            return converter.from_arrow(tagged, _by_kind)
        converter = Converter(kind)
        natural = partial(_of_natural_kind, converter.element_type, self.dialect.null_values)
        return converter.from_arrow(tagged, natural)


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
    declared = "".join(f", {text.literal(k)}: {text.literal(_type(*v))}" for k, v in keys.items())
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
    """SQL for a value's JSON. A string is unescaped, and keeps only its opening quote."""
    if lists > 0:
        each = f"v{len(steps)}_{lists}"
        return f"list_transform({value}, lambda {each}: {_tagged(each, steps, lists - 1)})"
    if steps:
        return _tagged(f"{value}.{_identifier(steps[0][0])}", steps[1:], steps[0][1])
    return f"if(starts_with({value}, '\"'), '\"' || ({value} ->> '$'), {value}::VARCHAR)"


def _by_kind(tagged: pa.Array) -> Iterator[Values]:
    """Each kind of value that occurs, with nulls in the places of the others."""
    is_string = pc.starts_with(tagged, '"')
    if is_string.true_count:
        strings = arrays.only(tagged, is_string) if is_string.false_count else tagged
        yield Values(Kind.TEXT, pc.binary_replace_slice(strings, 0, 1, ""))
    if not is_string.false_count:
        return
    others = arrays.only(tagged, pc.invert(is_string)) if is_string.true_count else tagged
    is_boolean = pc.ends_with(others, "e")
    is_nested = pc.or_(pc.starts_with(others, "["), pc.starts_with(others, "{"))
    is_number = pc.invert(pc.or_(is_boolean, is_nested))
    if is_boolean.true_count:
        yield Values(Kind.BOOLEAN, arrays.only(others, is_boolean).cast(pa.bool_()))
    if is_nested.true_count:
        yield Values(Kind.OTHER, arrays.only(others, is_nested))
    if is_number.true_count:
        numerals = arrays.only(others, is_number) if is_number.false_count else others
        yield Values(Kind.NUMERAL, numerals)


def _of_natural_kind(
    target: pa.DataType, null_values: Sequence[str], tagged: pa.Array
) -> Iterator[Values]:
    """Refuse a value that does not belong in a column whose type only its first values tell."""
    expected = Kind.NUMERAL if kind_of(target) in NUMBERS else kind_of(target)
    for kind, array in _by_kind(tagged):
        array = arrays.without(array, null_values) if kind == Kind.TEXT else array
        if kind != expected and array.null_count < len(array):
            first = pc.indices_nonzero(array.is_valid())[0].as_py()
            raise BadValueError(
                first,
                f"{shown(Values(kind, array), first)} is of another kind than the values before "
                f"it, which are {target}; --types converts them to one type",
            )
        if kind == Kind.NUMERAL and pa.types.is_floating(target):
            for row in pc.indices_nonzero(
                pc.match_substring_regex(array, r"^-?\d{16,}$")
            ).to_pylist():
                if float(digits := array[row].as_py()) != Decimal(digits):
                    raise BadValueError(
                        row, f"{digits:.60} would be rounded as a {target}; give --types"
                    )
        yield Values(kind, array)
