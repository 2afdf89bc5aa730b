"""A text in a kernel is the span of its bytes. Nothing here reads outside it, UTF-8 or not."""

from typing import NamedTuple

import numpy as np
from numba import types

from tensorops_server.engine.cpu.jit import I64, inline, load64, u64
from tensorops_server.engine.cpu.native.addresses import array_at, copy_bytes


class Span(NamedTuple):
    """The addresses of the first byte, and of the one after the last."""

    start: int
    stop: int


NULL, REFUSED = Span(0, -1), Span(0, -2)

# The C library's search takes linear time, whatever the two texts are.
_memmem = types.ExternalFunction("memmem", I64(I64, I64, I64, I64))


@inline
def size(x: Span) -> int:
    """It is negative for `NULL` and `REFUSED`."""
    return x.stop - x.start


@inline
def byte_at(address: int) -> int:
    return np.int64(array_at(address, 1, np.uint8)[0])  # type: ignore[return-value]


@inline
def append(target: int, x: Span) -> int:
    """Copy the bytes to that address, and give the one after them."""
    copy_bytes(target, x.start, size(x))
    return target + size(x)  # type: ignore[no-any-return]


@inline
def compare(a: Span, b: Span) -> int:
    """Negative if `a` sorts first by its bytes, 0 if the two are equal, and else positive."""
    for at in range(min(size(a), size(b))):
        difference = byte_at(a.start + at) - byte_at(b.start + at)
        if difference:
            return difference  # type: ignore[no-any-return]
    return size(a) - size(b)  # type: ignore[no-any-return]


@inline
def find(x: Span, part: Span) -> int:
    """The address at which `part`, which is not empty, first occurs. Or else 0."""
    return _memmem(x.start, size(x), part.start, size(part))  # type: ignore[no-any-return]


@inline
def _continues_a_character(address: int) -> bool:
    return byte_at(address) >> 6 == 2  # type: ignore[no-any-return]


@inline
def _are_eight_ascii(address: int) -> bool:
    return not load64(array_at(address, 8, np.uint8), u64(0)) & u64(0x8080_8080_8080_8080)


@inline
def count_characters(x: Span) -> int:
    count = 0
    for at in range(x.start, x.stop):
        count += not _continues_a_character(at)
    return count


@inline
def first_characters(x: Span, count: int) -> Span:
    at = x.start
    while count > 0 and at + 8 <= x.stop and _are_eight_ascii(at):
        if count <= 8:
            return Span(x.start, at + count)
        at, count = at + 8, count - 8
    while at < x.stop and (count > 0 or _continues_a_character(at)):
        count -= not _continues_a_character(at)
        at += 1
    return Span(x.start, at)


@inline
def last_characters(x: Span, count: int) -> Span:
    at = x.stop
    while at > x.start and count > 0:
        at -= 1
        count -= not _continues_a_character(at)
    return Span(at, x.stop)


@inline
def characters(x: Span, first: int, stop: int) -> Span:
    """Those at the positions from `first` to before `stop` that exist. The first of all is at 0."""
    rest = Span(first_characters(x, first).stop, x.stop)
    return first_characters(rest, stop - max(first, 0))  # type: ignore[no-any-return]
