"""Claiming the path of a Unix socket. A killed server leaves its file behind."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorops.errors import InvalidArgumentError, quoted


@contextmanager
def claim(path: Path | None, flag: str) -> Iterator[socket.socket | None]:
    """A socket that all workers accept from. It listens at once, so that it never looks stale."""
    if path is None:
        yield None
        return
    listener = socket.socket(socket.AF_UNIX)
    try:
        _remove_if_stale(path)
        listener.bind(str(path))
        listener.listen(2048)
    except OSError as error:
        listener.close()
        reason = error.strerror or str(error)
        raise InvalidArgumentError(
            f"cannot listen on {flag} {quoted(str(path))}: {reason}"
        ) from None
    try:
        with listener:
            yield listener
    finally:
        with suppress(OSError):
            _remove_if_stale(path)


def check(path: Path | None, flag: str) -> None:
    """For gRPC, which binds by itself and would take over another server's socket."""
    with claim(path, flag):
        pass


def _remove_if_stale(path: Path) -> None:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as caller, suppress(BlockingIOError):
            caller.setblocking(False)
            try:
                caller.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()
