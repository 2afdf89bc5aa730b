"""A call's tensors and steps, for its log line: no values, and short however many there are."""

import re
from collections.abc import Callable, Collection, Mapping
from itertools import islice
from typing import TypeVar

from tensorops.core.errors import quoted
from tensorops.core.ops.base import Chain
from tensorops.core.ops.plan import Plan
from tensorops.core.tensor import Spec

T = TypeVar("T")

_MOST = 8
_PLAIN_NAME = re.compile(r"[\w.-]{1,60}")


def of_plan(plan: Plan) -> dict[str, list[str]]:
    inputs = {
        name: spec
        for chain, stages in plan.chains
        for name, spec in zip(chain.inputs, stages[0].inputs, strict=True)
    }
    return {
        "inputs": of_tensors(inputs),
        "steps": _first([chain for chain, _ in plan.chains], _chain),
    }


def of_tensors(specs: Mapping[str, Spec]) -> list[str]:
    """A list, since a log's index would make a field of each name that a caller thinks up."""
    return _first(specs, lambda name: f"{_name(name)}: {_tensor(specs[name])}")


def _first(items: Collection[T], describe: Callable[[T], str]) -> list[str]:
    rest = [f"and {len(items) - _MOST} more"] if len(items) > _MOST else []
    return [*map(describe, islice(items, _MOST)), *rest]


def _tensor(spec: Spec) -> str:
    sequences = "".join(f" in {len(level)} sequences" for level in spec.lod[:1])
    return f"{spec.dtype} {list(spec.shape)}{sequences}"


def _chain(chain: Chain) -> str:
    """Without parameters, which can be data too, such as a pad value or a key."""
    steps = " | ".join([step.name for step in chain.steps])
    return steps if chain.feature is None else f"{_name(chain.feature)}: {steps}"


def _name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else quoted(name)
