"""A register describes a column in memory, and an instruction fills a register from others."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops.data.tensor import Tensor
from tensorops.errors import TensorOpsError
from tensorops_server.engine.cpu.jit import Routine, inline
from tensorops_server.engine.cpu.native.addresses import address_of, record, routine

REGISTER = record("count values text text_bytes nulls sequences lengths first_bit not_ascii")
"""`values` is the address of `count` numbers or, for strings, of int64 offsets from 0 into `text`.
`nulls` is 0 or the address of a byte for each element. A column of lists has `sequences` int64 at
`lengths`. The last two fields are for `arrow.py`."""
WORDS = REGISTER.itemsize // 8
Register: TypeAlias = Any
Given: TypeAlias = Any
"""The struct of an instruction's constants."""

SPACE_BYTES = 64 << 10
"""The working memory that every instruction has."""


class Instruction(NamedTuple):
    kernel: Routine
    given: Array
    held: object = None
    """What the addresses in `given` point to."""
    operands: tuple[int, ...] = (0,)
    """Which of its node's operands it reads."""
    weight: float = 1
    """The time that an element takes, where 1 is about two nanoseconds."""
    space: int = 0
    """Further working memory, in bytes for each element."""
    divisible: bool = True
    """Whether threads can share it, each with a part of its own."""
    refusal: Callable[[int], TensorOpsError] | None = None
    """The error for an element that the kernel has refused, given its position."""


def word(register: int, field: str) -> int:
    """The position of a register's field, where registers lie in an array of int64."""
    return WORDS * register + (REGISTER.names or ()).index(field)


def instruction(given: np.dtype[Any]) -> Callable[[Callable[..., Any]], Routine]:
    """A kernel of `(x, out, given, part, parts, space)`. Others lie `beside` `x` and `out`.

    It returns 0, or 1 + the position of an element that it refuses.
    """
    return routine(REGISTER, REGISTER, given)


@inline
def span(count: int, part: int, parts: int) -> tuple[int, int]:
    return count * part // parts, count * (part + 1) // parts


def fields_of(x: Tensor, held: list[object]) -> tuple[int, ...]:
    """The register of a row-major tensor. What it points to beside that is added to `held`."""
    values, text, text_bytes = x.data, 0, 0
    if type(values) is Strings:
        text, text_bytes = address_of(values.text), values.text.size
        held.append(values := values.offsets)
    nulls = 0 if x.nulls is None else address_of(x.nulls)
    level = (x.lod[-1].size, address_of(x.lod[-1])) if x.lod else (0, 0)
    return x.data.size, address_of(values), text, text_bytes, nulls, *level, 0, 0
