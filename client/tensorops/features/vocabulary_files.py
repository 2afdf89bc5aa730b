"""Vocabularies as they are stored. docs/stored-formats.md describes the format."""

import hashlib
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from tensorops.data import dtypes
from tensorops.data.strings import Strings
from tensorops.data.tensor import Tensor
from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.features import table_files
from tensorops.features.conversion import arrow_types
from tensorops.ops.lookup import KINDS
from tensorops.wire.codecs.arrow.columns import read_column
from tensorops.wire.codecs.reading import Allowance, ReadOptions

FORMAT_KEY = b"tensorops.format"
FORMAT_VERSION = 1
VALUE_COLUMN = "value"
COUNT_COLUMN = "count"

_PARQUET, _TEXT = ".parquet", ".txt"
_BATCH_ROWS, _BATCH_BYTES = 1 << 17, 1 << 20
_DIGEST_DIGITS = 16


class Stored(NamedTuple):
    dtype: str
    """A binary column counts as string until a batch shows that it is not."""
    size: int
    text_bytes: int
    """An estimate."""
    batches: Iterator[Tensor]


class Digest:
    """It takes a vocabulary's numbers as int64, or else its offsets and then its text."""

    def __init__(self, dtype: str) -> None:
        kind = dtypes.BYTES if dtypes.is_strings(dtype) else dtype
        kind = "int64" if kind in dtypes.INTEGERS and kind != "uint64" else kind
        self._hasher = hashlib.sha256(f"{kind}\n".encode())

    def add(self, part: dtypes.Array) -> None:
        self._hasher.update(part.data)

    def __str__(self) -> str:
        return self._hasher.hexdigest()[:_DIGEST_DIGITS]


def digest(path: Path) -> str:
    """Of a file, which is not held in memory for it."""
    with blaming(path):
        found = digest_of_values(path)
        return table_files.digest(path, found) if path.suffix == table_files.SUFFIX else found


def digest_of_values(path: Path, first: int = sys.maxsize) -> str:
    """That which a vocabulary of only the `first` values would have."""

    def batches() -> Iterator[tuple[Any, int]]:
        """The data of each, and how many of its values count."""
        left = first
        for batch in read(path).batches:
            yield batch.data, (count := min(left, batch.data.size))
            if not (left := left - count):
                return

    found = Digest(dtype := read(path).dtype)
    if not dtypes.is_strings(dtype):
        for numbers, count in batches():
            found.add(numbers[:count].astype(np.int64, copy=False))
        return str(found)
    found.add(np.zeros(1, np.int64))
    end = 0
    for strings, count in batches():
        found.add(strings.offsets[1 : count + 1] + end)
        end += strings.offsets[count]
    for strings, count in batches():
        found.add(strings.text[: strings.offsets[count]])
    return str(found)


def values(path: Path, expected: str) -> pa.Array:
    """All of a Parquet file's values, if they have this digest."""
    check_digest(path, digest(path), expected)
    with blaming(path):
        column = parquet.ParquetFile(path).read([VALUE_COLUMN]).column(0)
        wide = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(column.type)
        return (column.cast(wide) if column.nbytes >= 2**31 and wide else column).combine_chunks()


def stored_dtype(path: Path) -> str:
    """Unlike that of `read`, it is bytes for any binary column."""
    if (dtype := read(path).dtype) != dtypes.STRING or path.suffix.lower() == _TEXT:
        return dtype
    empty = pa.nulls(0, parquet.read_schema(path).field(VALUE_COLUMN).type)
    return read_column(empty, ReadOptions(in_table=True), Allowance()).dtype


def counts(path: Path) -> Iterator[dtypes.Array]:
    """Those that `fit` has written beside the values, if the file is one of its."""
    if path.suffix.lower() == _PARQUET:
        file = _opened(path)
        if pa.field(COUNT_COLUMN, pa.int64(), False) in file.schema_arrow:
            for batch in file.iter_batches(_BATCH_ROWS, columns=[COUNT_COLUMN], use_threads=False):
                yield _tensor(batch.column(0)).data


def check_digest(path: Path | str, found: str, expected: str) -> None:
    if found != expected:
        raise InvalidArgumentError(f"{path}: it is damaged, or is not the file that was fitted")


def name_of(file_name: str) -> str | None:
    """The vocabulary that a file of this name is, if it is one."""
    path = PurePosixPath(file_name)
    is_one = not file_name.startswith(".") and path.suffix.lower() in (_PARQUET, _TEXT)
    return path.stem if is_one else None


