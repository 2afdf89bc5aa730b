"""The kernel for the sine and the cosine, within one unit of the last place for any argument.

An angle is first reduced to a number of quarter turns, and a rest within an eighth of a turn.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu.jit import bits_of, inline, multiply_high, u64
from tensorops_server.engine.cpu.native.scalar_loops import of_blocks
from tensorops_server.engine.cpu.sql.precise import (
    ROUNDER,
    Pair,
    exact_sum,
    ordered_sum,
    pieces,
    polynomial,
    product,
)

_BITS_OF_PI = 1280
_HUGE = 2.0**20


def _arctangent_of_reciprocal(n: int) -> Fraction:
    one = 1 << _BITS_OF_PI
    terms = [(-1) ** k * (one // (n ** (2 * k + 1) * (2 * k + 1))) for k in range(_BITS_OF_PI // 4)]
    return Fraction(sum(terms), one)


_QUARTER_TURN = 8 * _arctangent_of_reciprocal(5) - 2 * _arctangent_of_reciprocal(239)
_QUARTER_PAIR = pieces(_QUARTER_TURN, 53, 53)
# The short pieces have exact products with the quarter turns of any angle that is not huge.
_QUARTER_PIECES = pieces(_QUARTER_TURN, 33, 33, 33, 53)


def _quarter_turns_by_exponent() -> Array:
    """For each exponent of a float, the quarter turns in a unit of its last place.

    Whole turns are dropped. That leaves 2 bits and a fraction of 190, as three words, low first.
    """
    largest = int(2 ** (1024 - 52 + 190) / _QUARTER_TURN)
    rows = [(largest >> (1024 - exponent)) % 2**192 for exponent in range(1025)]
    return np.array([[row >> shift & (2**64 - 1) for shift in (0, 64, 128)] for row in rows], "u8")


_QUARTER_TURNS = _quarter_turns_by_exponent()
_SIN_FROM_THIRD = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(3, 19, 2))
_COS_FROM_FOURTH = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(4, 20, 2))


@inline
def _reduce(x: float) -> Any:
    rounded = x * (1 / _QUARTER_PAIR[0]) + ROUNDER
    turns = rounded - ROUNDER
    high, low = exact_sum(x - turns * _QUARTER_PIECES[0], -turns * _QUARTER_PIECES[1])
    high, lower = exact_sum(high, -turns * _QUARTER_PIECES[2])
    return bits_of(rounded), ordered_sum(high, low + lower - turns * _QUARTER_PIECES[3])


@inline
def _reduce_huge(x: float) -> Any:
    """Payne and Hanek's method: the float's 53 bits times the row of its exponent, in integers."""
    bits = bits_of(abs(x))
    row = _QUARTER_TURNS[np.int64(bits >> u64(52)) - 1023]
    digits = bits & u64(2**52 - 1) | u64(2**52)
    middle = digits * row[1]
    low = middle + multiply_high(digits, row[0])
    high = digits * row[2] + multiply_high(digits, row[1]) + u64(low < middle)
    turns = (high + u64(2**61)) >> u64(62)
    rest = np.int64(high - (turns << u64(62)))
    # The fraction of a quarter turn has 126 bits, which three floats hold exactly.
    first = np.float64(rest >> 10) * 2.0**-52
    second = np.float64(u64(rest & 1023) << u64(42) | low >> u64(22)) * 2.0**-104
    third = np.float64(low & u64(2**22 - 1)) * 2.0**-126
    fraction, error = exact_sum(first, second)
    angle, angle_low = product(exact_sum(fraction, error + third), _QUARTER_PAIR)
    if x < 0:
        return u64(0) - turns, (-angle, -angle_low)
    return turns, (angle, angle_low)


@inline
def _sine(quarter_turns: Any, rest: Pair) -> Any:
    r, r_low = rest
    z = r * r
    first, error = ordered_sum(1.0, -0.5 * z)
    sin = r + (r * z * polynomial(z, _SIN_FROM_THIRD) + r_low * first)
    cos = first + (error + (z * z * polynomial(z, _COS_FROM_FOURTH) - r * r_low))
    result = cos if quarter_turns & u64(1) else sin
    return -result if quarter_turns & u64(2) else result


@of_blocks
def sine(out: Array, x: Array, quarter_turns: Array) -> None:
    """A further quarter turn gives the cosine. Huge angles wait, so that the loop vectorises."""
    has_huge = False
    for i in range(u64(x.size)):
        turns, rest = _reduce(x[i])
        out[i] = _sine(turns + u64(quarter_turns[i]), rest)
        has_huge |= abs(x[i]) >= _HUGE
    for i in range(u64(x.size if has_huge else 0)):
        if _HUGE <= abs(x[i]) < np.inf:
            turns, rest = _reduce_huge(x[i])
            out[i] = _sine(turns + u64(quarter_turns[i]), rest)
