"""pandas' columns, each by its own storage: `np.asarray` would take some through floats.

Imported only where pandas already is.
"""

from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tensorops.core import dtypes, lists, times
from tensorops.core.codecs import arrow, rows
from tensorops.core.codecs.reading import IN_PROCESS, Allowance
from tensorops.core.dtypes import Array, Described
from tensorops.core.errors import InvalidTypeError, quoted
from tensorops.core.tensor import Tensor

_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def to_tensor(x: Any) -> Tensor:
    if isinstance(x, pd.MultiIndex):
        raise InvalidTypeError("a MultiIndex is several columns: pass one, by get_level_values()")
    dtype = x.dtype
    if isinstance(dtype, np.dtype):
        return _from_numpy(np.asarray(x))
    array = x if isinstance(x, pd.api.extensions.ExtensionArray) else x.array
    if isinstance(array, _MASKED):
        data = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return Tensor.from_numpy(data).with_nulls(array.isna())
    if isinstance(array, pd.Categorical):
        missing, categories = array.codes < 0, to_tensor(array.categories)
        return rows.take(categories, array.codes, missing if missing.any() else None, Allowance())
    if isinstance(dtype, pd.DatetimeTZDtype):
        name = Described(dtypes.TIMESTAMP, dtype.unit, times.zone_name(dtype.tz)).name
        return _from_numpy(np.asarray(array.tz_convert(None))).named(dtypes.checked(name))
    if isinstance(array, pd.arrays.SparseArray):
        return _from_sparse(array)
    if isinstance(array, pd.arrays.NumpyExtensionArray):
        tensor = _from_numpy(np.asarray(array))
        # Its dtype holds also where it has no value to tell it by.
        untyped = isinstance(dtype, pd.StringDtype) and tensor.dtype != dtypes.STRING
        return (
            _with_nulls_as_a_column(lists.to_tensor([None] * len(array), dtypes.STRING))
            if untyped
            else tensor
        )
    if hasattr(array, "__arrow_array__") and not isinstance(
        dtype, pd.PeriodDtype | pd.IntervalDtype
    ):
        return arrow.read_column(array.__arrow_array__(), IN_PROCESS, Allowance())
    raise InvalidTypeError(
        f"the pandas dtype {quoted(str(dtype))} is none of ours; convert it, as by astype(str)"
    )


def _from_sparse(array: Any) -> Tensor:
    stored, fill = array.sp_values, array.fill_value
    gaps = np.ones(len(array), bool)
    gaps[array.sp_index.to_int_index().indices] = False
    missing = pd.isna(fill) and not (
        stored.dtype.kind in "fc" and isinstance(fill, float | complex)
    )
    dense = (
        np.full(len(array), None) if stored.dtype == object else np.zeros(gaps.size, stored.dtype)
    )
    dense[~gaps] = stored
    if not missing:
        dense[gaps] = fill
    return _from_numpy(dense).with_nulls(gaps if missing and dense.dtype != object else None)


def _from_numpy(array: Array) -> Tensor:
    if array.dtype.kind != "O" or array.ndim != 1:
        return lists.from_array(array)
    if pd.api.types.infer_dtype(array, skipna=True) == "string":
        # Ten times as fast. What it cannot encode is refused below.
        with suppress(UnicodeError, pa.ArrowException):
            column = pa.array(array, pa.large_string(), from_pandas=True)
            return arrow.read_column(column, IN_PROCESS, Allowance())
    cells = array.copy()
    cells[pd.isna(array)] = None
    tensor = _from_cells(cells.tolist())
    if tensor.dtype == dtypes.BYTES and tensor.data.is_utf8():  # As a column of Arrow's binary.
        tensor.dtype = dtypes.STRING
    return _with_nulls_as_a_column(tensor)


def _with_nulls_as_a_column(tensor: Tensor) -> Tensor:
    if tensor.null_form == "literal":
        tensor.null_form = "column"
    return tensor


def _from_cells(cells: list[Any]) -> Tensor:
    """Cells that are lists or arrays make a ragged tensor, with a null as an empty sequence."""
    absent = lists.null_types()
    kinds = set(map(type, cells)) - absent
    if not kinds or not all(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
        return lists.to_tensor(cells)
    if any(
        isinstance(cell, np.ndarray) and not cell.ndim for cell in cells if type(cell) not in absent
    ):
        return lists.to_tensor(cells)
    lengths = np.array([0 if type(cell) in absent else len(cell) for cell in cells])
    # An empty cell says nothing of the dtype, unless all are empty.
    filled = [cell for cell, length in zip(cells, lengths.tolist(), strict=True) if length]
    filled = filled or [next(cell for cell in cells if type(cell) not in absent)]
    forms = {type(cell) is np.ndarray and cell.ndim == 1 and cell.dtype for cell in filled}
    if len(forms) == 1 and isinstance(form := forms.pop(), np.dtype) and form.kind != "O":
        values = lists.from_array(np.concatenate(filled))
    else:
        values = _from_cells(list(chain.from_iterable(filled)))
    return values.with_lod([lengths, *values.lod])
