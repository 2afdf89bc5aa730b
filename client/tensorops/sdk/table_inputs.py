"""Whatever a caller passes for a table, as the tensors of the columns that an op reads."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.core.codecs import arrow
from tensorops.core.codecs.reading import IN_PROCESS, Allowance
from tensorops.core.errors import InvalidTypeError, TensorOpsError, quoted
from tensorops.core.ops import Op
from tensorops.core.tables import selection
from tensorops.core.tensor import Inputs
from tensorops.sdk import inputs


class Table(NamedTuple):
    tensors: Inputs
    given: Mapping[str, object]
    """Each column as the caller had it, where it could be torch's."""


class _Columns(NamedTuple):
    names: Sequence[str]
    get: Callable[[int], Any]


def read(op: Op, table: Any) -> Table:
    if op.columns is None and isinstance(table, list | tuple):
        table = {str(position): column for position, column in enumerate(table)}
    if (columns := _columns(table)) is None:
        return Table(arrow.read_columns(op, _to_arrow(table), IN_PROCESS, Allowance()), {})
    positions = _positions(columns)
    given = selection.each_column(op, positions, lambda name: _find(columns, positions, name))
    return Table(
        selection.each_column(op, given, lambda name: inputs.to_tensor(given[name])), given
    )


def _columns(table: Any) -> _Columns | None:
    """Those of a table that hands them over one by one, so that unused ones are never converted."""
    if isinstance(table, Mapping):
        keys = list(table)
        return _Columns(list(map(str, keys)), lambda position: table[keys[position]])
    if _is_a(table, "pandas", "DataFrame"):
        return _Columns(list(map(str, table.columns)), lambda position: table.iloc[:, position])
    if _is_a(table, "polars", "DataFrame"):
        return _Columns(table.columns, table.to_series)
    if isinstance(table, np.ndarray) and (names := table.dtype.names):
        return _Columns(names, lambda position: table[names[position]])
    return None


def _is_a(x: object, library: str, kind: str) -> bool:
    return library in sys.modules and isinstance(x, getattr(sys.modules[library], kind))


def _positions(columns: _Columns) -> dict[str, int | None]:
    """None for a name that several columns have."""
    positions: dict[str, int | None] = {}
    for position, name in enumerate(columns.names):
        positions[name] = None if name in positions else position
    return positions


def _find(columns: _Columns, positions: Mapping[str, int | None], name: str) -> Any:
    """The column of that name or, failing that, for `a.b` the field `b` of the struct `a`."""
    if name in positions:
        if (position := positions[name]) is None:
            raise selection.ambiguous()
        return columns.get(position)
    for struct, field in selection.splits(name, positions):
        if (fields := _fields(_find(columns, positions, struct), field)) is not None:
            return _find(fields, _positions(fields), field)
    raise selection.absent(positions)


def _fields(column: Any, wanted: str) -> _Columns | None:
    """Those of a column that is a struct, in whichever library's way."""
    if (fields := _columns(column)) is not None:
        return fields
    if _is_a(column, "polars", "Series"):
        is_struct = column.dtype == sys.modules["polars"].Struct
        return _columns(column.struct.unnest()) if is_struct else None
    if isinstance(column, list) or getattr(column, "dtype", None) == np.dtype(object):
        return _fields_of_mappings(column, wanted)
    if isinstance(column, pa.Array) or hasattr(column, "__arrow_c_stream__"):
        with suppress(pa.ArrowException):  # Then it is of a type that is no struct.
            structs = pa.chunked_array([column] if isinstance(column, pa.Array) else column)
            if pa.types.is_struct(structs.type):
                return _Columns(structs.type.names, structs.flatten().__getitem__)
    return None


def _fields_of_mappings(column: Any, wanted: str) -> _Columns | None:
    """A field is read by the rules of its column. Where all rows are null, so is any field."""
    in_pandas = _is_a(column, "pandas", "Series")
    given = column.where(column.notna(), None) if in_pandas else column
    rows: list[Any] = [{} if row is None else row for row in given]
    unknown = [wanted] * all(row is None for row in given)
    if not all(isinstance(row, Mapping) for row in rows):
        return None
    keys = list({key: None for row in rows for key in row}) or unknown

    def field(position: int) -> object:
        cells = [row.get(keys[position]) for row in rows]
        return sys.modules["pandas"].Series(cells, dtype=object) if in_pandas else cells

    return _Columns(list(map(str, keys)), field)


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
