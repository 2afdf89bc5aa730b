"""A call's tensors and steps, for its log line: no values, and short however many there are."""

import re
from collections.abc import Callable, Collection, Mapping
from itertools import islice
from typing import TypeAlias, TypeVar

from tensorops.core.errors import quoted
from tensorops.core.ops.base import Chain
from tensorops.core.ops.plan import Plan
from tensorops.core.tensor import Shape, Spec, Tensor

T = TypeVar("T")

Outline: TypeAlias = tuple[str, Shape, int | None]
"""A dtype, a shape and the number of sequences. A spec would keep the lod in memory."""

_MOST = 8
_PLAIN_NAME = re.compile(r"[\w.-]{1,60}")


def of_tensor(x: Tensor | Spec) -> Outline:
    return x.dtype, x.shape, len(x.lod[0]) if x.lod else None


def of_plan(plan: Plan) -> dict[str, list[str]]:
    inputs = {name: of_tensor(spec) for name, spec in plan.inputs.items()}
    return {
        "inputs": of_tensors(inputs),
        "steps": _first([chain for chain, _ in plan.chains], _chain),
    }


def of_tensors(tensors: Mapping[str, Outline]) -> list[str]:
    """A list, since a log's index would make a field of each name that a caller thinks up."""
    return _first(tensors, lambda name: f"{_name(name)}: {_tensor(*tensors[name])}")


def _first(items: Collection[T], describe: Callable[[T], str]) -> list[str]:
    rest = [f"and {len(items) - _MOST} more"] if len(items) > _MOST else []
    return [*map(describe, islice(items, _MOST)), *rest]


def _tensor(dtype: str, shape: Shape, sequences: int | None) -> str:
    return f"{dtype} {list(shape)}{f' in {sequences} sequences' * (sequences is not None)}"


def _chain(chain: Chain) -> str:
    """Without parameters, which can be data too, such as a pad value or a key."""
    steps = " | ".join([step.name for step in chain.steps])
    return steps if chain.feature is None else f"{_name(chain.feature)}: {steps}"


def _name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else quoted(name)