def find(folder: str | os.PathLike[str], names: Collection[str] | None = None) -> dict[str, Path]:
    """A folder's vocabularies by name: all, or those among `names`, which may have digests."""
    with blaming(Path(folder)):
        paths = sorted(Path(folder).iterdir())
    wanted = None if names is None else {*names, *(name.rpartition("@")[0] for name in names)}
    found: dict[str, Path] = {}
    for path in paths:
        if name_of(path.name) is not None and (wanted is None or path.stem in wanted):
            with blaming(path):
                if not path.stem.isprintable():
                    raise InvalidArgumentError("a vocabulary's name must be printable UTF-8")
                if path.stem in found:
                    raise InvalidArgumentError(f"{found[path.stem].name} has the same name")
            found[path.stem] = path
    return found


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Make whatever goes wrong one line that names the file."""
    shown = str(path) if str(path).isprintable() else ascii(str(path))
    try:
        yield
    except TensorOpsError as error:
        raise error.within(shown) from None
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged: {error}"
        raise InvalidArgumentError(f"{shown}: {' '.join(reason.split())}") from None


def place(path: Path, row: int) -> str:
    """A row, as someone who looks into the file would count it."""
    return f"line {row + 1}" if path.suffix.lower() == _TEXT else f"row {row}"


def read(path: Path) -> Stored:
    if path.is_dir():
        raise InvalidArgumentError("it is a folder, but a vocabulary is one file")
    if path.suffix == table_files.SUFFIX:
        return _read_keys(path)
    return _read_text(path) if path.suffix.lower() == _TEXT else _read_parquet(path)


def _read_keys(path: Path) -> Stored:
    """A side table's keys are a vocabulary. All of its file counts as text, for the estimate."""
    fields = table_files.schema(path)
    empty = arrow_types.to_tensor(pa.nulls(0, fields[0].type if fields else pa.float32()))
    if empty.lod or empty.shape[1:] or dtypes.kind(empty.dtype) not in KINDS:
        raise InvalidArgumentError("it is damaged: it has no keys")
    size = sum(map(len, table_files.batches(path, 0)))
    keys = map(arrow_types.to_tensor, table_files.batches(path, 0))
    return Stored(empty.dtype, size, path.stat().st_size, keys)


def _read_text(path: Path) -> Stored:
    try:
        text = path.read_text("utf-8-sig").rstrip("\n")
    except UnicodeError:
        raise InvalidArgumentError("it is not UTF-8; save it as that") from None
    if text.partition("\n")[0] == "[UNK]":
        raise InvalidArgumentError(
            "line 1 is [UNK], Keras's token for unknown values, so every id would be one more "
            "than in Keras; remove that line"
        )
    whole = Strings.from_text([text] if text else [], (int(bool(text)),))
    split = pc.split_pattern(whole.to_arrow(), "\n").flatten()
    lines = Strings.from_arrow(split, (len(split),))
    if not (lengths := lines.lengths).all():
        raise InvalidArgumentError(f"{place(path, int(lengths.argmin()))} is blank")
    return Stored(dtypes.STRING, lines.size, lines.text.size, iter([Tensor(lines, dtypes.STRING)]))


def _opened(path: Path) -> parquet.ParquetFile:
    """By default, pyarrow would hold all the file's bytes."""
    return parquet.ParquetFile(
        path, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True
    )


def _read_parquet(path: Path) -> Stored:
    file = _opened(path)
    about = file.metadata
    version = (about.metadata or {}).get(FORMAT_KEY, b"1").decode(errors="replace")
    if version != str(FORMAT_VERSION):
        raise InvalidArgumentError(
            f"it is of format {quoted(version)}, and this release reads only format "
            f"{FORMAT_VERSION}; upgrade tensorops"
        )
    names = file.schema_arrow.names
    if names.count(VALUE_COLUMN) != 1:
        raise InvalidArgumentError(f"it has the columns {quoted(names)}, but needs one named value")
    kind = file.schema_arrow.field(VALUE_COLUMN).type
    empty = _tensor(pa.nulls(0, kind))
    if empty.lod or len(empty.shape) != 1 or dtypes.kind(empty.dtype) not in KINDS:
        raise InvalidArgumentError(
            f"its values are {kind}, but a vocabulary holds integers, booleans, strings, bytes, "
            "dates, timestamps or durations"
        )
    position = [column.path for column in about.schema].index(VALUE_COLUMN)
    chunks = [about.row_group(group).column(position) for group in range(about.num_row_groups)]
    if about.num_rows != sum(chunk.num_values for chunk in chunks):
        raise InvalidArgumentError("it is damaged: its parts disagree on the number of rows")
    text_bytes = sum(chunk.total_uncompressed_size for chunk in chunks)
    at_once = max(min(_BATCH_BYTES * about.num_rows // max(text_bytes, 1), _BATCH_ROWS), 1)
    return Stored(
        empty.dtype,
        about.num_rows,
        text_bytes * dtypes.is_strings(empty.dtype),
        _batches(file, at_once),
    )


def _batches(file: parquet.ParquetFile, at_once: int) -> Iterator[Tensor]:
    rows = 0
    for batch in file.iter_batches(at_once, columns=[VALUE_COLUMN], use_threads=False):
        values = _tensor(batch.column(0))
        if values.nulls is not None:
            raise InvalidArgumentError(f"row {rows + values.nulls.argmax()} is null")
        rows += len(batch)
        if rows > file.metadata.num_rows:
            break
        yield values
    if rows != file.metadata.num_rows:
        raise InvalidArgumentError("it is damaged: it has not the rows that it declares")


def _tensor(column: pa.Array) -> Tensor:
    return read_column(column, ReadOptions(), Allowance())
