"""A feature set's further nulls: certain texts, and NaN."""

from collections.abc import Sequence

import numpy as np

from tensorops.core import dtypes
from tensorops.core.strings import Strings
from tensorops_server.backends.cpu.jit import inline, u64
from tensorops_server.backends.cpu.native.addresses import address_of, array_at, filled, record
from tensorops_server.backends.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    span,
)

_GIVEN = record("float_width count offsets text")


def of(dtype: str, null_values: Sequence[str]) -> list[Instruction]:
    """They fill only the nulls of their output. There are none if the dtype has no such values."""
    if dtype in ("float16", "float32", "float64"):
        return [Instruction(_blank, filled(_GIVEN, float_width=dtypes.width(dtype)), weight=0.1)]
    if dtype not in (dtypes.STRING, dtypes.BYTES) or not null_values:
        return []
    own = Strings.from_text(null_values, (len(null_values),))
    places = {"offsets": address_of(own.offsets), "text": address_of(own.text)}
    return [Instruction(_blank, filled(_GIVEN, count=own.size, **places), own, weight=0.2)]


@inline
def _mark_nan(values: int, dtype: type, start: int, stop: int, absent: dtypes.Array) -> None:
    numbers = array_at(values, stop, dtype)
    for i in range(u64(start), u64(stop)):
        absent[i] |= numbers[i] != numbers[i]


@instruction(_GIVEN)
def _blank(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    start, stop = span(x.count, part, parts)
    nulls, absent = array_at(x.nulls, stop, np.uint8), array_at(out.nulls, stop, np.uint8)
    has_nulls = x.nulls != 0
    for i in range(u64(start), u64(stop)):
        absent[i] = has_nulls and nulls[i] != 0
    if given.float_width == 8:
        _mark_nan(x.values, np.float64, start, stop, absent)
    elif given.float_width == 4:
        _mark_nan(x.values, np.float32, start, stop, absent)
    for i in range(start, stop if given.float_width == 2 else 0):
        absent[i] |= array_at(x.values, stop, np.uint16)[i] & 0x7FFF > 0x7C00
    offsets, text = array_at(x.values, stop + 1, np.int64), array_at(x.text, x.text_bytes, np.uint8)
    ends = array_at(given.offsets, given.count + 1, np.int64)
    for marker in range(given.count):
        size = ends[marker + 1] - ends[marker]
        own = array_at(given.text + ends[marker], size, np.uint8)
        for i in range(u64(start), u64(0 if size else stop)):
            absent[i] |= offsets[i + u64(1)] == offsets[i]
        for at in range(start, stop if size else 0):
            if offsets[at + 1] - offsets[at] == size:
                same = 0
                while same < size and text[offsets[at] + same] == own[same]:
                    same += 1
                absent[at] |= same == size
    return 0
