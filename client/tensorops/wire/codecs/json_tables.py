"""A table as a JSON object of columns."""

from tensorops.data.tensor import Inputs, Tensor
from tensorops.errors import InvalidTypeError
from tensorops.ops import Op
from tensorops.wire.codecs import json
from tensorops.wire.codecs.reading import ReadOptions
from tensorops.wire.tables import paths, selection, untyped


def columns_of(table: object) -> paths.Columns:
    if not isinstance(table, dict):
        raise InvalidTypeError('input is no table: give an object such as {"user_id": [7, 8]}')
    return paths.Columns.of(table)


def to_table(op: Op, table: object, options: ReadOptions) -> Inputs:
    columns, blank = columns_of(table), set()

    def read(name: str) -> Tensor:
        value = columns.find(name, fields_of)
        x = json.to_tensor(value, options, is_column=True)
        if isinstance(value, list) and options.dtype is None and untyped.is_blank(x):
            blank.add(name)
        return x

    found = selection.each_column(op, columns.positions, read)
    return found | untyped.settled(op, found, blank)


def fields_of(column: object, wanted: str) -> paths.Columns | None:
    """Of an object of columns, or of a column of objects."""
    if isinstance(column, dict):
        return paths.Columns.of(column)
    return paths.fields_of_objects(column, wanted) if isinstance(column, list) else None
