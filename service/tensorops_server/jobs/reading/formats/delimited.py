"""CSV and TSV. Every field is text, and an empty one is null."""

from __future__ import annotations

import io
from collections.abc import Sequence
from functools import cache, partial
from itertools import chain, dropwhile, islice

import pyarrow as pa

from tensorops.errors import InvalidArgumentError, quoted
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading.columns import folded
from tensorops_server.jobs.reading.dialect import Dialect
from tensorops_server.jobs.reading.files import Contents, Delimiter, Layout
from tensorops_server.jobs.reading.formats import csv_numbers, text
from tensorops_server.jobs.reading.formats.csv_fields import Splitter, are_numbers, schema_of
from tensorops_server.jobs.reading.formats.csv_headers import DELIMITERS, HeaderSearch
from tensorops_server.jobs.reading.formats.text import Block, Parsed, Text

# The lines in which the header is sought, and which show whether spaces follow the delimiter.
_TOP_LINES = 100


class Csv(Text):
    _usual_delimiter = ","

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._delimiter = dialect.delimiter or self._usual_delimiter
        self._mark = "".join(each for each in self._mark if each not in self._delimiter)
        self._blank = b" \n" + b"\t" * ("\t" not in self._delimiter)
        self._named = schema_of(dialect.names) if dialect.names else None
        self._splitter = cache(partial(Splitter, dialect, self._mark))
        delimiters = [self._delimiter, *(() if dialect.delimiter else DELIMITERS)]
        self._search = cache(partial(HeaderSearch, delimiters, not dialect.skip_rows))

    def inspect(self, location: Location, names: Sequence[str]) -> Contents:
        start, schema = self.dialect.skip_rows + 1, self._named
        blocks = self._blocks(location, start, text.FIRST_BYTES)
        lines = chain.from_iterable(enumerate(io.BytesIO(each.text), each.line) for each in blocks)
        from_first = dropwhile(lambda each: not each[1].strip(self._blank), lines)
        if not (top := list(islice(from_first, _TOP_LINES))):
            return Contents(schema or pa.schema([]), [])
        texts = [line for _, line in top]
        at, found = (0, self._delimiter) if schema else self._search(tuple(names)).find(texts)
        first, following, has_rows = top[at], chain(top[at + 1 :], lines), True
        may_be_header = schema is None or schema.names[0].lower().encode() in first[1].lower()
        # A header is often typed by hand, so it need not be padded as its rows are.
        delimiter = self._with_padding(found, texts[at + may_be_header :] or texts[at:])
        if may_be_header:
            header, last = self._splitter(delimiter).header(*first, following)
            if schema is None or _is_header(header.names, schema.names):
                schema, start = schema or header, last + 1
                has_rows = any(len(schema) == 1 or line.strip(self._blank) for _, line in following)
        assert schema is not None
        return Contents(schema, [1.0] * has_rows, start, delimiter=delimiter)

    def _with_padding(self, delimiter: str, rows: Sequence[bytes]) -> Delimiter:
        blanks = self._splitter(Delimiter(delimiter)).blanks
        return Delimiter(delimiter, not self.dialect.verbatim and blanks.is_padded(b"".join(rows)))

    def _separator(self, layout: Layout) -> str:
        return self._splitter(layout.delimiter).marked_line(len(layout.header))

    def _parse(self, block: Block, layout: Layout, schema: pa.Schema) -> Parsed:
        in_header = {name: at for at, name in enumerate(layout.header)}
        positions = {name: in_header[place.path[0]] for name, place in layout.found.items()}
        parsed = self._splitter(layout.delimiter).rows(block, layout.header, positions)
        for name in filter(self.dialect.converters.get, positions):
            try:
                parsed.columns[name] = csv_numbers.respelled(
                    parsed.columns[name],
                    self.dialect.converters[name],
                    self.dialect.decimal,
                    layout.delimiter.text,
                )
            except InvalidArgumentError as error:
                raise error.within(f"column {quoted(name)}") from None
        return parsed


class Tsv(Csv):
    _usual_delimiter = "\t"


def _is_header(row: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a first row is the header that `--names` gives. Several may differ in case."""
    is_alike = list(map(folded, row)) == list(map(folded, names))
    return not are_numbers(names) and (row == names or (len(names) > 1 and is_alike))
