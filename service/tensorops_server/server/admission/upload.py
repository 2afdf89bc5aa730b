"""The bytes of a request, which can wait on disk while another call has their memory."""

import tempfile
import weakref
from collections.abc import Callable
from typing import IO, Self

import numpy as np

from tensorops.data.dtypes import Bytes
from tensorops.wire.codecs.inbox import Inbox
from tensorops_server.server.admission.ledger import overloaded

_NOTHING = np.empty(0, np.uint8)


class Upload(Inbox):
    _file: IO[bytes] | None = None

    def __init__(self, size: int | None, allocate: Callable[[int], Bytes]) -> None:
        super().__init__(size, allocate)
        self._size = size

    @classmethod
    def of(cls, message: bytes) -> Self:
        """One that came whole."""
        upload = cls(len(message), lambda _: np.frombuffer(message, np.uint8))
        upload.filled = len(message)
        return upload

    def peak_for(self, nbytes: int) -> int:
        """The memory in use while so many bytes are added. Untouched pages take none."""
        end = self.filled + nbytes
        if self._size is not None:
            return min(end, self._size)
        return end + self.filled * (end > self._buffer.size)

    @property
    def is_aside(self) -> bool:
        return self._file is not None

    def put_aside(self) -> None:
        try:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._buffer[: self.filled].tofile(self._file)
        except OSError:
            raise overloaded() from None
        self._replace(0)

    def take_back(self) -> None:
        assert self._file
        self._replace(self._size or self.filled)
        with self._file, open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(0)
            if file.readinto(self._view[: self.filled]) != self.filled:
                raise OSError("a body that was put aside has been cut short")
        self._file = None

    def release(self) -> int:
        """Let go of the bytes, and tell how many stay in memory because something views them."""
        if self._file:
            self._file.close()
        buffer = weakref.ref(self._buffer)
        self._buffer, self._view = _NOTHING, _NOTHING.data
        return 0 if buffer() is None else self.filled

    def _replace(self, size: int) -> None:
        self._buffer = np.empty(size, np.uint8)
        self._view = self._buffer.data
