"""The vocabularies that a process serves, in memory that all of its workers share."""

import mmap
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing import reduction
from pathlib import Path
from typing import IO, Protocol, Self, TypedDict

import numpy as np

from tensorops.core import dtypes
from tensorops.core.dtypes import Bytes
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.core.tensor import Spec

_TEXT = (dtypes.STRING, dtypes.BYTES)


class Listing(TypedDict):
    size: int
    digest: str
    dtype: str


@dataclass(frozen=True, slots=True)
class Vocabulary:
    name: str
    dtype: str
    size: int
    digest: str
    seed: int
    """The salt of its table."""
    table: slice
    """Where its parts lie in the shared memory. Only strings have the other two."""
    offsets: slice
    text: slice


def _comparable(first: str, second: str) -> bool:
    # Binary data that happens to be UTF-8 is read as strings.
    for kinds in (dtypes.INTEGERS, _TEXT, (dtypes.BYTES, dtypes.UUID)):
        if first in kinds and second in kinds:
            return True
    a, b = dtypes.describe(first), dtypes.describe(second)
    return a.kind == b.kind and (a.zone is None) == (b.zone is None)


class _Descriptor(Protocol):
    def detach(self) -> int: ...


class Vocabularies:
    """A fork inherits the memory, and a process that multiprocessing spawns is handed its file."""

    def __init__(
        self, folder: Path | None, by_name: Mapping[str, Vocabulary], file: IO[bytes] | None
    ) -> None:
        self.folder, self._by_name, self._file = folder, by_name, file
        self.memory: Bytes = np.empty(0, np.uint8)
        if file and by_name:
            # Mapped in full now, so that no call pays for page faults.
            flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
            mapping = mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ)
            self.memory = np.frombuffer(mapping, np.uint8)

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object, ...]]:
        descriptor = reduction.DupFd(self._file.fileno()) if self._file else None
        return self._attach, (self.folder, self._by_name, descriptor)

    @classmethod
    def _attach(
        cls, folder: Path | None, by_name: Mapping[str, Vocabulary], descriptor: _Descriptor | None
    ) -> Self:
        return cls(folder, by_name, os.fdopen(descriptor.detach(), "rb") if descriptor else None)

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    @property
    def nbytes(self) -> int:
        return self.memory.size

    def listings(self) -> dict[str, Listing]:
        return {
            name: {"size": each.size, "digest": each.digest, "dtype": each.dtype}
            for name, each in sorted(self._by_name.items())
        }

    def find(self, reference: str, x: Spec) -> Vocabulary:
        """By `name` or `name@digest`. An input that could only ever be unknown is refused."""
        found = self._named(reference)
        if not _comparable(x.dtype, found.dtype) and not x.is_untyped:
            raise InvalidTypeError(
                f"the input is {x.dtype}, but the vocabulary {quoted(found.name)} "
                f"holds {found.dtype}"
            )
        return found

    def _named(self, reference: str) -> Vocabulary:
        if found := self._by_name.get(reference):
            return found
        name, _, digest = reference.rpartition("@")
        if (found := self._by_name.get(name)) is None:
            known = f"there are {quoted(list(self._by_name))}"
            raise InvalidArgumentError(
                f"there is no vocabulary {quoted(reference)}; "
                + (known if self._by_name else "none is loaded (see --vocabularies)")
            )
        if digest != found.digest:
            raise InvalidArgumentError(
                f"the vocabulary {quoted(name)} is here in version {found.digest}, "
                f"not {quoted(digest)}"
            )
        return found


NONE = Vocabularies(None, {}, None)
