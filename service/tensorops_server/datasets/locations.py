"""Where files are, on any of pyarrow's file systems, and which of them make up a data set."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from tensorops.core.errors import InvalidArgumentError
from tensorops.sdk.transports.base import FilePath

_WILDCARD = re.compile(r"[*?\[]")
# What Spark, Hadoop and Dask leave beside the data. Any other path that is given is read.
_MARKER = re.compile(r"_(SUCCESS|temporary|(common_|spark_)?metadata|(started|committed)_\w+)")


@dataclass(frozen=True, slots=True)
class Location:
    system: fs.FileSystem = field(compare=False)
    scheme: str
    """Such as "s3://", and empty on a local disk."""
    path: str

    @classmethod
    def of(cls, given: FilePath) -> Location:
        text = os.fspath(given)
        if not text:
            raise InvalidArgumentError("a path is empty")
        if not re.match(r"\w+://", text):
            return cls(fs.LocalFileSystem(), "", os.path.abspath(os.path.expanduser(text)))
        url = urlsplit(text, allow_fragments=False)
        if url.scheme == "file":
            return cls.of(unquote(url.path))
        try:
            # Without the path, which is a glob or a key as it stands, not part of a URL.
            system, root = fs.FileSystem.from_uri(f"{url.scheme}://{url.netloc}?{url.query}")
        except pa.ArrowException as error:
            reason = str(error).replace(url.netloc, url.hostname or "")  # It may hold a key.
            raise InvalidArgumentError(f"{url.scheme}://{url.hostname}: {reason}") from None
        return cls(system, f"{url.scheme}://", f"{root}{url.path}".rstrip("/"))

    def __str__(self) -> str:
        return f"{self.scheme}{self.path}"

    def __truediv__(self, name: str) -> Location:
        return self.at(posixpath.join(self.path, name))

    def at(self, path: str) -> Location:
        return replace(self, path=path)

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def parent(self) -> Location:
        return self.at(posixpath.dirname(self.path))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def kind(self) -> fs.FileType:
        return self.system.get_file_info(self.path).type

    @property
    def exists(self) -> bool:
        return bool(self.kind != fs.FileType.NotFound)

    @property
    def is_folder(self) -> bool:
        return bool(self.kind == fs.FileType.Directory)

    def resolved(self) -> Location:
        return self.at(os.path.realpath(self.path)) if self.is_local else self

    def under(self, folder: Location) -> str | None:
        """The path from `folder` to here, if this lies inside it."""
        prefix = f"{folder.path.rstrip('/')}/"
        inside = self.scheme == folder.scheme and self.path.startswith(prefix)
        return self.path.removeprefix(prefix) if inside else None

    def files(self) -> Iterator[Found]:
        """The files in this folder and below it, but for markers, checksums and unfinished work."""
        for info in self.system.get_file_info(fs.FileSelector(self.path, recursive=True)):
            each = self.at(info.path)
            if info.type != fs.FileType.Directory and not is_hidden(each.under(self) or ""):
                yield _found(each, info)


class Found(NamedTuple):
    location: Location
    size: int


class Listing(NamedTuple):
    files: list[Found]
    """In the order of their paths."""
    folders: list[Location]
    """The folders that were read whole."""
    globs: list[Location]
    base: Location | None
    """The folder that outputs are named from. None if the data set was given as one file."""


def is_hidden(path: str) -> bool:
    """Spark's rule, by which `_key=1/` is still a partition."""
    return any(
        name.startswith(".") or (name.startswith("_") and "=" not in name)
        for name in path.split("/")
    )


def list_files(sources: FilePath | Sequence[FilePath]) -> Listing:
    """Each source is a file, a folder or a glob."""
    files: dict[Location, int] = {}
    folders: list[Location] = []
    several = [sources] if isinstance(sources, str | os.PathLike) else sources
    given = [Location.of(source) for source in several]
    if len({each.scheme for each in given}) != 1:
        raise InvalidArgumentError("a data set takes one or more paths, all on one file system")
    for source in given:
        matches = list(_matches(source))
        if not matches:
            raise InvalidArgumentError(f"{source}: no such file or folder")
        for match in matches:
            if len(given) > 1 and _MARKER.fullmatch(match.name):  # From a shell's `*`.
                continue
            info = match.system.get_file_info(match.path)
            if info.type == fs.FileType.Directory:
                folders.append(match)
                files.update(match.files())
            else:
                files.update([_found(match, info)])
    if not files:
        raise InvalidArgumentError(f"{given[0]} has no files")
    globs = [source for source in given if _WILDCARD.search(source.path) and not source.exists]
    ordered = [Found(each, files[each]) for each in sorted(files, key=str)]
    if given == list(files) and len(given) == 1:
        return Listing(ordered, folders, globs, None)
    if given == folders and len(given) == 1:
        return Listing(ordered, folders, globs, given[0])
    base = given[0].at(posixpath.commonpath([each.parent.path for each in files]))
    while "=" in base.name:  # Partitions keep their folders, even if only one matched.
        base = base.parent
    return Listing(ordered, folders, globs, base)


def _found(location: Location, info: fs.FileInfo) -> Found:
    if info.type != fs.FileType.File:
        raise InvalidArgumentError(f"{location} is not a regular file")
    return Found(location, info.size)


def _matches(pattern: Location) -> Iterator[Location]:
    if pattern.exists:
        yield pattern
    elif _WILDCARD.search(pattern.path):
        yield from _walk(*_split(pattern))


def _split(glob: Location) -> tuple[Location, list[str]]:
    """The folder before the first wildcard, and the pattern of each name below it."""
    cut = _WILDCARD.split(glob.path)[0].rfind("/")
    return glob.at(glob.path[:cut] or "/"), glob.path[cut + 1 :].split("/")


def would_read(glob: Location, file: Location) -> bool:
    """Whether a file that is yet to be written would be part of this data set."""
    folder, patterns = _split(glob)
    path = file.resolved().under(folder.resolved())
    return path is not None and _reaches(path.split("/"), patterns)


def _reaches(names: list[str], patterns: list[str]) -> bool:
    if not (names and patterns):
        return not patterns and not is_hidden("/".join(names))
    pattern, *rest = patterns
    is_deep = pattern == "**" and bool(rest)
    if is_deep and _reaches(names, rest):
        return True
    return _fits(names[0], pattern) and _reaches(names[1:], patterns if is_deep else rest)


def _fits(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) and (not is_hidden(name) or name[0] == pattern[0])


def _walk(folder: Location, patterns: list[str]) -> Iterator[Location]:
    pattern, *rest = patterns
    if pattern == "**" and rest:
        yield from _walk(folder, rest)
    for info in folder.system.get_file_info(fs.FileSelector(folder.path, allow_not_found=True)):
        name = info.base_name
        if not _fits(name, pattern):
            continue
        if not rest:
            yield folder / name
        elif info.type == fs.FileType.Directory:
            yield from _walk(folder / name, patterns if pattern == "**" else rest)
