"""Finding the header of a CSV, and its delimiter, by the columns that are asked for.

The shapes of rows alone do not tell. By them, `sep=;` or a title that a spreadsheet has padded with
commas would pass for the header, and decimal commas for the delimiter.
"""

import csv
from collections.abc import Sequence
from functools import cache
from itertools import product

from tensorops_server.jobs.reading.columns import folded

DELIMITERS = (",", ";", "\t", "|")
_EMPTY_ROW = "".join([*DELIMITERS, " \n"]).encode()
_LONGEST_FIELD = 100_000  # Python's reader refuses one of 128 KiB.


class HeaderSearch:
    def __init__(self, delimiters: Sequence[str], past_titles: bool, names: Sequence[str]) -> None:
        """The first delimiter is the usual one. `past_titles` allows text above the header."""
        self._names = {folded(name) for name in names}
        self._exact_names = set(names)
        self._delimiters, self._past_titles = delimiters, past_titles
        self._first_line = cache(self._best_reading)  # Thousands of files share one.

    def find(self, lines: Sequence[bytes]) -> tuple[int, str]:
        """The position of the first line that shows the most columns, and its delimiter."""
        most, delimiter = self._first_line(lines[0])
        found = 0, delimiter
        missing = self._names - most
        for at, line in enumerate(lines if missing else ()):
            text = line.decode(errors="replace").casefold()
            if at and any(name in text for name in missing):
                shown, delimiter = self._best_reading(line)
                if len(shown) > len(most) and self._starts_table(line, delimiter, lines[:at]):
                    most, found = shown, (at, delimiter)
            if not self._past_titles and line.strip(_EMPTY_ROW):
                break
        return found

    def _best_reading(self, line: bytes) -> tuple[set[str], str]:
        readings = ((self._shown(_fields(line, each)), each) for each in self._delimiters)
        return max(readings, key=lambda reading: len(reading[0]))

    def _shown(self, fields: Sequence[str]) -> set[str]:
        if len(fields) == 1 and fields[0] not in self._exact_names:  # A title such as "Price".
            return set()
        return self._names.intersection(map(folded, fields))

    def _starts_table(self, line: bytes, delimiter: str, above: Sequence[bytes]) -> bool:
        """A line is no header if one above it could be, since a value may equal a column's name."""
        for earlier, each in product(above, self._delimiters):
            fields, earlier_fields = _fields(line, each), _fields(earlier, each)
            is_as_full = _filled(earlier_fields) >= _filled(fields) > 0
            if is_as_full and len(earlier_fields) == len(fields):
                return False
        return len(_fields(line, delimiter)) > 1


def _fields(line: bytes, delimiter: str) -> list[str]:
    text = line[:_LONGEST_FIELD].decode(errors="replace").replace(delimiter, "\x1f")
    return next(csv.reader([text], delimiter="\x1f", skipinitialspace=True))


def _filled(fields: Sequence[str]) -> int:
    """The first field does not count, since pandas leaves its index without a name."""
    return sum(map(bool, fields[1:]))
