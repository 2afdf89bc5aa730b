"""Opening a socket without blocking."""

import errno
import os
import socket
import time
from contextlib import ExitStack
from functools import partial
from urllib.parse import SplitResult

from tensorops.sdk.transports.base import CONNECT_SECONDS
from tensorops.sdk.transports.proxies import as_address
from tensorops.sdk.transports.waits import WRITE, Waits, deadline_after, on_thread


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def dial_unix(path: str, deadline: float) -> Waits[socket.socket]:
    return _connect(socket.AF_UNIX, path, deadline)


def dial(url: SplitResult, deadline: float) -> Waits[socket.socket]:
    host = url.hostname or ""
    look_up = partial(socket.getaddrinfo, host, port_of(url), 0, socket.SOCK_STREAM)
    # The system's resolver takes no timeout.
    found = look_up() if as_address(host) else (yield from on_thread(look_up, deadline))
    failure = OSError(f"{host} has no address")
    for family, _, _, _, address in found:
        try:
            return (yield from _connect(family, address, deadline))
        except TimeoutError:
            if time.monotonic() >= deadline:
                raise
            failure = ConnectionError("it did not answer")
        except OSError as error:
            failure = error
    raise failure


def _connect(
    family: socket.AddressFamily, address: str | tuple[object, ...], deadline: float
) -> Waits[socket.socket]:
    with ExitStack() as on_failure:
        sock = on_failure.enter_context(socket.socket(family))
        sock.setblocking(False)
        code = sock.connect_ex(address)
        if isinstance(address, tuple):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if code in (errno.EINPROGRESS, errno.EWOULDBLOCK):
                yield sock, WRITE, min(deadline, deadline_after(CONNECT_SECONDS))
                code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
        on_failure.pop_all()
    return sock
