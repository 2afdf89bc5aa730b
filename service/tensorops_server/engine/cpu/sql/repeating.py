"""The kernel that makes a column of a constant."""

import numpy as np

from tensorops.data import dtypes
from tensorops.data.tensor import Spec
from tensorops.features.sql.scope import Repeated
from tensorops_server.engine.cpu.copies import tile
from tensorops_server.engine.cpu.jit import u64
from tensorops_server.engine.cpu.native.addresses import address_of, array_at, filled, record
from tensorops_server.engine.cpu.native.registers import Given, Instruction, Register, instruction

_GIVEN = record("value nbytes is_text is_null")


def repeat(repeated: Repeated, _: Spec) -> list[Instruction]:
    is_text, is_null = dtypes.is_strings(repeated.dtype), repeated.value is None
    blank = b"" if is_text else bytes(dtypes.width(repeated.dtype))
    value = np.frombuffer(repeated.value or blank, np.uint8)
    given = filled(
        _GIVEN, value=address_of(value), nbytes=value.size, is_text=is_text, is_null=is_null
    )
    return [Instruction(_repeat, given, value, weight=0.1, divisible=False)]


@instruction(_GIVEN)
def _repeat(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    tile(out.text if given.is_text else out.values, given.value, given.nbytes, out.count)
    nulls, is_null = array_at(out.nulls, out.count, np.uint8), given.is_null
    for i in range(u64(out.count)):
        nulls[i] = is_null
    if given.is_text:
        offsets = array_at(out.values, out.count + 1, np.int64)
        for i in range(out.count + 1):
            offsets[i] = i * given.nbytes
    return 0
