"""Giving id 0 to nulls, and to one value, after a step has numbered them like any other."""

import numpy as np

from tensorops.data import dtypes
from tensorops.data.tensor import Spec
from tensorops_server.engine.cpu.jit import u64
from tensorops_server.engine.cpu.native import widening
from tensorops_server.engine.cpu.native.addresses import (
    address_of,
    array_at,
    beside,
    call,
    filled,
    record,
)
from tensorops_server.engine.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    span,
)

_GIVEN = record("widen kind text size signs", words="number")
_BLOCK = 1024


def of_nulls(column: int = 0) -> Instruction:
    return Instruction(_mask, filled(_GIVEN), operands=(column,), weight=0.2)


def of_value(value: int | str | None, x: Spec, signs: bool = False) -> list[Instruction]:
    """Of nulls too. Nothing if the input cannot hold the value. With `signs`, its sign is 1."""
    if isinstance(value, str) and dtypes.is_strings(x.dtype):
        text = np.frombuffer(value.encode() + b"\0", np.uint8)
        given = filled(_GIVEN, text=address_of(text), size=text.size - 1, signs=signs)
        return [Instruction(_mask, given, text, weight=0.5)]
    if not isinstance(value, int) or x.dtype not in dtypes.INTEGERS:
        return []
    if not np.iinfo(x.dtype).min <= value <= np.iinfo(x.dtype).max:
        return []
    widen, kind = widening.as_integers.address, widening.kind_of(x.dtype)
    return [Instruction(_mask, filled(_GIVEN, widen=widen, kind=kind, number=value % 2**64))]


@instruction(_GIVEN)
def _mask(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    start, stop = span(x.count, part, parts)
    ids, nulls = array_at(out.values, stop, np.int64), array_at(x.nulls, stop, np.uint8)
    for i in range(u64(start), u64(stop if x.nulls else 0)):
        ids[i] &= np.int64(nulls[i] != 0) - 1
    for base in range(start, stop if given.widen else 0, _BLOCK):
        count = min(_BLOCK, stop - base)
        at = call(given.widen, x.values, given.kind, base, count, space, 0)
        numbers = array_at(at, count, np.uint64)
        for i in range(u64(count)):
            ids[u64(base) + i] &= np.int64(numbers[i] == given.number) - 1
    offsets, text = array_at(x.values, stop + 1, np.int64), array_at(x.text, x.text_bytes, np.uint8)
    value = array_at(given.text, given.size, np.uint8)
    for i in range(start, stop if given.text else 0):
        same = 0
        if offsets[i + 1] - offsets[i] == value.size:
            while same < value.size and text[offsets[i] + same] == value[same]:
                same += 1
            if same == value.size:
                ids[i] = 0
                if given.signs:
                    array_at(beside(out, 1).values, stop, np.int8)[i] = 1
    return 0
