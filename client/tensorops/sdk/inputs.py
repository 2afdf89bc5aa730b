"""Whatever a caller passes for a tensor, as a `Tensor`."""

import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tensorops.core import dtypes, lists
from tensorops.core.codecs import arrow
from tensorops.core.codecs.reading import Allowance, ReadOptions
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError
from tensorops.core.tensor import Tensor
from tensorops.sdk.ragged import Ragged


def is_torch(x: object) -> bool:
    """A caller who has a torch tensor has imported torch, so it is never imported here."""
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def to_tensor(x: Any) -> Tensor:
    if isinstance(x, np.ndarray | np.generic):
        return _from_numpy(x)
    if isinstance(x, Ragged):
        values = to_tensor(x.values)
        if values.lod:
            raise InvalidArgumentError("the values of a Ragged must be dense; give lod more levels")
        return values.with_lod(lists.to_lod(x._levels))
    if is_torch(x):
        from tensorops.sdk import torch_arrays

        return Tensor.from_numpy(torch_arrays.to_numpy(x))
    if isinstance(x, list | tuple | range):
        return lists.to_tensor(list(x))
    if "pandas" in sys.modules and isinstance(x, sys.modules["pandas"].DataFrame):
        return to_tensor(x.iloc[:, _only(range(x.shape[1]))])
    # By NumPy where a column is one, since on its way to Arrow pandas turns NaN into null.
    if isinstance(getattr(x, "dtype", None), np.dtype):
        if x.dtype.kind != "O":
            return _from_numpy(np.asarray(x))
        if _are_sequences(cells := np.asarray(x).reshape(-1).tolist()):
            return _from_sequences(cells)
    if hasattr(x, "__arrow_c_stream__") or hasattr(x, "__arrow_c_array__"):
        return _from_arrow(x)
    if hasattr(x, "__array__"):
        return _from_numpy(np.asarray(x))
    raise InvalidTypeError(
        f"the input is of type {type(x).__name__}, not an array, a list, a column or a Ragged"
    )


def _from_numpy(x: Any) -> Tensor:
    if type(x) is not np.ndarray:
        lists.refuse_masked(x)
        x = np.asarray(x)
    if x.dtype.kind != "O":
        return Tensor.from_numpy(x)
    return lists.to_tensor(x.tolist()) if x.size else Tensor.from_numpy(x.astype(np.int64))


def _are_sequences(cells: list[Any]) -> bool:
    return bool(cells) and all(
        isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim)
        for cell in cells
    )


def _from_sequences(cells: list[Any]) -> Tensor:
    """A column whose cells are lists or arrays is ragged. An empty one says nothing of dtype."""
    filled = [cell for cell in cells if len(cell)] or cells[:1]
    kinds = {type(cell) is np.ndarray and cell.ndim == 1 and cell.dtype.str for cell in filled}
    if len(kinds) == 1 and all(kinds) and filled[0].dtype.kind != "O":
        values = Tensor.from_numpy(np.concatenate(filled))
    else:
        items = list(chain.from_iterable(filled))
        values = _from_sequences(items) if _are_sequences(items) else lists.to_tensor(items)
    return values.with_lod([np.array(list(map(len, cells))), *values.lod])


def _from_arrow(x: Any) -> Tensor:
    try:
        if isinstance(x, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
            table = pa.table(x)
            position = _only(arrow.data_columns(table.schema.names))
            return arrow.read_table(table, position, ReadOptions(), Allowance())
        if isinstance(x, pa.Array) or not hasattr(x, "__arrow_c_stream__"):
            x = [x if isinstance(x, pa.Array) else pa.array(x)]
        column = x if isinstance(x, pa.ChunkedArray) else pa.chunked_array(x)
        if pa.types.is_struct(column.type):
            column = column.flatten()[_only(range(column.type.num_fields))]
        return arrow.read_column(column, ReadOptions(), Allowance())
    except TensorOpsError:
        raise
    except (pa.ArrowException, OverflowError, ValueError) as error:
        if isinstance(getattr(x, "dtype", None), np.dtype):  # Objects, such as very large ints.
            return _from_numpy(np.asarray(x))
        raise InvalidTypeError(f"the column cannot be read as Arrow: {error}") from None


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
        if any(tensor.lod or tensor.dtype == dtypes.STRING for tensor in tensors):
            raise InvalidTypeError("the pieces must be dense and numeric")
        _require_alike(tensors)
        rows = Tensor.from_numpy(np.array([tensor.data for tensor in tensors]))
    if rows.dtype == dtypes.STRING:
        raise InvalidTypeError("the pieces must be dense and numeric")
    if len(given) == len(pieces):
        return rows.data
    filled = np.zeros((len(pieces), *rows.shape[1:]), rows.data.dtype)
    filled[[piece is not None for piece in pieces]] = rows.data
    return filled


def _require_alike(pieces: Sequence[Any]) -> None:
    first = pieces[0]
    for piece in pieces:
        if piece.dtype != first.dtype:
            raise InvalidTypeError(f"the pieces mix the dtypes {first.dtype} and {piece.dtype}")
        if piece.shape != first.shape:
            raise InvalidArgumentError(
                f"the pieces mix the shapes {tuple(first.shape)} and {tuple(piece.shape)}"
            )
