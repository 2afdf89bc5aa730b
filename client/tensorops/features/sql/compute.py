"""The step that computes an SQL expression."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import InstanceOf

from tensorops.data import dtypes
from tensorops.data.tensor import Spec
from tensorops.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.features.graph.functions import Measure
from tensorops.features.graph.nodes import Graph, Node
from tensorops.features.graph.types import Type
from tensorops.features.sql import lowering
from tensorops.features.sql.scope import Scope, Zones
from tensorops.features.sql.tree import (
    Call,
    Column,
    Literal,
    to_json,
)
from tensorops.ops.base import Scratch, Stage, Step

MAX_NODES = 2_000
MAX_TEXT_GROWTH = 16_384
"""The most bytes that a text may be able to have, if each of the set's inputs has one."""

Sizes = dict[Measure, int]


class Compute(Step):
    """Computes an expression from one or more columns. Only a feature set makes this step."""

    name = "compute"
    outputs = ("output",)
    example: ClassVar[dict[str, object]] = {}
    takes_table = True
    fewest_columns = 1
    shares_rows: ClassVar[bool] = True

    sql: str
    tree: InstanceOf[Column] | InstanceOf[Literal] | InstanceOf[Call]
    """It has no aggregates: each has become a column, or a fitted constant."""
    reads: tuple[str, ...]
    """The names of the columns that it is given, in order."""
    zones: Zones = {}  # noqa: RUF012
    """The offsets that `fit` stored. Those of any other zone come from this machine's tzdata."""

    @property
    def null_advice(self) -> None:
        return None

    def keeps_rows(self, x: Spec) -> bool:
        return True

    def given(self) -> dict[str, Any]:
        return {**super().given(), "tree": to_json(self.tree)}

    def lower(self, graph: Graph, operands: Sequence[Node]) -> Node:
        return self._lower(graph, operands, dict(self.zones))

    def plan(self, *columns: Spec) -> dict[str, Spec]:
        result, sizes = self._sizes(columns)
        kind, size, rows = result.type, sizes[result], _rows(columns[0])
        if not kind.is_list:
            is_text = dtypes.is_strings(kind.dtype)
            text_bytes = size["text_bytes"] * is_text
            return {"output": Spec(kind.dtype, (rows,), (), text_bytes, exact=not is_text)}
        lengths = max((x for x in columns if x.lod), key=lambda x: x.size).lod
        spec = Spec(kind.dtype, (size["count"],), lengths, size["text_bytes"], exact=False)
        return {"output": spec}

    def scratch(self, stage: Stage) -> Scratch:
        _, sizes = self._sizes(stage.inputs)
        nbytes = sum(9 * each["count"] + each["text_bytes"] for each in sizes.values())
        return Scratch(cpu=nbytes, torch=nbytes)

    def check_size(self, probes: Sequence[Spec]) -> int:
        """Gives the number of its nodes. The set's inputs must have a byte of text in each row."""
        _, sizes = self._sizes(probes)
        growth = max(each["text_bytes"] for each in sizes.values()) // _rows(probes[0])
        if len(sizes) > MAX_NODES:
            raise InvalidArgumentError(
                f"{quoted(self.sql)} takes {len(sizes)} operations, past the limit of {MAX_NODES}; "
                "for a long CASE or IN, use lookup or a side table"
            )
        if growth > MAX_TEXT_GROWTH:
            raise InvalidArgumentError(
                f"{quoted(self.sql)} could make {growth} bytes of text from inputs of one byte, "
                f"past the limit of {MAX_TEXT_GROWTH}; use replace and || less often"
            )
        return len(sizes)

    def zones_used(self, columns: Sequence[Spec]) -> Zones:
        """What `fit` is to store, given columns of the right types."""
        graph, zones = Graph(), dict(self.zones)
        self._lower(graph, self._input_nodes(graph, columns), zones)
        return zones

    def _lower(self, graph: Graph, operands: Sequence[Node], zones: Zones) -> Node:
        columns = dict(zip(self.reads, operands, strict=True))
        return lowering.lower(Scope(graph, operands[0], zones), self.sql, self.tree, columns)

    def _input_nodes(self, graph: Graph, columns: Sequence[Spec]) -> list[Node]:
        for name, x in zip(self.reads, columns, strict=True):
            if len(x.shape) != 1 or len(x.lod) > 1:
                raise InvalidTypeError(
                    f"{quoted(name)} has lists of lists or of a fixed size, but an expression "
                    "takes only values, and lists such as list<int64>"
                )
        types = [Type(x.dtype, bool(x.lod)) for x in columns]
        return list(map(graph.input, self.reads, types))

    def _sizes(self, columns: Sequence[Spec]) -> tuple[Node, dict[Node, Sizes]]:
        """Its result, and the bounds of all columns that this needs."""
        graph = Graph()
        inputs = self._input_nodes(graph, columns)
        result = self.lower(graph, inputs)
        sizes: dict[Node, Sizes] = {
            node: {"count": x.size, "text_bytes": x.text_bytes, "sequences": _rows(x)}
            for node, x in zip(inputs, columns, strict=True)
        }
        for node in graph.needed_by(result):
            if node not in sizes:
                sizes[node] = _bounds(node, sizes)
        return result, sizes


def _rows(x: Spec) -> int:
    return int(x.lod[0].size) if x.lod else x.size


def _bounds(node: Node, sizes: dict[Node, Sizes]) -> Sizes:
    bounds: Sizes = {"count": 0, "text_bytes": 0, "sequences": 0}
    if node.is_constant:
        return {**bounds, "count": node.detail.size}
    for term in node.function.size(node.detail, [x.type for x in node.operands], node.type):
        operand = node.operands[node.lead if term.operand is None else term.operand]
        if term.result != "text_bytes" or "text" in node.type.parts:
            bounds[term.result] += math.ceil(term.factor * sizes[operand][term.measure])
    return bounds
