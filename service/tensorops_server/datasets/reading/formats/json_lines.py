"""JSON Lines. DuckDB finds each value's text, and what that is worth is decided here.

DuckDB's own conversions would round 7.5 to an integer, and make a string of anything.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core.conversion import arrow_types, declared, exact
from tensorops.core.errors import InvalidArgumentError, quoted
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

    def _separator(self, width: int) -> str:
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
        for name, tagged in values.items():
            with exact.naming(name):
                read = self._declared if name in self.dialect.inputs else self._typed
                try:
                    values[name] = read(name, tagged, schema.field(name).type)
                except declared.BadValueError as error:
                    line = _line(block, error.row)
                    raise InvalidArgumentError(f"line {line}: {error.reason}") from None
        return Parsed(marks, values)

    def _declared(self, name: str, tagged: pa.Array, kind: pa.DataType) -> pa.Array:
        target, null_values = arrow_types.element(kind), self.dialect.inputs[name]

        def convert(values: pa.Array) -> pa.Array:
            parts = [pa.nulls(len(values), target)]
            for own, texts in _by_kind(values):
                if own == pa.string():
                    texts = exact.without(texts, self.dialect.null_values)
                # From its text, an integer has no limit, and a float cannot overflow unseen.
                is_direct = own == pa.int64() and not pa.types.is_temporal(target)
                is_direct |= own == pa.float64() and pa.types.is_floating(target)
                source = texts if is_direct else exact.converted(texts, own)
                parts.append(
                    declared.elements(source, target, null_values if own == pa.string() else ())
                )
            return parts[-1] if len(parts) <= 2 else pc.coalesce(*parts)

        return declared.located(
            lambda rows: arrow_types.map_elements(rows, convert).cast(kind), tagged, kind
        )

    def _typed(self, name: str, tagged: pa.Array, kind: pa.DataType) -> pa.Array:
        target = arrow_types.element(arrow_types.plain(kind))

        def convert(values: pa.Array) -> pa.Array:
            parts = [pa.nulls(len(values), target)]
            for own, texts in _by_kind(values):
                if name not in self.dialect.types and not _is_natural(own, target):
                    example = quoted(texts.drop_null()[0].as_py())
                    raise InvalidArgumentError(
                        f"{example} is {own}, but the values before it are {target}; "
                        "--types converts them to one type"
                    )
                if own == pa.string():
                    texts = exact.without(texts, self.dialect.null_values)
                # From its text, a number is rounded only once, and an integer has no limit.
                is_direct = pa.types.is_floating(target) or pa.types.is_decimal(target)
                is_direct &= own != pa.bool_() and name in self.dialect.types
                is_direct |= own == pa.int64() and target in (pa.string(), pa.uint64())
                source = texts if is_direct else exact.converted(texts, own)
                parts.append(exact.converted(source, target))
            return parts[-1] if len(parts) <= 2 else pc.coalesce(*parts)

        return arrow_types.map_elements(tagged, convert).cast(kind)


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
                shown = quoted(line[:200].decode(errors="replace"))
                raise InvalidArgumentError(f"line {number} is not a JSON object: {shown}")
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


def _by_kind(tagged: pa.Array) -> Iterator[tuple[pa.DataType, pa.Array]]:
    """Each kind of value that occurs, with the texts of that kind and nulls for the others."""
    is_string = pc.starts_with(tagged, '"')
    if is_string.true_count:
        strings = exact.only(tagged, is_string) if is_string.false_count else tagged
        yield pa.string(), pc.binary_replace_slice(strings, 0, 1, "")
    if not is_string.false_count:
        return
    is_integer = pc.ascii_is_decimal(pc.ascii_ltrim(tagged, "-"))
    if is_integer.true_count:
        yield pa.int64(), exact.only(tagged, is_integer) if is_integer.false_count else tagged
    if is_integer.false_count == is_string.true_count:
        return
    others = exact.only(tagged, pc.invert(pc.or_(is_string, is_integer)))
    if len(nested := others.filter(pc.match_substring_regex(others, r"^[\[{]"))):
        raise InvalidArgumentError(f"{quoted(nested[0].as_py())} stands where one value should")
    is_flag = pc.ends_with(others, "e")
    for kind, mask in ((pa.bool_(), is_flag), (pa.float64(), pc.invert(is_flag))):
        if mask.true_count:
            yield kind, exact.only(others, mask)


def _is_natural(own: pa.DataType, target: pa.DataType) -> bool:
    """Whether a value of this kind belongs in such a column, with no word from the user."""
    is_number = pa.types.is_integer(target) or pa.types.is_floating(target)
    return own == target or (is_number and own in (pa.int64(), pa.float64()))
