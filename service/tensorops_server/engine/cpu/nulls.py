"""Marking a feature set's further nulls, which are certain texts and NaN, and refusing nulls."""

from collections.abc import Sequence

import numpy as np

from tensorops.data import dtypes
from tensorops.data.strings import Strings
from tensorops.data.tensor import Spec
from tensorops.features.graph.lowering import NullRefusal
from tensorops_server.engine.cpu.jit import inline, u64
from tensorops_server.engine.cpu.native.addresses import address_of, array_at, filled, record
from tensorops_server.engine.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    span,
)

_GIVEN = record("float_width count offsets text")


def mark_nulls(markers: Sequence[str], x: Spec) -> list[Instruction]:
    if x.dtype in dtypes.FLOATS:
        return [Instruction(_mark, filled(_GIVEN, float_width=dtypes.width(x.dtype)), weight=0.1)]
    texts = Strings.from_text(markers, (len(markers),))
    places = {"offsets": address_of(texts.offsets), "text": address_of(texts.text)}
    return [Instruction(_mark, filled(_GIVEN, count=texts.size, **places), texts, weight=0.2)]


def refuse_nulls(refusal: NullRefusal, x: Spec) -> list[Instruction]:
    return [Instruction(_refuse, filled(_GIVEN), weight=0.02, refusal=refusal.at)]


@instruction(_GIVEN)
def _refuse(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    start, stop = span(x.count if x.nulls else 0, part, parts)
    nulls, seen = array_at(x.nulls, stop, np.uint8), np.uint8(0)
    for i in range(u64(start), u64(stop)):
        seen = max(seen, nulls[i])
    for i in range(start, stop if seen else 0):
        if nulls[i]:
            return 1 + i
    return 0


@inline
def _mark_nan(values: int, dtype: type, start: int, stop: int, absent: dtypes.Array) -> None:
    numbers = array_at(values, stop, dtype)
    for i in range(u64(start), u64(stop)):
        absent[i] |= numbers[i] != numbers[i]


@instruction(_GIVEN)
def _mark(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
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
        marker_text = array_at(given.text + ends[marker], size, np.uint8)
        for i in range(u64(start), u64(0 if size else stop)):
            absent[i] |= offsets[i + u64(1)] == offsets[i]
        for at in range(start, stop if size else 0):
            if offsets[at + 1] - offsets[at] == size:
                same = 0
                while same < size and text[offsets[at] + same] == marker_text[same]:
                    same += 1
                absent[at] |= same == size
    return 0
