"""What a CSV's writer adds that is no data: spaces after delimiters, and rows of only those.

Both are taken out of the text, since after parsing nothing tells what stood in quotes.
"""

import re

from tensorops_server.jobs.reading.formats import text
from tensorops_server.jobs.reading.formats.csv_scanner import Scanner

_LINE_START, _LINE_END = rb"(?<![^\r\n])", rb"(?![^\r\n])"


class Blanks:
    def __init__(self, scanner: Scanner) -> None:
        self._delimiter = scanner.delimiter
        delimiter, escape = re.escape(self._delimiter), re.escape(scanner.escape or b"")
        # A quote that is not closed runs to the end, since the next block may close it.
        quoted = rb'"(?:%s["%s]|[^"])*+"?' % (escape, escape) if escape else rb"(?!)"
        field_start = rb"(?:%s|%s)" % (_LINE_START, delimiter)
        empty_row = rb" *+(?:%s *+)++%s" % (delimiter, _LINE_END)
        self._spaces = re.compile(rb"(%s) *+(%s)?" % (field_start, quoted))
        self._unpadded = re.compile(rb"%s(?! |\n|%s)" % (delimiter, delimiter))
        self._quoted = re.compile(rb"(%s *+)%s" % (field_start, quoted))
        self._first_empty_row = re.compile(empty_row)
        in_hex = b"".join(rb"\x%02x" % code for code in self._delimiter)
        self._later_empty_row = rb" *(?:%s *)+[\r\n]" % in_hex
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
        """Following the quotes is slow, and most files have no line that even looks like one."""
        # A pattern that starts with one fixed byte lets the search jump from line to line.
        later = (end + self._later_empty_row for end in (b"\n", b"\r") if end in lines)
        return bool(self._first_empty_row.match(lines)) or any(
            text.has_match(lines, each) for each in later
        )
