"""What a column of a feature set means, as a value that can be compared between two sets.

Columns with equal meanings give equal values for every row that both accept. A vocabulary and a
side table count by their names, since their contents may be refreshed.
"""

import hashlib
from collections.abc import Collection, Sequence
from typing import NewType

from tensorops.features.conversion.input import Input, marker_text
from tensorops.features.feature_set import FeatureSet
from tensorops.features.sql.compute import Compute
from tensorops.features.sql.tree import Call, Column, Tree
from tensorops.ops import Join, Keep, Lookup, Step
from tensorops.ops.base import Chain, PassThrough

Meaning = NewType("Meaning", str)
"""A digest of all that leads up to a column. The names of derived columns play no part in it."""


def _meaning(*parts: object) -> Meaning:
    return Meaning(hashlib.sha256(ascii(parts).encode()).hexdigest())


class Meanings:
    """Those of one set's columns. The set must know the types of all its inputs."""

    def __init__(
        self, of_set: FeatureSet, *, renumbered: Collection[str] = (), rezoned: bool = False
    ) -> None:
        """The keywords tell what differs from the other set, although it has the same name there:
        the ids of these vocabularies, and the offsets of a time zone.
        """
        self._set, self._renumbered, self._rezoned = of_set, renumbered, rezoned
        self._columns = {name: self._read(name, each) for name, each in of_set.declared.items()}
        for chain in of_set.chains:
            self.define(chain)

    def define(self, chain: Chain) -> None:
        """From now on, the derived column that this chain defines is what the chain gives."""
        if chain.defines:
            self._columns[chain.defines] = self.of(chain)

    def of_column(self, name: str) -> Meaning | None:
        """That of an input or a derived column, if the set has it."""
        return self._columns.get(name)

    def of(self, chain: Chain) -> Meaning:
        (result,) = self.taken_by(chain, len(chain.steps))
        return result

    def taken_by(self, chain: Chain, position: int) -> tuple[Meaning, ...]:
        """Those of the columns that reach the step at this position."""
        operands = tuple(self._columns[name] for name in chain.inputs)
        for step in chain.steps[:position]:
            operands = (self._after(step, operands),)
        return operands

    def of_tree(self, tree: Tree) -> Meaning:
        """That of a part of an SQL expression, however it is spelt."""
        if isinstance(tree, Column):
            return self._columns[tree.column]
        if isinstance(tree, Call):
            return _meaning("call", tree.function, *map(self.of_tree, tree.operands))
        return _meaning("literal", tree.value, tree.dtype)

    def _read(self, name: str, declared: Input) -> Meaning:
        """`invalid` and `text_only` are left out, since they only decide what is refused."""
        markers = (
            sorted({*map(marker_text, declared.null_values)}),
            sorted({*self._set.null_values}),
        )
        return _meaning("input", name, declared.type, declared.format, markers)

    def _after(self, step: Step, operands: Sequence[Meaning]) -> Meaning:
        if isinstance(step, Keep | PassThrough):
            return operands[0]
        if isinstance(step, Compute):
            return _meaning("sql", self.of_tree(step.tree), self._rezoned)
        source: object = None
        if isinstance(step, Lookup):
            source = step.vocabulary in self._renumbered
        elif isinstance(step, Join):
            table = self._set.tables[step.table]
            source = [self._read(name, table.columns[name]) for name in (table.key, step.column)]
        return _meaning("step", step.spelt(), source, *operands)
