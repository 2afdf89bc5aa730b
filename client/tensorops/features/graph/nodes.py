"""The graph: inputs, constants, and functions of other nodes. Equal nodes are one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.errors import InvalidTypeError
from tensorops.features.graph.functions import FUNCTIONS, Function
from tensorops.features.graph.types import Type
from tensorops.ops.base import Chain, Step

_FIT_IN_INT64 = {"bool", *dtypes.INTEGERS} - {"uint64"}
_MOST_REPEATED = 1 << 20


class Origin(NamedTuple):
    """The step that an error of a node is blamed on."""

    chain: Chain
    position: int


@dataclass(eq=False, slots=True)
class Node:
    function: Function
    operands: tuple[Node, ...]
    types: tuple[Type, ...]
    """Those of its results. Other nodes take only the first."""
    detail: Any = None
    """An input's name, a constant's array, or what else the kernel is told, such as a step."""
    mask: Node | None = None
    """Booleans that select the rows in which a fault counts. The others get no useful result."""
    origin: Origin | None = None
    is_shared: bool = False
    """Whether it has one row that stands for all, since it depends on a call's context alone."""
    is_exact: bool = field(init=False)
    """Whether the results are as large as their bounds."""

    def __post_init__(self) -> None:
        self.is_exact = self.function.is_exact and all(each.is_exact for each in self.operands)

    @property
    def type(self) -> Type:
        return self.types[0]

    @property
    def is_constant(self) -> bool:
        return self.function.name == "constant"

    @property
    def may_have_nulls(self) -> bool:
        return "nulls" in self.function.fills or self.function.name == "input"

    @property
    def most_elements(self) -> int:
        """Where its bound is greater, the call takes the way for tensors, which counts exactly."""
        repeats_a_bound = self.function.name == "in_every_row" and not self.is_exact
        return _MOST_REPEATED if repeats_a_bound else self.function.most_elements

    @property
    def lead(self) -> int:
        """The position of the first operand that is a column."""
        return [each.is_constant for each in self.operands].index(False)

    @property
    def needs(self) -> tuple[Node, ...]:
        return (*self.operands, self.mask) if self.mask else self.operands


class Graph:
    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}
        self.origin: Origin | None = None
        """That of the nodes that are added next."""

    def input(self, name: str, kind: Type, *, is_shared: bool = False) -> Node:
        node = Node(FUNCTIONS["input"], (), (kind,), name, is_shared=is_shared)
        return self._nodes.setdefault(("input", name), node)

    def in_every_row(self, x: Node) -> Node:
        if not x.is_shared:
            return x
        rows = self.call("row_count", (), [Type("int64")])
        node = Node(FUNCTIONS["in_every_row"], (x, rows), x.types)
        return self._nodes.setdefault(("in_every_row", x), node)

    def constant(self, values: Array, dtype: str) -> Node:
        """One value, which stands for every row, or a list where the function takes one."""
        node = Node(FUNCTIONS["constant"], (), (Type(dtype),), values)
        return self._nodes.setdefault(("constant", dtype, values.tobytes()), node)

    def scalar(
        self, name: str, *operands: Node, mask: Node | None = None, stands_for: str | None = None
    ) -> Node:
        """`stands_for` is the dtype of a boolean or a time that the kernel gives as an int64."""
        function = FUNCTIONS[name]
        _, dtype = signature(function, [each.type for each in operands])
        lead = next(each.type for each in operands if not each.is_constant)
        dtype = operands[-1].type.dtype if function.keeps_type else stands_for or dtype
        stays_untyped = lead.is_untyped and function.keeps_type and "nulls" in function.fills
        result = Type(dtype, lead.is_list, lead.row, stays_untyped and dtype == lead.dtype)
        return self.call(name, operands, [result], stands_for, mask)

    def call(
        self,
        name: str,
        operands: Sequence[Node],
        types: Sequence[Type],
        detail: Any = None,
        mask: Node | None = None,
    ) -> Node:
        columns = [each for each in (*operands, mask) if each and not each.is_constant]
        # `unique` compares rows, and only a first result can be repeated.
        is_shared = {each.is_shared for each in columns} == {True}
        is_shared &= name != "unique" and len(types) == 1
        if not is_shared:
            operands, mask = [*map(self.in_every_row, operands)], mask and self.in_every_row(mask)
        node = Node(
            FUNCTIONS[name], tuple(operands), tuple(types), detail, mask, self.origin, is_shared
        )
        if len(types) > 1:  # Only a first result can be copied, should two outputs want it.
            return node
        return self._nodes.setdefault((name, node.operands, spelt(detail), mask), node)

    def needed_by(self, result: Node) -> list[Node]:
        """The nodes that lead to this one, itself included, each after all that it needs."""
        needed = {result}
        for node in reversed(self._nodes.values()):
            if node in needed:
                needed.update(node.needs)
        return [node for node in self._nodes.values() if node in needed]


def spelt(detail: Hashable) -> Hashable:
    """Equal only for equal details."""
    return detail.derived(Step.spelt) if isinstance(detail, Step) else detail


def signature(function: Function, operands: Sequence[Type]) -> tuple[list[str], str]:
    """The dtypes in which a scalar function takes these operands, and the one that it gives."""
    if function.for_sql:
        operands = [_time_as_integer(each) for each in operands]
    for each in function.signatures:
        *takes, _, gives = each.split()
        if len(takes) == len(operands) and all(map(_can_take, takes, operands)):
            return takes, gives
    raise InvalidTypeError(
        f"{function.name} takes {', or '.join(function.signatures)}, "
        f"but is given {' '.join(each.dtype for each in operands)}"
    )


def _time_as_integer(x: Type) -> Type:
    return x._replace(dtype="int64") if dtypes.kind(x.dtype) in dtypes.TEMPORAL else x


def _can_take(taken: str, operand: Type) -> bool:
    wider = {"int64": _FIT_IN_INT64, "float64": dtypes.REAL}
    dtype = taken.removesuffix("[]")
    return operand.is_untyped or operand.dtype == dtype or operand.dtype in wider.get(dtype, ())
