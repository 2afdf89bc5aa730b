"""Bytes, UUIDs, times and decimals: from Python's objects or JSON's text, and to that text."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import TypeVar
from uuid import UUID

import numpy as np

from tensorops.data import decimals, dtypes, times
from tensorops.data.strings import Strings
from tensorops.data.tensor import Tensor
from tensorops.errors import InvalidTypeError

T = TypeVar("T")

_UUID = re.compile(r"[0-9a-fA-F]{8}(-?)(?:[0-9a-fA-F]{4}\1){3}[0-9a-fA-F]{12}")


def to_tensor(leaves: Sequence[object], kinds: set[type], dtype: str) -> Tensor:
    """A vector. None stands where the caller will put a null."""
    described, shape = dtypes.describe(dtype), (len(leaves),)
    if dtype == dtypes.BYTES:
        items = _each(leaves, _bytes, b"", "bytes, which in JSON are base64")
        return Tensor(Strings.from_bytes(items, shape), dtype)
    if dtype == dtypes.UUID:
        items = _each(leaves, uuid_bytes, bytes(16), "a UUID, which is 32 hexadecimal digits")
        return Tensor(Strings.from_bytes(items, shape), dtype)
    if described.kind == dtypes.DECIMAL:
        what = f'exactly a {dtype}, given as a string such as "12.50"'
        numbers = _each(leaves, lambda leaf: decimals.unscaled(leaf, described), 0, what)
        return Tensor(decimals.from_unscaled(numbers, dtype), dtype)
    what = f"exactly a {dtype}" + (f" in {times.form(described)}" if str in kinds else "")
    counts = _each(leaves, lambda leaf: times.count(leaf, described), 0, what)
    return Tensor(np.array(counts, np.int64), "int64").named(dtype)


def _each(
    leaves: Sequence[object], convert: Callable[[object], T | None], blank: T, what: str
) -> list[T]:
    converted: list[T] = []
    for leaf in leaves:
        if (item := blank if leaf is None else convert(leaf)) is None:
            raise InvalidTypeError(f"element {len(converted)} is not {what}")
        converted.append(item)
    return converted


def _bytes(leaf: object) -> bytes | None:
    if not isinstance(leaf, str):
        return bytes(leaf) if isinstance(leaf, bytes | bytearray) else None
    try:
        return b64decode(leaf, validate=True)
    except ValueError:
        return None


def uuid_bytes(leaf: object) -> bytes | None:
    if isinstance(leaf, str) and _UUID.fullmatch(leaf):
        return bytes.fromhex(leaf.replace("-", ""))
    return leaf.bytes if isinstance(leaf, UUID) else None


def to_text(tensor: Tensor, start: int, stop: int) -> list[str]:
    """A span of the elements in row-major order, for any dtype that is not a number."""
    data, described = tensor.data, dtypes.describe(tensor.dtype)
    if isinstance(data, Strings) and tensor.dtype == dtypes.STRING:
        return data.to_text(start, stop)
    if tensor.dtype == dtypes.BYTES:
        return [b64encode(item).decode() for item in data.to_bytes(start, stop)]
    if tensor.dtype == dtypes.UUID:
        return [str(UUID(bytes=item)) for item in data.to_bytes(start, stop)]
    if described.kind != dtypes.DECIMAL:
        return times.to_text(data.flat[start:stop], tensor.dtype)
    if isinstance(data, Strings):
        numbers = [int.from_bytes(item, signed=True) for item in data.to_bytes(start, stop)]
    else:
        numbers = data.flat[start:stop].tolist()
    return [f"{Decimal(f'{number}e{-described.scale}'):f}" for number in numbers]
