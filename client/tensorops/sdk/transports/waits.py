"""Waiting for a socket or a thread until a deadline, by blocking or on the event loop."""

import asyncio
import math
import select
import socket
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from tensorops.errors import DeadlineExceededError

T = TypeVar("T")

READ, WRITE = getattr(select, "POLLIN", 1), getattr(select, "POLLOUT", 4)
LATE = "no reply came within the timeout"
_LONGEST_WAIT = 7 * 86400.0  # The system's calls take no infinity.


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def time_left(deadline: float) -> float:
    """Seconds, always above 0: once the deadline has passed, this raises."""
    if (left := deadline - time.monotonic()) <= 0:
        raise DeadlineExceededError(LATE)
    return min(left, _LONGEST_WAIT)


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a blocking call awaited the event loop")


def is_ready(sock: socket.socket, events: int, seconds: float) -> bool:
    """Block until any of the events. A selector would take three times as long."""
    if sys.platform == "win32":
        reading, writing = [sock] * bool(events & READ), [sock] * bool(events & WRITE)
        return any(select.select(reading, writing, writing, seconds))
    poll = select.poll()
    poll.register(sock, events)
    return bool(poll.poll(1000 * seconds))


async def becomes_ready(sock: socket.socket, events: int, seconds: float) -> bool:
    """`is_ready` on the event loop, which afterwards keeps nothing of the socket."""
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
        return await asyncio.to_thread(is_ready, sock, events, min(seconds, 0.1))
    timer = loop.call_later(seconds, wake, False)
    try:
        return await ready
    finally:
        timer.cancel()
        if events & READ:
            loop.remove_reader(descriptor)
        if events & WRITE:
            loop.remove_writer(descriptor)


async def on_thread(task: Callable[[], T], deadline: float, blocking: bool) -> T:
    """Wait for what takes no timeout, such as the resolver. Past the deadline, it runs on alone."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()  # So that it can be set even after a cancelled wait.

    def run() -> None:
        try:
            outcome.set_result(task())
        except BaseException as failure:
            outcome.set_exception(failure)

    threading.Thread(target=run, name="tensorops", daemon=True).start()
    while not outcome.done():
        seconds = time_left(deadline)
        with suppress(TimeoutError):
            if blocking:
                outcome.result(seconds)
            else:
                await asyncio.wait_for(asyncio.wrap_future(outcome), seconds)
    return outcome.result()
