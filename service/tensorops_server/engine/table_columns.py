"""The columns of a side table, in the shared memory that also holds the hash table of its keys."""

from __future__ import annotations

import math
import mmap
import os
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.data import dtypes
from tensorops.data.dtypes import Array, Bytes
from tensorops.errors import InvalidArgumentError
from tensorops.features import table_files
from tensorops.features.conversion import arrow_types
from tensorops.features.joins import Room

BLANK_ROWS = 2
"""A lookup gives 0 for a null and 1 for an unknown key, so a column starts with two nulls."""
_BLOCK = 1 << 17
_OFFSET_BYTES = 8


class StoredColumn(NamedTuple):
    """Where its parts lie in the memory. A part that it does not need is empty."""

    starts: slice
    """For lists, the first element of each row."""
    values: slice
    """Numbers, or the offsets of strings."""
    text: slice
    nulls: slice
    row_elements: int
    """How many elements each row has, unless it is a list."""
    is_text: bool
    longest: Room = Room(1, 1)

    def sizes(self, memory: Bytes, rows: Array) -> tuple[Array, Array]:
        """How many elements each of these rows has, and how many bytes of text."""
        if (starts := memory[self.starts].view(np.int64)).size:
            first, stop = starts[rows], starts[rows + 1]
        else:
            first, stop = rows * self.row_elements, (rows + 1) * self.row_elements
        if not self.is_text:
            return stop - first, np.zeros(1, np.int64)
        offsets = memory[self.values].view(np.int64)
        return stop - first, offsets[stop] - offsets[first]


def append(
    path: Path, rows: int, of_keys: str, file: IO[bytes]
) -> tuple[dict[str, StoredColumn], str]:
    """Copy a stored table's columns to the end of `file`. Also gives the table's digest."""
    fields = table_files.schema(path)
    digest = table_files.TableDigest(fields, of_keys)
    columns = {
        fields[position].name: _append(path, position, fields[position].type, rows, file, digest)
        for position in range(1, len(fields))
    }
    return columns, str(digest)


def _append(
    path: Path,
    position: int,
    kind: pa.DataType,
    rows: int,
    file: IO[bytes],
    digest: table_files.TableDigest,
) -> StoredColumn:
    blank = pa.nulls(BLANK_ROWS, kind)
    example = arrow_types.to_tensor(blank)
    is_text = dtypes.is_strings(example.dtype)
    # Lengths are written after a 0, and then summed up into offsets.
    with_offsets = ["lengths"] * len(example.lod) + ["values"] * is_text
    sizes = _measure(path, position, blank, rows)
    sizes.update(dict.fromkeys(with_offsets, _OFFSET_BYTES))
    places, end = {}, file.seek(0, os.SEEK_END)
    for part in table_files.PARTS:
        end += -end % 64
        places[part] = slice(end, end := end + sizes[part])
    file.truncate(end)
    memory = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
    unfilled = {part: memory[place] for part, place in places.items()}
    unfilled |= {part: unfilled[part][_OFFSET_BYTES:] for part in with_offsets}
    for batch in chain([blank], table_files.batches(path, position)):
        parts = table_files.parts_of(batch)
        if batch is not blank:
            digest.add(position, parts)
        for part in filter(sizes.__getitem__, parts):
            if (size := parts[part].size) > unfilled[part].size:
                raise InvalidArgumentError("it has changed while it was read")
            unfilled[part][:size], unfilled[part] = parts[part], unfilled[part][size:]
    for part in with_offsets:
        offsets = memory[places[part]].view(np.int64)
        np.cumsum(offsets, out=offsets)
    starts, values, text, nulls = places.values()
    column = StoredColumn(starts, values, text, nulls, math.prod(example.shape[1:]), is_text)
    return column._replace(longest=_longest(column, memory, BLANK_ROWS + rows))


def _measure(path: Path, position: int, blank: pa.Array, rows: int) -> Counter[str]:
    """The bytes of each part. A column without a null needs no flags for them."""
    sizes, has_nulls = Counter[str](), False
    for batch in chain([blank], table_files.batches(path, position)):
        parts = table_files.parts_of(batch)
        sizes.update({part: data.size for part, data in parts.items()})
        if batch is not blank:
            has_nulls, rows = has_nulls or bool(parts["nulls"].any()), rows - len(batch)
    if rows or arrow_types.depth(blank.type) > 1:
        raise InvalidArgumentError("it is damaged: a column does not fit its keys")
    sizes["nulls"] *= int(has_nulls)
    return sizes


def _longest(column: StoredColumn, memory: Bytes, rows: int) -> Room:
    elements = text_bytes = 1
    for start in range(0, rows, _BLOCK):
        lengths, text = column.sizes(memory, np.arange(start, min(start + _BLOCK, rows)))
        elements, text_bytes = max(elements, int(lengths.max())), max(text_bytes, int(text.max()))
    return Room(elements, text_bytes)
