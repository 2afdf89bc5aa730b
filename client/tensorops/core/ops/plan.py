"""Checking a whole call from its inputs' shapes alone, before any of it runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorops.core.errors import InvalidArgumentError, TensorOpsError
from tensorops.core.ops.base import Chain, Op, Stage, Step
from tensorops.core.tensor import Spec, Tensor


@dataclass(slots=True)
class Plan:
    """Calls may share one, so it is never changed."""

    op: Op
    inputs: dict[str, Spec]
    chains: list[tuple[Chain, list[Stage]]]
    outputs: dict[str, Spec]
    """What the call returns, by name. Shapes that depend on the data are upper bounds."""
    costs: dict[object, Any] = field(default_factory=dict)
    """By engine, what it has found that the call takes."""


def plan(op: Op, inputs: Mapping[str, Tensor]) -> Plan:
    """Batch after batch has the same shapes, so an op that is reused keeps its last plan."""
    kept = op.derived(_no_plan)
    last, specs, is_ragged = kept[0], dict[str, Spec](), False
    for name, tensor in inputs.items():
        specs[name] = spec = tensor.spec
        is_ragged |= bool(spec.lod)
    if last and tuple(last.inputs) != tuple(specs):
        last = None
    if last and last.inputs == specs:
        return last
    planned = Plan(op, specs, [], {})
    for chain, known in last.chains if last else [(each, []) for each in op.chains(specs)]:
        stages = _stages(chain, [specs[name] for name in chain.inputs], known)
        planned.chains.append((chain, stages))
        for name, spec in stages[-1].outputs.items():
            planned.outputs[chain.prefix + name] = spec
    # A lod is the caller's data, and so are the names of columns that the op does not list.
    if not is_ragged and (op.columns is not None or not op.takes_table):
        kept[0] = planned
    return planned


def _no_plan(op: Op) -> list[Plan | None]:
    return [None]


def _stages(chain: Chain, inputs: Sequence[Spec], last: Sequence[Stage]) -> list[Stage]:
    stages: list[Stage] = []
    for position, step in enumerate(chain.steps):
        if last and last[position].inputs == inputs:
            return [*stages, *last[position:]]
        try:
            _check_inputs(step, inputs)
            outputs = step.plan(*inputs)
            if len(outputs) > 1 and position < len(chain.steps) - 1:
                raise InvalidArgumentError(
                    f"it asks for {' and '.join(list(outputs)[1:])}, "
                    "but only the last step's outputs are returned"
                )
        except TensorOpsError as error:
            raise chain.blame(error, position) from None
        stages.append(Stage(step, inputs, outputs))
        inputs = list(outputs.values())
    return stages


def _check_inputs(step: Step, inputs: Sequence[Spec]) -> None:
    if len(inputs) < 2 if step.takes_table else len(inputs) != 1:
        takes = "two or more columns" if step.takes_table else "one column"
        raise InvalidArgumentError(f"it takes {takes}, but is given {len(inputs)}")
    for position, x in enumerate(inputs):
        if x.has_nulls and (advice := step.null_advice) is not None:
            error = x.null_error(advice)
            raise error.within(f"column {position}") if step.takes_table else error
