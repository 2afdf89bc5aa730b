"""Where a file or a folder is, on any of pyarrow's file systems."""

from __future__ import annotations

import os
import posixpath
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from tensorops.errors import InvalidArgumentError
from tensorops.wire.calls import FilePath

_S3_SETTINGS = {
    # Or all that a slow store has not yet taken would pile up in memory.
    "background_writes": False,
    # How long a store may be silent, as it is while it copies. The usual 3 s is far too little.
    "request_timeout": 300,
}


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
        path = url.path + "".join(text.partition("?")[1:])
        if url.scheme == "file":
            return cls.of(unquote(path))
        # A ? is a wildcard, unless options such as region=eu-west-1 follow it.
        path, *options = re.split(r"\?(?=\w+=[^?]*$)", path)
        try:
            # Without the path, which is a glob or a key as it stands, not part of a URL.
            system, root = fs.FileSystem.from_uri(f"{url.scheme}://{url.netloc}?{''.join(options)}")
        except pa.ArrowException as error:
            reason = str(error).replace(url.netloc, url.hostname or "")  # It may hold a key.
            raise InvalidArgumentError(f"{url.scheme}://{url.hostname}: {reason}") from None
        if system.type_name == "s3":
            system = fs.S3FileSystem(**s3_options(system) | _S3_SETTINGS)
        return cls(system, f"{url.scheme}://", f"{root}{path}".rstrip("/"))

    def __str__(self) -> str:
        return f"{self.scheme}{self.path}"

    def __truediv__(self, name: str) -> Location:
        return self.at(posixpath.join(self.path, name))

    def at(self, path: str) -> Location:
        return Location(self.system, self.scheme, path)

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def requests_at_once(self) -> int:
        """Threads can share the wait for a remote store. On a disk they would only contend."""
        return 1 if self.is_local else 16

    @property
    def writing_bytes(self) -> int:
        """What an open output holds here. S3 takes it in parts of 10 MiB."""
        return 0 if self.is_local else 16 << 20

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

    def names(self) -> list[str]:
        """What lies in this folder, if it exists."""
        entries = self.system.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [entry.base_name for entry in entries]

    def entries(self, *, recursive: bool = False) -> list[fs.FileInfo]:
        """What lies in this folder, with the dangling links that pyarrow's listing leaves out."""
        if not self.is_local:
            selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
            return list(self.system.get_file_info(selector))
        names = os.listdir(self.path) if self.is_folder else []
        found = self.system.get_file_info([posixpath.join(self.path, name) for name in names])
        folders = [each for each in found if recursive and each.type == fs.FileType.Directory]
        below = (each for info in folders for each in self.at(info.path).entries(recursive=True))
        return [*found, *below]

    def open(self) -> pa.NativeFile:
        return self.system.open_input_file(self.path)

    def create(self) -> pa.NativeFile:
        return self.system.open_output_stream(self.path, compression=None)

    def version(self) -> FileVersion:
        if self.is_local:
            about = os.stat(self.path)
            return FileVersion(about.st_size, (about.st_mtime_ns, about.st_ctime_ns))
        with self.open() as file:
            return FileVersion(file.size(), file.metadata().get("ETag"))


class FileVersion(NamedTuple):
    """It differs once a file has been written again."""

    size: int
    stamp: object


@contextmanager
def on_disk(files: Sequence[Location]) -> Iterator[list[Path]]:
    """Local paths of files that lie side by side."""
    if all(file.is_local for file in files):
        yield [Path(file.path) for file in files]
        return
    with tempfile.TemporaryDirectory() as folder:
        for file in files:
            fs.copy_files(file.path, f"{folder}/{file.name}", source_filesystem=file.system)
        yield [Path(folder, file.name) for file in files]


def s3_options(system: fs.S3FileSystem) -> dict[str, Any]:
    """The keywords that would make it again."""
    return dict(system.__reduce__()[1][0])
