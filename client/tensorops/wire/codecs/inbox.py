"""Bytes on their way in."""

from collections.abc import Callable

import numpy as np

from tensorops.data.dtypes import Bytes
from tensorops.errors import InvalidArgumentError
from tensorops.wire.codecs.body import Chunk


def _fresh(size: int) -> Bytes:
    return np.empty(size, np.uint8)


class Inbox:
    """One aligned buffer that chunks are copied into, so that decoders can view it in place."""

    def __init__(self, size: int | None, allocate: Callable[[int], Bytes] = _fresh) -> None:
        """`size` is what the sender declared. Without it, the buffer grows."""
        self._declared = size
        self._buffer = allocate(size or 0)
        self._view = self._buffer.data
        self.filled = 0

    def capacity_for(self, chunk: Chunk) -> int:
        """The size that the buffer will have once `chunk` is in it."""
        end = self.filled + len(chunk)
        return max(end, 2 * self.filled) if end > self._buffer.size else self._buffer.size

    def add(self, chunk: Chunk) -> None:
        end = self.filled + len(chunk)
        if end > self._buffer.size:
            if self._declared is not None:
                raise InvalidArgumentError(
                    f"the data is padded: more came than the {self._declared} bytes declared"
                )
            grown = _fresh(self.capacity_for(chunk))
            grown[: self.filled] = self._buffer[: self.filled]
            self._buffer, self._view = grown, grown.data
        self._view[self.filled : end] = chunk
        self.filled = end

    def space(self) -> memoryview:
        """What is still to be filled. Whoever writes to it adds to `filled`."""
        return self._view[self.filled :]

    def contents(self) -> Bytes:
        if self._declared not in (None, self.filled):
            raise InvalidArgumentError(
                f"the data is truncated: {self.filled} of the {self._declared} bytes declared came"
            )
        return self._buffer[: self.filled]
