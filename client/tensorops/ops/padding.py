"""The model of pad, and the value that any op pads with."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, WithJsonSchema
from pydantic_core import PydanticCustomError

from tensorops.data import dtypes, lists, times
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Outputs, Spec, Tensor, check_shape
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.ops.base import Scratch, Stage, Step
from tensorops.ops.parameters import Count, Flag, FromNumpy

PADDED = (*dtypes.NUMERIC, *dtypes.TEMPORAL)
"""What can be padded. The padding of a time is a count of its unit."""


def _number(value: object) -> int | float:
    if isinstance(value, str):
        value = lists.NON_FINITE.get(value, value)
    if not isinstance(value, int | float):
        raise PydanticCustomError("number_type", "must be a number")
    if isinstance(value, float):
        return float(value)
    if not -(2**63) <= value < 2**64:
        raise InvalidArgumentError(f"pad_value={quoted(value)} must fit in 64 bits")
    return int(value)


Number = Annotated[
    int | float,
    BeforeValidator(_number),
    FromNumpy,
    WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": list(lists.NON_FINITE)}]}),
]


def filler(pad_value: float, dtype: str) -> Array:
    """`pad_value` as an array of one element."""
    try:
        if dtype not in dtypes.NUMPY and pad_value == times.NAT:
            raise InvalidArgumentError("it would be a null")
        return np.asarray(lists.to_tensor([pad_value], dtypes.storage(dtype)).data)
    except TensorOpsError:
        raise InvalidArgumentError(f"pad_value={pad_value} is no {dtype} value") from None


class Pad(Step):
    """Cut or pad each innermost sequence to one length, which makes it a dense axis."""

    name = "pad"
    outputs = ("padded", "lengths")
    flags = {"lengths": "return_lengths"}
    shares_rows: ClassVar[bool] = True
    example = {"input": {"data": [1, 2, 3, 4], "lod": [[3, 0, 1]]}, "length": 2, "keep": "last"}

    length: Count
    """How many rows each sequence gets."""
    keep: Literal["first", "last"] = "first"
    """Which rows of a longer sequence are kept."""
    side: Literal["right", "left"] = "right"
    """Where the padding of a shorter sequence goes."""
    pad_value: Number = 0
    """The value of the padding."""
    return_lengths: Flag = False
    """Also return `lengths`: how many rows of each sequence were kept."""

    def plan(self, x: Spec) -> dict[str, Spec]:
        if dtypes.kind(x.dtype) not in PADDED:
            raise InvalidTypeError(
                f"the input is {x.dtype}, but must be numbers or times: "
                "put hash_bucket or lookup before it"
            )
        if not x.lod and len(x.shape) < 2:
            raise InvalidArgumentError(
                f"shape {x.shape} holds no sequences: give a ragged input, or a dense [B, T, ...]"
            )
        filler(self.pad_value, x.dtype)
        count, row = (x.lod[-1].size, x.shape[1:]) if x.lod else (x.shape[0], x.shape[2:])
        shape = check_shape((count, self.length, *row))
        planned = {"padded": Spec(x.dtype, shape, x.lod[:-1], exact=x.exact)}
        if self.return_lengths:
            planned["lengths"] = Spec("int64", (count,), x.lod[:-1], exact=x.exact)
        return planned

    def keeps_rows(self, x: Spec) -> bool:
        return True

    def scratch(self, stage: Stage) -> Scratch:
        x, out = stage.x, stage.output
        places = out.shape[0] * self.length * bool(out.size)
        per_sequence = 48 * out.shape[0] * bool(x.lod or out.size or self.return_lengths)
        return Scratch(cpu=per_sequence // 6, torch=per_sequence + x.nbytes + 32 * places)

    def spans(self, x: Spec | Tensor) -> tuple[Array, Array, Array]:
        """By sequence: the first row kept, how many are kept, and the place that they start at."""
        lengths = x.lod[-1] if x.lod else np.full(x.shape[0], x.shape[1], np.int64)
        kept = np.minimum(lengths, self.length)
        firsts = np.cumsum(lengths)
        firsts -= lengths if self.keep == "first" else kept
        return firsts, kept, self.length - kept if self.side == "left" else np.zeros_like(kept)

    def assemble(self, x: Tensor, padded: object, kept: object) -> Outputs:
        """Name a backend's arrays."""
        outputs = {"padded": Tensor(padded, x.dtype, x.lod[:-1])}
        if self.return_lengths:
            outputs["lengths"] = Tensor(kept, "int64", x.lod[:-1])
        return outputs
