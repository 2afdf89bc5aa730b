"""The kernels for arithmetic, rounding, and casts between numbers."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from tensorops_server.engine.cpu.jit import I64, bits_of, float_of, inline, u64
from tensorops_server.engine.cpu.native.scalar_loops import may_fail, of_values
from tensorops_server.engine.cpu.sql.precise import exact_product

_LEAST_INTEGER = -(2**63)
_EXPONENT = u64(0x7FF << 52)
_EXACT_SCALE = 1e22
"""The largest power of ten that a float holds exactly."""


@of_values
def add(a: float, b: float) -> float:
    return a + b


@of_values
def subtract(a: float, b: float) -> float:
    return a - b


@of_values
def multiply(a: float, b: float) -> float:
    return a * b


@of_values
def divide(a: float, b: float) -> float:
    return a / b


@of_values
def remainder(a: float, b: float) -> Any:
    """It is always exact, so all machines agree."""
    return np.fmod(a, b)


@of_values
def absolute(x: float) -> float:
    return abs(x)


@of_values
def sign(x: float) -> int:
    return int(x > 0) - int(x < 0)


@of_values
def floor(x: float) -> Any:
    return np.floor(x)


@of_values
def ceil(x: float) -> Any:
    return np.ceil(x)


@of_values
def sqrt(x: float) -> Any:
    return np.sqrt(x)


@inline
def _nearest_whole(x: float) -> Any:
    """A half goes away from zero."""
    whole = np.trunc(x)
    return whole + np.copysign(1.0 if abs(x - whole) >= 0.5 else 0.0, x)


@of_values
def round_to_fraction(x: float, scale: float) -> Any:
    """2.675 is a little less than it reads, so it goes down, though its product is 267.5."""
    scaled, error = exact_product(abs(x), scale)
    is_below_half = (scaled - np.trunc(scaled) == 0.5) & (error < 0) & (scale <= _EXACT_SCALE)
    rounded = np.copysign(np.trunc(scaled) if is_below_half else _nearest_whole(scaled), x) / scale
    return rounded if scaled < np.inf else x


@of_values
def round_to_multiple(x: float, step: float) -> Any:
    return _nearest_whole(x / step) * step


@may_fail
def add_integers(a: int, b: int) -> tuple[Any, bool]:
    total = np.int64(u64(a) + u64(b))
    return total, bool((a ^ total) & (b ^ total) < 0)


@may_fail
def subtract_integers(a: int, b: int) -> tuple[Any, bool]:
    difference = np.int64(u64(a) - u64(b))
    return difference, bool((a ^ b) & (a ^ difference) < 0)


@intrinsic  # type: ignore[untyped-decorator]
def _product_and_overflow(context: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pair = builder.smul_with_overflow(*values)
        parts = [builder.extract_value(pair, position) for position in range(2)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.Tuple((I64, types.boolean))(I64, I64), generate


@may_fail
def multiply_integers(a: int, b: int) -> Any:
    return _product_and_overflow(a, b)


@may_fail
def absolute_integer(x: int) -> tuple[Any, bool]:
    return np.int64(_magnitude(x)), x == _LEAST_INTEGER


@inline
def _magnitude(x: int) -> Any:
    return u64(0) - u64(x) if x < 0 else u64(x)


@inline
def _signed(magnitude: Any, is_negative: bool) -> Any:
    return np.int64(u64(0) - magnitude if is_negative else magnitude)


@may_fail
def divide_integers(a: int, b: int) -> tuple[Any, bool]:
    """Rounds towards zero. A divisor of 0 has been made null before."""
    quotient = _signed(_magnitude(a) // _magnitude(b), (a < 0) != (b < 0))
    return quotient, (a == _LEAST_INTEGER) & (b == -1)


@of_values
def remainder_of_integers(a: int, b: int) -> Any:
    """It has the sign of `a`. A divisor of 0 has been made null before."""
    return _signed(_magnitude(a) % _magnitude(b), a < 0)


@may_fail
def round_integer(x: int, step: int) -> tuple[Any, bool]:
    """The step is a power of ten, so no multiple of it is the least integer."""
    magnitude = (_magnitude(x) + u64(step >> 1)) // u64(step) * u64(step)
    return _signed(magnitude, x < 0), bool(np.int64(magnitude) < 0)


@may_fail
def unsigned_to_integer(x: int) -> tuple[Any, bool]:
    return np.int64(x), bool(np.int64(x) < 0)


@may_fail
def integer_within(x: int, low: int, high: int) -> tuple[int, bool]:
    return x, (x < low) | (x > high)


@may_fail
def float_to_integer(x: float, limit: float) -> tuple[Any, bool]:
    """From `limit` on, a float may have lost digits."""
    is_exact = (abs(x) < limit) & (np.trunc(x) == x)
    return np.int64(x if is_exact else 0.0), not is_exact


@of_values
def to_float32(x: float) -> float:
    return x


@of_values
def to_16_bits(x: float, shift: float, largest: float) -> float:
    """Adding `shift` times its power of two rounds away the bits that the narrow type lacks."""
    least_normal = 2.0 / float_of(bits_of(largest) & _EXPONENT)
    power = max(float_of(bits_of(min(abs(x), largest)) & _EXPONENT), least_normal)
    rounded = (abs(x) + shift * power) - shift * power
    return float(np.copysign(rounded if rounded <= largest else np.inf, x))
