"""one_hot."""

import math
from functools import partial

import numpy as np

from tensorops.data.tensor import Spec
from tensorops.errors import InvalidArgumentError
from tensorops.ops import OneHot
from tensorops_server.engine.cpu.jit import u64
from tensorops_server.engine.cpu.native import widening
from tensorops_server.engine.cpu.native.addresses import array_at, call, filled, record
from tensorops_server.engine.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    span,
)

_GIVEN = record("size unknown_id is_list is_signed row widen kind")
"""`unknown_id` is -1 if there is none. `row` is the number of ids in a value of the input."""
_BLOCK = 1024


def one_hot(op: OneHot, x: Spec) -> list[Instruction]:
    assert op.size
    given = filled(
        _GIVEN,
        size=op.size,
        unknown_id=-1 if op.unknown_id is None else op.unknown_id,
        is_list=bool(x.lod),
        is_signed=x.dtype.startswith("int"),
        row=math.prod(x.shape[1:]),
        widen=widening.as_integers.address,
        kind=widening.kind_of(x.dtype),
    )
    weight = 1 + min(op.size, _BLOCK) / 16
    return [Instruction(_one_hot, given, weight=weight, refusal=partial(_outside, op.size))]


def _outside(size: int, position: int) -> InvalidArgumentError:
    return InvalidArgumentError(f"element {position} is not an id in [0, {size}), as size needs")


@instruction(_GIVEN)
def _one_hot(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    lengths, size = array_at(x.lengths, x.sequences, np.int64), given.size
    start, stop = span(out.count // size, part, parts)
    cells = array_at(out.values, out.count, np.float32)
    for i in range(u64(start * size), u64(stop * size)):
        cells[i] = 0
    first = given.row * (lengths[:start].sum() if given.is_list else start)
    ids = array_at(space, 0, np.int64)  # Those of the elements from `first` on.
    for row in range(start, stop):
        for _ in range(given.row * (lengths[row] if given.is_list else 1)):
            if not ids.size:
                count = min(_BLOCK, x.count - first)
                block = call(given.widen, x.values, given.kind, first, count, space, 0)
                ids = array_at(block, count, np.int64)
            place = ids[0]
            if place >= size or (place < 0 and not given.is_signed):
                place = given.unknown_id
            if place < 0:
                return int(1 + first)
            cells[row * size + place] = 1
            ids, first = ids[1:], first + 1
    return 0
