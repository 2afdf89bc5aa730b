"""Where compiled kernels are kept on disk, for all processes to share."""

import hashlib
import os
from pathlib import Path


def _folder() -> str:
    """Named after all the sources, since numba misses an edit to a helper in another file."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(os.environ.get("NUMBA_CACHE_DIR") or f"{caches}/tensorops", digest)


FOLDER = _folder()
