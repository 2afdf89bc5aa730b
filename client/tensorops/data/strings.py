"""Tensors of text or other runs of bytes, held as offsets and those bytes.

`pa.array`, `Array.to_numpy` and `take` of a NumPy array are avoided throughout the package:
each imports pandas wherever that is installed, which takes longer than a thousand calls.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tensorops.data import dtypes
from tensorops.data.dtypes import Array, Bytes
from tensorops.errors import InvalidArgumentError

# Python strings are made a block at a time, so that none holds the GIL, or much memory, for long.
_BLOCK, BLOCK_BYTES = 1 << 14, 1 << 18
_OFFSETS: dict[int, np.dtype[np.integer]] = {
    pa.string().id: np.dtype(np.int32),
    pa.binary().id: np.dtype(np.int32),
    pa.large_string().id: np.dtype(np.int64),
    pa.large_binary().id: np.dtype(np.int64),
}
_NOT_UTF8 = "a string is not valid UTF-8"


def validity(nulls: Array | None) -> pa.Buffer | None:
    """Arrow's bitmap for these nulls."""
    return None if nulls is None else pa.py_buffer(~np.packbits(nulls, bitorder="little"))


def arrow_numbers(array: Array, nulls: Array | None = None) -> pa.Array:
    """The elements of an array of integers or floats, in row-major order."""
    buffers = [validity(nulls), pa.py_buffer(np.ascontiguousarray(array).reshape(-1))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), array.size, buffers)


