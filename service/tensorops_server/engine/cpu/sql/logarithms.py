"""The kernels for logarithms and powers. Each is within one unit of the last place.

All but `ln` carry spare digits up to their last rounding, so an exact answer comes out exactly.
"""

import math
from decimal import Context
from fractions import Fraction
from typing import Any

import numpy as np

from tensorops_server.engine.cpu.jit import bits_of, float_of, inline, u64
from tensorops_server.engine.cpu.native.scalar_loops import of_values
from tensorops_server.engine.cpu.scalars import exponent_and_fraction
from tensorops_server.engine.cpu.sql.precise import (
    ROUNDER,
    Pair,
    exact_product,
    exact_sum,
    ordered_sum,
    pieces,
    plus,
    polynomial,
    product,
)

_LN_2, _LN_10 = (Fraction(Context(prec=50).ln(base)) for base in (2, 10))
# The first piece is short, so that its product with any exponent is exact.
_LN_2_HIGH, _LN_2_LOW = pieces(_LN_2, 41, 53)
_LOG2_E, _LOG10_E = pieces(1 / _LN_2, 53, 53), pieces(1 / _LN_10, 53, 53)
_TWO_THIRDS, _TWO_FIFTHS = pieces(Fraction(2, 3), 53, 53), pieces(Fraction(2, 5), 53, 53)

# With s = (m - 1) / (m + 1), ln(m) is 2 s + 2/3 s**3 + 2/5 s**5 + ...
_LN_FROM_THIRD = tuple(2 / n for n in range(3, 23, 2))
_LN_FROM_SEVENTH = tuple(2 / n for n in range(7, 27, 2))
_EXP_FROM_SECOND = tuple(1 / math.factorial(n) for n in range(2, 16))

# Past these, every result is 0 or infinite.
_LARGEST_LOGARITHM, _LARGEST_POWER = 800.0, 2.0**70


@inline
def _is_positive(x: float) -> bool:
    return (x > 0) & (x < np.inf)


@of_values
def ln(x: float) -> float:
    """2 s is written as f - f s, so that the largest term, f, has no rounding error."""
    e, m = exponent_and_fraction(x)
    f = m - 1.0
    s = f / (m + 1.0)
    half_square, z = 0.5 * f * f, s * s
    small = s * (half_square + z * polynomial(z, _LN_FROM_THIRD)) + e * _LN_2_LOW
    return float(e * _LN_2_HIGH + (f - (half_square - small))) if _is_positive(x) else np.nan


@inline
def _precise_ln(x: float) -> Any:
    """About 66 bits are right, as a power near the largest float needs."""
    e, m = exponent_and_fraction(x)
    f, divisor = m - 1.0, ordered_sum(1.0, m)
    quotient = f / divisor[0]
    back, error = exact_product(quotient, divisor[0])
    s = quotient, (f - back - error - quotient * divisor[1]) / divisor[0]
    z = product(s, s)
    series = plus(_TWO_FIFTHS, (z[0] * polynomial(z[0], _LN_FROM_SEVENTH), 0.0))
    series = plus(_TWO_THIRDS, product(z, series))
    series = plus((2.0, 0.0), product(z, series))
    high, low = plus((e * _LN_2_HIGH, e * _LN_2_LOW), product(s, series))
    return ordered_sum(high, low)


@inline
def _scaled_ln(x: float, factor: Pair) -> float:
    high, low = product(_precise_ln(x), factor)
    return float(high + low) if _is_positive(x) else np.nan


@of_values
def log2(x: float) -> Any:
    return _scaled_ln(x, _LOG2_E)


@of_values
def log10(x: float) -> Any:
    return _scaled_ln(x, _LOG10_E)


@inline
def _within(x: float, limit: float) -> float:
    return limit if x > limit else -limit if x < -limit else x


@inline
def _two_to_the(k: float) -> Any:
    return float_of(bits_of(k + (ROUNDER + 1023)) << u64(52))


@inline
def _precise_exp(high: float, low: float) -> Any:
    """It is 2**k * exp(r), where r is within half of ln(2)."""
    x = _within(high, _LARGEST_LOGARITHM)
    k = np.rint(x * _LOG2_E[0])
    r, r_low = exact_sum(x - k * _LN_2_HIGH, (low if x == high else 0.0) - k * _LN_2_LOW)
    first, error = ordered_sum(1.0, r)
    fraction = first + (r * r * polynomial(r, _EXP_FROM_SECOND) + (error + r_low * first))
    half = np.floor(0.5 * k)  # 2**k itself may be beyond the floats, though the result is not.
    return fraction * _two_to_the(half) * _two_to_the(k - half)


@of_values
def exp(x: float) -> Any:
    return _precise_exp(x, 0.0)


@of_values
def power(x: float, y: float) -> Any:
    size, y = abs(x), _within(y, _LARGEST_POWER)
    high, low = product(_precise_ln(size), (y, 0.0))
    if not _is_positive(size):
        high, low = 0.0 if y == 0 else np.inf if (size > 1) == (y > 0) else -np.inf, 0.0
    result = _precise_exp(high, low)
    if (x < 0) & (x > -np.inf) & (np.floor(y) != y):
        result = np.nan
    return -result if (x < 0) & (y - 2 * np.floor(0.5 * y) == 1) else result
