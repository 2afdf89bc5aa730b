"""Keeping the process near what the ledger says that it holds.

Freed memory is kept for the next call, since fresh pages cost more than most kernels do. It goes
back to the system when the budget needs its room, and every few seconds.
"""

import ctypes
import mmap
from pathlib import Path

import pyarrow as pa

from tensorops_server.server.admission.ledger import Ledger
from tensorops_server.server.admission.spare import Spare

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "gnu_get_libc_version")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_STATM = Path("/proc/self/statm")


def unite() -> None:
    """Or each thread, and Arrow, would keep a heap of its own. It must precede the threads."""
    pa.set_memory_pool(pa.system_memory_pool())
    if _IS_GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def trim() -> None:
    """Give the heap's free pages back to the system."""
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)


def _resident() -> int:
    return int(_STATM.read_bytes().split()[1]) * mmap.PAGESIZE if _IS_GLIBC else 0


class Heap:
    def __init__(self, ledger: Ledger) -> None:
        self.spare = Spare(ledger.budget // 8)
        self._ledger = ledger
        self._at_rest = _resident()

    def make_room(self, granted: int) -> None:
        """For any thread, before it uses a grant. A small call is taken to reuse what is free."""
        ledger = self._ledger
        if granted > ledger.small and _resident() - self._at_rest + ledger.used > ledger.budget:
            self.spare.clear()
            trim()
