"""What an SQL function is, and what it is given to build its nodes with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from tensorops.data import dtypes
from tensorops.features.graph.functions import FUNCTIONS
from tensorops.features.graph.nodes import Graph, Node
from tensorops.features.graph.types import Type

Value: TypeAlias = bool | int | float | str
Zones: TypeAlias = dict[str, Mapping[str, Sequence[int]]]
"""The offsets of time zones by their names, as a stored set has them."""

_DTYPES = {bool: "bool", int: "int64", float: "float64", str: dtypes.STRING}


class Repeated(NamedTuple):
    """The detail of a `repeat` node."""

    dtype: str
    value: bytes | None
    """None for a null."""


@dataclass(frozen=True)
class Scope:
    """A place in an expression that is being lowered."""

    graph: Graph
    rows: Node
    """Any column, which tells how many rows there are."""
    zones: Zones
    """Those that `fit` stored. Any other that the expression uses is added."""
    mask: Node | None = None
    """The rows that take this branch of the expression. None stands for all."""

    def within(self, mask: Node) -> Self:
        return replace(self, mask=mask)

    def constant(self, value: Value, dtype: str | None = None) -> Node:
        """A text is its bytes, and a time is the count of its units."""
        dtype = dtype or _DTYPES[type(value)]
        if isinstance(value, str):
            return self.graph.constant(np.frombuffer(value.encode(), np.uint8), dtype)
        return self.graph.constant(np.array([value], dtypes.storage(dtype)), dtype)

    def column(self, x: Node) -> Node:
        """A constant is repeated for each row, and a column stays as it is."""
        return self._repeat(x.type.dtype, x.detail.tobytes()) if x.is_constant else x

    def nulls(self, dtype: str) -> Node:
        return self._repeat(dtype, None)

    def _repeat(self, dtype: str, value: bytes | None) -> Node:
        return self.graph.call("repeat", [self.rows], [Type(dtype)], Repeated(dtype, value))

    def scalar(self, name: str, *operands: Node, stands_for: str | None = None) -> Node:
        """A scalar function of the graph. It refuses only rows that take this branch."""
        if all(each.is_constant for each in operands):
            operands = (self.column(operands[0]), *operands[1:])
        mask = self.mask if FUNCTIONS[name].refusal else None
        return self.graph.scalar(name, *operands, mask=mask, stands_for=stands_for)


def value_of(constant: Node) -> Value:
    if dtypes.is_strings(constant.type.dtype):
        return str(constant.detail.tobytes().decode())
    value: Value = constant.detail.item()
    return value


class Overload(NamedTuple):
    """One form of an SQL function. The first is used that takes the operands."""

    name: str
    takes: str
    """Kinds, with commas between: boolean, integer, number, text, date, timestamp, list or any.

    An integer is a number too. "constant" before a kind asks for a literal.
    """
    build: Callable[..., Node]
    """Takes the scope and the operands. Any of these may be a constant."""


def scalar(name: str) -> Callable[..., Node]:
    """The `build` of an SQL function that is just this scalar function of the graph."""
    return lambda scope, *operands: scope.scalar(name, *operands)
