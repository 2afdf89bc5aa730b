"""Streaming a file of each format in batches of bounded size."""

import posixpath

from tensorops.errors import UnsupportedFormatError
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading.dialect import Dialect
from tensorops_server.jobs.reading.formats.arrow import Arrow
from tensorops_server.jobs.reading.formats.base import Format
from tensorops_server.jobs.reading.formats.delimited import Csv, Tsv
from tensorops_server.jobs.reading.formats.in_memory import InMemory
from tensorops_server.jobs.reading.formats.json_lines import JsonLines
from tensorops_server.jobs.reading.formats.parquet import Parquet
from tensorops_server.jobs.reading.formats.text import COMPRESSIONS
from tensorops_server.jobs.reading.frames import Frame

_OF_FILES: dict[str, type[Format]] = {
    "parquet": Parquet,
    "arrow": Arrow,
    "csv": Csv,
    "tsv": Tsv,
    "jsonl": JsonLines,
}
FORMATS = _OF_FILES | {"frame": InMemory}
DELIMITED = ("csv", "tsv")
_BY_EXTENSION = {f".{name}": name for name in _OF_FILES} | {
    ".pq": "parquet",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}


def split_name(name: str) -> tuple[str, str | None]:
    """A file's name without the endings that tell its format and compression, and that format."""
    stem, ending = posixpath.splitext(name)
    if ending.lower() in COMPRESSIONS:
        name, (stem, ending) = stem, posixpath.splitext(stem)
    found = _BY_EXTENSION.get(ending.lower())
    return stem if found else name, found


def format_of(file: Location, dialect: Dialect) -> str:
    if isinstance(file, Frame):
        return "frame"
    if found := dialect.format or split_name(file.name)[1]:
        return found
    raise UnsupportedFormatError(
        f"the name does not tell the format; give --format ({', '.join(_OF_FILES)}), "
        "or a glob that leaves this file out"
    )
