"""The compiler's first pass: which buffer each output is, so that a kernel writes it in place.

An output has memory of its own. So it gets a copy where it would be an input or another output.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorops.features.graph.functions import FUNCTIONS
from tensorops.features.graph.nodes import Node
from tensorops.features.graph.types import Part, Type


class Buffer(NamedTuple):
    """A part of one of a node's results."""

    node: Node
    result: int
    part: Part


class Output(NamedTuple):
    name: str
    type: Type
    cuts: dict[Part, int]
    """The number of the cut that each of its arrays is."""


@dataclass
class Deliveries:
    """All that a program is to give."""

    outputs: list[Output] = field(default_factory=list)
    cuts: list[list[Buffer]] = field(default_factory=list)
    """An array of an output is one buffer or, in a jagged group, several end to end."""
    nodes: list[Node] = field(default_factory=list)
    """Those that must run."""
    matrices: list[Node] = field(default_factory=list)
    """They run last, since their members come from many tasks."""
    _taken: set[Buffer] = field(default_factory=set)

    def add(self, name: str, node: Node, result: int = 0, *, with_nulls: bool = False) -> None:
        kind = node.types[result]
        parts: list[Part] = [part for part in kind.parts if part not in ("nulls", "lengths")]
        if with_nulls and node.may_have_nulls:
            parts.append("nulls")
        buffers = self._take(node, result, parts)
        cuts = {each.part: self._cut([each]) for each in buffers}
        if kind.is_list:
            cuts["lengths"] = self._cut([self._lengths(node.operands[0] if result else node)])
        self.outputs.append(Output(name, kind, cuts))

    def add_jagged(self, name: str, members: Sequence[Node]) -> None:
        numbers = self._cut([self._take(each, 0, ["numbers"])[0] for each in members])
        lengths = self._cut([self._lengths(each) for each in members])
        kind = Type(members[0].type.dtype, is_list=True)
        self.outputs.append(Output(name, kind, {"numbers": numbers, "lengths": lengths}))

    def add_matrix(self, name: str, members: Sequence[Node]) -> None:
        width = sum(math.prod(each.type.row) for each in members)
        kind = Type(members[0].type.dtype, row=(width,))
        self.nodes += members
        self.matrices.append(matrix := Node(FUNCTIONS["matrix"], tuple(members), (kind,)))
        numbers = self._cut([Buffer(matrix, 0, "numbers")])
        self.outputs.append(Output(name, kind, {"numbers": numbers}))

    def outlasting_their_tasks(self) -> list[Buffer]:
        """The members of matrices that are in no cut."""
        members = [each for matrix in self.matrices for each in matrix.operands]
        found = dict.fromkeys(_filled_by(each, 0, "numbers") for each in members)
        return [each for each in found if each and each not in self._taken]

    def _take(self, node: Node, result: int, parts: Sequence[Part]) -> list[Buffer]:
        found = [_filled_by(node, result, part) for part in parts]
        buffers = [each for each in found if each and each not in self._taken]
        if len(buffers) < len(parts):
            node = Node(FUNCTIONS["copy"], (node,), (node.type,))
            buffers = [Buffer(node, 0, part) for part in parts]
        self.nodes.append(node)
        self._taken.update(buffers)
        return buffers

    def _lengths(self, x: Node) -> Buffer:
        self.nodes.append(node := Node(FUNCTIONS["row_lengths"], (x,), (Type("int64"),)))
        return Buffer(node, 0, "numbers")

    def _cut(self, buffers: list[Buffer]) -> int:
        self.cuts.append(buffers)
        return len(self.cuts) - 1


def _filled_by(node: Node, result: int, part: Part) -> Buffer | None:
    """Where this part of a result lies. None if it is an input's."""
    while part not in node.function.fills:
        if not node.operands:
            return None
        node, result = node.operands[node.lead], 0
    return Buffer(node, result, part)
