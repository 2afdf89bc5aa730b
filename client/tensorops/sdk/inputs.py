"""Whatever a caller passes for a tensor, as a `Tensor`."""

import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from tensorops.data import dtypes, lists
from tensorops.data.tensor import Tensor
from tensorops.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.wire.codecs import arrow
from tensorops.wire.codecs.reading import IN_PROCESS, Allowance, ReadOptions


class TorchLike(Protocol):
    """Known by its shape: `torch.Tensor` would match anything where torch is not installed."""

    requires_grad: bool

    def is_contiguous(self) -> bool: ...


class Container:
    """An input of the SDK's own, which reads itself."""

    __slots__ = ()

    def _to_tensor(self) -> Tensor:
        raise NotImplementedError


def is_torch(x: object) -> bool:
    """A caller who has a torch tensor has imported torch, so it is never imported here."""
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def to_tensor(x: Any, options: ReadOptions = IN_PROCESS) -> Tensor:
    """Each kind of container is read by its own storage, or is refused by name."""
    if type(x) is np.ndarray and x.dtype.kind in "iuf":
        return Tensor.from_numpy(x)
    if isinstance(x, pa.Array | pa.ChunkedArray):
        return _from_column(x, options)
    if isinstance(x, np.ndarray | np.generic):
        return _from_numpy(x)
    if isinstance(x, Container):
        return x._to_tensor()
    if is_torch(x):
        from tensorops.sdk import torch_arrays

        return torch_arrays.to_tensor(x)
    if isinstance(x, list | tuple | range):
        return lists.to_tensor(list(x))
    if pandas := sys.modules.get("pandas"):
        if isinstance(x, pandas.DataFrame):
            return to_tensor(x.iloc[:, _only(range(x.shape[1]))], options)
        if isinstance(x, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
            from tensorops.sdk import pandas_columns

            return pandas_columns.to_tensor(x, options)
    if hasattr(x, "__arrow_c_stream__") or hasattr(x, "__arrow_c_array__"):
        return _from_arrow(x, options)
    if hasattr(x, "__array__"):
        return _from_wrapper(x)
    raise InvalidTypeError(
        f"the input is of type {type(x).__name__}, not an array, a list, a column or a Ragged"
    )


def _from_numpy(x: Any) -> Tensor:
    if type(x) is not np.ndarray and hasattr(x, "mask") and not isinstance(x, np.ma.MaskedArray):
        raise InvalidTypeError(
            f"the input, a {type(x).__name__}, has a mask of its own; pass a numpy.ma array"
        )
    return lists.from_array(x)


def _from_wrapper(x: Any) -> Tensor:
    """Another library's array, if NumPy's view of it is all that it says of itself."""
    array = np.asanyarray(x)
    dtype, shape = getattr(x, "dtype", array.dtype), getattr(x, "shape", array.shape)
    if not (dtype == array.dtype or array.dtype.kind == "O"):
        lost = f"its dtype {quoted(str(dtype))} into {array.dtype}"
    elif tuple(shape) != array.shape:
        lost = f"its shape {quoted(shape)} into {array.shape}"
    elif not isinstance(array, np.ma.MaskedArray) and not callable(getattr(x, "mask", len)):
        lost = "it into an array without its mask"
    else:
        return _from_numpy(array)
    raise InvalidTypeError(
        f"the input, a {type(x).__name__}, cannot be read exactly: NumPy turns {lost}; "
        "pass the column or array that it wraps"
    )


def _from_arrow(x: Any, options: ReadOptions) -> Tensor:
    if polars := sys.modules.get("polars"):
        if isinstance(x, polars.DataFrame):
            x = x.to_series(_only(range(x.width)))
        if isinstance(x, polars.Series) and x.dtype.is_object():  # Arrow would get addresses.
            raise InvalidTypeError("the Polars dtype Object is none of ours; pass .to_list()")
    try:
        if isinstance(x, pa.RecordBatch):
            x = pa.Table.from_batches([x])
        elif isinstance(x, pa.RecordBatchReader):
            x = x.read_all()
        elif not isinstance(x, pa.Table):
            x = pa.chunked_array(x) if hasattr(x, "__arrow_c_stream__") else pa.array(x)
    except (pa.ArrowException, OverflowError, ValueError) as error:
        what = getattr(x, "dtype", type(x).__name__)
        raise InvalidTypeError(f"the column of {what} cannot be read as Arrow: {error}") from None
    if isinstance(x, pa.Table):
        return arrow.read_table(x, _only(arrow.data_columns(x.schema)), options, Allowance())
    return _from_column(x, options)


def _from_column(column: pa.Array | pa.ChunkedArray, options: ReadOptions) -> Tensor:
    if not isinstance(kind := column.type, pa.StructType):
        return arrow.read_column(column, options, Allowance())
    field = kind.field(_only(range(kind.num_fields)))
    return arrow.read_column(column.flatten()[0], options, Allowance(), field.metadata)


def _only(columns: Sequence[int]) -> int:
    if len(columns) != 1:
        raise InvalidTypeError("the input is a table: pass one column, or .to_numpy()")
    return columns[0]


def stacked(pieces: Any) -> Any:
    """The pieces of a stack as the rows of one array. `None` stands for zeros."""
    if not isinstance(pieces, list | tuple):
        return pieces
    given = [piece for piece in pieces if piece is not None]
    if not given:
        raise InvalidArgumentError("at least one piece is needed, to tell the shape and dtype")
    if any(map(is_torch, given)):
        if not all(is_torch(piece) and piece.device == given[0].device for piece in given):
            raise InvalidTypeError("the pieces must all be torch tensors on one device, or none be")
        _require_alike(given)
        torch = sys.modules["torch"]
        return torch.stack([torch.zeros_like(given[0]) if p is None else p for p in pieces])
    if all(isinstance(piece, list | tuple | int | float) for piece in given):
        rows = lists.to_tensor(given)  # Together, so that the untyped rule sees every element.
    else:
        tensors = [to_tensor(piece) for piece in given]
        if any(tensor.lod or not _is_numeric(tensor) for tensor in tensors):
            raise InvalidTypeError("the pieces must be dense and numeric, with no nulls")
        _require_alike(tensors)
        rows = Tensor.from_numpy(np.array([tensor.data for tensor in tensors]))
    if not _is_numeric(rows):
        raise InvalidTypeError("the pieces must be dense and numeric, with no nulls")
    if len(given) == len(pieces):
        return rows.data
    filled = np.zeros((len(pieces), *rows.shape[1:]), rows.data.dtype)
    filled[[piece is not None for piece in pieces]] = rows.data
    return filled


def _is_numeric(tensor: Tensor) -> bool:
    return tensor.dtype in dtypes.NUMPY and tensor.nulls is None


def _require_alike(pieces: Sequence[Any]) -> None:
    first = pieces[0]
    for piece in pieces:
        if piece.dtype != first.dtype:
            raise InvalidTypeError(f"the pieces mix the dtypes {first.dtype} and {piece.dtype}")
        if piece.shape != first.shape:
            raise InvalidArgumentError(
                f"the pieces mix the shapes {tuple(first.shape)} and {tuple(piece.shape)}"
            )
