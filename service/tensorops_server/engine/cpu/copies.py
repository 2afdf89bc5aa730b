"""The kernels that hand columns out: copies, repeats, the rows' lengths, and a group's matrix."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from tensorops.data import dtypes
from tensorops.data.tensor import Spec
from tensorops_server.engine.cpu.jit import inline, u64
from tensorops_server.engine.cpu.native.addresses import (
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

_COPY = record("width is_text")
_LENGTHS = record("is_list row")
_MATRIX = record("width row start total")
"""The bytes of a number. How many of those a row has: of this member, before it, and of all."""


def copy(_: object, x: Spec) -> list[Instruction]:
    given = filled(_COPY, width=dtypes.width(x.dtype), is_text=dtypes.is_strings(x.dtype))
    return [Instruction(_copy, given, weight=0.2)]


@inline
def _copy_part(target: int, source: int, nbytes: int, part: int, parts: int) -> None:
    start, stop = span(nbytes, part, parts)
    copy_bytes(target + start, source + start, stop - start)


@instruction(_COPY)
def _copy(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    _copy_part(out.values, x.values, (x.count + given.is_text) * given.width, part, parts)
    _copy_part(out.text, x.text, out.text_bytes, part, parts)
    start, stop = span(x.count, part, parts)
    nulls, absent = array_at(x.nulls, stop, np.uint8), array_at(out.nulls, stop, np.uint8)
    has_nulls = x.nulls != 0
    for i in range(u64(start), u64(stop)):
        absent[i] = nulls[i] if has_nulls else 0
    return 0


def in_every_row(_: object, x: Spec, row_count: Spec) -> list[Instruction]:
    given = filled(_COPY, width=dtypes.width(x.dtype), is_text=dtypes.is_strings(x.dtype))
    return [Instruction(_in_every_row, given, operands=(0, 1), divisible=False)]


@inline
def tile(target: int, source: int, nbytes: int, copies: int) -> None:
    """Each copy doubles what is there, so that a short value takes few."""
    total = nbytes * copies
    done = min(nbytes, total)
    copy_bytes(target, source, done)
    while done < total:
        copy_bytes(target + done, target, min(done, total - done))
        done *= 2


@instruction(_COPY)
def _in_every_row(x: Register, out: Register, given: Given, part: int, parts: int, _: int) -> int:
    rows = beside(x, 1).count
    tile(out.lengths, x.lengths, 8 * min(x.sequences, out.sequences), rows)
    if x.nulls:
        tile(out.nulls, x.nulls, x.count, rows)
    else:
        absent = array_at(out.nulls, out.count, np.uint8)  # It may be an output.
        for i in range(u64(out.count)):
            absent[i] = 0
        out.nulls = 0
    if not given.is_text:
        tile(out.values, x.values, x.count * given.width, rows)
        return 0
    tile(out.text, x.text, x.text_bytes, rows)
    ends, offsets = array_at(x.values, x.count + 1, np.int64), array_at(out.values, 1, np.int64)
    offsets[0] = 0
    for row in range(rows if x.count else 0):
        for i in range(1, x.count + 1):
            offsets[u64(row * x.count + i)] = row * x.text_bytes + ends[u64(i)]
    return 0


def row_lengths(_: object, x: Spec) -> list[Instruction]:
    given = filled(_LENGTHS, is_list=bool(x.lod), row=math.prod(x.shape[1:]))
    return [Instruction(_row_lengths, given, weight=0.1, divisible=False)]


@instruction(_LENGTHS)
def _row_lengths(x: Register, out: Register, given: Given, part: int, parts: int, _: int) -> int:
    lengths, row = array_at(out.values, out.count, np.int64), given.row
    if given.is_list:
        copy_bytes(out.values, x.lengths, 8 * out.count)
    else:
        for i in range(u64(out.count)):
            lengths[i] = row
    return 0


def matrix(_: object, *members: Spec) -> list[Instruction]:
    rows = [math.prod(x.shape[1:]) for x in members]
    shared = {"width": dtypes.width(members[0].dtype), "total": sum(rows)}
    return [
        Instruction(_place, filled(_MATRIX, row=row, start=start, **shared), None, (k,), 0.3)
        for k, (row, start) in enumerate(zip(rows, accumulate(rows, initial=0), strict=False))
    ]


@inline
def _place_column(dtype: Any, x: Register, out: Register, given: Given, rows: int) -> None:
    column, cells = array_at(x.values, rows, dtype), array_at(out.values, out.count, dtype)
    start, total = u64(given.start), u64(given.total)
    for i in range(u64(rows)):
        cells[start + i * total] = column[i]


@instruction(_MATRIX)
def _place(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    rows, nbytes = min(x.count // given.row, out.count // given.total), given.row * given.width
    if nbytes == given.width == 4:
        _place_column(np.int32, x, out, given, rows)
    elif nbytes == given.width == 8:
        _place_column(np.int64, x, out, given, rows)
    else:
        for i in range(rows):
            target = out.values + (given.start + i * given.total) * given.width
            copy_bytes(target, x.values + i * nbytes, nbytes)
    return 0
