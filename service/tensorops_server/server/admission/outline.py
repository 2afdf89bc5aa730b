"""A call's tensors and steps, for its log line: no values, and short however many there are."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from tensorops.data.tensor import Shape, Tensor
from tensorops.errors import quoted
from tensorops.ops.base import Chain
from tensorops.wire.codecs.arrow import Batch
from tensorops_server.engine.programs.bound import Bound

_MOST = 8
_PLAIN_NAME = re.compile(r"[\w.-]{1,60}")


Form = tuple[str, bool] | tuple[str, Shape, int | None]
"""A column's dtype and whether it holds lists, or a tensor's dtype, shape and sequences."""


class Outline(NamedTuple):
    """It keeps none of the tensors' memory, and is spelt out only if it is logged."""

    first_names: Sequence[str]
    forms: Mapping[str, Form]
    rows: int
    total: int

    def lines(self) -> list[str]:
        """A list, since a log's index would make a field of each name that a caller thinks up."""
        lines = [f"{_name(name)}: {self._spelt(self.forms[name])}" for name in self.first_names]
        return lines + _rest(self.total)

    def _spelt(self, form: Form) -> str:
        if len(form) == 2:
            dtype, is_list = form
            return f"list<{dtype}> [{self.rows}]" if is_list else f"{dtype} [{self.rows}]"
        dtype, shape, sequences = form
        return f"{dtype} {list(shape)}" + f" in {sequences} sequences" * (sequences is not None)


def of_tensors(tensors: Mapping[str, Tensor]) -> Outline:
    names = list(islice(tensors, _MOST))
    if type(tensors) is Bound:
        return Outline(names, tensors.forms, tensors.rows, len(tensors))
    forms: dict[str, Form] = {}
    plain, rows = (
        (tensors.layout.plain, tensors.table.num_rows) if type(tensors) is Batch else ({}, 0)
    )
    for name in names:
        if column := plain.get(name):
            forms[name] = column.dtype, bool(column.list_width)
        else:
            x = tensors[name]
            forms[name] = x.dtype, x.data.shape, len(x.lod[0]) if x.lod else None
    return Outline(names, forms, rows, len(tensors))


def of_chains(chains: Sequence[Chain]) -> list[str]:
    return [*map(_chain, chains[:_MOST]), *_rest(len(chains))]


def _rest(total: int) -> list[str]:
    return [f"and {total - _MOST} more"] if total > _MOST else []


def _chain(chain: Chain) -> str:
    """Without parameters, which can be data too, such as a pad value or a key."""
    steps = " | ".join([step.name for step in chain.steps])
    return steps if chain.feature is None else f"{_name(chain.feature)}: {steps}"


def _name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else quoted(name)
