"""The rules of quoting, as regular expressions.

Arrow's reader takes any quote as best it can, so a broken one would join rows in silence. It is
given only rows that these rules accept, spelled as in RFC 4180.
"""

import re
from collections.abc import Iterator

from tensorops_server.jobs.reading.formats import text


class Quotes:
    def __init__(self, delimiter: bytes, escape: bytes | None) -> None:
        """The delimiter is one byte. With no `escape`, a quote is a character like any other."""
        self._escape = escape
        between, before = (rb"\x%02x" % ord(each) for each in (delimiter, escape or b'"'))
        end = rb"[%s\r\n]" % between
        bare = rb'[^"%s\r\n][^%s\r\n]*+|' % (between, between)
        if escape == b'"':
            inside = plain_inside = rb'[^"]*+(?:""[^"]*+)*+'
        else:
            plain_inside = rb'[^"%s]*+' % before
            inside = rb'%s(?:%s["%s]?+%s)*+' % (plain_inside, before, before, plain_inside)
        spaces = b"" if delimiter == b" " else b" *+"
        field = rb'"%s"%s|%s' % (inside, spaces, bare) if escape else rb"[^%s\r\n]*+" % between
        plain_fields = rb'(?:(?:"%s"|%s)%s)*+' % (plain_inside, bare, end)
        row = rb"(?:%s)(?:%s(?:%s))*+(?:\r\n?+|\n)" % (field, between, field)
        # RE2 has no possessive quantifiers, and needs none, since it never backtracks.
        self._all_plain = b"^%s$" % plain_fields.replace(b"*+", b"*")
        self._row, self._rows = re.compile(row), re.compile(rb"(?:%s)*+" % row)
        self._field = re.compile(rb"(%s)(?:\r\n|%s)" % (field, end))
        self._to_respell = re.compile(rb'(%s)(?:"(%s)"%s|\Z)' % (plain_fields, inside, spaces))

    def respelled(self, lines: bytes) -> tuple[bytes, bool]:
        """The rows before the first broken quote as RFC 4180 has them, and whether that is all."""
        if self._escape is None or b'"' not in lines or text.has_match(lines, self._all_plain):
            return lines, True
        good = self._rows.match(lines)
        assert good
        return self._to_respell.sub(self._respell, good[0]), good.end() == len(lines)

    def rows(self, lines: bytes) -> Iterator[tuple[bytes, list[bytes]]]:
        """Each row before the first broken quote, and its fields as they are written."""
        start = 0
        while row := self._row.match(lines, start):
            yield row[0], self._field.findall(row[0])
            start = row.end()

    def _respell(self, found: re.Match[bytes]) -> bytes:
        plain_fields, inside = found.groups()
        if inside is None:
            return plain_fields
        if (escape := self._escape) and escape != b'"':
            parts = inside.split(2 * escape)
            inside = escape.join([each.replace(escape + b'"', b'""') for each in parts])
        return b'%s"%s"' % (plain_fields, inside)
