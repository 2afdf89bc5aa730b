"""A table in memory, such as a pandas or Polars frame, as the one file of a data set."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyarrow import fs

from tensorops.errors import InvalidTypeError
from tensorops_server.jobs.locations import FileVersion, Location


@dataclass(frozen=True, slots=True)
class Frame(Location):
    """It is on no file system. A task takes the table along to whichever process runs it."""

    table: pa.Table = field(compare=False, repr=False)

    def __str__(self) -> str:
        return "the frame"

    def version(self) -> FileVersion:
        return FileVersion(max(self.table.nbytes, 1), None)  # A file of no bytes has no columns.


def frame_or_paths(given: Any) -> Any:
    """Paths stay as they are, and anything else becomes a `Frame`."""
    is_table = isinstance(given, Mapping) or hasattr(given, "__arrow_c_stream__")
    if isinstance(given, os.PathLike | Iterable | None) and not is_table:
        return given
    try:
        return Frame(fs.LocalFileSystem(), "memory://", "frame", pa.table(given))
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        reason = "; ".join(map(str, error.args))
        raise InvalidTypeError(
            f"it must be a path, or a frame that Arrow can read: {reason}"
        ) from None
