"""The table of SQL functions, and the choice of the form that takes given operands."""

from collections.abc import Sequence

from tensorops.data import dtypes
from tensorops.errors import InvalidTypeError
from tensorops.features.graph.nodes import Node
from tensorops.features.graph.types import Type
from tensorops.features.sql import lists, logic, numbers, text, times
from tensorops.features.sql.scope import Overload, Scope
from tensorops.features.sql.tree import NAIVE_TIME

OVERLOADS: tuple[Overload, ...] = (
    *numbers.OVERLOADS,
    *logic.OVERLOADS,
    *times.OVERLOADS,
    *text.OVERLOADS,
    *lists.OVERLOADS,
)

_KINDS = {
    "boolean": ("bool",),
    "integer": ("int64", *dtypes.INTEGERS),
    "number": ("float64", *dtypes.FLOATS, *dtypes.INTEGERS),
    "text": (dtypes.STRING,),
    "date": (dtypes.DATE,),
    "timestamp": (dtypes.TIMESTAMP,),
}
_AS_WRITTEN = {"if": "CASE or if", "negate": "-x", "index": "x[i]", "slice": "x[a:b]"}


def apply(scope: Scope, name: str, *operands: Node | None) -> Node:
    """None stands for a literal NULL, which takes the type that the function wants."""
    forms = [each for each in OVERLOADS if each.name == name]
    for form in forms:
        kinds = form.takes.split(", ") if form.takes else []
        if len(kinds) == len(operands) and all(map(_is_of_kind, operands, kinds)):
            typed = [
                x or scope.nulls(_dtype_of_null(kind, operands))
                for x, kind in zip(operands, kinds, strict=True)
            ]
            return form.build(scope, *typed)
    takes = " or ".join(f"({each.takes})" for each in forms)
    given = ", ".join(type_name(x.type) if x else "NULL" for x in operands)
    raise InvalidTypeError(f"{_AS_WRITTEN.get(name, name)} takes {takes}, but is given ({given})")


def type_name(kind: Type) -> str:
    return f"list<{kind.dtype}>" if kind.is_list else kind.dtype


def _is_of_kind(x: Node | None, kind: str) -> bool:
    if kind.startswith("constant "):
        return x is not None and x.is_constant and _is_of_kind(x, kind.removeprefix("constant "))
    if kind == "list":
        return x is not None and x.type.is_list
    if x is None:
        return True
    return not x.type.is_list and (kind == "any" or dtypes.kind(x.type.dtype) in _KINDS[kind])


def _dtype_of_null(kind: str, operands: Sequence[Node | None]) -> str:
    for x in operands:
        if x and _is_of_kind(x, kind):
            return x.type.dtype
    return {"any": "int64", "timestamp": NAIVE_TIME}.get(kind) or _KINDS[kind][0]
