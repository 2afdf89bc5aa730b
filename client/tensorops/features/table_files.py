"""A side table as a version stores it: an Arrow file with the keys first, and then the columns."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tensorops.data.dtypes import Array, Bytes
from tensorops.data.strings import Strings
from tensorops.data.tensor import Tensor
from tensorops.features.conversion import arrow_types

SUFFIX = ".arrow"
KEY_COLUMN = "tensorops:key"
PARTS = ("lengths", "values", "text", "nulls")
"""Of a column. `lengths` are those of its lists, and strings have their lengths as `values`."""


def schema(path: Path) -> pa.Schema:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_file(file).schema


def batches(path: Path, position: int) -> Iterator[pa.Array]:
    """Those of one column."""
    options = pa.ipc.IpcReadOptions(included_fields=[position], use_threads=False)
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file, options=options)
        for number in range(reader.num_record_batches):
            batch = reader.get_batch(number)
            batch.validate(full=True)
            yield batch.column(0)


def parts_of(column: pa.Array) -> dict[str, Bytes]:
    """The bytes of each of `PARTS`. They depend on the values alone, so a null has only zeros."""
    x = arrow_types.to_tensor(column)
    nulls = np.zeros(x.data.size, bool) if x.nulls is None else x.nulls.reshape(-1)
    values, text = _values(x, nulls)
    lengths = x.lod[-1] if x.lod else np.empty(0, np.int64)
    return {
        name: np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for name, array in zip(PARTS, (lengths, values, text, nulls), strict=True)
    }


def _values(x: Tensor, nulls: Array) -> tuple[Array, Bytes]:
    if isinstance(x.data, Strings):
        lengths, text = np.diff(x.data.offsets), x.data.text
        if lengths[nulls].any():
            lengths, text = lengths * ~nulls, text[np.repeat(~nulls, lengths)]
        return lengths, text
    numbers = x.data.reshape(-1)
    if nulls.any():
        numbers = numbers.copy()
        numbers[nulls] = 0
    return numbers, np.empty(0, np.uint8)


class TableDigest:
    """That of a table's contents, however they are cut into batches."""

    def __init__(self, fields: pa.Schema, of_keys: str) -> None:
        """`of_keys` is the digest that the keys have as a vocabulary."""
        types = [(field.name, arrow_types.type_name(field.type)) for field in fields]
        self._header = f"{types!a} {of_keys}".encode()
        self._hashers = {
            (position, part): hashlib.sha256()
            for position in range(1, len(fields))
            for part in PARTS
        }

    def add(self, position: int, parts: dict[str, Bytes]) -> None:
        for part, data in parts.items():
            self._hashers[position, part].update(data.data)

    def __str__(self) -> str:
        of_parts = b"".join(each.digest() for each in self._hashers.values())
        return hashlib.sha256(self._header + of_parts).hexdigest()[:16]


def digest(path: Path, of_keys: str) -> str:
    found = TableDigest(fields := schema(path), of_keys)
    for position in range(1, len(fields)):
        for batch in batches(path, position):
            found.add(position, parts_of(batch))
    return str(found)
