"""What every decoder is given besides the bytes."""

import math
from dataclasses import dataclass

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops.data.tensor import Tensor
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TooLargeError, quoted


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How to take a tensor out of a body."""

    dtype: str | None = None
    column: str | None = None
    lists: str | None = None
    trusted: bool = False
    """Whether Arrow data was built in this process, and so need not be validated."""
    in_table: bool = False
    """A table's column means what its type says, so binary is bytes even if it is all UTF-8."""

    def __post_init__(self) -> None:
        if self.dtype is not None:
            object.__setattr__(self, "dtype", dtypes.checked(self.dtype))
        if self.lists not in (None, "ragged", "dense"):
            raise InvalidArgumentError(f"lists={quoted(self.lists)} must be 'ragged' or 'dense'")

    def refuse_arrow_only(self) -> None:
        if self.column is not None or self.lists is not None:
            name = "lists" if self.column is None else "column"
            raise InvalidArgumentError(f"{name} applies only to Arrow input")


IN_PROCESS = ReadOptions(trusted=True)


@dataclass(slots=True)
class Allowance:
    """The memory that a decoder may allocate. It asks first, since a small body can expand."""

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
        """Ask for working memory. The server's allowance raises where it has none."""
        self.spent += nbytes


@dataclass(slots=True)
class Share(Allowance):
    """For a decoder in another process: an amount that was granted beforehand."""

    granted: int = 0

    def spend(self, nbytes: int) -> None:
        self.spent += nbytes
        if self.spent > self.granted:
            raise TooLargeError("the JSON expands too much; send fewer rows at a time, or Arrow")


def named(tensor: Tensor, dtype: str | None, allowance: Allowance) -> Tensor:
    """Give stored bits the dtype that their format has no name for. This never converts."""
    if dtype is None or dtype == tensor.dtype:
        return tensor
    stored, described = tensor.dtype, dtypes.describe(dtype)
    if dtype == "bfloat16" and stored in ("uint16", "int16"):
        return tensor.with_data(tensor.data.view(dtypes.NUMPY[dtype]), dtype)
    if dtype in dtypes.COMPLEX and stored in dtypes.FLOATS:
        pairs = Tensor(dtypes.from_parts(tensor.data, dtype), dtype)
        nulls = None if tensor.nulls is None else np.asarray(tensor.nulls.any(axis=-1))
        return pairs.with_nulls(nulls).with_lod(tensor.lod)
    if dtype == dtypes.BYTES and stored in (dtypes.STRING, dtypes.UUID):
        return tensor.with_data(tensor.data, dtype)
    if dtype == dtypes.STRING and stored == dtypes.BYTES and tensor.data.is_utf8(tensor.nulls):
        return tensor.with_data(tensor.data, dtype)
    if dtype == dtypes.UUID and stored in (dtypes.STRING, dtypes.BYTES):
        return tensor.with_data(_uuids(tensor.data, tensor.nulls, allowance), dtype)
    in_utc = described.zone and stored == described._replace(zone=None).name
    if in_utc or (stored == "int64" and dtype not in dtypes.NUMPY and not dtypes.is_strings(dtype)):
        allowance.spend(3 * tensor.data.size)
        return tensor.named(dtype)
    if stored == "int64" and dtypes.is_strings(dtype) and tensor.spec.only_nulls:
        allowance.spend(24 * tensor.data.size)  # It was int64 for want of a value.
        return tensor.with_data(Strings.blank(dtype, tensor.shape), dtype)
    raise InvalidTypeError(f"dtype={dtype} does not describe the data, which is {stored}")


def _uuids(strings: Strings, nulls: Array | None, allowance: Allowance) -> Strings:
    allowance.spend(10 * strings.size)
    odd = strings.lengths != 16
    if not odd.any():
        return strings
    if nulls is None or (odd & ~nulls.reshape(-1)).any():
        raise InvalidTypeError("dtype=uuid does not describe the data: a UUID has 16 bytes")
    allowance.spend(64 * strings.size)
    uuids = Strings.blank(dtypes.UUID, strings.shape)
    uuids.text.reshape(-1, 16)[~odd] = strings.take(np.flatnonzero(~odd)).text.reshape(-1, 16)
    return uuids
