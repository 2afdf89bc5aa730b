"""Tensors of text or other runs of bytes, held as offsets and those bytes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tensorops.core import dtypes
from tensorops.core.dtypes import Array, Bytes
from tensorops.core.errors import InvalidArgumentError

# Python strings are made this many at a time, so that no thread keeps the GIL for long.
_BLOCK = 1 << 15


@dataclass(slots=True)
class Strings:
    """String i, in row-major order, is `text[offsets[i]:offsets[i + 1]]`. `offsets[0]` is 0."""

    offsets: Array
    text: Bytes
    shape: tuple[int, ...]

    @classmethod
    def from_arrow(cls, array: pa.Array, shape: tuple[int, ...]) -> Strings:
        """View a `large_string` array that has no nulls."""
        if len(array) == 0:
            return cls(np.zeros(1, np.int64), np.empty(0, np.uint8), shape)
        _, offset_buffer, text_buffer = array.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, 8 * array.offset)
        text = np.frombuffer(text_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
        offsets = offsets - offsets[0] if offsets[0] else np.require(offsets, requirements="A")
        return cls(offsets, text, shape)

    @classmethod
    def from_numpy(cls, array: Array) -> Strings:
        """Copy an array of `S`, `U` or `StringDType`, or of `str` objects."""
        flat = array.reshape(-1)
        if flat.dtype.kind == "U":
            flat = np.require(flat, flat.dtype.newbyteorder("="), ["C", "A"])
            if flat.nbytes and flat.view(np.uint32).max() > 0x10FFFF:
                raise InvalidArgumentError("a string is not valid Unicode")
        try:
            # By way of lists, because Arrow cuts `S` and `U` elements at their first NUL.
            blocks = [
                pa.array(flat[start : start + _BLOCK].tolist(), pa.large_string())
                for start in range(0, flat.size, _BLOCK)
            ]
        except (UnicodeError, pa.ArrowException):
            raise InvalidArgumentError("a string is not valid UTF-8") from None
        joined = pa.chunked_array(blocks, pa.large_string()).combine_chunks()
        if joined.null_count:
            raise InvalidArgumentError("a string is missing (null); a tensor cannot hold that")
        return cls.from_arrow(joined, array.shape)

    def validate(self, dtype: str = dtypes.STRING) -> Strings:
        """Check offsets and text that came from outside."""
        offsets = self.offsets
        if offsets[0] != 0 or offsets[-1] != self.text.size or (offsets[1:] < offsets[:-1]).any():
            raise InvalidArgumentError(
                f"string offsets must rise from 0 to the size of the text, {self.text.size}"
            )
        if dtype == dtypes.STRING and not self.is_utf8():
            raise InvalidArgumentError("a string is not valid UTF-8")
        if dtype == dtypes.UUID and (np.diff(offsets) != 16).any():
            raise InvalidArgumentError("a UUID must have 16 bytes, also where it is null")
        return self

    def is_utf8(self) -> bool:
        try:
            self.to_arrow().validate(full=True)
        except pa.ArrowInvalid:
            return False
        return True

    def reshape(self, shape: tuple[int, ...]) -> Strings:
        return Strings(self.offsets, self.text, shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def take(self, positions: Array) -> Strings:
        """The strings at these row-major positions, in the shape of `positions`."""
        return Strings.from_arrow(self.to_arrow().take(positions.reshape(-1)), positions.shape)

    def to_arrow(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.text)]
        return pa.Array.from_buffers(pa.large_string(), self.size, buffers)

    def to_numpy(self) -> Array:
        """A `StringDType` array, which unlike `U` keeps trailing NULs."""
        out = np.empty(self.size, np.dtypes.StringDType())
        array = self.to_arrow()
        for start in range(0, self.size, _BLOCK):
            out[start : start + _BLOCK] = array.slice(start, _BLOCK).to_numpy(zero_copy_only=False)
        return out.reshape(self.shape)

    def ends_in_nul(self) -> bool:
        """Whether any string does: NumPy's fixed-width types would drop that byte."""
        ends = self.offsets[1:]
        return not self.text[ends[ends > self.offsets[:-1]] - 1].all()
