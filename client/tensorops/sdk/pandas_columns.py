"""pandas' columns, each by its own storage: `np.asarray` would take some through floats.

Imported only where pandas already is.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tensorops.data import dtypes, lists, times
from tensorops.data.dtypes import Array, Described
from tensorops.data.strings import arrow_numbers
from tensorops.data.tensor import Tensor
from tensorops.errors import InvalidTypeError, quoted
from tensorops.wire.codecs import arrow, rows
from tensorops.wire.codecs.arrow import writing
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops.wire.tables import cells

_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def to_tensor(x: Any, options: ReadOptions) -> Tensor:
    if isinstance(x, pd.MultiIndex):
        raise InvalidTypeError("a MultiIndex is several columns: pass one, by get_level_values()")
    dtype = x.dtype
    if isinstance(dtype, np.dtype):
        return _from_numpy(np.asarray(x), options)
    array = x if isinstance(x, pd.api.extensions.ExtensionArray) else x.array
    if isinstance(array, _MASKED):
        data = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return Tensor.from_numpy(data).with_nulls(array.isna())
    if isinstance(array, pd.Categorical):
        missing, categories = array.codes < 0, to_tensor(array.categories, options)
        return rows.take(categories, array.codes, missing if missing.any() else None, Allowance())
    if isinstance(dtype, pd.DatetimeTZDtype):
        name = Described(dtypes.TIMESTAMP, dtype.unit, times.zone_name(dtype.tz)).name
        return _from_numpy(np.asarray(array.tz_convert(None)), options).named(dtypes.checked(name))
    if isinstance(array, pd.arrays.SparseArray):
        return _from_sparse(array, options)
    if isinstance(array, pd.arrays.NumpyExtensionArray):
        tensor = _from_numpy(np.asarray(array), options)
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
        return arrow.read_column(array.__arrow_array__(), options, Allowance())
    raise InvalidTypeError(
        f"the pandas dtype {quoted(str(dtype))} is none of ours; convert it, as by astype(str)"
    )


def to_dictionary(array: Any, options: ReadOptions) -> pa.Array | Tensor:
    """A `Categorical`, as an Arrow dictionary if its categories are numbers or text."""
    categories = to_tensor(array.categories, options)
    is_plain = categories.dtype in (*dtypes.INTEGERS, dtypes.STRING) and not categories.lod
    if not is_plain or not len(array.categories):
        return to_tensor(array, options)
    indices = arrow_numbers(array.codes, array.codes < 0)
    return pa.DictionaryArray.from_arrays(indices, writing.to_array(categories), safe=False)


def _from_sparse(array: Any, options: ReadOptions) -> Tensor:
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
    return _from_numpy(dense, options).with_nulls(
        gaps if missing and dense.dtype != object else None
    )


def _from_numpy(array: Array, options: ReadOptions) -> Tensor:
    if array.dtype.kind != "O" or array.ndim != 1:
        return lists.from_array(array)
    if pd.api.types.infer_dtype(array, skipna=True) == "string":
        # Ten times as fast. What it cannot encode is refused below.
        with suppress(UnicodeError, pa.ArrowException):
            column = pa.array(array, pa.large_string(), from_pandas=True)
            return arrow.read_column(column, options, Allowance())
    tensor = cells.to_tensor(cells_of(array), promotes=not options.in_table)
    # As a column of Arrow's binary.
    if tensor.dtype == dtypes.BYTES and not options.in_table and tensor.data.is_utf8():
        tensor.dtype = dtypes.STRING
    return _with_nulls_as_a_column(tensor)


def cells_of(objects: Array) -> list[Any]:
    """With None for whatever pandas takes to be missing, such as NaN."""
    found = objects.copy()
    found[pd.isna(objects)] = None
    return list(found.tolist())


def _with_nulls_as_a_column(tensor: Tensor) -> Tensor:
    if tensor.null_form == "literal":
        tensor.null_form = "column"
    return tensor
