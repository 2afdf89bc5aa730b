"""Checking a whole call from its inputs' shapes alone, before any of it runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorops.core.errors import InvalidArgumentError, TensorOpsError
from tensorops.core.ops.base import Chain, Op, Stage, Step
from tensorops.core.tensor import Spec, Tensor


@dataclass(slots=True)
class Plan:
    op: Op
    chains: list[tuple[Chain, list[Stage]]]
    outputs: dict[str, Spec]
    """What the call returns, by name. Shapes that depend on the data are upper bounds."""


class _Planner:
    """Keeps each chain's last stages, since batch after batch has the same shapes."""

    def __init__(self, op: Op) -> None:
        self._op = op
        self._last: tuple[tuple[str, ...], Sequence[tuple[Chain, Sequence[Stage]]]] = (), ()

    def plan(self, inputs: Mapping[str, Tensor]) -> Plan:
        names, chains = self._last
        if not chains or names != tuple(inputs):
            names = tuple(inputs)
            chains = [(chain, ()) for chain in self._op.chains(names)]
        specs, planned, kept = dict[str, Spec](), Plan(self._op, [], {}), []
        for name, tensor in inputs.items():
            specs[name] = tensor.spec
        for chain, last in chains:
            own, is_ragged = [], False
            for name in chain.inputs:
                own.append(spec := specs[name])
                is_ragged |= bool(spec.lod)
            stages = _stages(chain, own, last)
            planned.chains.append((chain, stages))
            kept.append((chain, () if is_ragged else stages))  # A lod is the caller's data.
            for name, spec in stages[-1].outputs.items():
                planned.outputs[chain.output_name(name)] = spec
        self._last = names, kept
        return planned


def plan(op: Op, inputs: Mapping[str, Tensor]) -> Plan:
    return op.derived(_Planner).plan(inputs)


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
    for x in inputs:
        if x.has_nulls and (advice := step.null_advice) is not None:
            raise x.null_error(advice)
