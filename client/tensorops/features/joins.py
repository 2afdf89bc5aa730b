"""A join inside a feature set: a lookup of each key's row, and a gather of one column."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import InstanceOf

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Spec, check_levels
from tensorops.errors import InvalidTypeError, quoted
from tensorops.features import stored
from tensorops.features.graph.nodes import Graph, Node
from tensorops.features.graph.types import Type
from tensorops.ops import Join, Lookup
from tensorops.ops.base import Chain
from tensorops.ops.lookup import comparable


class Room(NamedTuple):
    """The size of one cell of a table, or of several together."""

    elements: int
    text_bytes: int


class Gather(NamedTuple):
    """The detail of a gather's node."""

    table: str
    column: str
    cell: Type
    room: Room


class TypedJoin(Join):
    """A join that knows its table. Its description is that of the plain step."""

    key_dtype: str
    cell: InstanceOf[Type]
    """The type of the table's column."""
    room: InstanceOf[Room] = Room(1, 1)
    """What the result gets for each key. The engine sets it, by the table that it holds."""
    takes_rows: bool = False
    """Whether the keys have been looked up already."""

    def given(self) -> dict[str, Any]:
        return {"table": self.table, "column": self.column}

    @property
    def passes_nulls(self) -> bool:
        return not self.cell.is_list

    @property
    def is_exact(self) -> bool:
        """Whether the size of its result follows from the number of keys."""
        return not (self.cell.is_list or dtypes.is_strings(self.cell.dtype))

    def plan(self, x: Spec) -> dict[str, Spec]:
        if not (self.takes_rows or x.is_untyped or comparable(x.dtype, self.key_dtype)):
            raise InvalidTypeError(
                f"the key is {x.dtype}, but that of the table {quoted(self.table)} is "
                f"{self.key_dtype}; declare both with one type"
            )
        lengths = np.broadcast_to(np.int64(self.room.elements), x.size)  # It takes no memory.
        room = Room(x.size * self.room.elements, x.size * self.room.text_bytes)
        output = self.with_sizes(x, lengths, room)
        return {"output": replace(output, exact=x.exact and self.is_exact)}

    def with_sizes(self, x: Spec, lengths: Array, total: Room) -> Spec:
        """The output, given the length of each cell and the sizes of all cells together."""
        dtype = self.cell.dtype
        text_bytes = total.text_bytes * dtypes.is_strings(dtype)
        if not self.cell.is_list:
            return Spec(dtype, (*x.shape, *self.cell.row), x.lod, text_bytes)
        axes = range(1, len(x.shape))  # They become levels, as in split.
        check_levels(len(x.lod) + len(axes) + 1)
        levels = [np.full(math.prod(x.shape[:axis]), x.shape[axis], np.int64) for axis in axes]
        return Spec(dtype, (total.elements,), (*x.lod, *levels, lengths), text_bytes)

    @property
    def lookup(self) -> Lookup:
        return Lookup(vocabulary=stored.table_entry(self.table))

    def rows_of(self, graph: Graph, keys: Node) -> Node:
        """Number the keys as a vocabulary does. All joins on these keys share the node."""
        rows = Type("int64", keys.type.is_list, keys.type.row)
        return graph.call("lookup", [keys], [rows], self.lookup)

    def lower(self, graph: Graph, operands: Sequence[Node]) -> Node:
        rows = operands[0] if self.takes_rows else self.rows_of(graph, operands[0])
        cell = self.cell
        result = Type(cell.dtype, rows.type.is_list or cell.is_list, (*rows.type.row, *cell.row))
        function = "join" if self.is_exact else "join_lists" if cell.is_list else "join_text"
        return graph.call(
            function, [rows], [result], Gather(self.table, self.column, cell, self.room)
        )


def tables_read(chains: Sequence[Chain]) -> list[str]:
    """The tables that these chains join, by their names among a version's fitted files."""
    joins = [step for chain in chains for step in chain.steps if isinstance(step, Join)]
    return list(dict.fromkeys(stored.table_entry(step.table) for step in joins))
