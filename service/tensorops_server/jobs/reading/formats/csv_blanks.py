"""What a CSV's writer adds that is no data: spaces after delimiters, and rows of only those.

Both are taken out of the text, since after parsing nothing tells what stood in quotes.
"""

import re

import numpy as np

from tensorops_server.jobs.reading.formats.duckdb_csv import Scanner

_LINE_START, _LINE_END = rb"(?<![^\r\n])", rb"(?![^\r\n])"


class Blanks:
    def __init__(self, scanner: Scanner) -> None:
        self._delimiter = scanner.delimiter.encode()
        delimiter, escape = re.escape(self._delimiter), re.escape(scanner.escape.encode())
        # A quote that is not closed runs to the end, since the next block may close it.
        quoted = rb'"(?:%s["%s]|[^"])*+"?' % (escape, escape) if scanner.quote else rb"(?!)"
        field_start = rb"(?:%s|%s)" % (_LINE_START, delimiter)
        empty_row = rb" *+(?:%s *+)++%s" % (delimiter, _LINE_END)
        self._spaces = re.compile(rb"(%s) *+(%s)?" % (field_start, quoted))
        self._unpadded = re.compile(rb"%s(?! |\n|%s)" % (delimiter, delimiter))
        self._quoted = re.compile(rb"(%s *+)%s" % (field_start, quoted))
        self._later_empty_row = re.compile(rb"\n" + empty_row)
        self._empty_rows = re.compile(
            rb"(%s%s)|%s%s" % (field_start, quoted, _LINE_START, empty_row)
        )

    def is_padded(self, lines: bytes) -> bool:
        """Whether these lines have a space after every delimiter that a value follows."""
        padded = self._delimiter + b" "
        if padded not in lines or b" " in self._delimiter:
            return False
        unquoted = self._quoted.sub(rb"\1x", lines)
        has_padded_value = re.search(re.escape(padded) + rb" *[^ \n]", unquoted)
        return bool(has_padded_value) and not self._unpadded.search(unquoted)

    def without_padding(self, lines: bytes) -> bytes:
        return self._spaces.sub(rb"\1\2", lines)

    def without_empty_rows(self, lines: bytes) -> tuple[bytes, int]:
        """With empty lines in their place, so that the others keep their numbers. And how many."""
        if not self._may_have_empty_rows(lines):
            return lines, 0
        count = self._empty_rows.findall(lines).count(b"")
        return self._empty_rows.sub(rb"\1", lines), count

    def _may_have_empty_rows(self, lines: bytes) -> bool:
        """Following the quotes is slow, and most files have no line that even starts like one."""
        codes = np.frombuffer(lines, np.uint8)
        ends = [end for end in b"\n\r" if end in lines]
        starts = lines[:1] + b"".join(codes[1:][codes[:-1] == end].tobytes() for end in ends)
        if self._delimiter[0] not in starts and b" " not in starts:
            return False
        return bool(self._later_empty_row.search(b"\n" + lines.replace(b"\r", b"\n")))
