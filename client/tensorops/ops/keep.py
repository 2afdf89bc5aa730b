"""What a feature with no steps runs."""

from typing import ClassVar

from tensorops.data.tensor import Spec
from tensorops.ops.base import Step


class Keep(Step):
    """The input as it is."""

    name = "keep"
    outputs = ("output",)
    shares_rows: ClassVar[bool] = True
    refuses_gradient: ClassVar[bool] = True
    example = {"input": [7]}

    @property
    def null_advice(self) -> str:
        return "no output may have one, so give the feature the step fill_null"

    def plan(self, x: Spec) -> dict[str, Spec]:
        return {"output": x}

    def is_view(self, x: Spec) -> bool:
        return True

    def keeps_rows(self, x: Spec) -> bool:
        return True
