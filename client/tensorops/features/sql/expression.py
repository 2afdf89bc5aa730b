"""A derived column that is written in SQL, as a set holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features.sql import compute, tree
from tensorops.features.sql.aggregates import Aggregate
from tensorops.features.sql.compute import Compute
from tensorops.features.sql.scope import Zones
from tensorops.features.sql.tree import AGGREGATES, Call, Tree
from tensorops.ops import Feature
from tensorops.ops.base import Chain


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
            return cls(given, compute.parse(given))
        sql, constants = given["sql"], given.get("constants")
        if given.keys() == {"sql", "tree", "constants"} and isinstance(constants, list):
            found = cls(sql, tree.from_json(given["tree"]), tuple(map(tree.from_json, constants)))
            if len(found._aggregates) == len(constants):
                return found
        raise InvalidArgumentError(f"{quoted(given)} is not as fit stores it; give just the text")

    @property
    def columns(self) -> tuple[str, ...]:
        return tree.columns_of(self.tree)

    @property
    def _aggregates(self) -> list[Tree]:
        calls = (each for each in tree.walk(self.tree) if isinstance(each, Call))
        return list({each: None for each in calls if each.function in AGGREGATES})

    def description(self) -> str | dict[str, Any]:
        if self.constants is None:
            return self.sql
        constants = list(map(tree.to_json, self.constants))
        return {"sql": self.sql, "tree": tree.to_json(self.tree), "constants": constants}

    def features(self, name: str, zones: Zones) -> dict[str, Feature]:
        """The column of this name, after a hidden one for each aggregate that is not fitted."""
        if self.constants is not None:
            fitted = _replaced(self.tree, dict(zip(self._aggregates, self.constants, strict=True)))
            step = Compute(sql=self.sql, tree=fitted, reads=self.columns, zones=zones)
            return {name: Feature(step.reads, step)}
        features = {}
        # No name that a user can give to a derived column has this character.
        for hidden, each in compute.expand(f"\0{name}", self.sql, self.tree).items():
            step = each.compute.with_zones(zones)
            if each.aggregate:
                aggregate = Aggregate(function=each.aggregate, fraction=each.fraction)
                features[hidden] = Feature(step.reads, step, aggregate)
            else:
                features[name] = Feature(step.reads, step)
        return features

    def fitted(self, hidden: Sequence[Chain]) -> Self:
        """With the constants that `fit` has left in the chains of its hidden columns."""
        if self.constants is not None:
            return self
        steps = [chain.steps[1] for chain in hidden]
        return replace(self, constants=tuple(x.tree for x in steps if isinstance(x, Compute)))


def _replaced(part: Tree, constants: Mapping[Tree, Tree]) -> Tree:
    if not isinstance(part, Call):
        return part
    if part.function in AGGREGATES:
        return replace(constants[part], at=part.at)
    return replace(part, operands=tuple(_replaced(each, constants) for each in part.operands))
