"""Vocabularies as they are stored. docs/vocabularies.md describes the format."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from tensorops.core import dtypes
from tensorops.core.codecs.arrow.columns import read_column
from tensorops.core.codecs.reading import Allowance, ReadOptions
from tensorops.core.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.core.ops.lookup import KINDS
from tensorops.core.strings import Strings
from tensorops.core.tensor import Tensor

FORMAT_KEY = b"tensorops.format"
FORMAT_VERSION = 1
VALUE_COLUMN = "value"
COUNT_COLUMN = "count"

_PARQUET, _TEXT = ".parquet", ".txt"
_BATCH_ROWS = 1 << 17


class Stored(NamedTuple):
    dtype: str
    """A binary column counts as string until a batch shows that it is not."""
    size: int
    text_bytes: int
    """An estimate."""
    batches: Iterator[Tensor]


def find(folder: str | os.PathLike[str], names: Collection[str] | None = None) -> dict[str, Path]:
    """A folder's vocabularies by name: all, or those among `names`, which may have digests."""
    with blaming(Path(folder)):
        paths = sorted(Path(folder).iterdir())
    wanted = None if names is None else {*names, *(name.rpartition("@")[0] for name in names)}
    found: dict[str, Path] = {}
    for path in paths:
        if path.name.startswith(".") or path.suffix.lower() not in (_PARQUET, _TEXT):
            continue
        if wanted is None or path.stem in wanted:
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
    return _read_text(path) if path.suffix.lower() == _TEXT else _read_parquet(path)


def _read_text(path: Path) -> Stored:
    try:
        text = path.read_text("utf-8-sig").rstrip("\n")
    except UnicodeError:
        raise InvalidArgumentError("it is not UTF-8; save it as that") from None
    whole = Strings.from_text([text] if text else [], (int(bool(text)),))
    split = pc.split_pattern(whole.to_arrow(), "\n").flatten()
    lines = Strings.from_arrow(split, (len(split),))
    if not (lengths := lines.lengths).all():
        raise InvalidArgumentError(f"{place(path, int(lengths.argmin()))} is blank")
    return Stored(dtypes.STRING, lines.size, lines.text.size, iter([Tensor(lines, dtypes.STRING)]))


def _read_parquet(path: Path) -> Stored:
    file = parquet.ParquetFile(path, buffer_size=1 << 20, page_checksum_verification=True)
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
    return Stored(
        empty.dtype, about.num_rows, text_bytes * dtypes.is_strings(empty.dtype), _batches(file)
    )


def _batches(file: parquet.ParquetFile) -> Iterator[Tensor]:
    rows = 0
    for batch in file.iter_batches(_BATCH_ROWS, columns=[VALUE_COLUMN], use_threads=False):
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
