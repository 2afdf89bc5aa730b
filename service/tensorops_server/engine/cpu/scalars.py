"""The kernels of the scalar functions. Each is named as its row in the table of functions.

They use only the operations that IEEE 754 defines to the bit, so all machines agree.
"""

from typing import TypeVar

import numpy as np

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu.jit import bits_of, float_of, inline, u64
from tensorops_server.engine.cpu.native.scalar_loops import of_blocks, of_values

Number = TypeVar("Number", int, float)

_ROOT_HALF = u64(0x3FE6_A09E_667F_3BCD)
_LN_2 = 0.6931471805599453


@of_values
def clip(x: Number, low: Number, high: Number) -> Number:
    return low if x < low else high if x > high else x


@of_values
def fill_null(is_null: bool, x: Number, value: Number) -> Number:
    return value if is_null else x


@of_values
def finite(x: float) -> float:
    return x


@of_values
def standardize(x: float, mean: float, std: float) -> float:
    return (x - mean) / std


@inline
def exponent_and_fraction(x: float) -> tuple[float, float]:
    """A positive number is 2**e * m, with m within a root of two of 1."""
    is_tiny = x < 2.0**-1022
    shifted = bits_of(x * 2.0**64 if is_tiny else x) + (u64(0x3FF << 52) - _ROOT_HALF)
    m = float_of((shifted & u64((1 << 52) - 1)) + _ROOT_HALF)
    # An integer below 2**52 is the fraction of a float of that size, and this way it vectorises.
    e = float_of(shifted >> u64(52) | u64(0x433 << 52)) - (2.0**52 + (1087 if is_tiny else 1023))
    return e, m


@of_blocks
def log(out: Array, x: Array, offset: Array) -> None:
    """The series is a fifth faster in a loop of its own."""
    for i in range(u64(x.size)):
        out[i] = _short_ln(x[i] + offset[i])


@inline
def _short_ln(x: float) -> float:
    """The series is for a float32 result."""
    e, m = exponent_and_fraction(x)
    # ln(m) is 2 * atanh(s). The terms are paired, so that few operations wait for another.
    s = (m - 1.0) / (m + 1.0)
    z = s * s
    y = z * z
    last = (2 / 9 + z * (2 / 11)) + y * (2 / 13)
    series = (2.0 + z * (2 / 3)) + y * (2 / 5 + z * (2 / 7)) + (y * y) * last
    return float(e * _LN_2 + s * series) if (x > 0) & (x < np.inf) else np.nan


@of_blocks
def bucketize(buckets: Array, x: Array, boundaries: Array) -> None:
    """The searches of a block go down the list together, so that none waits for its last step."""
    for i in range(u64(x.size)):
        buckets[i] = 0
    left = boundaries.size
    while left:
        step, left = (left + 1) >> 1, left >> 1
        for i in range(u64(x.size)):
            buckets[i] += step * (boundaries[u64(buckets[i] + step - 1)] <= x[i])
