"""How much room a join's result gets, which for text and lists depends on the table's cells.

A compiled program gives each key the room of the longest cell, as long as that is little in all.
Any other call looks its keys up first, and so knows the exact size before anything is gathered.
"""

from dataclasses import replace

from tensorops.data.tensor import Tensor
from tensorops.features.joins import Room, TypedJoin
from tensorops.ops.base import Chain, Stage, Step
from tensorops_server.engine.vocabularies import Vocabularies

MEASURING_BYTES = 64
"""The working memory that a key's row and its sizes take."""


def with_room_for_longest(chain: Chain, held: Vocabularies) -> Chain:
    def with_room(step: Step) -> Step:
        if not isinstance(step, TypedJoin):
            return step
        column, _ = held.table_column(step.table, step.column)
        return step.model_copy(update={"room": column.longest})

    return replace(chain, steps=[*map(with_room, chain.steps)])


def measured(step: TypedJoin, rows: Tensor, held: Vocabularies) -> Stage:
    """The gather of these rows, with the exact size of its output."""
    column, memory = held.table_column(step.table, step.column)
    lengths, text = column.sizes(memory, rows.data.reshape(-1))
    total, room = Room(int(lengths.sum()), int(text.sum())), column.longest
    if not step.is_exact:
        room = Room(*(_rounded_up(each // max(lengths.size, 1)) for each in total))
    gather = step.model_copy(update={"room": room, "takes_rows": True})
    return Stage(gather, [rows.spec], {"output": step.with_sizes(rows.spec, lengths, total)})


def _rounded_up(mean: int) -> int:
    """The next greater power of two, since code is compiled and kept for each room."""
    return 1 << mean.bit_length()
