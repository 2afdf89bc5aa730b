"""The model of a chain of ops that runs in one call."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Self

from pydantic import PlainValidator, WithJsonSchema

from tensorops.errors import TensorOpsError
from tensorops.ops.base import Chain, Op, Step
from tensorops.ops.steps import STEPS_SCHEMA, read_steps, write_steps


def _steps(steps: object) -> tuple[Step, ...]:
    try:
        return read_steps(steps)
    except TensorOpsError as error:  # pydantic lets a TypeError through as it is.
        raise error.within(Pipeline.name) from None


class Pipeline(Op):
    """Several ops in one call. Each takes the first output of the one before."""

    name = "pipeline"
    example = {"input": [7, 8, 7], "steps": [{"op": "hash", "mod_by": 8}, {"op": "unique"}]}

    steps: Annotated[tuple[Step, ...], PlainValidator(_steps), WithJsonSchema(STEPS_SCHEMA)]
    """The ops in order, such as [{"op": "hash", "mod_by": 8}, {"op": "unique"}]."""

    @property
    def shares_rows(self) -> bool:
        return self.steps[-1].shares_rows

    def chains(self, inputs: Iterable[str]) -> Sequence[Chain]:
        return (Chain(self.steps, tuple(inputs)),)

    def narrowed(self) -> Self:
        return self.model_copy(update={"steps": (*self.steps[:-1], self.steps[-1].narrowed())})

    def given(self) -> dict[str, object]:
        return {"steps": write_steps(self.steps)}
