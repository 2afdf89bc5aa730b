"""log and standardize: computed in float64, and rounded once to float32.

They use only the operations that IEEE 754 defines to the bit, so all machines agree.
"""

from functools import partial
from typing import Any

import numpy as np

from tensorops.core import dtypes
from tensorops.core.errors import InvalidArgumentError
from tensorops.core.ops import Log, Standardize
from tensorops.core.tensor import Spec
from tensorops_server.backends.cpu.jit import bits_of, float_of, inline, prefer_wide_vectors, u64
from tensorops_server.backends.cpu.native import widening
from tensorops_server.backends.cpu.native.addresses import array_at, call, filled, record, routine
from tensorops_server.backends.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    nulls_of,
    span,
)

_BLOCK = 512
_GIVEN = record("to_floats widen form kind is_log", "addend divisor")
_INTEGER, _UINT64, _FLOAT16, _BFLOAT16, _FLOAT32, _FLOAT64 = range(6)
_FORMS = dict(zip(("uint64", *dtypes.FLOATS), range(1, 6), strict=True))
_ROOT_HALF = u64(0x3FE6_A09E_667F_3BCD)
_LN_2 = 0.6931471805599453


def log(op: Log, x: Spec) -> list[Instruction]:
    rule = "plus the offset is not positive and finite"
    return _arithmetic(x, rule, is_log=True, addend=op.offset)


def standardize(op: Standardize, x: Spec) -> list[Instruction]:
    assert op.mean is not None
    assert op.std is not None
    rule = "is infinite, or would be as float32"
    return _arithmetic(x, rule, addend=-float(op.mean), divisor=max(op.std, 1e-7))


def _arithmetic(x: Spec, rule: str, **constants: float) -> list[Instruction]:
    routines = {"to_floats": _to_floats.address, "widen": widening.as_integers.address}
    form, kind = _FORMS.get(x.dtype, _INTEGER), widening.kind_of(x.dtype)
    given = filled(_GIVEN, form=form, kind=kind, **routines, **constants)
    return [Instruction(_compute, given, refusal=partial(_refusal, rule))]


def _refusal(rule: str, position: int) -> InvalidArgumentError:
    return InvalidArgumentError(f"element {position} {rule}; put clip before it")


@routine(_GIVEN)
def _to_floats(given: Given, values: int, start: int, count: int, space: int, _: int) -> int:
    """Gives their address, which is `space` if they had to be converted."""
    out, form = array_at(space, count, np.float64), given.form
    if form == _FLOAT64:
        return values + 8 * start
    if form == _FLOAT32:
        widening.copy_numbers(values, start, count, np.float32, out)
        return space
    at = call(given.widen, values, given.kind, start, count, space + 8 * count, 0)
    if form == _INTEGER:
        widening.copy_numbers(at, 0, count, np.int64, out)
    elif form == _UINT64:
        widening.copy_numbers(at, 0, count, np.uint64, out)
    else:  # The exponent and the fraction go where float64 has them, and are scaled to its bias.
        halves = array_at(at, count, np.uint64)
        shift, scale, top = (42, 2.0**1008, 0x7C00) if form == _FLOAT16 else (45, 2.0**896, 0x7F80)
        for i in range(count):
            size = halves[i] & u64(0x7FFF)
            own = float_of(size << u64(shift)) * scale
            own = own if size < top else np.inf if size == top else np.nan
            out[i] = -own if halves[i] >> u64(15) else own
    return space


@inline
def _reduced(x: float) -> tuple[Any, Any]:
    """x is 2**e * m, with m within a root of two of 1. Gives e * ln(2), and (m - 1) / (m + 1)."""
    is_tiny = x < 2.0**-1022
    shifted = bits_of(x * 2.0**64 if is_tiny else x) + (u64(0x3FF << 52) - _ROOT_HALF)
    m = float_of((shifted & u64((1 << 52) - 1)) + _ROOT_HALF)
    # An integer below 2**52 is the fraction of a float of that size, and this way it vectorises.
    e = float_of(shifted >> u64(52) | u64(0x433 << 52)) - (2.0**52 + (1087 if is_tiny else 1023))
    return e * _LN_2 if (x > 0) & (x < np.inf) else np.nan, (m - 1.0) / (m + 1.0)


@inline
def _twice_atanh(s: float) -> float:
    """That is ln(m). The terms are paired, so that few operations wait for another."""
    z = s * s
    y = z * z
    last = (2 / 9 + z * (2 / 11)) + y * (2 / 13)
    return s * ((2.0 + z * (2 / 3)) + y * (2 / 5 + z * (2 / 7)) + (y * y) * last)


@instruction(_GIVEN)
def _compute(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    prefer_wide_vectors()
    start, stop = span(x.count, part, parts)
    addend, divisor = given.addend, given.divisor
    wholes = array_at(space + 18 * _BLOCK, _BLOCK, np.float64)
    ratios = array_at(space + 27 * _BLOCK, _BLOCK, np.float64)
    for base in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - base)
        own = array_at(call(given.to_floats, given, x.values, base, count, space, 0), 1, np.float64)
        result = array_at(out.values + 4 * base, count, np.float32)
        if given.is_log:  # Two short loops overlap better than one long one.
            for i in range(u64(count)):
                wholes[i], ratios[i] = _reduced(own[i] + addend)
            for i in range(u64(count)):
                result[i] = wholes[i] + _twice_atanh(ratios[i])
        else:
            for i in range(u64(count)):
                result[i] = (own[i] + addend) / divisor
        nulls = array_at(nulls_of(x, base, count, space + 16 * _BLOCK), count, np.uint8)
        absent, is_odd = array_at(out.nulls + base, count, np.uint8), False
        for i in range(u64(count)):
            absent[i] = nulls[i]
            is_odd |= not abs(result[i]) < np.float32(np.inf)
        for i in range(count if is_odd else 0):
            absent[i] |= own[i] != own[i]
            if not (absent[i] or abs(result[i]) < np.inf):
                return 1 + base + i
    return 0
