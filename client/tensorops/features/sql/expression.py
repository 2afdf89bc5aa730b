"""A derived column that is written in SQL, as a set holds it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features.sql import tree
from tensorops.features.sql.aggregates import Aggregate
from tensorops.features.sql.compute import Compute
from tensorops.features.sql.scope import Zones
from tensorops.features.sql.tree import AGGREGATES, Call, Column, Literal, Tree
from tensorops.ops import Feature
from tensorops.ops.base import Chain

# These give null for a null. Those that may take a list are left out, since it may hide one.
_PASS_NULLS = {
    *("+", "-", "*", "/", "//", "%", "negate", "abs", "sign", "floor", "ceil", "round", "sqrt"),
    *("ln", "log2", "log10", "exp", "pow", "sin", "cos", "=", "<>", "<", "<=", ">", ">=", "not"),
    *("year", "month", "day", "hour", "minute", "isodow", "dayofyear", "week", "epoch"),
    *("date_diff", "at time zone", "substr", "left", "right", "trim", "cast", "try_cast"),
}


@dataclass(frozen=True)
class Expression:
    sql: str
    tree: Tree
    constants: tuple[Tree, ...] | None = None
    """A literal for each distinct aggregate, from left to right. None before `fit`."""

    @classmethod
    def of(cls, given: str | Mapping[str, Any]) -> Self:
        """Its text, or what `description` gives once it is fitted."""
        if isinstance(given, str):
            return cls(given, parse(given))
        sql, constants = given["sql"], given.get("constants")
        if given.keys() == {"sql", "tree", "constants"} and isinstance(constants, list):
            found = cls(sql, tree.from_json(given["tree"]), tuple(map(tree.from_json, constants)))
            if len(found.aggregates) == len(constants):
                return found
        raise InvalidArgumentError(f"{quoted(given)} is not as fit stores it; give just the text")

    @property
    def columns(self) -> tuple[str, ...]:
        return tree.columns_of(self.tree)

    @property
    def aggregates(self) -> list[Call]:
        calls = (each for each in tree.walk(self.tree) if isinstance(each, Call))
        return list({each: None for each in calls if each.function in AGGREGATES})

    def fitted_aggregates(self) -> list[tuple[str, Literal]]:
        """The function and the value of each aggregate, from left to right."""
        pairs = zip(self.aggregates, self.constants or (), strict=True)
        return [(call.function, value) for call, value in pairs if isinstance(value, Literal)]

    def check_names(self, known: Collection[str]) -> None:
        for each in tree.walk(self.tree):
            if isinstance(each, Column) and each.column not in known:
                error = InvalidArgumentError(
                    f"there is no input or derived column {quoted(each.column)}"
                    f"{tree.suggestion(each.column, known)}. An expression reads only inputs "
                    "whose types are declared"
                )
                raise tree.located(error, self.sql, each.at)

    def description(self) -> str | dict[str, Any]:
        if self.constants is None:
            return self.sql
        constants = list(map(tree.to_json, self.constants))
        return {"sql": self.sql, "tree": tree.to_json(self.tree), "constants": constants}

    def features(self, name: str, zones: Zones) -> dict[str, Feature]:
        """The column of this name, after a hidden one for each aggregate that is not fitted."""

        def computed(part: Tree, *later: Aggregate) -> Feature:
            reads = tree.columns_of(part) or self.columns[:1]  # One must tell the rows.
            return Feature(
                reads, Compute(sql=self.sql, tree=part, reads=reads, zones=zones), *later
            )

        features: dict[str, Feature] = {}
        stand_ins: dict[Tree, Tree] = {}
        for number, call in enumerate(self.aggregates):
            if self.constants is not None:
                stand_ins[call] = Call("fitted", (self.constants[number],), call.at)
                continue
            # No name that a user can give to a derived column has this character.
            hidden = f"\0{name}#{number + 1}"
            features[hidden] = computed(call.operands[0], _aggregate(call))
            stand_ins[call] = Column(hidden, call.at)
        return {**features, name: computed(_replaced(self.tree, stand_ins))}

    def fitted(self, hidden: Sequence[Chain]) -> Self:
        """With the constants that `fit` has left in the chains of its hidden columns."""
        if self.constants is not None:
            return self
        steps = [chain.steps[1] for chain in hidden]
        return replace(self, constants=tuple(x.tree for x in steps if isinstance(x, Compute)))


def null_sources(part: Tree) -> list[str]:
    """Columns in which a null is sure to make the result null."""
    if isinstance(part, Call) and part.function in _PASS_NULLS:
        return [name for each in part.operands for name in null_sources(each)]
    return [part.column] if isinstance(part, Column) else []


def parse(sql: str) -> Tree:
    """Only this needs sqlglot, so loading a fitted set does not import it."""
    from tensorops.features.sql.parser import Parser

    return Parser(sql).parse()


def _aggregate(call: Call) -> Aggregate:
    match call.operands:
        case [_, Literal(int() | float() as fraction)]:
            return Aggregate(function=call.function, fraction=float(fraction))
    return Aggregate(function=call.function)


def _replaced(part: Tree, stand_ins: Mapping[Tree, Tree]) -> Tree:
    if not isinstance(part, Call):
        return part
    if part.function in AGGREGATES:
        return stand_ins[part]
    return replace(part, operands=tuple(_replaced(each, stand_ins) for each in part.operands))
