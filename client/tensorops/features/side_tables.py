"""The `SideTable` that users write, and giving a set's joins the types of their columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tensorops.data import dtypes
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.features import stored
from tensorops.features.conversion import arrow_types
from tensorops.features.conversion.input import Input
from tensorops.features.graph.types import Type
from tensorops.features.joins import TypedJoin
from tensorops.ops import Join
from tensorops.ops.base import MAX_COLUMNS, Chain
from tensorops.ops.lookup import KINDS


@dataclass(frozen=True, init=False)
class SideTable:
    """A catalogue that `Join` reads. `fit` is given its rows, and the version keeps a copy.

    `columns` are declared as inputs are, and may be lists. `key` is one of them.
    """

    key: str
    columns: Mapping[str, Input]

    def __init__(
        self, key: str, columns: Mapping[str, Input | Mapping[str, Any] | str | pa.DataType]
    ) -> None:
        if not isinstance(columns, Mapping) or not all(isinstance(name, str) for name in columns):
            raise InvalidTypeError(f"columns={quoted(columns)} must map names to types")
        if len(columns) > MAX_COLUMNS:
            raise InvalidArgumentError(f"there are {len(columns)} columns, past {MAX_COLUMNS}")
        if not isinstance(key, str) or key not in columns:
            raise InvalidArgumentError(
                f"key={quoted(key)} must be one of the columns, {quoted(list(columns))}"
            )
        object.__setattr__(self, "key", key)
        object.__setattr__(self, "columns", {name: _column(name, columns) for name in columns})
        kind = self.type_of(key)
        if kind.is_list or kind.row or dtypes.kind(kind.dtype) not in KINDS:
            raise InvalidTypeError(
                f"the key {quoted(key)} is {self.columns[key].type}, but a key is an integer, "
                "a boolean, a string, bytes, a UUID or a time"
            )

    def type_of(self, column: str) -> Type:
        empty = arrow_types.to_tensor(pa.nulls(0, self.columns[column].arrow_type))
        return Type(empty.dtype, bool(empty.lod), empty.shape[1:])

    def description(self) -> dict[str, Any]:
        """The keywords that make it, as JSON has them."""
        columns = {name: each.description() for name, each in self.columns.items()}
        return {"key": self.key, "columns": columns}


def _column(name: str, columns: Mapping[str, Any]) -> Input:
    try:
        column = Input.of(columns[name])
        if arrow_types.depth(column.arrow_type) > 1:
            raise InvalidTypeError("a table's column may be a list, but not a list of lists")
    except TensorOpsError as error:
        raise error.within(f"columns[{quoted(name)}]") from None
    return column


def read(given: object) -> dict[str, SideTable]:
    """The `tables` of a description."""
    if not isinstance(given, Mapping):
        raise InvalidTypeError(f"tables={quoted(given)} must map names to side tables")
    tables = {}
    for name, each in given.items():
        try:
            if not isinstance(name, str) or not stored.NAME.fullmatch(name):
                raise InvalidArgumentError("a table must be named with letters, digits, _, . and -")
            if isinstance(each, Mapping) and each.keys() == {"key", "columns"}:
                each = SideTable(**each)
            if not isinstance(each, SideTable):
                raise InvalidTypeError(
                    'it must be a SideTable, in JSON as {"key": ..., "columns": {...}}'
                )
        except TensorOpsError as error:
            raise error.within(f"tables[{quoted(name)}]") from None
        tables[name] = each
    if len({name.lower() for name in tables}) < len(tables):
        raise InvalidArgumentError("two tables' names differ only in case")
    return tables


def with_typed_joins(chains: Sequence[Chain], tables: Mapping[str, SideTable]) -> list[Chain]:
    """The same chains, in which each join knows the types of its key and of its column."""
    typed = []
    for chain in chains:
        steps = list(chain.steps)
        for position, step in enumerate(steps):
            try:
                steps[position] = _typed(step, tables) if isinstance(step, Join) else step
            except TensorOpsError as error:
                raise chain.blame(error, position) from None
        typed.append(replace(chain, steps=tuple(steps)))
    joined = {step.table for chain in typed for step in chain.steps if isinstance(step, Join)}
    if unused := [name for name in tables if name not in joined]:
        raise InvalidArgumentError(f"tables[{quoted(unused[0])}]: no feature joins it")
    return typed


def _typed(step: Join, tables: Mapping[str, SideTable]) -> TypedJoin:
    if (table := tables.get(step.table)) is None:
        raise InvalidArgumentError(
            f"there is no table {quoted(step.table)}; the set's tables are {quoted(list(tables))}"
        )
    if step.column not in table.columns:
        raise InvalidArgumentError(
            f"the table {quoted(step.table)} has no column {quoted(step.column)}; "
            f"it declares {quoted(list(table.columns))}"
        )
    return TypedJoin(
        table=step.table,
        column=step.column,
        key_dtype=table.type_of(table.key).dtype,
        cell=table.type_of(step.column),
    )
