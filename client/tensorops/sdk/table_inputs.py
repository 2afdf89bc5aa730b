"""Whatever a caller passes for a table, as the tensors of the columns that an op reads."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.data.tensor import Inputs, Tensor
from tensorops.errors import InvalidTypeError, TensorOpsError, quoted
from tensorops.ops import Op
from tensorops.sdk import inputs
from tensorops.wire.codecs import arrow
from tensorops.wire.codecs.arrow.fields import field_of, struct_in
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops.wire.tables import cells, selection, untyped
from tensorops.wire.tables.paths import Columns, fields_of_objects

_IN_TABLE = ReadOptions(trusted=True, in_table=True)


class GivenTable(NamedTuple):
    tensors: Inputs
    given: Mapping[str, object]
    """Each column as the caller had it, where it could be torch's."""


def read(op: Op, table: Any) -> GivenTable:
    if isinstance(table, (list, tuple)) and op.columns is None:
        table = {str(position): column for position, column in enumerate(table)}
    if (given := given_columns(op, table)) is None:
        return GivenTable(arrow.Batch(op, _to_arrow(table), _IN_TABLE, Allowance()), {})
    found = selection.each_column(op, given, lambda name: _to_column(given[name]))
    rows = {x.rows if isinstance(x, Tensor) else len(x) for x in found.values()}
    if len(rows) > 1:  # Columns of different lengths make no Arrow table.
        found = selection.each_column(op, given, lambda name: to_tensor(given[name]))
    tensors = {name: x for name, x in found.items() if isinstance(x, Tensor)}
    blank = {n for n, x in tensors.items() if untyped.is_blank(x) and _has_no_type(given[n])}
    tensors |= untyped.settled(op, found, blank)
    if len(tensors) == len(found):
        return GivenTable(tensors, given)
    arrays = [pa.nulls(*rows) if name in tensors else x for name, x in found.items()]
    whole = pa.Table.from_arrays(arrays, list(found))
    return GivenTable(arrow.Batch(op, whole, _IN_TABLE, Allowance(), tensors), given)


def given_columns(op: Op, table: Any) -> dict[str, Any] | None:
    """As the caller has them. None for a table that is Arrow's, or can become it whole."""
    if (columns := _columns(table)) is None:
        return None
    return selection.each_column(op, columns.positions, lambda name: columns.find(name, _fields))


def _to_column(column: Any) -> pa.Array | pa.ChunkedArray | Tensor:
    """What Arrow holds already, or holds in a dictionary, stays so."""
    if _is_a(column, "polars", "Series") and not (
        column.dtype.is_nested() or column.dtype.is_object()
    ):
        with suppress(pa.ArrowException):
            return column.to_arrow()
    if _is_a(column, "pandas", "Series") and str(column.dtype) == "category":
        from tensorops.sdk import pandas_columns

        return pandas_columns.to_dictionary(column.array, _IN_TABLE)
    is_arrow = isinstance(column, pa.Array | pa.ChunkedArray)
    return column if is_arrow and not pa.types.is_struct(column.type) else to_tensor(column)


def to_tensor(column: Any) -> Tensor:
    is_objects = type(column) is np.ndarray and column.dtype == object and column.ndim == 1
    if is_objects or isinstance(column, list | tuple):
        return cells.to_tensor(column)
    return inputs.to_tensor(column, _IN_TABLE)


def _has_no_type(column: Any) -> bool:
    """Whether only its values could tell one."""
    if isinstance(column, list | tuple):
        return True
    kind = column.dtype if hasattr(column, "dtype") else getattr(column, "type", None)
    return str(kind) in ("object", "null", "null[pyarrow]", "Null")


def _columns(table: Any) -> Columns | None:
    """Those of a table that hands them over one by one, so that unused ones are never converted."""
    if isinstance(table, pa.Table):
        return None
    if isinstance(table, Mapping):
        keys = list(table)
        return Columns(list(map(str, keys)), lambda position: table[keys[position]])
    if _is_a(table, "pandas", "DataFrame"):
        return Columns(list(map(str, table.columns)), lambda position: table.iloc[:, position])
    if _is_a(table, "polars", "DataFrame"):
        return Columns(table.columns, table.to_series)
    if isinstance(table, np.ndarray) and (names := table.dtype.names):
        return Columns(names, lambda position: table[names[position]])
    return None


def _is_a(x: object, library: str, kind: str) -> bool:
    return library in sys.modules and isinstance(x, getattr(sys.modules[library], kind))


def _fields(column: Any, wanted: str) -> Columns | None:
    """Those of a column of structs, or of lists of them, in whichever library's way."""
    if (fields := _columns(column)) is not None:
        return fields
    is_polars = _is_a(column, "polars", "Series")
    if is_polars and column.dtype == sys.modules["polars"].Struct:
        # Not through Arrow, which may have no type for a field that is not in use.
        return _columns(column.struct.unnest())
    is_objects = not is_polars and getattr(column, "dtype", None) == np.dtype(object)
    if is_objects and _is_a(column, "pandas", "Series"):
        from tensorops.sdk import pandas_columns

        series = partial(sys.modules["pandas"].Series, dtype=object)
        return fields_of_objects(pandas_columns.cells_of(np.asarray(column)), wanted, series)
    if is_objects or isinstance(column, list | tuple):
        return fields_of_objects(column, wanted)
    if isinstance(column, pa.Array) or hasattr(column, "__arrow_c_stream__"):
        with suppress(pa.ArrowException):  # Then it is of a type that is no struct.
            whole = pa.chunked_array([column] if isinstance(column, pa.Array) else column)
            if (struct := struct_in(whole.type)) is not None:
                chunks = whole.chunks or [pa.nulls(0, whole.type)]
                return Columns(
                    struct.names,
                    lambda at: pa.chunked_array([field_of(c, at, Allowance()) for c in chunks]),
                )
    return None


def _to_arrow(table: Any) -> pa.Table:
    if isinstance(table, pa.Table):
        return table
    if isinstance(table, pa.RecordBatch):  # `pa.table` would import pandas.
        return pa.Table.from_batches([table])
    if hasattr(table, "__arrow_c_stream__") or hasattr(table, "__arrow_c_array__"):
        try:
            return pa.table(table)
        except TensorOpsError:
            raise
        except (pa.ArrowException, TypeError, ValueError) as error:
            reason = quoted(str(error))
            raise InvalidTypeError(
                f"the input cannot be read as an Arrow table: {reason}"
            ) from None
    raise InvalidTypeError(
        f"the input is of type {type(table).__name__}, not an Arrow table or batch, "
        "a pandas or Polars frame, or a dict of columns"
    )
