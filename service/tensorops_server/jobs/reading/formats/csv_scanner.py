"""Arrow's CSV reader, for any delimiter, and with the line of the first row that it cannot read."""

import codecs
import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tensorops.errors import InvalidArgumentError
from tensorops_server.jobs.reading.formats.csv_quotes import Quotes

# Unicode reserves these for a program's internal use.
_NONCHARACTERS = [chr(code).encode() for code in range(0xFDD0, 0xFDF0)]
_BYTE_ORDER_MARKS = re.compile(b"(?:%s)++" % codecs.BOM_UTF8)
_UNIT_SEPARATOR = b"\x1f"
# Arrow passes over a chunk once for each column, which takes half the time if it is in the cache.
_CHUNK_BYTES = 512 << 10
_quotes = cache(Quotes)


class Fault(Enum):
    BROKEN_QUOTE = auto()
    TOO_FEW_FIELDS = auto()
    TOO_MANY_FIELDS = auto()
    NOT_UTF8 = auto()


class Scanned(NamedTuple):
    fields: list[pa.Array]
    """Those that are wanted, of the rows before the first bad one."""
    fault: Fault | None = None
    good_lines: int = 0
    """How many lines come before the row that has the fault."""


class Scanner(NamedTuple):
    delimiter: bytes
    escape: bytes | None
    """None if a quote is a character like any other."""

    def width(self, lines: bytes) -> int:
        """How many fields the first row has, or 1 if it has a broken quote."""
        lines, delimiter, _ = self._disguised(lines)
        return next((len(fields) for _, fields in _quotes(delimiter, self.escape).rows(lines)), 1)

    def scan(self, lines: bytes, width: int, wanted: Sequence[int]) -> Scanned:
        """The text must end with a line end."""
        lines, delimiter, stand_ins = self._disguised(lines)
        good, is_all = _quotes(delimiter, self.escape).respelled(lines)
        fault = None if is_all else Fault.BROKEN_QUOTE
        # Arrow may drop the \n of a quoted \r\n that two chunks share.
        chunk_bytes = len(good) if b"\r" in good and b'"' in good else _CHUNK_BYTES
        try:
            fields = self._parsed(good, delimiter, width, wanted, chunk_bytes)
        except pa.ArrowInvalid:  # A row is bad, or only longer than a chunk.
            good, earlier = self._until_fault(good, delimiter, width, wanted)
            fields = self._parsed(good, delimiter, width, wanted, len(good))
            fault = earlier or fault
        for stand_in, real in reversed(stand_ins.items()):
            fields = [pc.replace_substring(each, stand_in, real) for each in fields]
        return Scanned(fields, fault, len(good.splitlines()) if fault else 0)

    def _disguised(self, lines: bytes) -> tuple[bytes, bytes, dict[bytes, bytes]]:
        """The text and the delimiter, with a stand-in for each thing that Arrow cannot take.

        Also gives the stand-ins that a field may have, and what they stand for.
        """
        if marks := _BYTE_ORDER_MARKS.match(lines):  # Arrow would skip one, and see a quote next.
            lines = lines[marks.end() :]
        delimiter, stand_ins = self.delimiter, dict[bytes, bytes]()
        is_long = len(delimiter) > 1
        unused = (each for each in _NONCHARACTERS if each not in lines and each not in delimiter)
        # pyarrow 20 may miss a delimiter or a quote that follows a NUL.
        for real in (b"\0", _UNIT_SEPARATOR) if is_long else (b"\0",):
            if real in lines:
                if (stand_in := next(unused, None)) is None:
                    raise InvalidArgumentError("it has Unicode's noncharacters, so it is no text")
                lines, delimiter = lines.replace(real, stand_in), delimiter.replace(real, stand_in)
                stand_ins[stand_in] = real
        if is_long:
            if b'"' in lines:
                stand_ins[_UNIT_SEPARATOR] = delimiter
            lines, delimiter = lines.replace(delimiter, _UNIT_SEPARATOR), _UNIT_SEPARATOR
        return lines, delimiter, stand_ins

    def _parsed(
        self, lines: bytes, delimiter: bytes, width: int, wanted: Sequence[int], chunk_bytes: int
    ) -> list[pa.Array]:
        if not lines:
            return [pa.nulls(0, pa.string()) for _ in wanted]
        # A thread of Arrow's may free its input last. For Python's bytes it would need the GIL,
        # which aborts a process that is exiting.
        copy = pa.allocate_buffer(len(lines))
        pa.FixedSizeBufferWriter(copy).write(lines)
        names = [*dict.fromkeys(map(str, wanted))]
        table = csv.read_csv(
            pa.BufferReader(copy),
            csv.ReadOptions(
                column_names=[*map(str, range(width))], block_size=chunk_bytes, use_threads=False
            ),
            csv.ParseOptions(
                delimiter=delimiter.decode(),
                quote_char='"' if self.escape else False,
                newlines_in_values=b'"' in lines,
                ignore_empty_lines=width > 1,
            ),
            csv.ConvertOptions(
                include_columns=names,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=not lines.isascii(),
            ),
        )
        return [table[str(at)].combine_chunks() for at in wanted]

    def _until_fault(
        self, lines: bytes, delimiter: bytes, width: int, wanted: Sequence[int]
    ) -> tuple[bytes, Fault | None]:
        """The rows before the first that Arrow refuses, and why. Lines of spaces are made empty."""
        good, fault = bytearray(), None
        as_respelled = _quotes(delimiter, b'"' if self.escape else None)
        for row, fields in as_respelled.rows(lines):
            if len(fields) < width and not row.strip(b" \t\r\n"):
                good += b"\r\n"  # A lone \n would join a \r before it.
                continue
            read = (fields[at] for at in wanted if at < len(fields))
            if not (row.isascii() or all(map(_is_utf8, read))):
                fault = Fault.NOT_UTF8
            elif len(fields) != width:
                fault = Fault.TOO_FEW_FIELDS if len(fields) < width else Fault.TOO_MANY_FIELDS
            if fault:
                break
            good += row
        return bytes(good), fault


def _is_utf8(text: bytes) -> bool:
    return text.decode(errors="ignore").encode() == text
