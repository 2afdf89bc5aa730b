"""Socket I/O that is written once, for callers that block and for those that await.

It is a generator over non-blocking sockets, which yields whenever it has to wait. So a deadline or
a cancellation is an exception at a `yield`, and between calls a socket belongs to no event loop.
"""

import asyncio
import math
import select
import socket
import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import TypeAlias, TypeVar

T = TypeVar("T")

READ, WRITE = getattr(select, "POLLIN", 1), getattr(select, "POLLOUT", 4)
Wait: TypeAlias = tuple[socket.socket, int, float]
"""Until the socket is ready for any of the events, or else `TimeoutError` at this deadline."""
Waits: TypeAlias = Generator[Wait, None, T]

_LONGEST_POLL = 86400.0


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def on_thread(task: Callable[[], T], deadline: float) -> Waits[T]:
    """Wait for what can only block. When the wait is given up, the task runs on."""
    results: list[T] = []
    failures: list[BaseException] = []
    ours, theirs = socket.socketpair()

    def run() -> None:
        try:
            results.append(task())
        except BaseException as failure:
            failures.append(failure)
        with theirs, suppress(OSError):
            theirs.send(b".")

    with ours:
        threading.Thread(target=run, name="tensorops", daemon=True).start()
        yield ours, READ, deadline
    if failures:
        raise failures.pop()
    return results.pop()


def block(waits: Waits[T]) -> T:
    with closing(waits):
        try:
            wait = next(waits)
            while True:
                wait = next(waits) if _ready(*wait) else waits.throw(TimeoutError())
        except StopIteration as end:
            result: T = end.value
            return result


async def suspend(waits: Waits[T]) -> T:
    with closing(waits):
        try:
            wait = next(waits)
            while True:
                wait = next(waits) if await _ready_async(*wait) else waits.throw(TimeoutError())
        except StopIteration as end:
            result: T = end.value
            return result


def _ready(sock: socket.socket, events: int, deadline: float) -> bool:
    while (left := deadline - time.monotonic()) > 0:
        if _poll(sock, events, min(left, _LONGEST_POLL)):
            return True
    return False


def _poll(sock: socket.socket, events: int, seconds: float) -> bool:
    """A selector takes three times as long, and `select` takes no high descriptor."""
    if sys.platform == "win32":
        reading, writing = [sock] * bool(events & READ), [sock] * bool(events & WRITE)
        return any(select.select(reading, writing, writing, seconds))
    poll = select.poll()
    poll.register(sock, events)
    return bool(poll.poll(1000 * seconds))


async def _ready_async(sock: socket.socket, events: int, deadline: float) -> bool:
    if (left := deadline - time.monotonic()) <= 0:
        return False
    loop, descriptor = asyncio.get_running_loop(), sock.fileno()
    ready: asyncio.Future[bool] = loop.create_future()

    def wake(result: bool) -> None:
        if not ready.done():
            ready.set_result(result)

    try:
        if events & READ:
            loop.add_reader(descriptor, wake, True)
        if events & WRITE:
            loop.add_writer(descriptor, wake, True)
    except NotImplementedError:  # Windows' default loop cannot watch a socket.
        while not await asyncio.to_thread(_ready, sock, events, min(deadline, deadline_after(0.1))):
            if time.monotonic() >= deadline:
                return False
        return True
    timer = loop.call_later(left, wake, False) if deadline < math.inf else None
    try:
        return await ready
    finally:
        if timer:
            timer.cancel()
        if events & READ:
            loop.remove_reader(descriptor)
        if events & WRITE:
            loop.remove_writer(descriptor)
