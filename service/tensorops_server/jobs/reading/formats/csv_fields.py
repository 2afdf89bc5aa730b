"""Splitting the lines of a CSV or TSV into fields, once its delimiter is known."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features.conversion import arrays
from tensorops_server.jobs.reading.dialect import Dialect
from tensorops_server.jobs.reading.files import Delimiter
from tensorops_server.jobs.reading.formats.csv_blanks import Blanks
from tensorops_server.jobs.reading.formats.csv_scanner import Fault, Scanner
from tensorops_server.jobs.reading.formats.text import Block, Parsed

_MOST_HEADER_LINES = 100
_EMPTY_ROWS = "rows of only separators, which were skipped (--verbatim reads them as nulls)"
_REPEATED_HEADERS = "rows that equal the header, which were skipped"


class Splitter:
    def __init__(self, dialect: Dialect, mark: str, delimiter: Delimiter) -> None:
        self._dialect, (self._delimiter, self._is_padded) = dialect, delimiter
        escape = dialect.escape.encode() if dialect.quoting else None
        self._scanner = Scanner(self._delimiter.encode(), escape)
        self.blanks = Blanks(self._scanner)
        self._mark = mark
        self._headers: dict[bytes, pa.Schema] = {}

    def header(
        self, number: int, line: bytes, following: Iterator[tuple[int, bytes]]
    ) -> tuple[pa.Schema, int]:
        """The fields of the row that starts with this line, and the number of its last line."""
        block, last = Block(number, line), number
        while (schema := self._headers.get(block.saved)) is None:
            row = self._unpadded(block)
            width = self._scanner.width(row.saved)
            fields, unfinished = self._read(row, width, range(width))
            if not unfinished:
                self._headers[block.saved] = schema_of([each[0].as_py() or "" for each in fields])
                continue
            last, more = next(following, (0, b""))
            if not more or last > number + _MOST_HEADER_LINES:
                raise unfinished[1]
            block = Block(number, block.saved + more)
        return schema, last

    def marked_line(self, width: int) -> str:
        return self._delimiter.join([self._mark] * width)

    def rows(self, block: Block, header: Sequence[str], positions: Mapping[str, int]) -> Parsed:
        """The columns at these positions, without the rows that are no data."""
        width, wanted, skipped = len(header), [*positions.values()] or [0], {}
        block = self._unpadded(block)
        if width > 1 and not self._dialect.verbatim:
            saved, skipped[_EMPTY_ROWS] = self.blanks.without_empty_rows(block.saved)
            block = block._replace(saved=saved)
        fields, unfinished = self._read(block, width, wanted)
        if (is_header := self._repeated_headers(block, header, wanted[0], fields[0])) is not None:
            fields = [each.filter(pc.invert(is_header)) for each in fields]
            skipped[_REPEATED_HEADERS] = is_header.true_count
        return Parsed(fields[0], dict(zip(positions, fields, strict=False)), unfinished, skipped)

    def _unpadded(self, block: Block) -> Block:
        if not self._is_padded:
            return block
        return block._replace(saved=self.blanks.without_padding(block.saved))

    def _read(
        self, block: Block, width: int, wanted: Sequence[int]
    ) -> tuple[list[pa.Array], tuple[Block, InvalidArgumentError] | None]:
        """The wanted fields, and where a quote is not closed, if one is not. Other faults raise."""
        fields, fault, good_lines = self._scanner.scan(block.saved, width, wanted)
        if fault is None:
            return fields, None
        start = block.after(good_lines)
        refusal = self._refusal(start.line, start.text.partition(b"\n")[0], fault, width)
        if fault != Fault.BROKEN_QUOTE:
            raise refusal
        return fields, (start, refusal)

    def _refusal(self, number: int, line: bytes, kind: Fault, width: int) -> InvalidArgumentError:
        quotes = 'with --no-quoting, a " is a character like any other'
        if self._dialect.escape == '"':
            quotes = f"if a quote is written \\\" in it, as by Spark, give --escape '\\'; {quotes}"
        count = f"fields than the {width} of {'--names' if self._dialect.names else 'the header'}"
        others = "--skip-rows leaves out a title, and --delimiter sets the separator"
        fault, advice = {
            Fault.BROKEN_QUOTE: ("has a quote that is not closed where a field ends", quotes),
            Fault.TOO_FEW_FIELDS: (f"has fewer {count}", f"{others}; a footer must be removed"),
            Fault.TOO_MANY_FIELDS: (f"has more {count}", quotes if b'\\"' in line else others),
            Fault.NOT_UTF8: ("is not UTF-8", "give --encoding"),
        }[kind]
        shown = quoted(line[:200].decode(errors="replace"))
        return InvalidArgumentError(f"line {number} {fault}: {shown}; {advice}")

    def _repeated_headers(
        self, block: Block, header: Sequence[str], position: int, field: pa.Array
    ) -> pa.Array | None:
        """Which rows are the header again, as where files were joined. `field` is one of them."""
        names = arrays.texts(header)
        if header[position] and not pc.is_in(field, names).true_count:
            return None
        if are_numbers(header):
            return None
        if len(header) == 1:
            raise InvalidArgumentError(
                f"a line is {quoted(header[0])}, which may be a value or the header again; remove "
                "it, or read it as a value with --skip-rows 1 and another name in --names"
            )
        fields, _ = self._read(block, len(header), range(len(header)))
        fields = [pc.coalesce(each, arrays.texts([""])[0]) for each in fields]
        only_names = reduce(pc.and_, (pc.is_in(each, names) for each in fields))
        for row in set(zip(*(each.filter(only_names).to_pylist() for each in fields), strict=True)):
            if row != header and sorted(row) == sorted(header):
                raise InvalidArgumentError(
                    f"a line has the header's names in another order, {quoted(row)}; "
                    "keep files with different headers apart"
                )
        return reduce(pc.and_, map(pc.equal, fields, names))


def schema_of(names: Sequence[str]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names])


def are_numbers(names: Sequence[str]) -> bool:
    """As in pandas's header 0,1,2, which cannot be told from data."""
    return all(re.fullmatch(r"[\d.]*", name) for name in names)
