"""The model of lookup."""

from typing import Annotated, ClassVar

from pydantic import Field

from tensorops.data import dtypes
from tensorops.data.tensor import Spec
from tensorops.ops.base import Step, require_dtype
from tensorops.ops.hashing import MaskValue, check_mask_value
from tensorops.ops.parameters import FromNumpy

KINDS = (*dtypes.INTEGERS, "bool", dtypes.STRING, dtypes.BYTES, dtypes.UUID, *dtypes.TEMPORAL)
"""What a vocabulary can hold."""


def comparable(first: str, second: str) -> bool:
    """Whether a value of one dtype can be found among those of the other."""
    # Binary data that happens to be UTF-8 is read as strings.
    for kinds in (dtypes.INTEGERS, (dtypes.STRING, dtypes.BYTES), (dtypes.BYTES, dtypes.UUID)):
        if first in kinds and second in kinds:
            return True
    a, b = dtypes.describe(first), dtypes.describe(second)
    return a.kind == b.kind and (a.zone is None) == (b.zone is None)


class Lookup(Step):
    """The id of each element in one of the server's vocabularies, as Keras numbers them."""

    name = "lookup"
    outputs = ("ids",)
    shares_rows: ClassVar[bool] = True
    example = {"input": ["sock", "shoe"], "vocabulary": "item"}

    vocabulary: Annotated[str, Field(min_length=1, max_length=512)]
    """Its name, or name@digest to refuse any other version."""
    oov_buckets: Annotated[int, Field(ge=1, lt=2**62), FromNumpy] = 1
    """How many ids, from 1, the unknown values share. A null is 0, and the vocabulary follows."""
    mask_value: MaskValue = None
    """A string or an integer that gets 0, as a null does."""

    @property
    def null_advice(self) -> None:
        return None

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, KINDS)
        if self.mask_value is not None and not x.is_untyped:
            check_mask_value(x, self.mask_value)
        return {"ids": Spec("int64", x.shape, x.lod, exact=x.exact)}

    def keeps_rows(self, x: Spec) -> bool:
        return True
