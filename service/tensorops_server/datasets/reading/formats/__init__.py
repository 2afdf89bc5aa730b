"""Streaming a file of each format in batches of bounded size, with pyarrow's readers.

They are called directly, since pyarrow's dataset scanner decodes a whole row group at a time.
"""

from __future__ import annotations

import codecs
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import pyarrow as pa

from tensorops.core.errors import InvalidArgumentError, UnsupportedFormatError, quoted
from tensorops_server.datasets.locations import Location
from tensorops_server.datasets.reading import columns
from tensorops_server.datasets.reading.formats.base import Dialect, Format
from tensorops_server.datasets.reading.formats.columnar import Arrow, Parquet
from tensorops_server.datasets.reading.formats.text import COMPRESSIONS, Csv, JsonLines, Tsv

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


def read_dialect(
    format: str | None,
    types: Mapping[str, str | pa.DataType] | None,
    names: Sequence[str] | None,
    delimiter: str | None,
    encoding: str,
    quoting: bool,
) -> Dialect:
    if format not in (None, *FORMATS):
        raise InvalidArgumentError(f"--format {quoted(format)} must be one of {', '.join(FORMATS)}")
    delimiter = "\t" if delimiter == r"\t" else delimiter  # As a shell hands it over.
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii()):
        raise InvalidArgumentError(f"--delimiter {quoted(delimiter)} must be one ASCII character")
    try:
        encoding = codecs.lookup(encoding).name
    except LookupError:
        raise InvalidArgumentError(f"--encoding {quoted(encoding)} is unknown") from None
    read = {name: columns.read_type(name, kind) for name, kind in (types or {}).items()}
    return Dialect(format, read, list(names) if names else None, delimiter, encoding, quoting)


def split_name(name: str) -> tuple[str, str | None]:
    """A file's name without the endings that tell its format and compression, and that format."""
    path = PurePosixPath(name)
    if path.suffix.lower() in COMPRESSIONS:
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
