"""Where compiled kernels are kept on disk, for all processes to share."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self

from numba.core import caching
from numba.core.runtime import rtsys

# Longer than any kernel takes. After that, whoever holds its lock is taken to be suspended.
_PATIENCE_SECONDS = 30


def _folder() -> str:
    """Named after all the sources, since numba misses an edit to a helper in another file."""
    kernels = Path(__file__).parent
    sources = sorted([*kernels.rglob("*.py"), kernels.with_name("hash_constants.py")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(os.environ.get("NUMBA_CACHE_DIR") or f"{caches}/tensorops", digest)


FOLDER = _folder()


def name_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


class _Locator:
    """Tells numba that a kernel's files are in a folder of their own, wherever its source is."""

    def __init__(self, function: Callable[..., Any], source_file: str) -> None:
        self._source = Path(source_file)
        self._path = os.path.join(FOLDER, name_of(function))
        self._line = function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_file: str) -> Self:
        return cls(function, source_file)

    def get_cache_path(self) -> str:
        return self._path

    def ensure_cache_path(self) -> None:
        os.makedirs(self._path, exist_ok=True)

    def get_source_stamp(self) -> str:
        """`FOLDER` changes only with the engine, but jobs and the server have kernels too."""
        return hashlib.sha256(self._source.read_bytes()).hexdigest()

    def get_disambiguator(self) -> str:
        return str(self._line)


class _Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class Cache(caching.FunctionCache):  # type: ignore[misc]
    """numba's cache of one kernel. Whatever is wrong with its files, the kernel is compiled."""

    _impl_class = _Files

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would refresh the context here. That imports SciPy and all that it can compile,
        # which is a third of the start of a command. The compiler does so when it is needed.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            shutil.rmtree(self.cache_path, ignore_errors=True)
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # The disk is full or read-only, and may hold a damaged index.
            self._save_overload(signature, compiled)


def holds(name: str) -> bool:
    """Whether any process has stored this kernel, or the first of its signatures."""
    return os.path.isdir(os.path.join(FOLDER, name))


def is_writable() -> bool:
    with suppress(OSError):
        os.makedirs(FOLDER, exist_ok=True)
    return os.access(FOLDER, os.W_OK)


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
