"""The model of minhash."""

from typing import Annotated, ClassVar

from pydantic import Field

from tensorops.data import dtypes
from tensorops.data.tensor import Spec, check_shape
from tensorops.errors import InvalidArgumentError, TooLargeError
from tensorops.ops.base import Scratch, Stage, Step, require_dtype
from tensorops.ops.hashing import MAX_HASHED_BYTES
from tensorops.ops.parameters import FromNumpy


class MinHash(Step):
    """A signature of each sequence as a set, bit for bit as in datasketch 2."""

    name = "minhash"
    outputs = ("signatures",)
    shares_rows: ClassVar[bool] = True
    refuses_gradient: ClassVar[bool] = True
    example = {"input": {"data": ["red", "hat", "red"], "lod": [[2, 1]]}, "num_perm": 4}

    num_perm: Annotated[int, Field(ge=1, le=1 << 14), FromNumpy] = 128
    """The length of a signature. Two agree in about the share that is their Jaccard similarity."""
    seed: Annotated[int, Field(ge=0, lt=2**32), FromNumpy] = 1
    """Picks the permutations. Only signatures of the same seed and length can be compared."""

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, (dtypes.STRING, dtypes.BYTES, *dtypes.INTEGERS))
        if not x.lod and len(x.shape) < 2:
            raise InvalidArgumentError(
                f"shape {x.shape} holds no sequences: give a ragged input or a dense [B, T], "
                "or put split before it"
            )
        if x.exact and self.work(x) > MAX_HASHED_BYTES:
            raise TooLargeError(
                f"num_perm={self.num_perm} times the input's elements is past the limit of 2**36"
            )
        shape = check_shape((x.lod[-1].size if x.lod else x.shape[0], self.num_perm))
        return {"signatures": Spec("uint32", shape, x.lod[:-1], exact=x.exact)}

    def keeps_rows(self, x: Spec) -> bool:
        return True

    def work(self, x: Spec) -> int:
        return x.nbytes + x.size * self.num_perm

    def scratch(self, stage: Stage) -> Scratch:
        lengths = 8 * stage.output.shape[0]
        return Scratch(cpu=lengths, torch=lengths)
