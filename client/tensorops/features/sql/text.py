"""SQL's functions of text."""

from collections.abc import Callable
from functools import partial

from tensorops.data import dtypes
from tensorops.features.graph.nodes import Node
from tensorops.features.graph.types import Type
from tensorops.features.sql import logic, numbers
from tensorops.features.sql.scope import Overload, Scope

_TEXT, _BOOLEAN, _INTEGER = Type(dtypes.STRING), Type("bool"), Type("int64")
_LESS, _EQUAL, _GREATER = 1, 2, 4
_ACCEPTED = {
    "=": _EQUAL,
    "<>": _LESS | _GREATER,
    "<": _LESS,
    "<=": _LESS | _EQUAL,
    ">": _GREATER,
    ">=": _GREATER | _EQUAL,
}
_SPACES = " \u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""Unicode's category Zs, which has no tab and no end of a line."""


def call(name: str, result: Type, scope: Scope, *operands: Node) -> Node:
    """A function of text or of lists, whose kernel is told which operands are constants."""
    if all(each.is_constant for each in operands):
        operands = (scope.column(operands[0]), *operands[1:])
    constant_bytes = tuple(each.detail.nbytes if each.is_constant else None for each in operands)
    return scope.graph.call(name, operands, [result], constant_bytes)


def as_int64(scope: Scope, x: Node) -> Node:
    """Kernels take all positions and counts so."""
    return numbers.cast(scope, x, "int64", or_null=False) if x.type.dtype in dtypes.INTEGERS else x


def _function(name: str, result: Type) -> Callable[..., Node]:
    return lambda scope, *operands: call(
        name, result, scope, *(as_int64(scope, each) for each in operands)
    )


_substr = _function("substr", _TEXT)
_trim = _function("trim", _TEXT)


def _if(scope: Scope, condition: Node, chosen: Node, other: Node) -> Node:
    """A row takes one branch, so the literals of a CASE need only the room of the longest."""
    if not chosen.is_constant:
        return call("if_text", _TEXT, scope, condition, chosen, other)
    further_bytes = max(0, chosen.detail.nbytes - _room_for_literals(other))
    constant_bytes = None, further_bytes, other.detail.nbytes if other.is_constant else None
    operands = scope.column(condition), chosen, other
    return scope.graph.call("if_text", operands, [_TEXT], constant_bytes)


def _room_for_literals(x: Node) -> int:
    """The bytes in each row that the bound of these branches has for their literals."""
    room = 0
    while x.function.name == "if_text":
        room += x.detail[1] or 0
        x = x.operands[2]
    return room + (x.detail.nbytes if x.is_constant else 0)


def _compare(operator: str, scope: Scope, a: Node, b: Node) -> Node:
    return call("compare_text", _BOOLEAN, scope, a, b, scope.constant(_ACCEPTED[operator]))


def _coalesce(scope: Scope, a: Node, b: Node) -> Node:
    return _if(scope, logic.is_null(scope, a), b, a)


def _extreme(operator: str, scope: Scope, a: Node, b: Node) -> Node:
    """A null is passed over."""
    takes_a = scope.scalar("either", _compare(operator, scope, a, b), logic.is_null(scope, b))
    return _if(scope, takes_a, a, b)


def _replace(scope: Scope, x: Node, old: Node, new: Node) -> Node:
    if new.is_constant:
        return call("replace", _TEXT, scope, x, old, new)
    if scope.mask:  # The other rows become nulls, and so cannot be refused.
        new = _if(scope, scope.mask, new, scope.nulls(dtypes.STRING))
    return call("replace_with_column", _TEXT, scope, x, old, new)


OVERLOADS = (
    *(Overload(each, "text, text", partial(_compare, each)) for each in _ACCEPTED),
    Overload("if", "boolean, text, text", _if),
    Overload("coalesce", "text, text", _coalesce),
    Overload("least", "text, text", partial(_extreme, "<")),
    Overload("greatest", "text, text", partial(_extreme, ">")),
    Overload("length", "text", _function("length", _INTEGER)),
    Overload("len", "text", _function("length", _INTEGER)),
    Overload("starts_with", "text, text", _function("starts_with", _BOOLEAN)),
    Overload("contains", "text, text", _function("contains", _BOOLEAN)),
    Overload("substr", "text, integer, integer", _substr),
    Overload(
        "substr",
        "text, integer",
        lambda scope, x, position: _substr(scope, x, position, scope.constant(2**63 - 1)),
    ),
    Overload("left", "text, integer", _function("left", _TEXT)),
    Overload("right", "text, integer", _function("right", _TEXT)),
    Overload("trim", "text", lambda scope, x: _trim(scope, x, scope.constant(_SPACES))),
    Overload("trim", "text, constant text", _trim),
    Overload("split_part", "text, text, integer", _function("split_part", _TEXT)),
    Overload("||", "text, text", _function("concat", _TEXT)),
    Overload("replace", "text, text, text", _replace),
)
