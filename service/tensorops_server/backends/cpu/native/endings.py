"""The instructions that a program puts between steps, and after the last one."""

import numpy as np

from tensorops_server.backends.cpu.jit import u64
from tensorops_server.backends.cpu.native.addresses import array_at, copy_bytes, filled, record
from tensorops_server.backends.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
)

_NOTHING = record("unused")


@instruction(_NOTHING)
def _refuse_nulls(x: Register, out: Register, _: Given, part: int, parts: int, space: int) -> int:
    nulls, seen = array_at(x.nulls, x.count if x.nulls else 0, np.uint8), np.uint8(0)
    for i in range(u64(nulls.size)):
        seen = max(seen, nulls[i])
    return np.int64(seen)  # type: ignore[return-value]


@instruction(_NOTHING)
def _copy_lengths(x: Register, out: Register, _: Given, part: int, parts: int, space: int) -> int:
    copy_bytes(out.values, x.lengths, 8 * x.sequences)
    return 0


REFUSE_NULLS = Instruction(_refuse_nulls, filled(_NOTHING), weight=0)
COPY_LENGTHS = Instruction(_copy_lengths, filled(_NOTHING), weight=0)
