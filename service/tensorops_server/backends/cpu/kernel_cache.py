"""Where compiled kernels are kept on disk, for all processes to share."""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

# Longer than any kernel takes. After that, whoever holds its lock is taken to be suspended.
_PATIENCE_SECONDS = 30


def _folder() -> str:
    """Named after all the sources, since numba misses an edit to a helper in another file."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(os.environ.get("NUMBA_CACHE_DIR") or f"{caches}/tensorops", digest)


FOLDER = _folder()


def create() -> bool:
    """Whether this made the folder, which is then known to be empty and writable."""
    try:
        os.makedirs(FOLDER)
    except OSError:
        return False
    return True


@contextmanager
def claim(name: str, *, wait: bool) -> Iterator[bool]:
    """Be the only process that compiles this kernel. False if another is, and `wait` is off."""
    with ExitStack() as held:
        is_ours = True
        with suppress(OSError):  # With no cache to share, each process compiles for itself.
            os.makedirs(FOLDER, exist_ok=True)
            file = held.enter_context(open(os.path.join(FOLDER, f"{name}.lock"), "a"))
            is_ours = _lock(file, _PATIENCE_SECONDS * wait) or wait
        yield is_ours


def _lock(file: IO[str], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)
