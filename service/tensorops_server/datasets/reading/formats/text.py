"""CSV, TSV and JSON Lines."""

from __future__ import annotations

import codecs
import io
import json
from collections.abc import Sequence
from itertools import islice
from pathlib import PurePosixPath

import pyarrow as pa
from pyarrow import csv
from pyarrow import json as arrow_json

from tensorops.core.errors import InvalidArgumentError, quoted
from tensorops_server.datasets.reading import columns
from tensorops_server.datasets.reading.formats.base import Batches, Contents, Format, Wanted

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
ONE_KIND = "in one file, a key must be all numbers or all strings"
_SAMPLED_LINES = 10_000
_LONGEST_LINE = 8 << 20
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class _Text(Format):
    def _decoded(self, raw: pa.NativeFile) -> pa.NativeFile:
        """It closes `raw` when it is dropped."""
        compression = COMPRESSIONS.get(PurePosixPath(self.location.path).suffix.lower())
        stream = pa.input_stream(raw, compression)
        return pa.transcoding_input_stream(stream, self.dialect.encoding, "utf-8")

    @staticmethod
    def _block_bytes(batch_bytes: int) -> int:
        """pyarrow reads 32 blocks ahead, and a line must fit in one."""
        return min(batch_bytes // 4, _LONGEST_LINE)


class Csv(_Text):
    _delimiter = ","

    def inspect(self, names: Sequence[str]) -> Contents:
        with self._open() as raw:
            head = self._decoded(raw).read(1 << 20).removeprefix(codecs.BOM_UTF8)
        header, has_rows = self.dialect.names, bool(head)
        if header is None:
            if not head.strip():
                return Contents(pa.schema([]), [])
            has_rows = b"\n" in head or b"\r" in head
            reading = csv.ReadOptions(
                use_threads=False, block_size=2 << 20, skip_rows_after_names=1 << 20
            )
            header = csv.read_csv(
                pa.BufferReader(head + b"\n\n"), reading, self._parsing()
            ).column_names
        return Contents(pa.schema([(name, pa.string()) for name in header]), [1.0] * has_rows)

    def batches(self, wanted: Wanted) -> Batches:
        header = self.inspect(()).schema
        schema, last = wanted.schema, header.names[-1]
        # The last column is read too. Where its name is not its own, that takes all of them.
        repeated = header.names.count(last) > 1
        for name in dict.fromkeys(header.names) if repeated else [last]:
            schema = schema if name in schema.names else schema.append(pa.field(name, pa.binary()))
        reading = csv.ReadOptions(
            use_threads=False,
            block_size=self._block_bytes(wanted.batch_bytes),
            column_names=self.dialect.names,
        )
        # In a file of one column, an empty line is a row.
        parsing = self._parsing(ignore_empty_lines=len(header) > 1)
        converting = csv.ConvertOptions(
            column_types=schema,
            include_columns=[] if repeated else schema.names,
            null_values=[""],
            strings_can_be_null=True,
        )
        raw = self._open()
        size, stream = raw.size(), self._decoded(raw)
        final = None
        for batch in csv.open_csv(stream, reading, parsing, converting):
            final = batch.column(-1 if repeated else last)[-1] if len(batch) else final
            yield batch, raw.tell() / size
        if final is not None and final.type in _TEXTS and final.is_valid:
            self._check_closed(final.as_buffer().to_pybytes())

    def _check_closed(self, field: bytes) -> None:
        """pyarrow takes all that follows a quote that is never closed for the last field."""
        if not (field.strip(b"\r\n") and (b"\n" in field or b"\r" in field)):
            return
        unclosed = b'"' + field.replace(b'"', b'""')
        with self._open() as raw:
            stream, end = self._decoded(raw), b""
            while block := stream.read(1 << 20):
                end = (end + block)[-len(unclosed) :]
        if end == unclosed:
            raise InvalidArgumentError(
                f"the quote before {quoted(field.decode(errors='replace'))} is never closed; "
                'with --no-quoting, a " is a character like any other'
            )

    def _parsing(self, *, ignore_empty_lines: bool = True) -> csv.ParseOptions:
        delimiter = self.dialect.delimiter or self._delimiter
        return csv.ParseOptions(
            delimiter=delimiter,
            quote_char=self.dialect.quoting and '"',
            newlines_in_values=self.dialect.quoting,
            ignore_empty_lines=ignore_empty_lines,
        )


class Tsv(Csv):
    _delimiter = "\t"


class JsonLines(_Text):
    def inspect(self, names: Sequence[str]) -> Contents:
        """pyarrow would judge every field, and take strings that look like dates for dates."""
        with self._open() as raw:
            text = io.TextIOWrapper(self._decoded(raw), "utf-8-sig")
            lines = iter(lambda: text.readline(_LONGEST_LINE), "")
            keys = {root for name in names for root in columns.roots(name)}
            seen: dict[str, list[object]] = {}
            rows = 0
            for number, line in enumerate(islice(lines, _SAMPLED_LINES), 1):
                if line.strip():
                    rows += 1
                    for key, value in _json_object(number, line).items():
                        values = seen.setdefault(key, [])
                        if key in keys:
                            values.append(value)
        fields = [(key, self._type(key, values)) for key, values in seen.items()]
        return Contents(pa.schema(fields), [1.0] * bool(rows))

    def batches(self, wanted: Wanted) -> Batches:
        reading = arrow_json.ReadOptions(
            use_threads=False, block_size=self._block_bytes(wanted.batch_bytes)
        )
        parsing = arrow_json.ParseOptions(
            explicit_schema=wanted.schema, unexpected_field_behavior="ignore"
        )
        raw = self._open()
        size, stream = raw.size(), self._decoded(raw)
        for batch in arrow_json.open_json(stream, reading, parsing):
            yield batch, raw.tell() / size

    def parsed_type(self, seen: pa.DataType, wanted: pa.DataType) -> pa.DataType:
        """The parser converts only numbers, and a float only to a float."""
        leaves = [columns.element(columns.plain(kind)) for kind in (seen, wanted)]
        numbers = pa.types.is_integer(leaves[1]) or pa.types.is_floating(leaves[1])
        as_wanted = leaves[0] == pa.null() or (leaves[0] == pa.int64() and numbers)
        as_wanted |= leaves[0] == pa.float64() and leaves[1] == pa.float32()
        return wanted if as_wanted else seen

    def _type(self, key: str, values: list[object]) -> pa.DataType:
        try:
            return pa.array(values).type
        except (pa.ArrowException, OverflowError) as error:
            if key in self.dialect.types:
                return pa.null()
            advice = "--types can give it" if isinstance(error, OverflowError) else ONE_KIND
            raise InvalidArgumentError(
                f"column {quoted(key)} has no one type ({error}); {advice}"
            ) from None


def _json_object(number: int, line: str) -> dict[str, object]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        cut = f" of at most {_LONGEST_LINE >> 20} MiB" * (len(line) == _LONGEST_LINE)
        raise InvalidArgumentError(f"line {number} is not a JSON object{cut}: {quoted(line)}")
    return row
