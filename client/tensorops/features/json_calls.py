"""A JSON body whose input is a table: as columns or, for a feature set, as rows."""

from collections.abc import Collection, Mapping
from functools import cache

from tensorops.data.tensor import Inputs
from tensorops.errors import InvalidArgumentError
from tensorops.features import calls
from tensorops.features.calls import Version, Versions
from tensorops.features.conversion.cells import Numeral
from tensorops.features.conversion.converter import Converted
from tensorops.features.typed_inputs import Column, Context, TypedInputs
from tensorops.ops import Op, Transform
from tensorops.wire.codecs import json, json_tables, parameters
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops.wire.tables import selection

_shared_numeral = cache(Numeral)


def decode(
    text: bytes,
    options: ReadOptions,
    kind: type[Op],
    in_query: Mapping[str, object],
    versions: Versions,
    allowance: Allowance,
) -> tuple[Op, Inputs]:
    """Read a body cell by cell, or name what is wrong with it."""
    names_a_set = "feature_set" in in_query or b'"feature_set"' in text
    document = json.parse(text, _numeral if names_a_set else None)
    if not isinstance(document, dict) or len(document.keys() & {"input", "rows"}) != 1:
        raise InvalidArgumentError(
            'the JSON must be an object with the table under "input", '
            'or for a feature set a list of objects under "rows"'
        )
    if names_a_set and ("features" in in_query or _has_more_than_cells(document)):
        document = json.parse(text)
    has_rows = "rows" in document
    table = document.pop("rows" if has_rows else "input")
    op = parameters.merged(kind, in_query, document)
    if not isinstance(op, Transform) or op.feature_set is None:
        if has_rows:
            raise InvalidArgumentError("rows need a feature_set, which gives them their types")
        return op, json_tables.to_table(op, table, options)
    version: Version = calls.find(versions, op.feature_set).selected(op.outputs)
    if has_rows:
        rows = version.typed.convert_rows(table, op.context, version.typed.types, allowance)
        return version, version.typed.batch(rows, allowance)
    columns = json_tables.columns_of(table)

    def read(name: str) -> Column:
        value = columns.find(name, json_tables.fields_of)
        return value if isinstance(value, list) else json.to_tensor(value, options, is_column=True)

    if not (found := selection.each_column(version.typed.needed(op.context), table, read)):
        raise InvalidArgumentError("context has every input, so the table would have none")
    return version, version.typed.of_columns(found, op.context, allowance)


def convert_rows(
    text: bytes, typed: TypedInputs, context: Context, names: Collection[str], allowance: Allowance
) -> dict[str, Converted]:
    """For a body that is known to have rows: check its keys, and convert only these inputs."""
    document = json.parse(text, _numeral)
    return typed.convert_rows(document["rows"], document.get("context", context), names, allowance)


def _numeral(word: str) -> Numeral:
    """The few shortest are shared, or they would take more than `json.EXPANSION` a byte."""
    return _shared_numeral(word) if len(word) <= 4 else Numeral(word)


def _has_more_than_cells(document: Mapping[str, object]) -> bool:
    """Parameters, and columns in the form of a tensor, need their numbers as floats."""
    table = document.get("input")
    has_tensors = isinstance(table, dict) and dict in map(type, table.values())
    return has_tensors or not document.keys() <= {
        "input",
        "rows",
        "context",
        "feature_set",
        "outputs",
    }
