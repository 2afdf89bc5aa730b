"""Checking a whole call from its inputs' shapes alone, before any of it runs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorops.data.tensor import Spec, Tensor
from tensorops.errors import InvalidArgumentError, TensorOpsError
from tensorops.ops.base import Chain, Op, Stage, Step


class Plan(NamedTuple):
    chains: list[tuple[Chain, list[Stage]]]
    outputs: dict[str, Spec]
    """What the call returns, by name. Shapes that depend on the data are upper bounds."""


def plan(op: Op, inputs: Mapping[str, Tensor]) -> Plan:
    planned = Plan([], {})
    derived: dict[str, Spec] = {}
    for chain in op.chains(inputs):
        stages = stages_of(chain, [derived.get(name) or inputs[name].spec for name in chain.inputs])
        if chain.defines:
            derived[chain.defines] = stages[-1].output
            continue
        planned.chains.append((chain, stages))
        for name, spec in stages[-1].outputs.items():
            planned.outputs[chain.prefix + name] = spec
    return planned


def stages_of(chain: Chain, inputs: Sequence[Spec], start: int = 0) -> list[Stage]:
    """Of the chain's steps from `start` on."""
    stages: list[Stage] = []
    for position, step in enumerate(chain.steps[start:], start):
        try:
            stages.append(stage := stage_of(step, inputs))
            if len(stage.outputs) > 1 and position < len(chain.steps) - 1:
                raise InvalidArgumentError(
                    f"it asks for {' and '.join(list(stage.outputs)[1:])}, "
                    "but only the last step's outputs are returned"
                )
        except TensorOpsError as error:
            raise chain.blame(error, position) from None
        inputs = list(stage.outputs.values())
    return stages


def stage_of(step: Step, inputs: Sequence[Spec]) -> Stage:
    if len(inputs) < step.fewest_columns if step.takes_table else len(inputs) != 1:
        takes = "two or more columns" if step.takes_table else "one column"
        raise InvalidArgumentError(f"it takes {takes}, but is given {len(inputs)}")
    check_nulls(step, inputs)
    return Stage(step, inputs, step.plan(*inputs))


def check_nulls(step: Step, inputs: Sequence[Spec]) -> None:
    for position, x in enumerate(inputs):
        if x.has_nulls and (advice := step.null_advice) is not None:
            error = x.null_error(advice)
            raise error.within(f"column {position}") if step.takes_table else error
