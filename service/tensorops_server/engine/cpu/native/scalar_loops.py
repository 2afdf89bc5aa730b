"""What all scalar functions share: their loops, conversions, nulls, row masks and faults.

A column goes through in blocks that stay in the first cache. One instruction, `_apply`, serves all
functions. For each block it calls a loop that was compiled around the function's kernel.

A fault is a kernel's failure, or a result that is not finite. It is refused if the function has a
`refusal` and the node's mask selects the row. Any other fault gives a null.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numba.extending import register_jitable

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.errors import InvalidArgumentError
from tensorops.features.graph.functions import FUNCTIONS, Function
from tensorops.features.graph.nodes import Node, signature
from tensorops_server.engine.cpu.jit import (
    HELPER_OPTIONS,
    Routine,
    inline,
    prefer_wide_vectors,
    u64,
)
from tensorops_server.engine.cpu.native import widening
from tensorops_server.engine.cpu.native.addresses import (
    address_of,
    array_at,
    beside,
    call,
    filled,
    record,
    routine,
)
from tensorops_server.engine.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    span,
)

_MOST_OPERANDS = 3
_BLOCK = 1024
# The working memory has a slot for each operand's block, and then these.
_SLOT_BYTES = 8 * _BLOCK + 64
_RESULT, _NULLS, _FAULTS, _PLACES = (_SLOT_BYTES * (_MOST_OPERANDS + n) for n in range(4))

_COLUMN, _CONSTANT, _LIST = range(3)
_OPERAND = record("role widen kind width null_flag")
"""`widen` is 0 if the loop takes it as it is. `width` is that of a number in the loop.
`null_flag` is the bit that tells the loop of a null in this operand."""
_GIVEN = record("loop operands count has_mask refuses narrow kind width")
_PLACE = record("values count")
"""Where the loop finds an operand."""

Kernel: TypeAlias = Callable[..., Any]
_VALUES, _MAY_FAIL, _SEES_NULLS, _BLOCKS = range(4)
_forms: dict[str, int] = {}
_loops: dict[tuple[str, ...], Routine] = {}


def of_values(kernel: Kernel) -> Kernel:
    """A kernel that gives one value for one value of each operand. A NaN is a null.

    A null operand makes the result null. But a function that leaves no nulls is first told
    whether there is one.
    """
    return _register(kernel, _VALUES)


def may_fail(kernel: Kernel) -> Kernel:
    """As `of_values`, for a kernel that gives a value and whether it has failed."""
    return _register(kernel, _MAY_FAIL)


def sees_nulls(kernel: Kernel) -> Kernel:
    """A kernel that is told after each operand whether it is null, and tells so of its result."""
    return _register(kernel, _SEES_NULLS)


def of_blocks(kernel: Kernel) -> Kernel:
    """A kernel that fills its first argument, where a block of values gains by going together."""
    return _register(kernel, _BLOCKS)


def _register(kernel: Kernel, form: int) -> Kernel:
    function = FUNCTIONS[kernel.__name__]
    register_jitable(**HELPER_OPTIONS, forceinline=True)(kernel)
    _forms[function.name] = form
    for each in function.signatures:
        *takes, _, gives = each.split()
        loop = _loop(function, kernel, takes, gives, form)
        # numba names the files of its cache so.
        loop.__name__ = loop.__qualname__ = "_".join([function.name, *takes]).replace("[]", "s")
        _loops[function.name, *takes] = routine()(loop)
    return kernel


@inline
def _has_nan(a: Array, b: Array, c: Array, i: int, only_first: bool) -> Any:
    return a[i] != a[i] if only_first else (a[i] != a[i]) | (b[i] != b[i]) | (c[i] != c[i])


@inline
def _with_null(x: Array, i: int, flag: int) -> Any:
    return x[i], (flag != 0) | (x[i] != x[i])


@inline
def _is_infinite(x: Any) -> Any:
    """A NaN counts too."""
    return x - x != 0


def _loop(
    function: Function, kernel: Any, takes: list[str], gives: str, form: int
) -> Callable[..., int]:
    """numba takes the variables of this function as constants, and drops the loads not in use."""
    padded = [*takes, *takes[:1] * _MOST_OPERANDS][:_MOST_OPERANDS]
    first, second, third = (np.dtype(each.removesuffix("[]")).type for each in padded)
    result = np.dtype(gives).type
    must_be_finite = gives in dtypes.FLOATS and bool(function.refusal or function.for_sql)
    start, stop, paired = int("nulls" in function.fills), len(takes) + 1, 2 * len(takes)
    takes_blocks, can_fail, takes_nulls = form == _BLOCKS, form == _MAY_FAIL, form == _SEES_NULLS

    def loop(places_at: int, values: int, nulls: int, count: int, faults_at: int, _: int) -> int:
        """Tells whether it has flagged any faults."""
        prefer_wide_vectors()
        places = array_at(places_at, _MOST_OPERANDS, _PLACE)
        a = array_at(places[0].values, places[0].count, first)
        b = array_at(places[1].values, places[1].count, second)
        c = array_at(places[2].values, places[2].count, third)
        out, absent = array_at(values, count, result), array_at(nulls, count, np.uint8)
        faults = array_at(faults_at, count, np.uint8)
        if takes_nulls:
            for i in range(u64(count)):
                pairs = _with_null(a, i, absent[i] & 1) + _with_null(b, i, absent[i] & 2)
                out[i], absent[i] = kernel(*(pairs + _with_null(c, i, absent[i] & 4))[:paired])
            return 0
        if takes_blocks:
            kernel(*(out, a, b, c)[:stop])
        is_unusual = u64(0)  # As wide as a value, so that its vectors need no packing.
        for i in range(u64(count)):
            has_nan = _has_nan(a, b, c, i, takes_blocks)
            if not takes_blocks:
                operands = (absent[i] != 0) | has_nan, a[i], b[i], c[i]
            if can_fail:
                out[i], has_failed = kernel(*operands[start:stop])
                faults[i] = has_failed
                is_unusual |= u64(has_failed)
            elif not takes_blocks:
                out[i] = kernel(*operands[start:stop])
            is_unusual |= u64(has_nan | (must_be_finite & _is_infinite(out[i])))
        has_fault = False
        for i in range(u64(count if is_unusual else 0)):
            absent[i] |= _has_nan(a, b, c, i, takes_blocks)
            if not can_fail:
                faults[i] = must_be_finite & _is_infinite(out[i])
            has_fault |= (faults[i] != 0) & (absent[i] == 0)
        return int(has_fault)

    return loop


def instructions(node: Node) -> list[Instruction]:
    function, dtype = node.function, dtypes.storage(node.type.dtype)
    takes, gives = signature(function, [each.type for each in node.operands])
    null_flags = (1, 2, 4) if _forms[function.name] == _SEES_NULLS else (1, 1, 1)
    operands = np.array(list(map(_operand, node.operands, takes, null_flags)), _OPERAND)
    given = filled(
        _GIVEN,
        loop=_loops[function.name, *takes].address,
        operands=address_of(operands),
        count=len(takes),
        has_mask=node.mask is not None,
        refuses=function.refusal is not None,
        narrow=0 if dtype == gives else widening.narrow.address,
        kind=widening.kind_of(dtype, floats=True),
        width=dtypes.width(dtype),
    )
    reads = tuple(range(len(node.needs)))
    return [Instruction(_apply, given, operands, reads, 0.6, refusal=partial(_refusal, function))]


def _operand(node: Node, taken: str, null_flag: int) -> tuple[int, ...]:
    dtype, stored = taken.removesuffix("[]"), dtypes.storage(node.type.dtype)
    role = _LIST if dtype != taken else _CONSTANT if node.is_constant else _COLUMN
    widen = widening.as_floats if dtype == "float64" else widening.as_integers
    is_ready = stored == dtype or node.type.is_untyped
    kind = widening.kind_of(stored, floats=True)
    return role, 0 if is_ready else widen.address, kind, dtypes.width(dtype), null_flag


def _refusal(function: Function, position: int) -> InvalidArgumentError:
    return InvalidArgumentError(f"element {position} {function.refusal}")


@inline
def _block_of(x: Register, operand: Any, start: int, count: int, slot: int) -> int:
    """Its address, which is `slot` if it had to be converted."""
    if operand.widen:
        return call(operand.widen, x.values, operand.kind, start, count, slot, 0)  # type: ignore[no-any-return]
    return x.values + start * operand.width  # type: ignore[no-any-return]


@inline
def _repeat(dtype: Any, value: int, count: int, slot: int) -> None:
    number, block = array_at(value, 1, dtype)[0], array_at(slot, count, dtype)
    for i in range(u64(count)):
        block[i] = number


@inline
def _first_fault(x: Register, given: Given, faults: Array, absent: Array, start: int) -> int:
    """The position of one in a row that counts. Or else -1."""
    mask = beside(x, given.count)
    for i in range(absent.size):
        counts = faults[i] != 0 and not absent[i]
        if counts and given.has_mask:
            counts &= array_at(mask.values, mask.count, np.uint8)[start + i] != 0
            counts &= not (mask.nulls and array_at(mask.nulls, mask.count, np.uint8)[start + i])
        if counts:
            return start + i
    return -1


@instruction(_GIVEN)
def _apply(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    start, stop = span(out.count, part, parts)
    operands = array_at(given.operands, given.count, _OPERAND)
    places = array_at(space + _PLACES, _MOST_OPERANDS, _PLACE)
    for k in range(given.count):
        operand, slot = operands[k], space + k * _SLOT_BYTES
        places[k].values, places[k].count = beside(x, k).values, beside(x, k).count
        if operand.role == _CONSTANT:
            value, places[k].values = _block_of(beside(x, k), operand, 0, 1, slot), slot
            if operand.width == 1:
                _repeat(np.int8, value, min(_BLOCK, stop - start), slot)
            elif operand.width == 4:
                _repeat(np.int32, value, min(_BLOCK, stop - start), slot)
            else:
                _repeat(np.int64, value, min(_BLOCK, stop - start), slot)
    for base in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - base)
        nulls = out.nulls + base if out.nulls else space + _NULLS
        absent = array_at(nulls, count, np.uint8)
        for i in range(u64(count)):
            absent[i] = 0
        for k in range(given.count):
            if operands[k].role == _COLUMN:
                column, slot = beside(x, k), space + k * _SLOT_BYTES
                places[k].values = _block_of(column, operands[k], base, count, slot)
                places[k].count = count
                flags = array_at(column.nulls + base, count, np.uint8)
                null_flag = np.uint8(operands[k].null_flag)
                for i in range(u64(count if column.nulls else 0)):
                    absent[i] |= null_flag * (flags[i] != 0)
        for k in range(given.count, _MOST_OPERANDS):
            places[k].values = places[0].values
        target = out.values + base * given.width
        values = space + _RESULT if given.narrow else target
        if call(given.loop, space + _PLACES, values, nulls, count, space + _FAULTS, 0):
            faults = array_at(space + _FAULTS, count, np.uint8)
            position = _first_fault(x, given, faults, absent, base) if given.refuses else -1
            if position >= 0:
                return 1 + position
            for i in range(u64(count)):
                absent[i] |= faults[i]
        if given.narrow:
            call(given.narrow, values, given.kind, count, target, 0, 0)
    return 0
