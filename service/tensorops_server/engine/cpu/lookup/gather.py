"""The second half of a join: copying a side table's cells, by the rows that a lookup has found."""

from typing import Any

import numpy as np

from tensorops.data import dtypes
from tensorops.features.joins import Gather
from tensorops_server.engine.cpu.jit import inline, prefetch, u64
from tensorops_server.engine.cpu.native.addresses import (
    address_of,
    array_at,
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
from tensorops_server.engine.table_columns import BLANK_ROWS
from tensorops_server.engine.vocabularies import Vocabularies

_GIVEN = record("starts values text nulls row_elements width is_text")
"""The addresses of a `StoredColumn`'s parts, or 0, and what its elements are."""
_AHEAD = 16


def gather(vocabularies: Vocabularies, detail: Gather) -> list[Instruction]:
    column, memory = vocabularies.table_column(detail.table, detail.column)
    parts = {name: memory[getattr(column, name)] for name in ("starts", "values", "text", "nulls")}
    width = dtypes.width(detail.cell.dtype)
    given = filled(
        _GIVEN,
        **{name: address_of(part) for name, part in parts.items() if part.size},
        row_elements=column.row_elements,
        width=width,
        is_text=column.is_text,
    )
    if width in (4, 8) and not (column.is_text or detail.cell.is_list or detail.cell.row):
        return [Instruction(_gather_numbers, given, memory, weight=2)]
    return [Instruction(_gather_cells, given, memory, weight=10, divisible=False)]


@inline
def _take(dtype: Any, x: Register, out: Register, given: Given, start: int, stop: int) -> None:
    rows, taken = array_at(x.values, stop, np.uint64), array_at(out.values, stop, dtype)
    for i in range(u64(start), u64(stop)):
        taken[i] = array_at(given.values, rows[i] + u64(1), dtype)[rows[i]]


@instruction(_GIVEN)
def _gather_numbers(x: Register, out: Register, given: Given, part: int, parts: int, _: int) -> int:
    start, stop = span(x.count, part, parts)
    if given.width == 4:
        _take(np.int32, x, out, given, start, stop)
    else:
        _take(np.int64, x, out, given, start, stop)
    rows, absent = array_at(x.values, stop, np.int64), array_at(out.nulls, stop, np.uint8)
    for i in range(u64(start), u64(stop)):
        row = rows[i]
        absent[i] = array_at(given.nulls + row, 1, np.uint8)[0] if given.nulls else row < BLANK_ROWS
    return 0


@inline
def _offset(offsets: int, position: int) -> int:
    return array_at(offsets + 8 * position, 1, np.int64)[0]  # type: ignore[no-any-return]


@instruction(_GIVEN)
def _gather_cells(x: Register, out: Register, given: Given, part: int, parts: int, _: int) -> int:
    """Copies any cells, which may be lists, and then sets the sizes that the result has."""
    rows, absent = array_at(x.values, x.count, np.int64), array_at(out.nulls, out.count, np.uint8)
    offsets = array_at(out.values, out.count + 1, np.int64)
    by_row = array_at(given.starts if given.starts else given.values, 1, np.uint8)
    row_bytes = 8 if given.starts else given.width * given.row_elements
    count = text_bytes = 0
    for i in range(x.count):
        prefetch(by_row, u64(rows[min(i + _AHEAD, x.count - 1)] * row_bytes))
        first, length = rows[i] * given.row_elements, given.row_elements
        if given.starts:
            first = _offset(given.starts, rows[i])
            length = _offset(given.starts, rows[i] + 1) - first
            array_at(out.lengths, x.count, np.int64)[i] = length
        if given.is_text:
            start, stop = _offset(given.values, first), _offset(given.values, first + length)
            copy_bytes(out.text + text_bytes, given.text + start, stop - start)
            for k in range(length):
                offsets[count + k] = text_bytes + _offset(given.values, first + k) - start
            text_bytes += stop - start
        else:
            source = given.values + first * given.width
            copy_bytes(out.values + count * given.width, source, length * given.width)
        if given.nulls:
            copy_bytes(out.nulls + count, given.nulls + first, length)
        else:
            for k in range(length):
                absent[count + k] = rows[i] < BLANK_ROWS
        count += length
    if given.is_text:
        offsets[count] = text_bytes
    out.count, out.text_bytes = count, text_bytes
    return 0
