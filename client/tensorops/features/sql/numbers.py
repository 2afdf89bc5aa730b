"""The SQL functions of numbers. Integers are computed as int64, and all others as float64."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from tensorops.data import dtypes
from tensorops.features.graph.nodes import Node
from tensorops.features.sql.scope import Overload, Scope, scalar, value_of

_INT64 = np.iinfo(np.int64)
_float_info: Any = ml_dtypes.finfo
_MOST_INTEGER_DIGITS, _MOST_FLOAT_DIGITS = 18, 308


def widened(scope: Scope, x: Node) -> Node:
    """Kernels take any integer as an int64, but for a uint64, which may not fit."""
    return scope.scalar("unsigned_to_integer", x) if x.type.dtype == "uint64" else x


def _on_integers(name: str) -> Callable[..., Node]:
    return lambda scope, *operands: scope.scalar(name, *(widened(scope, x) for x in operands))


def _dividing_integers(name: str) -> Callable[..., Node]:
    def build(scope: Scope, a: Node, b: Node) -> Node:
        divisor = widened(scope, b)
        if not (divisor.is_constant and value_of(divisor)):
            divisor = scope.scalar("null_if_zero", divisor)
        return scope.scalar(name, widened(scope, a), divisor)

    return build


def _negate(scope: Scope, x: Node) -> Node:
    """A literal stays one, since some functions take nothing else."""
    if x.is_constant and _INT64.min < (value := x.detail.item()) <= _INT64.max:
        return scope.constant(-value)
    if x.type.dtype in dtypes.FLOATS:
        return scope.scalar("multiply", x, scope.constant(-1.0))
    return scope.scalar("subtract_integers", scope.constant(0), widened(scope, x))


def _round_integer(scope: Scope, x: Node, digits: Node | None = None) -> Node:
    dropped = -int(value_of(digits)) if digits else 0
    if dropped <= 0:
        return x
    if dropped > _MOST_INTEGER_DIGITS:
        return scope.scalar("multiply_integers", widened(scope, x), scope.constant(0))
    return scope.scalar("round_integer", widened(scope, x), scope.constant(10**dropped))


def _round_float(scope: Scope, x: Node, digits: Node | None = None) -> Node:
    kept = int(value_of(digits)) if digits else 0
    if kept < -_MOST_FLOAT_DIGITS:
        return scope.scalar("multiply", x, scope.constant(0.0))
    scale = float(10 ** abs(kept)) if kept <= _MOST_FLOAT_DIGITS else math.inf
    name = "round_to_fraction" if kept >= 0 else "round_to_multiple"
    return scope.scalar(name, x, scope.constant(scale))


def _sine(quarter_turns: int) -> Callable[..., Node]:
    return lambda scope, x: scope.scalar("sine", scope.column(x), scope.constant(quarter_turns))


def refusing_nothing(scope: Scope) -> Scope:
    """A fault gives a null in the rows that the mask leaves out, and this one leaves out all."""
    return scope.within(scope.column(scope.constant(False)))


def cast(scope: Scope, x: Node, dtype: str, *, or_null: bool, narrow: bool = False) -> Node:
    """Between booleans and numbers, as the table of conversions has it.

    Integers become int64, unless the result is to be `narrow`.
    """
    given = x.type.dtype
    if given == dtype:
        return x
    if or_null:
        scope = refusing_nothing(scope)
    if dtype == "float64":
        return scope.scalar("multiply", x, scope.constant(1.0))
    if dtype == "float32":
        return scope.scalar("to_float32", x)
    if dtype in dtypes.FLOATS:
        half = _float_info(dtypes.NUMPY[dtype])
        shift, largest = scope.constant(2.0 ** (52 - half.nmant)), scope.constant(float(half.max))
        return scope.scalar("to_16_bits", x, shift, largest, stands_for=dtype)
    if given in dtypes.FLOATS:
        limit = 2.0 ** (_float_info(dtypes.NUMPY[given]).nmant + 1)
        x = scope.scalar("float_to_integer", x, scope.constant(limit))
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    bounds = scope.constant(low), scope.constant(min(high, _INT64.max))
    stands_for = dtype if narrow else None
    integer = scope.scalar("integer_within", widened(scope, x), *bounds, stands_for=stands_for)
    return scope.scalar("equal", integer, scope.constant(1)) if dtype == "bool" else integer


OVERLOADS = (
    Overload("+", "integer, integer", _on_integers("add_integers")),
    Overload("+", "number, number", scalar("add")),
    Overload("-", "integer, integer", _on_integers("subtract_integers")),
    Overload("-", "number, number", scalar("subtract")),
    Overload("*", "integer, integer", _on_integers("multiply_integers")),
    Overload("*", "number, number", scalar("multiply")),
    Overload("/", "number, number", scalar("divide")),
    Overload("//", "integer, integer", _dividing_integers("divide_integers")),
    Overload("//", "number, number", scalar("divide")),  # As in DuckDB, this does not round.
    Overload("%", "integer, integer", _dividing_integers("remainder_of_integers")),
    Overload("%", "number, number", scalar("remainder")),
    Overload("negate", "number", _negate),
    Overload("abs", "integer", _on_integers("absolute_integer")),
    Overload("abs", "number", scalar("absolute")),
    Overload("round", "integer", _round_integer),
    Overload("round", "integer, constant integer", _round_integer),
    Overload("round", "number", _round_float),
    Overload("round", "number, constant integer", _round_float),
    *(
        Overload(name, "number", scalar(name))
        for name in ("sign", "floor", "ceil", "sqrt", "ln", "log2", "log10", "exp")
    ),
    Overload("pow", "number, number", scalar("power")),
    Overload("sin", "number", _sine(quarter_turns=0)),
    Overload("cos", "number", _sine(quarter_turns=1)),
    Overload("pi", "", lambda scope: scope.constant(math.pi)),
)
