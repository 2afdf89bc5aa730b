"""The kernels that only SQL expressions use.

This package is imported when a feature set first needs one of them, so that a server without such
a set does not compile them as it starts.
"""

from collections.abc import Callable, Sequence

from tensorops_server.engine.cpu.native.registers import Instruction
from tensorops_server.engine.cpu.sql import (
    arithmetic,
    calendar,
    converting,
    lists,
    logarithms,
    logic,
    repeating,
    text,
    text_loops,
    trigonometry,
)

__all__ = ["COLUMN_KERNELS", "arithmetic", "calendar", "logarithms", "text", "trigonometry"]

_COLUMN_KERNELS: Sequence[Callable[..., list[Instruction]]] = (
    converting.convert,
    lists.list_contains,
    lists.list_element,
    lists.list_slice,
    logic.is_null,
    repeating.repeat,
)
COLUMN_KERNELS = {each.__name__: each for each in _COLUMN_KERNELS} | text_loops.KERNELS
