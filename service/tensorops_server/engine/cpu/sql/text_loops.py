"""What all functions of text share: their loop, their constants and their nulls.

A kernel is about one row. Its annotations tell what it takes and gives: `Span`, `int` or `bool`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba.extending import register_jitable

from tensorops.errors import InvalidArgumentError
from tensorops.features.graph.functions import FUNCTIONS, ConstantBytes
from tensorops_server.engine.cpu.jit import HELPER_OPTIONS, inline, u64
from tensorops_server.engine.cpu.native.addresses import array_at, beside, filled, record
from tensorops_server.engine.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    span,
)
from tensorops_server.engine.cpu.sql.spans import NULL, REFUSED, Span, append, size

Kernel: TypeAlias = Callable[..., Any]

KERNELS: dict[str, Callable[..., list[Instruction]]] = {}
"""The column kernel of each function that was made here."""

_MOST_OPERANDS = 3
_GIVEN = record("constants")
"""It has a bit for each operand that is a constant."""

# Unlike a helper, such a function can be a variable of a loop that numba keeps in its cache.
_inlined = register_jitable(**HELPER_OPTIONS, forceinline=True)


@inline
def is_null(x: Register, i: int) -> bool:
    return x.nulls != 0 and array_at(x.nulls, x.count, np.uint8)[u64(i)] != 0  # type: ignore[no-any-return]


@_inlined  # type: ignore[untyped-decorator]
def text_at(x: Register, is_constant: int, row: int) -> Span:
    """The offsets of a null are not read, since a column of no type has none."""
    if is_constant:
        return Span(x.values, x.values + x.count)
    if is_null(x, row):
        return NULL
    offsets = array_at(x.values, x.count + 1, np.int64)
    return Span(x.text + offsets[u64(row)], x.text + offsets[u64(row + 1)])


@_inlined  # type: ignore[untyped-decorator]
def integer_at(x: Register, is_constant: int, row: int) -> int:
    if is_null(x, row):
        return 0
    return array_at(x.values, x.count, np.int64)[u64(0 if is_constant else row)]  # type: ignore[no-any-return]


@_inlined  # type: ignore[untyped-decorator]
def _boolean_at(x: Register, is_constant: int, row: int) -> bool:
    if is_null(x, row):
        return False
    return array_at(x.values, x.count, np.uint8)[u64(0 if is_constant else row)] != 0  # type: ignore[no-any-return]


@_inlined  # type: ignore[untyped-decorator]
def _nothing_at(x: Register, is_constant: int, row: int) -> int:
    return 0


_READERS = {Span: text_at, int: integer_at, bool: _boolean_at}


def of_text(kernel: Kernel) -> Kernel:
    """A null operand makes the result null. A text that it gives is a part of an operand."""
    return _register(kernel, takes_nulls=False, writes=False)


def of_text_or_null(kernel: Kernel) -> Kernel:
    """The same, but a null operand comes as `NULL`, 0 or False."""
    return _register(kernel, takes_nulls=True, writes=False)


def writes_text(kernel: Kernel) -> Kernel:
    """It first takes an address, and gives the span of what it has written there, or `REFUSED`."""
    return _register(kernel, takes_nulls=False, writes=True)


def _register(kernel: Kernel, *, takes_nulls: bool, writes: bool) -> Kernel:
    name = kernel.__name__
    *takes, gives = [*kernel.__annotations__.values()][writes:]
    loop = _loop(_inlined(kernel), takes, gives, takes_nulls, writes)
    loop.__name__ = loop.__qualname__ = name  # numba names the files of its cache so.
    routine = instruction(_GIVEN)(loop)

    def refusal(position: int) -> InvalidArgumentError:
        return InvalidArgumentError(f"element {position} {FUNCTIONS[name].refusal}")

    def instructions(constant_bytes: ConstantBytes, *operands: object) -> list[Instruction]:
        constants = sum(1 << at for at, each in enumerate(constant_bytes) if each is not None)
        given, reads = filled(_GIVEN, constants=constants), tuple(range(len(takes)))
        return [Instruction(routine, given, None, reads, 4, 0, gives is not Span, refusal)]

    KERNELS[name] = instructions
    return kernel


def _loop(
    kernel: Kernel, takes: list[type], gives: type, takes_nulls: bool, writes: bool
) -> Callable[..., int]:
    """numba takes the variables of this function as constants, and drops the unused branches."""
    readers = [*(_READERS[each] for each in takes), *[_nothing_at] * _MOST_OPERANDS]
    read_first, read_second, read_third = readers[:_MOST_OPERANDS]
    gives_text, number = gives is Span, np.int64 if gives is int else np.uint8
    first, stop, strict_operands = int(not writes), len(takes) + 1, 0 if takes_nulls else len(takes)

    def loop(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
        start, end = span(out.count, part, parts)
        absent, constants, target = array_at(out.nulls, end, np.uint8), given.constants, out.text
        offsets = array_at(out.values, end + 1, np.int64)
        if gives_text:
            offsets[0] = 0
        for row in range(start, end):
            has_null = False
            for k in range(strict_operands):
                has_null |= is_null(beside(x, k), row)
            arguments = (
                target,
                read_first(x, constants & 1, row),
                read_second(beside(x, 1), constants & 2, row),
                read_third(beside(x, 2), constants & 4, row),
            )[first:stop]
            if gives_text:
                text = NULL if has_null else kernel(*arguments)
                if text == REFUSED:
                    return 1 + row
                if size(text) > 0:
                    target = text.stop if writes else append(target, text)
                offsets[u64(row + 1)], absent[u64(row)] = target - out.text, size(text) < 0
            else:
                array_at(out.values, end, number)[u64(row)] = 0 if has_null else kernel(*arguments)
                absent[u64(row)] = has_null
        if gives_text:
            out.text_bytes = target - out.text
        return 0

    return loop
