"""Streaming a file of each format in batches of bounded size, with pyarrow's readers.

They are called directly, since pyarrow's dataset scanner decodes a whole row group at a time.
"""

from __future__ import annotations

import codecs
import io
import json
import mmap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple, TypeAlias

import pyarrow as pa
from pyarrow import csv, parquet
from pyarrow import json as arrow_json

from tensorops.core.errors import InvalidArgumentError, UnsupportedFormatError, quoted
from tensorops_server.datasets import columns
from tensorops_server.datasets.locations import Location

Batches: TypeAlias = Iterator[tuple[pa.RecordBatch, float]]
"""Each batch, with the share of the work that is done after it."""

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_MOST_ROWS = 1 << 16
_FIRST_ROWS = 64
_SAMPLED_LINES = 10_000
_LONGEST_LINE = 8 << 20


@dataclass(frozen=True, slots=True)
class Dialect:
    """What the user says of the files."""

    format: str | None
    types: Mapping[str, pa.DataType]
    names: Sequence[str] | None
    delimiter: str | None
    encoding: str
    quoting: bool

    @classmethod
    def of(
        cls,
        format: str | None,
        types: Mapping[str, str | pa.DataType] | None,
        names: Sequence[str] | None,
        delimiter: str | None,
        encoding: str,
        quoting: bool,
    ) -> Dialect:
        if format not in (None, *FORMATS):
            raise InvalidArgumentError(
                f"--format {quoted(format)} must be one of {', '.join(FORMATS)}"
            )
        delimiter = "\t" if delimiter == r"\t" else delimiter  # As a shell hands it over.
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii()):
            raise InvalidArgumentError(
                f"--delimiter {quoted(delimiter)} must be one ASCII character"
            )
        try:
            encoding = codecs.lookup(encoding).name
        except LookupError:
            raise InvalidArgumentError(f"--encoding {quoted(encoding)} is unknown") from None
        read = {name: columns.read_type(name, kind) for name, kind in (types or {}).items()}
        return cls(format, read, list(names) if names else None, delimiter, encoding, quoting)


class Contents(NamedTuple):
    schema: pa.Schema
    sections: Sequence[float] = (1.0,)
    """The shares of the file that can be read apart. There are none if it has no rows."""


class Wanted(NamedTuple):
    schema: pa.Schema
    """The file's columns that are needed, with the types that text is to be parsed as."""
    paths: Sequence[columns.FieldPath]
    sections: range
    batch_bytes: int
    together: bool
    """Whether a batch must have all of the columns."""


@dataclass(frozen=True, slots=True)
class Format:
    location: Location
    dialect: Dialect

    def inspect(self, names: Sequence[str]) -> Contents:
        """The schema has at least the columns in which these names are found."""
        raise NotImplementedError

    def batches(self, wanted: Wanted) -> Batches:
        raise NotImplementedError

    def parsed_type(self, seen: pa.DataType, wanted: pa.DataType) -> pa.DataType:
        """What to read a column as, given what `inspect` saw. The rest is left to a cast."""
        return wanted

    def _open(self) -> pa.NativeFile:
        return self.location.system.open_input_file(self.location.path)


class Parquet(Format):
    def inspect(self, names: Sequence[str]) -> Contents:
        with self._open() as raw:
            file = _parquet_file(raw)
            rows = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            total = sum(rows)
            return Contents(file.schema_arrow, [each / total for each in rows if total])

    def batches(self, wanted: Wanted) -> Batches:
        names = list(dict.fromkeys(".".join(path) for path in wanted.paths))
        # Each column that is being read holds megabytes of pages.
        turns = [names] if wanted.together or not names else [[name] for name in names]
        with self._open() as raw:
            file, done = _parquet_file(raw), 0
            total = len(turns) * sum(file.metadata.row_group(i).num_rows for i in wanted.sections)
            for turn in turns if total else ():
                for batch in file.iter_batches(_FIRST_ROWS, wanted.sections, turn, False):
                    # The footer cannot tell how large dictionary-encoded rows are.
                    fitting = _fitting_rows(batch, wanted.batch_bytes)
                    file.reader.set_batch_size(min(fitting, 32 * max(len(batch), _FIRST_ROWS)))
                    done += len(batch)
                    yield batch, done / total


def _parquet_file(raw: pa.NativeFile) -> parquet.ParquetFile:
    return parquet.ParquetFile(
        raw, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )


