"""Which files make up a data set."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from tensorops.errors import InvalidArgumentError
from tensorops.wire.calls import FilePath
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading import delta, globs, table_logs
from tensorops_server.jobs.reading.frames import Frame

# What Spark, Hadoop and Dask leave beside the data. Any other path that is given is read.
_MARKER = re.compile(r"_(SUCCESS|temporary|(common_|spark_)?metadata|(started|committed)_\w+)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Entry(NamedTuple):
    location: Location
    partitions: Mapping[str, str | None]
    """The columns that folders such as `day=1/`, or a table's log, give all of its rows."""
    outer: Mapping[str, str | None] = {}
    """Those of such folders above the data set, which give only a column that the file lacks."""


class Listing(NamedTuple):
    files: list[Entry]
    """In the order of their paths."""
    folders: list[Location]
    """The folders that were read whole."""
    globs: list[Location]
    base: Location | None
    """The folder that outputs are named from. None if the data set was given as one file."""
    schema: pa.Schema
    """The columns that a table's log states."""


def list_files(sources: FilePath | Sequence[FilePath] | Frame) -> Listing:
    """Each source is a file, a folder or a glob. Or the only one is a Delta table or a frame."""
    if isinstance(sources, Frame):
        return Listing([Entry(sources, {})], [], [], None, pa.schema([]))
    several = [sources] if isinstance(sources, str | os.PathLike) else sources
    given = [Location.of(source) for source in several]
    if len({each.scheme for each in given}) != 1:
        raise InvalidArgumentError("a data set takes one or more paths, all on one file system")
    if len(given) == 1 and delta.is_table(given[0]):
        schema, current = delta.read_log(given[0])
        return Listing([Entry(*each) for each in current], given, [], given[0], schema)
    files, folders = _expanded(given)
    if not files:
        raise InvalidArgumentError(f"{given[0]} has no files")
    base: Location | None = given[0]
    if len(given) > 1 or given not in (files, folders):
        base = given[0].at(posixpath.commonpath({each.parent.path for each in files}))
        while "=" in base.name:  # Partitions keep their folders, even if only one matched.
            base = base.parent
    elif given == files:
        base = None
    table_logs.check_none(files, base)
    of_folder, above = cache(_partitions), _above_partitions(given, files)
    entries = [
        Entry(file, of_folder(posixpath.dirname(file.path).removeprefix(above)), of_folder(above))
        for file in files
    ]
    return Listing(entries, folders, list(filter(globs.is_glob, given)), base, pa.schema([]))


def _expanded(given: Sequence[Location]) -> tuple[list[Location], list[Location]]:
    """All files, and the folders that were read whole."""
    files: set[Location] = set()
    folders = []
    for source in given:
        matches = list(globs.matches(source))
        if not matches:
            raise InvalidArgumentError(f"{source}: no such file or folder")
        for match in matches:
            if len(given) > 1 and _MARKER.fullmatch(match.name):  # From a shell's `*`.
                continue
            if (kind := match.kind) == fs.FileType.Directory:
                folders.append(match)
                files.update(files_in(match))
            else:
                files.add(_regular(match, kind))
    return sorted(files, key=str), folders


def files_in(folder: Location) -> Iterator[Location]:
    """In this folder and below it, but for markers, checksums and unfinished work."""
    for info in folder.entries(recursive=True):
        each, kind = folder.at(info.path), info.type
        if kind != fs.FileType.Directory and not globs.is_hidden(each.under(folder) or ""):
            yield _regular(each, kind)


def _regular(location: Location, kind: fs.FileType) -> Location:
    if kind == fs.FileType.NotFound:
        raise InvalidArgumentError(f"{location} is a link to nothing; mend it or remove it")
    if kind != fs.FileType.File:
        raise InvalidArgumentError(f"{location} is not a regular file")
    return location


def _above_partitions(given: Sequence[Location], files: Sequence[Location]) -> str:
    """The data set's folder. For `t/year=1/day=2`, given as a part of one, that is `t`."""
    folders = {posixpath.dirname(file.path) for file in files}
    path = posixpath.commonpath([*folders, *(each.path for each in given)])
    while "=" in posixpath.basename(path):
        path = posixpath.dirname(path)
    return path


def _partitions(folder: str) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in folder.split("/") if "=" in name)
    return {unquote(k): None if v == _NULL_PARTITION else unquote(v) for k, v in pairs}
