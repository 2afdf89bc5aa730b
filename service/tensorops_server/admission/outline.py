"""A call's tensors and steps, for its log line: no values, and short however many there are."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from tensorops.core.codecs.arrow import Batch
from tensorops.core.errors import quoted
from tensorops.core.ops.base import Chain
from tensorops.core.tensor import Shape, Tensor

_MOST = 8
_PLAIN_NAME = re.compile(r"[\w.-]{1,60}")


class Outline(NamedTuple):
    """It keeps none of the tensors' memory, and is spelt out only if it is logged."""

    first: Sequence[tuple[str, str, Shape, int | None]]
    """A name, a dtype, a shape and the number of sequences."""
    total: int

    def lines(self) -> list[str]:
        """A list, since a log's index would make a field of each name that a caller thinks up."""
        lines = [
            f"{_name(name)}: {dtype} {list(shape)}" + f" in {count} sequences" * (count is not None)
            for name, dtype, shape, count in self.first
        ]
        return lines + _rest(self.total)


def of_tensors(tensors: Mapping[str, Tensor]) -> Outline:
    plain, rows = (
        (tensors.layout.plain, tensors.table.num_rows) if type(tensors) is Batch else ({}, 0)
    )
    first: list[tuple[str, str, Shape, int | None]] = []
    for name in islice(tensors, _MOST):
        if own := plain.get(name):
            first.append(
                (name, f"list<{own.dtype}>" if own.list_width else own.dtype, (rows,), None)
            )
        else:
            x = tensors[name]
            first.append((name, x.dtype, x.data.shape, len(x.lod[0]) if x.lod else None))
    return Outline(first, len(tensors))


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
