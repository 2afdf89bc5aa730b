"""The vocabularies that a process serves, in memory that all of its workers share."""

import mmap
import os
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing import reduction
from pathlib import Path
from typing import IO, Protocol, TypedDict
from weakref import WeakValueDictionary

import numpy as np

from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Spec
from tensorops.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.features import stored
from tensorops.ops.lookup import comparable
from tensorops_server.engine.table_columns import StoredColumn


class VocabularyInfo(TypedDict):
    size: int
    digest: str
    dtype: str


class _Descriptor(Protocol):
    def detach(self) -> int: ...


class SharedMemory:
    """A file that has no name, mapped read-only.

    A fork inherits it, and multiprocessing hands it to another process, which maps it once.
    """

    def __init__(self, file: IO[bytes], token: str | None = None) -> None:
        self._file, self._token = file, token or secrets.token_hex(8)
        # Mapped in full now, so that no call pays for page faults.
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        self.bytes: Bytes = np.frombuffer(
            mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ), np.uint8
        )
        _mapped[self._token] = self

    def __reduce__(self) -> tuple[Callable[..., "SharedMemory"], tuple[object, ...]]:
        return _attach, (self._token, reduction.DupFd(self._file.fileno()))

    def __del__(self) -> None:
        self._file.close()


_mapped: WeakValueDictionary[str, SharedMemory] = WeakValueDictionary()


def _attach(token: str, descriptor: _Descriptor) -> SharedMemory:
    file = os.fdopen(descriptor.detach(), "rb")
    if (known := _mapped.get(token)) is None:
        return SharedMemory(file, token)
    file.close()
    return known


@dataclass(frozen=True)
class Vocabulary:
    dtype: str
    size: int
    digest: str
    seed: int
    """The salt of its table."""
    table: slice
    """Where its parts lie in the memory. Only strings have the other two."""
    offsets: slice
    text: slice
    columns: Mapping[str, StoredColumn]
    """A side table is the vocabulary of its keys, with these beside it."""
    memory: SharedMemory


class Vocabularies:
    """Those of a folder, or of a feature set's version."""

    def __init__(self, folder: Path | None, by_name: Mapping[str, Vocabulary]) -> None:
        self.folder, self.by_name = folder, by_name

    @property
    def nbytes(self) -> int:
        return sum(memory.bytes.size for memory in {each.memory for each in self.by_name.values()})

    def listings(self) -> dict[str, VocabularyInfo]:
        return {
            name: {"size": each.size, "digest": each.digest, "dtype": each.dtype}
            for name, each in sorted(self.by_name.items())
        }

    def find(self, reference: str, x: Spec) -> Vocabulary:
        """By `name` or `name@digest`. An input that could only ever be unknown is refused."""
        found = self.by_name[name := self.name_of(reference)]
        if not comparable(x.dtype, found.dtype) and not x.is_untyped:
            raise InvalidTypeError(
                f"the input is {x.dtype}, but the vocabulary {quoted(name)} holds {found.dtype}"
            )
        return found

    def table_column(self, table: str, column: str) -> tuple[StoredColumn, Bytes]:
        """A column of a side table, and the memory in which it lies."""
        keys = self.by_name[stored.table_entry(table)]
        return keys.columns[column], keys.memory.bytes

    def name_of(self, reference: str) -> str:
        """The name in `name` or `name@digest`. Any other vocabulary or version is refused."""
        if reference in self.by_name:
            return reference
        name, _, digest = reference.rpartition("@")
        if (found := self.by_name.get(name)) is None:
            known = f"there are {quoted(list(self.by_name))}"
            raise InvalidArgumentError(
                f"there is no vocabulary {quoted(reference)}; "
                + (known if self.by_name else "none is loaded (see --vocabularies)")
            )
        if digest != found.digest:
            raise InvalidArgumentError(
                f"the vocabulary {quoted(name)} is here in version {found.digest}, "
                f"not {quoted(digest)}"
            )
        return name


NONE = Vocabularies(None, {})
