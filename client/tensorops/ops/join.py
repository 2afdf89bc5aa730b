"""The model of join, a step that only a feature set can have."""

from typing import Annotated, ClassVar

from pydantic import Field

from tensorops.data.tensor import Spec
from tensorops.errors import InvalidArgumentError
from tensorops.ops.base import Step


class Join(Step):
    """Replace each key with a column of a side table. A null or unknown key gives null."""

    name = "join"
    outputs = ("output",)
    shares_rows: ClassVar[bool] = True
    example = {"input": [7], "table": "movies", "column": "year"}

    table: Annotated[str, Field(min_length=1, max_length=100)]
    """One of the feature set's `tables`."""
    column: Annotated[str, Field(min_length=1, max_length=1024)]
    """One of that table's `columns`."""

    @property
    def null_advice(self) -> None:
        return None

    def plan(self, x: Spec) -> dict[str, Spec]:
        raise InvalidArgumentError("only a feature set has tables; fit one, and call that")

    def keeps_rows(self, x: Spec) -> bool:
        return True
