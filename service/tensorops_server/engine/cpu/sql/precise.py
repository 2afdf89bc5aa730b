"""Arithmetic with twice the digits of float64, from nothing but its own rounded operations.

A `Pair` stands for the sum of its two floats, of which the second is below the first's last digit.
"""

from fractions import Fraction
from typing import TypeAlias

from tensorops_server.engine.cpu.jit import inline

Pair: TypeAlias = tuple[float, float]

ROUNDER = 1.5 * 2.0**52
"""Adding it rounds a float to an integer, which is then in the low bits of the sum."""


def pieces(number: Fraction, *bits: int) -> tuple[float, ...]:
    """Floats that add up to the number, each with no more significant bits than given."""
    found = []
    for count in bits:
        exponent = number.numerator.bit_length() - number.denominator.bit_length() + 1
        unit = Fraction(2) ** (exponent - count)
        found.append(float(round(number / unit) * unit if count < 53 else number))
        number -= Fraction(found[-1])
    return tuple(found)


@inline
def exact_sum(a: float, b: float) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@inline
def ordered_sum(larger: float, smaller: float) -> Pair:
    """The same as `exact_sum`, in half the time."""
    total = larger + smaller
    return total, smaller - (total - larger)


@inline
def _halves(x: float) -> Pair:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


@inline
def exact_product(a: float, b: float) -> Pair:
    """Dekker's method, since not every machine has a fused multiply-add."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    rounded = a * b
    return rounded, a_high * b_high - rounded + a_high * b_low + a_low * b_high + a_low * b_low


@inline
def product(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a[0], b[0])
    return high, low + (a[0] * b[1] + a[1] * b[0])


@inline
def plus(larger: Pair, smaller: Pair) -> Pair:
    high, low = ordered_sum(larger[0], smaller[0])
    return high, low + (larger[1] + smaller[1])


@inline
def polynomial(x: float, terms: tuple[float, ...]) -> float:
    """An even number of terms, from the constant one on. Taken in twos, fewer steps must wait."""
    square, total = x * x, terms[-2] + x * terms[-1]
    for at in range(len(terms) - 4, -1, -2):
        total = (terms[at] + x * terms[at + 1]) + square * total
    return total
