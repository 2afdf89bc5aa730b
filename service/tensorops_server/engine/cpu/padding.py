"""pad."""

import math

import numpy as np

from tensorops.data.tensor import Spec
from tensorops.ops import Pad
from tensorops.ops.padding import filler
from tensorops_server.engine.cpu.native.addresses import (
    address_of,
    array_at,
    beside,
    copy_bytes,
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

_GIVEN = record("row_bytes length keeps_last on_left has_lengths fill")
_FILL_BYTES = 1024


def pad(op: Pad, x: Spec) -> list[Instruction]:
    value = filler(op.pad_value, x.dtype)
    fill = value.repeat(_FILL_BYTES // value.itemsize).view(np.uint8)
    given = filled(
        _GIVEN,
        row_bytes=value.itemsize * math.prod(x.shape[1 if x.lod else 2 :]),
        length=op.length,
        keeps_last=op.keep == "last",
        on_left=op.side == "left",
        has_lengths=op.return_lengths,
        fill=address_of(fill),
    )
    return [Instruction(_pad, given, fill)]


@instruction(_GIVEN)
def _pad(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    lengths, width = array_at(x.lengths, x.sequences, np.int64), given.row_bytes
    start, stop = span(x.sequences, part, parts)
    source = x.values
    for sequence in range(start):
        source += lengths[sequence] * width
    for sequence in range(start, stop):
        rows = lengths[sequence]
        kept, target = min(rows, given.length), out.values + sequence * given.length * width
        size, rest = kept * width, (given.length - kept) * width
        skipped = (rows - kept) * width * given.keeps_last
        copy_bytes(target + rest * given.on_left, source + skipped, size)
        target += 0 if given.on_left else size
        for at in range(0, rest, _FILL_BYTES):
            copy_bytes(target + at, given.fill, min(rest - at, _FILL_BYTES))
        if given.has_lengths:
            array_at(beside(out, 1).values, stop, np.int64)[sequence] = kept
        source += rows * width
    return 0
