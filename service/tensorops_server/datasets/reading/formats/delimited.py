"""CSV and TSV. Every field is text, and an empty one is null."""

from __future__ import annotations

import io
import operator
import re
from collections.abc import Iterator, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core.conversion import exact
from tensorops.core.errors import InternalError, InvalidArgumentError, quoted
from tensorops_server.datasets.locations import Location
from tensorops_server.datasets.reading.dialect import Dialect
from tensorops_server.datasets.reading.files import Contents, Layout
from tensorops_server.datasets.reading.formats import text
from tensorops_server.datasets.reading.formats.duckdb_csv import BROKEN_QUOTE, NOTE, SKIP, Scanner
from tensorops_server.datasets.reading.formats.text import Block, Parsed, Text

# DuckDB's vectors for each field that is selected.
_FIELD_BYTES = 64 << 10
_MOST_HEADER_LINES = 100


class Csv(Text):
    _usual_delimiter = ","

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._delimiter = dialect.delimiter or self._usual_delimiter
        self._scanner = Scanner(
            self._delimiter, *(('"', dialect.escape) if dialect.quoting else ("", ""))
        )
        self._mark = "".join(each for each in self._mark if each not in self._delimiter)
        self._blank = b" \n" + b"\t" * ("\t" not in self._delimiter)
        self._named = _schema(dialect.names) if dialect.names else None
        self._headers: dict[bytes, pa.Schema] = {}

    def inspect(self, location: Location, names: Sequence[str]) -> Contents:
        start, schema = self.dialect.skip_rows + 1, self._named
        lines = (
            each
            for block in self._blocks(location, start, text.FIRST_BYTES)
            for each in enumerate(io.BytesIO(block.text), block.line)
        )
        first = next((each for each in lines if each[1].strip(self._blank)), None)
        if first is None:
            return Contents(schema or pa.schema([]), [])
        has_rows = True
        if schema is None or schema.names[0].lower().encode() in first[1].lower():
            header, last = self._header(*first, lines)
            if schema is None or _is_header(header.names, schema.names):
                schema, start = schema or header, last + 1
                has_rows = any(len(schema) == 1 or line.strip(self._blank) for _, line in lines)
        held = _FIELD_BYTES * min(len(schema), len(names))
        return Contents(schema, [1.0] * has_rows, start, held)

    def _header(
        self, number: int, line: bytes, following: Iterator[tuple[int, bytes]]
    ) -> tuple[pa.Schema, int]:
        """The fields of the row that starts with this line, and the number of its last line."""
        block, last = Block(number, line), number
        while (schema := self._headers.get(block.saved)) is None:
            # With two fields put before it, the row has a fault for each of its own.
            _, faults = self._scanner.scan(2 * self._delimiter.encode() + block.saved, 2, [0], NOTE)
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
        return self._delimiter.join([self._mark] * width)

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

    def _read(
        self, block: Block, width: int, wanted: Sequence[int]
    ) -> tuple[list[pa.Array], tuple[Block, InvalidArgumentError] | None]:
        """The wanted fields, and where a quote is not closed, if one is not. Other faults raise."""
        lines = block.text + f"{self._separator(width)}\n".encode()
        try:
            found, faults = self._scanner.scan(lines, width, wanted)
        except text.ParseError as error:
            found, faults = self._scanner.scan_past(error, lines, width, wanted)
        if not faults:
            # DuckDB has ways to stop early in silence, so the last line must be seen to arrive.
            if found[0][-1:].to_pylist() != [self._mark]:
                raise InternalError(f"the parser lost rows after line {block.line}")
            return [each[:-1] for each in found], None
        fault = next((each for each in faults if each.kind == BROKEN_QUOTE), faults[0])
        start = block.after(fault.line)
        refusal = self._refusal(start.line, start.text.partition(b"\n")[0], fault.kind, width)
        if fault.kind != BROKEN_QUOTE:
            raise refusal
        return found, (start, refusal)

    def _refusal(self, number: int, line: bytes, kind: str, width: int) -> InvalidArgumentError:
        quotes = 'with --no-quoting, a " is a character like any other'
        if self.dialect.escape == '"':
            quotes = f"if a quote is written \\\" in it, as by Spark, give --escape '\\'; {quotes}"
        count = f"fields than the {width} of {'--names' if self.dialect.names else 'the header'}"
        others = "--skip-rows leaves out a title, and --delimiter sets the separator"
        fault, advice = {
            BROKEN_QUOTE: ("has a quote that is not closed where a field ends", quotes),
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
        tags = [each for each in "uvwxyzq" if each not in self._delimiter]
        lf, crlf, cr = (f"\n{tag}{self._delimiter}" for tag in tags[:3])
        steps = [("\n", lf), (f"\r{lf}", crlf), ("\r", cr)]
        lines = lf[1:].encode() + block.saved
        for saved, tagged in steps:
            lines = lines.replace(saved.encode(), tagged.encode())
        found, _ = self._scanner.scan(lines, width + 1, [at + 1 for at in wanted], SKIP)
        for saved, tagged in reversed(steps):
            found = [pc.replace_substring(each, tagged, saved) for each in found]
        return [each[: len(fields[0])] for each in found]

    def _repeated_headers(
        self, block: Block, header: Sequence[str], position: int, field: pa.Array
    ) -> pa.Array | None:
        """Which rows are the header again, as where files were joined. `field` is one of them."""
        names = exact.texts(header)
        if header[position] and not pc.is_in(field, names).true_count:
            return None
        if _are_numbers(header):
            return None
        if len(header) == 1:
            raise InvalidArgumentError(
                f"a line is {quoted(header[0])}, which may be a value or the header again; remove "
                "it, or read it as a value with --skip-rows 1 and another name in --names"
            )
        fields, _ = self._read(block, len(header), range(len(header)))
        fields = [pc.coalesce(each, exact.texts([""])[0]) for each in fields]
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


def _schema(names: Sequence[str]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names])


def _are_numbers(names: Sequence[str]) -> bool:
    """As in pandas's header 0,1,2, which cannot be told from data."""
    return all(re.fullmatch(r"[\d.]*", name) for name in names)


def _is_header(row: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a first row is the header that `--names` gives. Several may differ in case."""
    folded = ([name.strip().casefold() for name in each] for each in (row, names))
    return not _are_numbers(names) and (row == names or (len(names) > 1 and operator.eq(*folded)))
