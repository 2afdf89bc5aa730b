"""Derived columns: those that a set computes for its features, and does not return.

Each becomes a chain that `defines` a name, which later chains read as they read an input.
"""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.ops import Feature
from tensorops.ops.base import Chain
from tensorops.ops.transform import MAX_FEATURES, read_feature


def read(given: object) -> dict[str, Feature]:
    if not isinstance(given, Mapping):
        raise InvalidTypeError(f"derived={quoted(given)} must map names to columns")
    if len(given) > MAX_FEATURES:
        raise InvalidArgumentError(f"there are {len(given)} derived columns, past {MAX_FEATURES}")
    found = {}
    for name, each in given.items():
        try:
            found[name] = read_feature(name, each)
        except TensorOpsError as error:
            raise error.within(f"derived[{quoted(name)}]") from None
    return found


def chains(derived: Mapping[str, Feature], null_values: Sequence[str]) -> list[Chain]:
    """Each comes after those that it reads."""
    reads = {name: [x for x in each.columns if x in derived] for name, each in derived.items()}
    try:
        names = list(graphlib.TopologicalSorter(reads).static_order())
    except graphlib.CycleError as error:
        first, *others = reversed(error.args[1])
        raise InvalidArgumentError(
            f"derived[{quoted(first)}]: it reads {', which reads '.join(map(quoted, others))}, "
            "in a circle; a derived column may not have the name of an input either"
        ) from None
    return [
        replace(
            derived[name].chain(name, null_values),
            steps=derived[name].steps,
            is_output=False,
            section="derived",
            defines=name,
        )
        for name in names
    ]


def needed_by(readers: Iterable[Chain], chains: Sequence[Chain]) -> list[Chain]:
    """The derived columns among `chains` that `readers` depend on, in their order."""
    names = {name for chain in readers for name in chain.inputs}
    needed = []
    for chain in reversed(chains):
        if chain.defines in names:
            names.update(chain.inputs)
            needed.append(chain)
    return needed[::-1]
