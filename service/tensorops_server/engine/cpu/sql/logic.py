"""The kernels for comparisons, for logic with three values, and for choosing between operands."""

import numpy as np

from tensorops.data.tensor import Spec
from tensorops_server.engine.cpu.jit import u64
from tensorops_server.engine.cpu.native.addresses import array_at, filled, record
from tensorops_server.engine.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    span,
)
from tensorops_server.engine.cpu.native.scalar_loops import of_values, sees_nulls
from tensorops_server.engine.cpu.scalars import Number

_NO_CONSTANTS = record("unused")


@of_values
def equal(a: Number, b: Number) -> bool:
    return a == b


@of_values
def less(a: Number, b: Number) -> bool:
    return a < b


@of_values
def opposite(x: bool) -> bool:
    return not x


@sees_nulls
def both(a: bool, a_is_null: bool, b: bool, b_is_null: bool) -> tuple[bool, bool]:
    may_be_true = (a | a_is_null) & (b | b_is_null)
    return may_be_true, may_be_true & (a_is_null | b_is_null)


@sees_nulls
def either(a: bool, a_is_null: bool, b: bool, b_is_null: bool) -> tuple[bool, bool]:
    is_true = (a & (not a_is_null)) | (b & (not b_is_null))
    return is_true, (not is_true) & (a_is_null | b_is_null)


@sees_nulls
def choose(
    condition: bool, is_unknown: bool, a: Number, a_is_null: bool, b: Number, b_is_null: bool
) -> tuple[Number, bool]:
    return (a, a_is_null) if condition & (not is_unknown) else (b, b_is_null)


@sees_nulls
def coalesce(a: Number, a_is_null: bool, b: Number, b_is_null: bool) -> tuple[Number, bool]:
    return b if a_is_null else a, a_is_null & b_is_null


@sees_nulls
def least(a: Number, a_is_null: bool, b: Number, b_is_null: bool) -> tuple[Number, bool]:
    return b if a_is_null | ((b < a) & (not b_is_null)) else a, a_is_null & b_is_null


@sees_nulls
def greatest(a: Number, a_is_null: bool, b: Number, b_is_null: bool) -> tuple[Number, bool]:
    return b if a_is_null | ((b > a) & (not b_is_null)) else a, a_is_null & b_is_null


@sees_nulls
def null_if_zero(x: int, is_null: bool) -> tuple[int, bool]:
    return x, is_null | (x == 0)


def is_null(detail: None, x: Spec) -> list[Instruction]:
    return [Instruction(_copy_nulls, filled(_NO_CONSTANTS), weight=0.05)]


@instruction(_NO_CONSTANTS)
def _copy_nulls(x: Register, out: Register, given: Given, part: int, parts: int, _: int) -> int:
    start, stop = span(x.count, part, parts)
    nulls, flags = array_at(x.nulls, stop, np.uint8), array_at(out.values, stop, np.uint8)
    has_nulls = x.nulls != 0
    for i in range(u64(start), u64(stop)):
        flags[i] = has_nulls and nulls[i] != 0
    return 0
