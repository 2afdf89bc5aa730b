"""A JSON body whose input is a table."""

from collections.abc import Mapping

from tensorops.core.codecs import json, parameters
from tensorops.core.codecs.reading import ReadOptions
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError
from tensorops.core.ops import Op
from tensorops.core.tables import selection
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

    def read(name: str) -> Tensor:
        return json.to_tensor(_find(table, name), options)

    return selection.each_column(op, table, read)


def _find(table: dict[str, object], name: str) -> object:
    """The column of that name or, failing that, for `a.b` the member `b` of the object `a`."""
    if name in table:
        return table[name]
    for struct, field in selection.splits(name, table):
        if isinstance(inner := table[struct], dict):
            return _find(inner, field)
    raise selection.absent(table)
