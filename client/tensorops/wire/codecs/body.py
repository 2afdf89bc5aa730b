"""Encoded bytes on their way out, in chunks, so that no large body is ever assembled."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Tensor

CHUNK_BYTES = 1 << 20
COPIED_BYTES = 1 << 16
# Copying less than this takes less time than a write, or a gRPC message, of its own.
_GATHER_BYTES = CHUNK_BYTES // 2

Chunk: TypeAlias = bytes | memoryview


@dataclass(slots=True)
class Body:
    """Bytes that can be read once."""

    pieces: Iterable[Chunk]
    nbytes: int | None
    """None where only encoding all of it would tell."""
    computed: bool = False
    """Whether reading takes work, beyond slicing memory that is already there."""
    at_least: int = 0
    """A lower bound in place of an unknown `nbytes`."""

    @classmethod
    def of_bytes(cls, data: Chunk) -> Body:
        if len(data) <= CHUNK_BYTES:
            return cls((data,), len(data))
        return cls.of_array(np.frombuffer(data, np.uint8))

    @classmethod
    def of_array(cls, array: Array, header: bytes = b"") -> Body:
        """The row-major bytes of an array. A strided one is copied a chunk at a time."""
        size = array.nbytes
        if size <= COPIED_BYTES:
            return cls((header, array.tobytes()), len(header) + size)
        pieces = chain((header,), _array_pieces(array))
        return cls(pieces, len(header) + size, not array.flags.c_contiguous)

    @classmethod
    def of_tensor(cls, tensor: Tensor) -> Body:
        """The raw bytes that `Tensor.from_bytes` reads."""
        if not dtypes.is_strings(tensor.dtype):
            return cls.of_array(tensor.data)
        return cls.join([cls.of_array(tensor.data.offsets), cls.of_array(tensor.data.text)])

    @classmethod
    def join(cls, bodies: Sequence[Body]) -> Body:
        total: int | None = 0
        computed = False
        for body in bodies:
            total = None if total is None or body.nbytes is None else total + body.nbytes
            computed |= body.computed
        return cls(chain(*[body.pieces for body in bodies]), total, computed)

    def __iter__(self) -> Iterator[Chunk]:
        """The pieces, with small ones gathered so that each chunk is worth a write."""
        gathered: list[Chunk] = []
        size, enough = 0, COPIED_BYTES if self.computed else _GATHER_BYTES
        for piece in self.pieces:
            if len(piece) < enough:
                gathered.append(piece)
                size += len(piece)
                if size < enough:
                    continue
            if size:
                yield b"".join(gathered)
                gathered, size = [], 0
            if len(piece) >= enough:
                yield piece
        if size:
            yield b"".join(gathered)

    def read(self) -> bytes:
        return b"".join(self.pieces)


def _array_pieces(array: Array) -> Iterator[Chunk]:
    if array.flags.c_contiguous or array.nbytes <= CHUNK_BYTES:
        flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        for start in range(0, len(flat), CHUNK_BYTES):
            yield flat[start : start + CHUNK_BYTES]
    elif rows := CHUNK_BYTES // (array.nbytes // len(array)):
        for start in range(0, len(array), rows):
            yield from _array_pieces(array[start : start + rows])
    else:
        for row in array:
            yield from _array_pieces(row)


class Sink:
    """A file that keeps what is written to it, without copying, until it is taken."""

    closed = False

    def __init__(self) -> None:
        self._written: list[Chunk] = []

    def write(self, data: Chunk) -> int:
        self._written.append(data)
        return len(data)

    def flush(self) -> None:
        """Nothing is buffered."""

    def close(self) -> None:
        """What was written can still be taken."""

    def take(self) -> list[Chunk]:
        written, self._written = self._written, []
        return written
