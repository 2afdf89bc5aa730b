"""What every decoder is given besides the bytes."""

import math
from dataclasses import dataclass

from tensorops.core import dtypes
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, TooLargeError, quoted
from tensorops.core.tensor import Tensor


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How to take a tensor out of a body."""

    dtype: str | None = None
    column: str | None = None
    lists: str | None = None

    def __post_init__(self) -> None:
        if self.dtype is not None:
            dtypes.checked(self.dtype)
        if self.lists not in (None, "ragged", "dense"):
            raise InvalidArgumentError(f"lists={quoted(self.lists)} must be 'ragged' or 'dense'")

    def refuse_arrow_only(self) -> None:
        if self.column is not None or self.lists is not None:
            name = "lists" if self.column is None else "column"
            raise InvalidArgumentError(f"{name} applies only to Arrow input")


def named(tensor: Tensor, dtype: str | None) -> Tensor:
    """Give stored bits the dtype that their format has no name for. This never converts."""
    if dtype is None or dtype == tensor.dtype:
        return tensor
    if dtype == "bfloat16" and tensor.dtype in ("uint16", "int16"):
        return Tensor(tensor.data.view(dtypes.NUMPY[dtype]), dtype, tensor.lod)
    if dtype in dtypes.COMPLEX and tensor.dtype in dtypes.FLOATS:
        return Tensor(dtypes.from_parts(tensor.data, dtype), dtype, tensor.lod)
    raise InvalidTypeError(f"dtype={dtype} does not describe the data, which is {tensor.dtype}")


class AllowanceSpent(Exception):  # noqa: N818
    """Not a failure: whoever granted the allowance can grant `needed` and decode again."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


@dataclass(slots=True)
class Allowance:
    """The memory that a decoder may allocate. It asks first, since a small body can expand."""

    granted: float = math.inf
    limit: float = math.inf
    spent: int = 0

    def expand(self, nbytes: int, what: str) -> None:
        """Ask for bytes that count against the request limit."""
        if nbytes > self.limit:
            raise TooLargeError(
                f"{what} would take {nbytes} bytes, past the request limit of {self.limit}"
            )
        self.spend(nbytes)

    def spend(self, nbytes: int) -> None:
        """Ask for working memory."""
        self.spent += nbytes
        if self.spent > self.granted:
            raise AllowanceSpent(self.spent)
