"""CSV and TSV. Every field is text, and an empty one is null."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core.codecs.arrow import elements
from tensorops.core.errors import InternalError, InvalidArgumentError, quoted
from tensorops.core.strings import validity
from tensorops_server.datasets.locations import Location
from tensorops_server.datasets.reading import conversion
from tensorops_server.datasets.reading.dialect import Dialect
from tensorops_server.datasets.reading.files import Contents, Layout
from tensorops_server.datasets.reading.formats import text
from tensorops_server.datasets.reading.formats.text import Block, Parsed, Text, literal

# DuckDB's vectors: those of each field of a line, and again of each that is selected.
_FIELD_BYTES = 64 << 10
_MOST_HEADER_LINES = 100
_RAISE, _SKIP, _NOTE = "ignore_errors = false", "ignore_errors = true", "store_rejects = true"
_BROKEN_QUOTE = "UNQUOTED VALUE"
_FIRST_FAULTS = """
    SELECT line_byte_position, error_type::VARCHAR, coalesce(column_idx, 1) FROM reject_errors
    WHERE trim(csv_line, ' \t\n') != '' OR error_type != 'MISSING COLUMNS'
    QUALIFY line = min(line) OVER ()
"""


class _Fault(NamedTuple):
    position: int
    """Of its row, or of empty lines before that, in bytes from 1."""
    kind: str
    field: int


class Csv(Text):
    _usual_delimiter = ","

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._delimiter = dialect.delimiter or self._usual_delimiter
        self._named = _schema(dialect.names) if dialect.names else None
        self._headers: dict[bytes, pa.Schema] = {}

    def inspect(self, location: Location, names: Sequence[str]) -> Contents:
        start, schema = self.dialect.skip_rows + 1, self._named
        lines = (
            each
            for block in self._blocks(location, start, text.FIRST_BYTES)
            for each in enumerate(io.BytesIO(block.text), block.line)
        )
        first = next((each for each in lines if each[1].strip()), None)
        if first is None:
            return Contents(schema or pa.schema([]), [])
        has_rows = True
        if schema is None or schema.names[0].lower().encode() in first[1].lower():
            header, last = self._header(*first, lines)
            if schema is None or _folded(header.names) == _folded(schema.names):
                schema, start = schema or header, last + 1
                has_rows = any(len(schema) == 1 or line.strip(b" \n") for _, line in lines)
        held = _FIELD_BYTES * min(len(schema), len(names))
        return Contents(schema, [1.0] * has_rows, start, held)

    def _header(
        self, number: int, line: bytes, following: Iterator[tuple[int, bytes]]
    ) -> tuple[pa.Schema, int]:
        """The fields of the row that starts with this line, and the number of its last line."""
        block, last = Block(number, line), number
        while (schema := self._headers.get(block.saved)) is None:
            # With two fields put before it, the row has a fault for each of its own.
            _, faults = self._scan(2 * self._delimiter.encode() + block.saved, 2, [0], _NOTE)
            width = max([3, *(each.field for each in faults)]) - 2
            fields, unfinished = self._read(block, width, range(width))
            if not unfinished:
                self._headers[block.saved] = _schema([each[0].as_py() or "" for each in fields])
                continue
            last, more = next(following, (0, b""))
            if not more or last > number + _MOST_HEADER_LINES:
                raise unfinished[1]
            block = Block(number, block.saved + more)
        return schema, last

    def _separator(self, width: int) -> str:
        return self._delimiter.join([text.SEPARATOR] * width)

    def _parse(self, block: Block, layout: Layout, schema: pa.Schema) -> Parsed:
        header, width = layout.header, len(layout.header)
        positions = {name: at for at, name in enumerate(header)}
        wanted = [positions[name] for name in layout.found] or [0]
        fields, unfinished = self._read(block, width, wanted)
        if b"\r" in block.saved and b'"' in block.saved and self.dialect.quoting:
            fields = self._with_saved_line_ends(block, width, wanted, fields)
        if (is_header := self._repeated_headers(block, header, wanted[0], fields[0])) is not None:
            fields = [each.filter(pc.invert(is_header)) for each in fields]
        return Parsed(fields[0], dict(zip(layout.found, fields, strict=False)), unfinished)

    def _scan(
        self, lines: bytes, width: int, wanted: Sequence[int], on_fault: str = _RAISE
    ) -> tuple[list[pa.Array], list[_Fault]]:
        """The wanted fields of the good rows, and any noted faults of the first bad one."""
        quote, escape = ('"', self.dialect.escape) if self.dialect.quoting else ("", "")
        fields = ", ".join(f"c{at}" for at in wanted)
        declared = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width))
        # DuckDB lets a line have any number of nulls too many, so it is told of none. But in a
        # file of one column, that is what makes it take an empty line for a row.
        nulls = "" if width == 1 else "\n"
        with text.querying(lines) as (connection, path):
            query = f"""
                SELECT {fields} FROM read_csv(
                    '{path}', columns = {{{declared}}}, auto_detect = false, header = false,
                    delim = {literal(self._delimiter)}, quote = '{quote}',
                    escape = {literal(escape)}, new_line = '\\n', nullstr = '{nulls}',
                    allow_quoted_nulls = false, strict_mode = true, {on_fault},
                    max_line_size = {len(lines) + 16}, buffer_size = {len(lines) + 32}
                )
            """
            found = text.selected(connection, query)
            faults = connection.sql(_FIRST_FAULTS).fetchall() if on_fault == _NOTE else []
        return list(map(_null_if_empty, found)), [_Fault(*each) for each in faults]

    def _read(
        self, block: Block, width: int, wanted: Sequence[int]
    ) -> tuple[list[pa.Array], tuple[Block, InvalidArgumentError] | None]:
        """The wanted fields, and where a quote is not closed, if one is not. Other faults raise."""
        lines = block.text + f"{self._separator(width)}\n".encode()
        try:
            found, faults = self._scan(lines, width, wanted)
        except text.ParseError as error:
            found, faults = self._scan_past(error, lines, width, wanted)
        if not faults:
            # DuckDB has ways to stop early in silence, so the last line must be seen to arrive.
            if found[0][-1:].to_pylist() != [text.SEPARATOR]:
                raise InternalError(f"the parser lost rows after line {block.line}")
            return [each[:-1] for each in found], None
        fault = next((each for each in faults if each.kind == _BROKEN_QUOTE), faults[0])
        rest = lines[fault.position - 1 :].lstrip(b"\n")
        start = block.after(text.count_lines(lines[: len(lines) - len(rest)]))
        refusal = self._refusal(start.line, rest.partition(b"\n")[0], fault.kind, width)
        if fault.kind != _BROKEN_QUOTE:
            raise refusal
        return found, (start, refusal)

    def _scan_past(
        self, error: text.ParseError, lines: bytes, width: int, wanted: Sequence[int]
    ) -> tuple[list[pa.Array], list[_Fault]]:
        """Again, to find where the fault is, and whether it is only a line of spaces.

        Noting faults is slow, so no more lines are taken than it needs to settle that.
        """
        row = re.search(r"Line: (\d+)", error.report)
        more = len(lines) if "unterminated quote" in error.report or not row else 64
        while True:
            *head, rest = lines.split(b"\n", more + int(row[1] if row else 0))
            found, faults = self._scan(b"\n".join([*head, b""]), width, wanted, _NOTE)
            if not rest or (faults and _BROKEN_QUOTE not in {each.kind for each in faults}):
                return found, faults
            more *= 4

    def _refusal(self, number: int, line: bytes, kind: str, width: int) -> InvalidArgumentError:
        quotes = 'with --no-quoting, a " is a character like any other'
        if self.dialect.escape == '"':
            quotes = f"if a quote is written \\\" in it, as by Spark, give --escape '\\'; {quotes}"
        count = f"fields than the {width} of {'--names' if self.dialect.names else 'the header'}"
        others = "--skip-rows leaves out a title, and --delimiter sets the separator"
        fault, advice = {
            _BROKEN_QUOTE: ("has a quote that is not closed where a field ends", quotes),
            "MISSING COLUMNS": (f"has fewer {count}", others),
            "TOO MANY COLUMNS": (f"has more {count}", quotes if b'\\"' in line else others),
            "INVALID ENCODING": ("is not UTF-8", "give --encoding"),
        }.get(kind, ("cannot be read", kind.lower()))
        shown = quoted(line[:200].decode(errors="replace"))
        return InvalidArgumentError(f"line {number} {fault}: {shown}; {advice}")

    def _with_saved_line_ends(
        self, block: Block, width: int, wanted: Sequence[int], fields: list[pa.Array]
    ) -> list[pa.Array]:
        """A line end inside quotes is data, but DuckDB was given only one kind.

        So each line gets a first field more, which tells how the line before it ended.
        """
        if not any(pc.match_substring(each, "\n").true_count for each in fields):
            return fields
        lf, crlf, cr = (f"\n{tag}{self._delimiter}" for tag in "lwc")
        steps = [("\n", lf), (f"\r{lf}", crlf), ("\r", cr)]
        lines = lf[1:].encode() + block.saved
        for saved, tagged in steps:
            lines = lines.replace(saved.encode(), tagged.encode())
        found, _ = self._scan(lines, width + 1, [at + 1 for at in wanted], _SKIP)
        for saved, tagged in reversed(steps):
            found = [pc.replace_substring(each, tagged, saved) for each in found]
        return [each[: len(fields[0])] for each in found]

    def _repeated_headers(
        self, block: Block, header: Sequence[str], position: int, field: pa.Array
    ) -> pa.Array | None:
        """Which rows are the header again, as where files were joined. `field` is one of them."""
        names = conversion.texts(header)
        if header[position] and not pc.is_in(field, names).true_count:
            return None
        if all(re.fullmatch(r"[\d.]*", name) for name in header):  # Such as pandas's 0,1,2.
            return None
        if len(header) == 1:
            raise InvalidArgumentError(
                f"a line is {quoted(header[0])}, which may be a value or the header again; remove "
                "it, or read it as a value with --skip-rows 1 and another name in --names"
            )
        fields, _ = self._read(block, len(header), range(len(header)))
        fields = [pc.coalesce(each, conversion.texts([""])[0]) for each in fields]
        only_names = reduce(pc.and_, (pc.is_in(each, names) for each in fields))
        for row in set(zip(*(each.filter(only_names).to_pylist() for each in fields), strict=True)):
            if row != header and sorted(row) == sorted(header):
                raise InvalidArgumentError(
                    f"a line has the header's names in another order, {quoted(row)}; "
                    "keep files with different headers apart"
                )
        return reduce(pc.and_, map(pc.equal, fields, names))


class Tsv(Csv):
    _usual_delimiter = "\t"


def _null_if_empty(fields: pa.Array) -> pa.Array:
    offsets = elements.view(fields, "int32", more=1)
    if not (is_empty := offsets[1:] == offsets[:-1]).any():
        return fields
    buffers = [validity(is_empty), pa.py_buffer(offsets), fields.buffers()[2]]
    return pa.Array.from_buffers(fields.type, len(fields), buffers)


def _schema(names: Sequence[str]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names])


def _folded(names: Sequence[str]) -> list[str]:
    return [name.strip().casefold() for name in names]
