"""The model of a chain of ops that runs in one call."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import PlainValidator

from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.core.ops.base import Op, Stage
from tensorops.core.ops.hashing import Hash, HashBucket
from tensorops.core.ops.layout import Fold, Stack, Unfold, Unstack
from tensorops.core.ops.unique import Unique
from tensorops.core.tensor import Spec

MAX_STEPS = 16

_KINDS: tuple[type[Op[Any]], ...] = (Unique, Unstack, Stack, Unfold, Fold, Hash, HashBucket)
STEPS = {kind.name: kind for kind in _KINDS}


def _step(step: object) -> Op[Any]:
    if isinstance(step, _KINDS):
        return step
    if not isinstance(step, dict):
        raise InvalidTypeError(f'{quoted(step)} must be an op, in JSON as {{"op": "hash"}}')
    params = dict(step)
    name = params.pop("op", None)
    if not isinstance(name, str) or name not in STEPS:
        raise InvalidArgumentError(f"op={quoted(name)} must be one of {', '.join(STEPS)}")
    return STEPS[name](**params)


def _steps(steps: object) -> tuple[Op[Any], ...]:
    if not isinstance(steps, list | tuple):
        raise InvalidTypeError(f"pipeline: steps={quoted(steps)} must be a list of ops")
    if not 1 <= len(steps) <= MAX_STEPS:
        raise InvalidArgumentError(f"steps has {len(steps)} ops, but must have 1 to {MAX_STEPS}")
    checked: list[Op[Any]] = []
    for step in steps:
        try:
            checked.append(_step(step))
        except TensorOpsError as error:
            raise error.within(f"steps[{len(checked)}]").within("pipeline") from None
    return tuple(checked)


class Pipeline(Op[Any]):
    """Several ops in one call. Each takes the first output of the one before."""

    name = "pipeline"
    outputs = tuple(dict.fromkeys(name for kind in _KINDS for name in kind.outputs))

    steps: Annotated[tuple[Any, ...], PlainValidator(_steps)]
    """The ops in order, such as [{"op": "hash", "mod_by": 8}, {"op": "unique"}]."""

    @property
    def chain(self) -> Sequence[Op[Any]]:
        return self.steps

    def plan(self, x: Spec) -> dict[str, Spec]:
        return self.stages(x)[-1][2]

    def stages(self, x: Spec) -> list[Stage]:
        stages: list[Stage] = []
        for position, step in enumerate(self.chain):
            try:
                planned = step.plan(x)
                first, *others = planned
                if others and position < len(self.steps) - 1:
                    raise InvalidArgumentError(
                        f"it asks for {' and '.join(others)}, "
                        "but only the last step's outputs are returned"
                    )
            except TensorOpsError as error:
                raise self.blame(error, position) from None
            stages.append((step, x, planned))
            x = planned[first]
        return stages

    def blame(self, error: TensorOpsError, position: int) -> TensorOpsError:
        return error.within(self.steps[position].name).within(f"steps[{position}]")

    def given(self) -> dict[str, Any]:
        return {"steps": [{"op": step.name, **step.given()} for step in self.steps]}