class Arrow(Format):
    def _mapped(self) -> tuple[pa.NativeFile, mmap.mmap | None]:
        """A local file is mapped, since one record batch can be all of it."""
        if not self.location.is_local:
            return self._open(), None
        with open(self.location.path, "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        return pa.BufferReader(mapped), mapped

    def inspect(self, names: Sequence[str]) -> Contents:
        schema, batches = _arrow_batches(self._mapped()[0], [0])
        return Contents(schema, [1.0] * any(len(batch) for batch, _ in batches))

    def batches(self, wanted: Wanted) -> Batches:
        raw, mapped = self._mapped()
        schema, _ = _arrow_batches(raw, [])
        needed = {*wanted.schema.names}
        positions = [i for i, name in enumerate(schema.names) if name in needed]
        before = 0.0
        for batch, after in _arrow_batches(raw, positions or [0])[1]:
            rows = _fitting_rows(batch, wanted.batch_bytes)
            for start in range(0, len(batch), rows):
                share = min((start + rows) / len(batch), 1)
                yield batch.slice(start, rows), before + (after - before) * share
                if mapped:
                    mapped.madvise(mmap.MADV_DONTNEED)
            before = after


def _arrow_batches(raw: pa.NativeFile, positions: list[int]) -> tuple[pa.Schema, Batches]:
    """Either of Arrow's two containers: Hugging Face names streams `.arrow`."""

    def opened(fields: list[int]) -> pa.ipc.RecordBatchFileReader | pa.RecordBatchReader:
        raw.seek(0)
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(raw, options=options)

    def batches() -> Batches:
        reader = opened(positions)
        if is_file:
            count = reader.num_record_batches
            found = ((reader.get_batch(i), (i + 1) / count) for i in range(count))
        else:
            found = ((batch, raw.tell() / raw.size()) for batch in reader)
        for batch, done in found:
            batch.validate()
            yield batch, done

    is_file = raw.read_at(min(6, raw.size()), 0) == b"ARROW1"
    return opened([]).schema, batches()


def _fitting_rows(batch: pa.RecordBatch, most_bytes: int) -> int:
    size = sum(map(_decoded_bytes, batch.columns))
    return max(min(most_bytes * len(batch) // max(size, 1), _MOST_ROWS), 1)


def _decoded_bytes(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray | pa.RunEndEncodedArray):
        values = array.dictionary if isinstance(array, pa.DictionaryArray) else array.values
        return len(array) * _decoded_bytes(values) // max(len(values), 1)
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        return 8 * len(array) + _decoded_bytes(array.values)
    return int(array.get_total_buffer_size()) + 8 * len(array)


class _Text(Format):
    def _decoded(self, raw: pa.NativeFile) -> pa.NativeFile:
        """It closes `raw` when it is dropped."""
        compression = _COMPRESSIONS.get(PurePosixPath(self.location.path).suffix.lower())
        stream = pa.input_stream(raw, compression)
        return pa.transcoding_input_stream(stream, self.dialect.encoding, "utf-8")

    @staticmethod
    def _block_bytes(batch_bytes: int) -> int:
        """pyarrow reads 32 blocks ahead, and a line must fit in one."""
        return min(batch_bytes // 4, _LONGEST_LINE)


class Csv(_Text):
    _delimiter = ","

    def inspect(self, names: Sequence[str]) -> Contents:
        header = self.dialect.names
        if header is None:
            with self._open() as raw:
                head = self._decoded(raw).read(1 << 20)
            if not head.removeprefix(codecs.BOM_UTF8).strip():
                return Contents(pa.schema([]), [])
            reading = csv.ReadOptions(
                use_threads=False, block_size=2 << 20, skip_rows_after_names=1 << 20
            )
            header = csv.read_csv(
                pa.BufferReader(head + b"\n"), reading, self._parsing()
            ).column_names
        return Contents(pa.schema([(name, pa.string()) for name in header]))

    def batches(self, wanted: Wanted) -> Batches:
        header = self.inspect(()).schema
        schema = wanted.schema if len(wanted.schema) else pa.schema([header[0]])
        reading = csv.ReadOptions(
            use_threads=False,
            block_size=self._block_bytes(wanted.batch_bytes),
            column_names=self.dialect.names,
        )
        # In a file of one column, an empty line is a row.
        parsing = self._parsing(ignore_empty_lines=len(header) > 1)
        converting = csv.ConvertOptions(
            column_types=schema,
            include_columns=schema.names,
            null_values=[""],
            strings_can_be_null=True,
        )
        raw = self._open()
        size, stream = raw.size(), self._decoded(raw)
        for batch in csv.open_csv(stream, reading, parsing, converting):
            yield batch, raw.tell() / size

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
        """The parser converts only integers, and only to other numbers."""
        leaves = [columns.element(columns.plain(kind)) for kind in (seen, wanted)]
        numbers = pa.types.is_integer(leaves[1]) or pa.types.is_floating(leaves[1])
        as_wanted = leaves[0] == pa.null() or (leaves[0] == pa.int64() and numbers)
        return wanted if as_wanted else seen

    def _type(self, key: str, values: list[object]) -> pa.DataType:
        try:
            return pa.array(values).type
        except (pa.ArrowException, OverflowError) as error:
            if key in self.dialect.types:
                return pa.null()
            raise InvalidArgumentError(
                f"column {quoted(key)} has no one type ({error}); --types can give it"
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


FORMATS: dict[str, type[Format]] = {
    "parquet": Parquet,
    "arrow": Arrow,
    "csv": Csv,
    "tsv": Tsv,
    "jsonl": JsonLines,
}
_BY_EXTENSION = {f".{name}": name for name in FORMATS} | {
    ".pq": "parquet",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}


def split_name(name: str) -> tuple[str, str | None]:
    """A file's name without the endings that tell its format and compression, and that format."""
    path = PurePosixPath(name)
    if path.suffix.lower() in _COMPRESSIONS:
        path = path.with_suffix("")
    found = _BY_EXTENSION.get(path.suffix.lower())
    return str(path.with_suffix("") if found else path), found


def reader(location: Location, dialect: Dialect) -> Format:
    name = dialect.format or split_name(location.name)[1]
    if name is None:
        raise UnsupportedFormatError(
            f"the name does not tell the format; give --format ({', '.join(FORMATS)}), "
            "or a glob that leaves this file out"
        )
    return FORMATS[name](location, dialect)
