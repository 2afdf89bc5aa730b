"""The buffer of the last large upload, kept for the next one.

Fresh pages cost more than receiving the bytes that go into them, and several times more on a
virtual machine that hands its free memory back to the host.
"""

import asyncio
import weakref
from collections import deque

import numpy as np

from tensorops.data.dtypes import Bytes

_SMALLEST = 4 << 20
_KEEP_SECONDS = 30


class Spare:
    """Used on the event loop. A buffer comes back on whichever thread drops its last view."""

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._kept: deque[Bytes] = deque(maxlen=1)
        self._expiry: asyncio.TimerHandle | None = None

    def allocate(self, size: int) -> Bytes:
        if not _SMALLEST <= size <= self._largest:
            return np.empty(size, np.uint8)
        try:
            memory = self._kept.pop()
        except IndexError:
            memory = None
        # The budget counts `size` bytes, so a buffer may not be much larger.
        if memory is None or not size <= memory.size <= size + size // 4:
            memory = np.empty(size, np.uint8)
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(_KEEP_SECONDS, self._expire)
        # By way of a memoryview, so that all later views have this array for their base.
        lent = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(lent, self._keep, memory)
        return lent

    def clear(self) -> None:
        """For any thread."""
        self._kept.clear()

    def _keep(self, memory: Bytes) -> None:
        if self._expiry:
            self._kept.append(memory)

    def _expire(self) -> None:
        self._expiry = None
        self.clear()
