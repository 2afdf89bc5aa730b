"""From an expression's tree to nodes. That types it too, since every node has a type."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import TypeAlias

from tensorops.data import dtypes
from tensorops.errors import InvalidTypeError, TensorOpsError
from tensorops.features.graph.nodes import Node
from tensorops.features.sql.casts import cast
from tensorops.features.sql.scope import Scope, value_of
from tensorops.features.sql.table import apply, type_name
from tensorops.features.sql.tree import Call, Column, Literal, Tree, located, time_literal

Operand: TypeAlias = Node | None
"""None stands for a literal NULL, which has no type of its own."""

# These hand on an operand as it is. All other functions give null in place of an infinity.
_PASS_INFINITY = {
    *("case", "case of", "if", "coalesce", "nullif", "least", "greatest"),
    *("index", "slice", "cast", "try_cast"),
}


class _MistakeError(Exception):
    """Carries an error past the enclosing calls, so that it keeps the innermost position."""

    def __init__(self, error: TensorOpsError, at: int) -> None:
        self.error, self.at = error, at


def lower(scope: Scope, sql: str, tree: Tree, columns: Mapping[str, Node]) -> Node:
    try:
        result = scope.column(_Lowering(columns).node(scope, tree) or scope.nulls("int64"))
    except _MistakeError as mistake:
        raise located(mistake.error, sql, mistake.at) from None
    dtype = result.type.dtype
    if isinstance(tree, Call) and tree.function in _PASS_INFINITY and dtype in dtypes.FLOATS:
        # Only the outermost is made null, or `greatest(coalesce(x, 0), -9)` would make -9 of inf.
        return scope.scalar("multiply", result, scope.constant(1.0), stands_for=dtype)
    return result


class _Lowering:
    def __init__(self, columns: Mapping[str, Node]) -> None:
        self._columns = columns

    def node(self, scope: Scope, tree: Tree) -> Operand:
        match tree:
            case Column(name):
                return self._columns[name]
            case Literal(value, dtype):
                return None if value is None else scope.constant(value, dtype)
        try:
            return self._call(scope, tree)
        except TensorOpsError as error:
            raise _MistakeError(error, tree.at) from None

    def _call(self, scope: Scope, call: Call) -> Operand:
        if call.function in ("case", "if"):
            return self._case(scope, call.operands)
        if call.function == "case of":
            subject = self.node(scope, call.operands[0]) or scope.nulls("int64")
            return self._case(scope, call.operands[1:], subject)
        if call.function == "coalesce":
            return self._coalesce(scope, call.operands)
        operands = [self.node(scope, each) for each in call.operands]
        match call.function, operands:
            case "cast" | "try_cast", [x, Node() as target]:
                dtype = str(value_of(target))
                if x is None:
                    return scope.nulls(dtype)
                return cast(scope, x, dtype, or_null=call.function == "try_cast")
            case "fitted", [Node() as constant]:
                return scope.column(constant)  # It was one before `fit`, and is typed as it was.
            case "between", [x, low, high]:
                bounds = _apply(scope, ">=", x, low), _apply(scope, "<=", x, high)
                return _apply(scope, "and", *bounds)
            case "in", [x, *choices]:
                matches = [_apply(scope, "=", x, each) for each in choices]
                return reduce(partial(_apply, scope, "or"), matches)
            case "nullif", [x, unwanted]:
                return _apply(scope, "if", _apply(scope, "=", x, unwanted), None, x)
            case "least" | "greatest", _:
                return reduce(partial(_apply, scope, call.function), operands)
        return _apply(scope, call.function, *operands)

    def _case(self, scope: Scope, operands: Sequence[Tree], subject: Operand = None) -> Operand:
        """Conditions and their results alternate, and the last operand is for all other rows.

        With a subject, the conditions are the values that it may equal.
        """
        branches, rest = [], scope
        for when, then in zip(operands[:-1:2], operands[1::2], strict=True):
            condition = self.node(rest, when)
            if subject:
                condition = _apply(rest, "=", subject, condition)
            condition = condition or scope.nulls("bool")
            if (found := type_name(condition.type)) != "bool":
                error = InvalidTypeError(f"a condition must be a boolean, but this is {found}")
                raise _MistakeError(error, when.at)
            branches.append((condition, self.node(_where(rest, condition), then)))
            is_true = apply(scope, "coalesce", condition, scope.constant(False))
            rest = _where(rest, apply(scope, "not", is_true))
        result = self.node(rest, operands[-1])
        for condition, value in reversed(branches):
            if value or result:
                result = _apply(scope, "if", condition, value, result)
        return result

    def _coalesce(self, scope: Scope, operands: Sequence[Tree]) -> Operand:
        result: Operand = None
        for each in operands:
            value = self.node(
                _where(scope, apply(scope, "is null", result)) if result else scope, each
            )
            result = (
                _apply(scope, "coalesce", result, value) if result and value else result or value
            )
        return result


def _where(scope: Scope, condition: Node) -> Scope:
    """A mask is only computed if a function under it can refuse a row."""
    mask = apply(scope, "and", scope.mask, condition) if scope.mask else condition
    return scope.within(scope.column(mask))


def _apply(scope: Scope, name: str, *operands: Operand) -> Node:
    """Beside a time, a literal text is a time too. Without an offset, it is in the other's zone."""
    times = [dtypes.describe(x.type.dtype) for x in operands if x and _is_time(x)]
    if not times or name == "at time zone":
        return apply(scope, name, *operands)
    zone = next((each.zone for each in times if each.zone), None)
    first = int(name == "date_diff")
    return apply(
        scope, name, *operands[:first], *[_as_time(scope, x, zone) for x in operands[first:]]
    )


def _is_time(x: Node) -> bool:
    return dtypes.kind(x.type.dtype) in (dtypes.DATE, dtypes.TIMESTAMP)


def _as_time(scope: Scope, x: Operand, zone: str | None) -> Operand:
    if x is None or not x.is_constant:
        return x
    if x.type.dtype == dtypes.STRING:
        literal = time_literal(str(value_of(x)), 0)
        x = scope.constant(literal.value or 0, literal.dtype)
    if zone is None or not _is_time(x) or dtypes.describe(x.type.dtype).zone:
        return x
    if x.type.dtype == dtypes.DATE:
        x = scope.constant(int(value_of(x)) * 86_400, "timestamp[s]")
    return apply(scope, "at time zone", x, scope.constant(zone))
