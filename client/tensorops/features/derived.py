"""Derived columns: those that a set computes for its features, and does not return.

Each becomes a chain that `defines` a name, which later chains read as they read an input.
"""

import graphlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.features.sql.compute import Compute
from tensorops.features.sql.expression import Expression
from tensorops.features.sql.scope import Zones
from tensorops.ops import Feature
from tensorops.ops.base import Chain, Stage
from tensorops.ops.transform import MAX_FEATURES, check_name, read_feature, write_feature
from tensorops.wire.codecs.parameters import strict

Derived: TypeAlias = Mapping[str, Feature | Expression]

MAX_OPERATIONS = 20_000
"""In all expressions of a set together."""


def read(given: object) -> Derived:
    if not isinstance(given, Mapping):
        raise InvalidTypeError(f"derived={quoted(given)} must map names to columns")
    if len(given) > MAX_FEATURES:
        raise InvalidArgumentError(f"there are {len(given)} derived columns, past {MAX_FEATURES}")
    found: dict[str, Feature | Expression] = {}
    for name, each in given.items():
        try:
            check_name(name)
            if isinstance(each, str) or (isinstance(each, Mapping) and "sql" in each):
                found[name] = Expression.of(each)
            else:
                found[name] = each if isinstance(each, Expression) else read_feature(each)
        except TensorOpsError as error:
            raise error.within(f"derived[{quoted(name)}]") from None
    return found


def description(derived: Derived) -> dict[str, Any]:
    return {
        name: each.description() if isinstance(each, Expression) else strict(write_feature(each))
        for name, each in derived.items()
    }


def _in_order(derived: Derived) -> list[str]:
    """Each name comes after those that its column reads."""
    reads = {name: [x for x in each.columns if x in derived] for name, each in derived.items()}
    try:
        return list(graphlib.TopologicalSorter(reads).static_order())
    except graphlib.CycleError as error:
        first, *others = reversed(error.args[1])
        raise InvalidArgumentError(
            f"derived[{quoted(first)}]: it reads {', which reads '.join(map(quoted, others))}, "
            "in a circle; a derived column may not have the name of an input either"
        ) from None


def chains(derived: Derived, null_values: Sequence[str], zones: Zones) -> list[Chain]:
    found = []
    for name in _in_order(derived):
        column = derived[name]
        is_sql = isinstance(column, Expression)
        parts = column.features(name, zones) if isinstance(column, Expression) else {name: column}
        found += [
            Chain(part.steps, part.columns, not is_sql, name, null_values, False, "derived", key)
            for key, part in parts.items()
        ]
    return found


def inputs_read(
    derived: Derived, readers: Iterable[Feature], declared: Collection[str]
) -> list[str]:
    """The inputs of a set whose features and labels are `readers`. It checks the names.

    An expression reads only what has a type, so that its mistakes show when the set is made.
    """
    read = {name: None for each in [*derived.values(), *readers] for name in each.columns}
    undeclared = {name: name for name in read if name not in declared and name not in derived}
    for name in _in_order(derived):
        column = derived[name]
        try:
            if name in declared:
                raise InvalidArgumentError("an input has the same name")
            for source in (undeclared[each] for each in column.columns if each in undeclared):
                if isinstance(column, Expression):
                    column.check_names({*declared, *derived} - {name})
                    raise InvalidArgumentError(f"it depends on {quoted(source)}; declare its type")
                undeclared[name] = source
        except TensorOpsError as error:
            raise error.within(f"derived[{quoted(name)}]") from None
    for name in (name for name in derived if name not in read):
        raise InvalidArgumentError(f"derived[{quoted(name)}]: no feature reads it")
    return [name for name in read if name not in derived]


def check_sizes(chains: Sequence[Chain], planned: Mapping[int, Sequence[Stage]]) -> None:
    operations = 0
    for number, (stage, *_) in planned.items():
        try:
            if isinstance(stage.step, Compute):
                operations += stage.step.check_size(stage.inputs)
        except TensorOpsError as error:
            raise chains[number].blame_feature(error) from None
        if operations > MAX_OPERATIONS:
            raise InvalidArgumentError(
                f"the expressions take more than the limit of {MAX_OPERATIONS} operations in all"
            )


def zones_used(planned: Mapping[int, Sequence[Stage]]) -> Zones:
    """The offsets of the time zones that the expressions work in."""
    zones: Zones = {}
    for stage, *_ in planned.values():
        if isinstance(stage.step, Compute):
            zones |= stage.step.zones_used(stage.inputs)
    return zones


def needed_by(readers: Iterable[Chain], chains: Sequence[Chain]) -> list[Chain]:
    """The derived columns among `chains` that `readers` depend on, in their order."""
    names = {name for chain in readers for name in chain.inputs}
    needed = []
    for chain in reversed(chains):
        if chain.defines in names:
            names.update(chain.inputs)
            needed.append(chain)
    return needed[::-1]
