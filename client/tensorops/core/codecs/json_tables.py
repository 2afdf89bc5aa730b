"""A JSON body whose input is a table."""

from collections.abc import Mapping

from tensorops.core.codecs import json, parameters
from tensorops.core.codecs.reading import ReadOptions
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError
from tensorops.core.ops import Op
from tensorops.core.tables import paths, selection, untyped
from tensorops.core.tensor import Inputs, Tensor


def decode(
    text: bytes, options: ReadOptions, kind: type[Op], in_query: Mapping[str, object]
) -> tuple[Op, Inputs]:
    document = json.parse(text)
    if not isinstance(document, dict) or "input" not in document:
        raise InvalidArgumentError('the JSON must be an object with the table under "input"')
    table = document.pop("input")
    op = parameters.merged(kind, in_query, document)
    return op, to_table(op, table, options)


def to_table(op: Op, table: object, options: ReadOptions) -> Inputs:
    if not isinstance(table, dict):
        raise InvalidTypeError('input is no table: give an object such as {"user_id": [7, 8]}')

    columns, blank = paths.Columns.of(table), set()

    def read(name: str) -> Tensor:
        value = columns.find(name, _fields_of)
        x = json.to_tensor(value, options, is_column=True)
        if isinstance(value, list) and options.dtype is None and untyped.is_blank(x):
            blank.add(name)
        return x

    found = selection.each_column(op, table, read)
    return found | untyped.settled(op, found, blank)


def _fields_of(column: object, wanted: str) -> paths.Columns | None:
    """Of an object of columns, or of a column of objects."""
    if isinstance(column, dict):
        return paths.Columns.of(column)
    return paths.fields_of_objects(column, wanted) if isinstance(column, list) else None
