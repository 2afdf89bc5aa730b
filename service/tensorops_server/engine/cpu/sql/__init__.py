"""The kernels that only SQL expressions use.

This package is imported when a feature set first needs one of them, so that a server without such
a set does not compile them as it starts.
"""

from collections.abc import Callable, Sequence

from tensorops_server.engine.cpu.native.registers import Instruction
from tensorops_server.engine.cpu.sql import (
    arithmetic,
    calendar,
    logarithms,
    logic,
    repeating,
    trigonometry,
)

__all__ = ["COLUMN_KERNELS", "arithmetic", "calendar", "logarithms", "logic", "trigonometry"]

_COLUMN_KERNELS: Sequence[Callable[..., list[Instruction]]] = (logic.is_null, repeating.repeat)
COLUMN_KERNELS = {each.__name__: each for each in _COLUMN_KERNELS}
