"""The model of one_hot."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from tensorops.data import dtypes
from tensorops.data.tensor import Spec, check_shape
from tensorops.errors import InvalidArgumentError
from tensorops.ops.base import Step, require_dtype
from tensorops.ops.parameters import FromNumpy

MAX_SIZE = 1 << 20


class OneHot(Step):
    """For each id, or each list of ids, a row of float32 with a 1 in the place of each."""

    name = "one_hot"
    outputs = ("output",)
    shares_rows: ClassVar[bool] = True
    refuses_gradient: ClassVar[bool] = True
    example = {"input": [2, 0], "size": 3}

    size: Annotated[int, Field(ge=1, le=MAX_SIZE), FromNumpy] | None = None
    """The length of a row. In a feature set, `fit` takes it from the step that makes the ids."""
    unknown_id: Annotated[int, Field(ge=0, lt=MAX_SIZE), FromNumpy] | None = None
    """The place of any id from `size` up, which is otherwise refused."""

    @model_validator(mode="after")
    def _has_the_unknown_id(self) -> Self:
        if self.size is not None and (self.unknown_id or 0) >= self.size:
            raise InvalidArgumentError(
                f"unknown_id={self.unknown_id} must be below size={self.size}"
            )
        return self

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, dtypes.INTEGERS)
        if self.size is None:
            raise InvalidArgumentError("it is not fitted: give size, or fit it in a feature set")
        if not x.shape:
            raise InvalidArgumentError("a 0-d tensor has no rows")
        shape = check_shape((x.lod[-1].size if x.lod else x.shape[0], self.size))
        return {"output": Spec("float32", shape, x.lod[:-1], exact=x.exact)}

    def keeps_rows(self, x: Spec) -> bool:
        return True
