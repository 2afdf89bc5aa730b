"""The SQL functions that compare booleans, numbers and times, or choose between them."""

from collections.abc import Callable

from tensorops.data import dtypes
from tensorops.errors import InvalidTypeError
from tensorops.features.graph.nodes import Node
from tensorops.features.graph.types import Type
from tensorops.features.sql import numbers, times
from tensorops.features.sql.scope import Overload, Scope, scalar

_COMPARABLE = (
    "boolean, boolean",
    "number, number",
    "date, date",
    "timestamp, timestamp",
    "date, timestamp",
    "timestamp, date",
)


def _alike(scope: Scope, a: Node, b: Node) -> tuple[Node, Node, str]:
    """The two as one kernel can take them, and a dtype that holds both."""
    given = {a.type.dtype, b.type.dtype}
    if given == {"bool"}:
        return a, b, "bool"
    if given.issubset(dtypes.INTEGERS):
        return numbers.widened(scope, a), numbers.widened(scope, b), "int64"
    if given.issubset(dtypes.REAL):
        return a, b, "float64"
    dtype = times.common_dtype(a, b)
    return times.in_unit_of(scope, a, dtype), times.in_unit_of(scope, b, dtype), dtype


def _comparison(name: str, *, swapped: bool = False, negated: bool = False) -> Callable[..., Node]:
    def build(scope: Scope, a: Node, b: Node) -> Node:
        a, b, _ = _alike(scope, a, b)
        result = scope.scalar(name, b, a) if swapped else scope.scalar(name, a, b)
        return scope.scalar("opposite", result) if negated else result

    return build


def _one_of_two(name: str) -> Callable[..., Node]:
    def build(scope: Scope, *operands: Node) -> Node:
        *conditions, a, b = operands
        a, b, dtype = _alike(scope, a, b)
        return scope.scalar(name, *conditions, a, b, stands_for=dtype)

    return build


def is_null(scope: Scope, x: Node) -> Node:
    if x.type.is_list:
        raise InvalidTypeError("a list that is missing is empty, not null; write len(x) = 0")
    if x.type.dtype in dtypes.FLOATS:  # A NaN is the one number that is not equal to itself.
        x = scope.scalar("equal", x, x)
    return scope.graph.call("is_null", [scope.column(x)], [Type("bool")])


_OF_TWO_ALIKE = {
    "=": _comparison("equal"),
    "<>": _comparison("equal", negated=True),
    "<": _comparison("less"),
    ">": _comparison("less", swapped=True),
    "<=": _comparison("less", swapped=True, negated=True),
    ">=": _comparison("less", negated=True),
    "coalesce": _one_of_two("coalesce"),
    "least": _one_of_two("least"),
    "greatest": _one_of_two("greatest"),
}

OVERLOADS = (
    *(Overload(name, takes, each) for name, each in _OF_TWO_ALIKE.items() for takes in _COMPARABLE),
    *(Overload("if", f"boolean, {takes}", _one_of_two("choose")) for takes in _COMPARABLE),
    Overload("and", "boolean, boolean", scalar("both")),
    Overload("or", "boolean, boolean", scalar("either")),
    Overload("not", "boolean", scalar("opposite")),
    Overload("is null", "any", is_null),
    Overload("is null", "list", is_null),
)
