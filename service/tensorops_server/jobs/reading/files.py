"""What is known of a file before its rows are read, and errors that name it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from tensorops.errors import InvalidArgumentError, TensorOpsError
from tensorops_server.jobs.locations import FileVersion, Location
from tensorops_server.jobs.reading.columns import Place


class Delimiter(NamedTuple):
    """What separates the fields of a CSV or TSV."""

    text: str = ","
    is_padded: bool = False
    """Whether spaces follow it, which are no part of the next field."""


@dataclass(eq=False, slots=True)
class Layout:
    """What the files of one format and schema share. Thousands of files usually have one."""

    format: str
    schema: pa.Schema
    found: dict[str, Place]
    """Where they have the columns that are wanted."""
    delimiter: Delimiter
    header: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.header = tuple(self.schema.names)


class Contents(NamedTuple):
    schema: pa.Schema
    sections: Sequence[float] = (1.0,)
    """The shares of the file that can be read apart. There are none if it has no rows."""
    first_line: int = 1
    """Where the rows of a text file start."""
    held_bytes: int = 0
    """What reading it takes, however small the batches are."""
    open_bytes: int = 0
    """What it takes beside that to read all wanted columns at once."""
    delimiter: Delimiter = Delimiter()


class File(NamedTuple):
    location: Location
    version: FileVersion
    partitions: Mapping[str, str | None]
    layout: Layout | None = None
    """None if it has no bytes."""
    sections: Sequence[float] = ()
    first_line: int = 1
    held_bytes: int = 0
    open_bytes: int = 0

    @property
    def size(self) -> int:
        return self.version.size

    def check_unchanged(self) -> None:
        try:
            is_same = self.location.version() == self.version
        except FileNotFoundError:
            is_same = False
        if not is_same:
            raise InvalidArgumentError(
                f"{self.location}: it was changed or removed during the run; "
                "run again when nothing writes to the data set"
            )

    @contextmanager
    def reading(self) -> Iterator[pa.NativeFile]:
        """The open file, which must still be the same when it is closed."""
        with self.blaming(), self.location.open() as raw:
            yield raw
        self.check_unchanged()

    @contextmanager
    def blaming(self) -> Iterator[None]:
        """A file that changes while it is read can fail in any way, and the change is the cause."""
        try:
            with blaming(self.location):
                yield
        except TensorOpsError:
            self.check_unchanged()
            raise


class Piece(NamedTuple):
    file: File
    sections: range

    @property
    def size(self) -> float:
        return self.file.size * sum(self.file.sections[self.sections.start : self.sections.stop])


@contextmanager
def blaming(location: Location) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    try:
        yield
    except TensorOpsError as error:
        raise error.within(str(location)) from None
    except MemoryError:
        raise
    except UnicodeError as error:
        raise InvalidArgumentError(f"{location}: {error}; is --encoding right?") from None
    except (pa.ArrowException, OSError) as error:
        reason = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(error).strip()[:300])
        raise InvalidArgumentError(f"{location}: {reason}") from None
