"""DuckDB's CSV reader, held to the plain rules of quoting."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.data.strings import validity
from tensorops.errors import InvalidArgumentError
from tensorops.wire.codecs.arrow import elements
from tensorops_server.jobs.reading.formats import text
from tensorops_server.jobs.reading.formats.text import literal

RAISE, SKIP, NOTE = "ignore_errors = false", "ignore_errors = true", "store_rejects = true"
"""What to do about a bad row."""
BROKEN_QUOTE = "UNQUOTED VALUE"

_CONTROLS = [bytes([code]) for code in range(1, 32) if chr(code) not in "\t\n\r"]
_FIRST_FAULTS = """
    SELECT line_byte_position, error_type::VARCHAR, coalesce(column_idx, 1) FROM reject_errors
    WHERE trim(csv_line, ' \t\n') != '' OR error_type != 'MISSING COLUMNS'
    QUALIFY line = min(line) OVER ()
"""


class Fault(NamedTuple):
    line: int
    """Where its row starts, from 0."""
    kind: str
    field: int


class Scanner(NamedTuple):
    delimiter: str
    quote: str
    escape: str

    def scan(
        self, lines: bytes, width: int, wanted: Sequence[int], on_fault: str = RAISE
    ) -> tuple[list[pa.Array], list[Fault]]:
        """The wanted fields of the good rows, and any noted faults of the first bad one."""
        lines, delimiter, stand_ins = self._disguised(lines, width)
        fields = ", ".join(f"c{at}" for at in wanted)
        declared = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width))
        with text.querying(lines) as (connection, path):
            # DuckDB lets a line have any number of nulls too many, so no field is null to it.
            query = f"""
                SELECT {fields} FROM read_csv(
                    '{path}', columns = {{{declared}}}, auto_detect = false, header = false,
                    delim = {literal(delimiter)}, quote = '{self.quote}',
                    escape = {literal(self.escape)}, new_line = '\\n', nullstr = '\n',
                    allow_quoted_nulls = false, strict_mode = true, {on_fault},
                    max_line_size = {len(lines) + 16}, buffer_size = {len(lines) + 32}
                )
            """
            found = text.selected(connection, query)
            noted = connection.sql(_FIRST_FAULTS).fetchall() if on_fault == NOTE else []
        for stand_in, real in stand_ins.items():
            found = [pc.replace_substring(each, stand_in.decode(), real) for each in found]
        # A position counts from 1, and may be that of empty lines before the row.
        line = (
            text.count_lines(lines) - text.count_lines(lines[noted[0][0] - 1 :].lstrip(b"\n"))
            if noted
            else 0
        )
        return list(map(_null_if_empty, found)), [Fault(line, *each[1:]) for each in noted]

    def _disguised(self, lines: bytes, width: int) -> tuple[bytes, str, dict[bytes, str]]:
        """The text and the delimiter, with a control character for each thing that DuckDB bends.

        Also gives what those characters stand for.
        """
        stand_ins: dict[bytes, str] = {}

        def stand_in(real: str) -> bytes:
            taken = {*stand_ins, self.delimiter.encode()}
            for each in _CONTROLS:
                if each not in taken and each not in lines:
                    stand_ins[each] = real
                    return each
            raise InvalidArgumentError("it has nearly every control character, so it is no text")

        delimiter = self.delimiter
        if self.quote and b'"' in lines:
            if len(delimiter.encode()) > 1:  # It lets the first byte of one close a quote.
                delimiter = stand_in(delimiter).decode()
                lines = lines.replace(self.delimiter.encode(), delimiter.encode())
            if delimiter != " " and b" " in lines and b' "' in lines:  # It would open a quote.
                lines = lines.replace(b' "', stand_in(" ") + b'"')
            if self.escape != '"' and (escape := self.escape.encode()) in lines:
                plain, pattern = stand_in(self.escape), re.escape(escape)  # It drops a lone one.
                pairs = rb'%s(%s|")?' % (pattern, pattern)
                lines = re.sub(pairs, lambda found: found[0] if found[1] else plain, lines)
        if width == 1 and (b"\n\n" in lines or lines.startswith(b"\n")):  # It skips such a row.
            lines = re.sub(rb"(?m)^(?=\n)", stand_in(""), lines)
        return lines, delimiter, stand_ins

    def scan_past(
        self, error: text.ParseError, lines: bytes, width: int, wanted: Sequence[int]
    ) -> tuple[list[pa.Array], list[Fault]]:
        """Again, to find where the fault is, and whether it is only a line of spaces.

        Noting faults is slow, so no more lines are taken than it needs to settle that.
        """
        row = re.search(r"Line: (\d+)", error.report)
        more = len(lines) if "unterminated quote" in error.report or not row else 64
        while True:
            *head, rest = lines.split(b"\n", more + int(row[1] if row else 0))
            found, faults = self.scan(b"\n".join([*head, b""]), width, wanted, NOTE)
            if not rest or (faults and BROKEN_QUOTE not in {each.kind for each in faults}):
                return found, faults
            more *= 4


def _null_if_empty(fields: pa.Array) -> pa.Array:
    offsets = elements.view(fields, "int32", more=1)
    if not (is_empty := offsets[1:] == offsets[:-1]).any():
        return fields
    buffers = [validity(is_empty), pa.py_buffer(offsets), fields.buffers()[2]]
    return pa.Array.from_buffers(fields.type, len(fields), buffers)
