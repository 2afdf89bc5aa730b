"""The kernels of SQL's functions of lists. Positions count from 1, and from -1 at the end."""

import numpy as np

from tensorops.data import dtypes
from tensorops.data.tensor import Spec
from tensorops.features.graph.functions import ConstantBytes
from tensorops_server.engine.cpu.jit import inline, u64
from tensorops_server.engine.cpu.native.addresses import array_at, beside, filled, record
from tensorops_server.engine.cpu.native.registers import Given, Instruction, Register, instruction
from tensorops_server.engine.cpu.sql.spans import NULL, Span, append, compare, size
from tensorops_server.engine.cpu.sql.text_loops import integer_at, is_null, text_at

_GIVEN = record("is_text is_float width second_is_constant third_is_constant")


def _instructions(kernel: Given, constant_bytes: ConstantBytes, x: Spec) -> list[Instruction]:
    given = filled(
        _GIVEN,
        is_text=dtypes.is_strings(x.dtype),
        is_float=x.dtype == "float64",
        width=dtypes.width(x.dtype),
        second_is_constant=constant_bytes[1] is not None,
        third_is_constant=constant_bytes[-1] is not None,
    )
    reads = tuple(range(len(constant_bytes)))
    return [Instruction(kernel, given, operands=reads, weight=3, divisible=False)]


def list_element(constant_bytes: ConstantBytes, x: Spec, position: Spec) -> list[Instruction]:
    return _instructions(_element, constant_bytes, x)


def list_slice(constant_bytes: ConstantBytes, x: Spec, *ends: Spec) -> list[Instruction]:
    return _instructions(_slice, constant_bytes, x)


def list_contains(constant_bytes: ConstantBytes, x: Spec, wanted: Spec) -> list[Instruction]:
    return _instructions(_contains, constant_bytes, x)


@inline
def _value_at(x: Register, is_constant: int, at: int, given: Given) -> Span:
    """The bytes of a text or of a number."""
    if given.is_text:
        return text_at(x, is_constant, at)  # type: ignore[no-any-return]
    start = x.values + (0 if is_constant else at * given.width)
    return NULL if is_null(x, at) else Span(start, start + given.width)


@inline
def _start(out: Register, given: Given) -> None:
    out.count = out.text_bytes = 0
    if given.is_text:
        array_at(out.values, 1, np.int64)[0] = 0


@inline
def _add(out: Register, value: Span, given: Given) -> None:
    at, is_absent = out.count, size(value) < 0
    out.count += 1
    array_at(out.nulls, out.count, np.uint8)[u64(at)] = is_absent
    if given.is_text:
        if not is_absent:
            out.text_bytes = append(out.text + out.text_bytes, value) - out.text
        array_at(out.values, out.count + 1, np.int64)[u64(out.count)] = out.text_bytes
    elif is_absent:
        number = array_at(out.values + at * given.width, given.width, np.uint8)
        for byte in range(u64(given.width)):
            number[byte] = 0
    else:
        append(out.values + at * given.width, value)


@inline
def _from_start(position: int, length: int) -> int:
    return position if position >= 0 else length + 1 + position


@instruction(_GIVEN)
def _element(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    """There is none at 0, which is also what a null position is read as."""
    _start(out, given)
    before = 0
    for row, length in enumerate(array_at(x.lengths, x.sequences, np.int64)):
        position = _from_start(integer_at(beside(x, 1), given.second_is_constant, row), length)
        exists = 1 <= position <= length
        _add(out, _value_at(x, 0, before + position - 1, given) if exists else NULL, given)
        before += length
    return 0


@instruction(_GIVEN)
def _slice(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    """Both ends are included. A null end gives a null list, which is held as an empty one."""
    _start(out, given)
    firsts, lasts, before = beside(x, 1), beside(x, 2), 0
    for row, length in enumerate(array_at(x.lengths, x.sequences, np.int64)):
        first = max(1, _from_start(integer_at(firsts, given.second_is_constant, row), length))
        last = min(length, _from_start(integer_at(lasts, given.third_is_constant, row), length))
        count = 0 if is_null(firsts, row) or last < first else last - first + 1
        for k in range(count):
            _add(out, _value_at(x, 0, before + first - 1 + k, given), given)
        array_at(out.lengths, x.sequences, np.int64)[row] = count
        before += length
    return 0


@inline
def _are_equal(a: Span, b: Span, given: Given) -> bool:
    if size(a) != size(b):
        return False
    if given.is_float:  # Zero has two spellings.
        return array_at(a.start, 1, np.float64)[0] == array_at(b.start, 1, np.float64)[0]  # type: ignore[no-any-return]
    return compare(a, b) == 0  # type: ignore[no-any-return]


@instruction(_GIVEN)
def _contains(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    """As in DuckDB, an empty list does not contain a null, and of any other that is unknown."""
    before = 0
    for row, length in enumerate(array_at(x.lengths, x.sequences, np.int64)):
        wanted, is_found = _value_at(beside(x, 1), given.second_is_constant, row, given), False
        for at in range(before, before + length * (size(wanted) >= 0)):
            is_found |= _are_equal(_value_at(x, 0, at, given), wanted, given)
        array_at(out.values, x.sequences, np.uint8)[row] = is_found
        array_at(out.nulls, x.sequences, np.uint8)[row] = size(wanted) < 0 and length > 0
        before += length
    return 0