@dataclass(slots=True)
class Strings:
    """String i, in row-major order, is `text[offsets[i]:offsets[i + 1]]`. `offsets[0]` is 0."""

    stored_offsets: Array
    """int64, or Arrow's int32 for as long as they are only sent on."""
    text: Bytes
    shape: tuple[int, ...]

    @property
    def offsets(self) -> Array:
        """As int64."""
        self.stored_offsets = wide = self.stored_offsets.astype(np.int64, copy=False)
        return wide

    @classmethod
    def from_arrow(cls, array: pa.Array, shape: tuple[int, ...]) -> Strings:
        """View an array of strings or binary, large or not, whatever its nulls."""
        if not (count := len(array)):
            return cls(np.zeros(1, np.int64), np.empty(0, np.uint8), shape)
        _, offset_buffer, text_buffer = array.buffers()
        stored = _OFFSETS[array.type.id]
        offsets = np.frombuffer(offset_buffer, stored, count + 1, stored.itemsize * array.offset)
        if (start := offsets.item(0)) < 0:
            raise InvalidArgumentError("the Arrow data is malformed: a string offset is negative")
        text = np.frombuffer(text_buffer or b"", np.uint8)[start : offsets.item(count)]
        if start or not offsets.flags.aligned:
            offsets = offsets.astype(np.int64)
        if start:
            offsets -= start
        return cls(offsets, text, shape)

    @classmethod
    def from_lengths(cls, lengths: Array, text: Bytes, shape: tuple[int, ...]) -> Strings:
        offsets = np.zeros(lengths.size + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(offsets, text, shape)

    @classmethod
    def from_fixed(cls, text: Bytes, width: int, shape: tuple[int, ...]) -> Strings:
        """View strings that all have `width` bytes."""
        offsets = np.arange(math.prod(shape) + 1, dtype=np.int64)
        offsets *= width
        return cls(offsets, text, shape)

    @classmethod
    def blank(cls, dtype: str, shape: tuple[int, ...]) -> Strings:
        """What can stand under nulls."""
        width = 16 * (dtype == dtypes.UUID)
        return cls.from_fixed(np.zeros(width * math.prod(shape), np.uint8), width, shape)

    @classmethod
    def from_bytes(cls, items: Sequence[bytes], shape: tuple[int, ...]) -> Strings:
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        return cls.from_lengths(lengths, np.frombuffer(b"".join(items), np.uint8), shape)

    @classmethod
    def from_text(cls, items: Sequence[str], shape: tuple[int, ...]) -> Strings:
        starts = range(0, len(items), _BLOCK)
        return cls.join([cls._encoded(items[start : start + _BLOCK]) for start in starts], shape)

    @classmethod
    def _encoded(cls, items: Sequence[str]) -> Strings:
        try:
            if not (joined := "".join(items)).isascii():
                return cls.from_bytes(list(map(str.encode, items)), (len(items),))
        except UnicodeError:
            raise InvalidArgumentError(_NOT_UTF8) from None
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        return cls.from_lengths(lengths, np.frombuffer(joined.encode(), np.uint8), lengths.shape)

    @classmethod
    def from_numpy(cls, array: Array) -> Strings:
        """Copy an array of `S`, `U` or `StringDType`. `S` need not be UTF-8."""
        flat = array.reshape(-1)
        if flat.dtype.kind == "U":
            flat = np.require(flat, flat.dtype.newbyteorder("="), ["C", "A"])
            if flat.nbytes and flat.view(np.uint32).max() > 0x10FFFF:
                raise InvalidArgumentError("a string is not valid Unicode")
        read = cls.from_bytes if flat.dtype.kind == "S" else cls.from_text
        count = min(_BLOCK, BLOCK_BYTES // (flat.itemsize or 1) + 1)
        blocks = (flat[start : start + count].tolist() for start in range(0, flat.size, count))
        return cls.join([read(block, (len(block),)) for block in blocks], array.shape)

    @classmethod
    def join(cls, parts: Sequence[Strings], shape: tuple[int, ...]) -> Strings:
        """The strings of all parts, end to end."""
        if len(parts) == 1:
            return parts[0].reshape(shape)
        offsets, at = np.zeros(math.prod(shape) + 1, np.int64), 0
        for part in parts:
            np.add(part.offsets[1:], offsets[at], out=offsets[at + 1 : at + part.offsets.size])
            at += part.offsets.size - 1
        text = np.concatenate([np.empty(0, np.uint8), *(part.text for part in parts)])
        return cls(offsets, text, shape)

    def validate(self, dtype: str = dtypes.STRING) -> Strings:
        """Check offsets and text that came from outside."""
        if not self.offsets_rise():
            raise InvalidArgumentError(
                f"string offsets must rise from 0 to the size of the text, {self.text.size}"
            )
        if dtype == dtypes.STRING and not self.is_utf8():
            raise InvalidArgumentError(f"{_NOT_UTF8}; other bytes have the dtype bytes")
        if dtype == dtypes.UUID and (self.lengths != 16).any():
            raise InvalidArgumentError("a UUID must have 16 bytes, also where it is null")
        return self

    def offsets_rise(self) -> bool:
        """Whether they go from 0 to the size of the text, and never fall."""
        offsets = self.stored_offsets
        ends = offsets.item(0), offsets.item(-1)
        return ends == (0, self.text.size) and not np.count_nonzero(offsets[1:] < offsets[:-1])

    def is_ascii(self) -> bool:
        return bool(self.text.max(initial=0) < 0x80)

    def is_utf8(self, nulls: Array | None = None) -> bool:
        if self.is_ascii():  # Arrow goes string by string, which takes ten times as long.
            return True
        try:
            self.to_arrow(nulls).validate(full=True)
        except pa.ArrowInvalid:
            return False
        return True

    def reshape(self, shape: tuple[int, ...]) -> Strings:
        return Strings(self.stored_offsets, self.text, shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def lengths(self) -> Array:
        """The bytes of each string, in row-major order."""
        return np.asarray(self.offsets[1:] - self.offsets[:-1])

    def take(self, positions: Array, blank: Array | None = None) -> Strings:
        """The strings at these row-major positions, in their shape; empty where `blank` is true."""
        taken = self.to_arrow().take(arrow_numbers(positions, blank))
        return Strings.from_arrow(taken, positions.shape)

    def without(self, dropped: Array) -> Strings:
        """As a vector. Nulls have no text as a rule, and then the rest is not copied."""
        offsets, dropped = self.offsets, dropped.reshape(-1)
        kept = np.flatnonzero(~dropped)
        if np.count_nonzero(dropped & (offsets[1:] != offsets[:-1])):
            return self.take(kept)
        return Strings(np.append(offsets.take(kept), offsets[-1]), self.text, kept.shape)

    def to_arrow(self, nulls: Array | None = None) -> pa.Array:
        buffers = [validity(nulls), pa.py_buffer(self.offsets), pa.py_buffer(self.text)]
        return pa.Array.from_buffers(pa.large_string(), self.size, buffers)

    def blocks(self) -> Iterator[tuple[int, int]]:
        """Spans of a bounded count and bounded bytes. A longer string is a span of its own."""
        start, size = 0, self.size
        while start < size:
            fits = int(self.offsets.searchsorted(self.offsets[start] + BLOCK_BYTES, "right")) - 1
            stop = max(start + 1, min(fits, start + _BLOCK))
            yield start, stop
            start = stop

    def to_bytes(self, start: int = 0, stop: int | None = None) -> list[bytes]:
        """A span of the strings, or all of them."""
        items: list[bytes] = self.to_arrow().view(pa.large_binary())[start:stop].to_pylist()
        return items

    def to_text(self, start: int = 0, stop: int | None = None) -> list[str]:
        try:
            items: list[str] = self.to_arrow()[start:stop].to_pylist()
        except UnicodeError:  # The caller's own Arrow array is taken at its word until here.
            raise InvalidArgumentError(_NOT_UTF8) from None
        return items

    def to_numpy(self) -> Array:
        """A `StringDType` array, which unlike `U` keeps trailing NULs."""
        out = np.empty(self.size, np.dtypes.StringDType())
        for start, stop in self.blocks():
            out[start:stop] = self.to_text(start, stop)
        return out.reshape(self.shape)

    def ends_in_nul(self) -> bool:
        """Whether any string does: NumPy's fixed-width types would drop that byte."""
        ends = self.offsets[1:]
        return not self.text[ends[ends > self.offsets[:-1]] - 1].all()
