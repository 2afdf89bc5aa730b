"""A JSON body whose input is a table: as columns or, for a feature set, as rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson

from tensorops.core.codecs import json, json_tables, parameters
from tensorops.core.codecs.reading import Allowance, ReadOptions
from tensorops.core.errors import InvalidArgumentError
from tensorops.core.feature_sets import calls
from tensorops.core.feature_sets.calls import Version, Versions
from tensorops.core.feature_sets.typed_inputs import Column
from tensorops.core.ops import Op, Transform
from tensorops.core.tables import selection
from tensorops.core.tensor import Inputs


def decode(
    text: bytes,
    options: ReadOptions,
    kind: type[Op],
    in_query: Mapping[str, object],
    versions: Versions,
    allowance: Allowance,
) -> tuple[Op, Inputs]:
    names_a_set = "feature_set" in in_query or b'"feature_set"' in text
    document = (names_a_set and _parsed_rows(text)) or json.parse(text)
    if not isinstance(document, dict) or len(document.keys() & {"input", "rows"}) != 1:
        raise InvalidArgumentError(
            'the JSON must be an object with the table under "input", '
            'or for a feature set a list of objects under "rows"'
        )
    has_rows = "rows" in document
    table = document.pop("rows" if has_rows else "input")
    op = parameters.merged(kind, in_query, document)
    if not isinstance(op, Transform) or op.feature_set is None:
        if has_rows:
            raise InvalidArgumentError("rows need a feature_set, which gives them their types")
        return op, json_tables.to_table(op, table, options)
    version: Version = calls.find(versions, op.feature_set)
    if has_rows:
        return version, version.typed.of_rows(table, op.context, allowance)
    columns = json_tables.columns_of(table)

    def read(name: str) -> Column:
        value = columns.find(name, json_tables.fields_of)
        return value if isinstance(value, list) else json.to_tensor(value, options, is_column=True)

    if not (found := selection.each_column(version.typed.wanted(op.context), table, read)):
        raise InvalidArgumentError("context has every input, so the table would have none")
    return version, version.typed.of_columns(found, op.context, allowance)


def _parsed_rows(text: bytes) -> Any:
    """A body of rows, three times as fast as `json.parse`; or None where only that will do.

    orjson takes the last of a repeated key and drops the sign of -0, so neither may occur.
    """
    try:
        document = orjson.loads(text)
        keys = len(document) + sum(map(len, document["rows"])) + len(document.get("context") or ())
    except (ValueError, TypeError, LookupError, AttributeError):
        return None
    data = np.frombuffer(text, np.uint8)  # A key's colon follows its quote, or white space.
    most_keys = np.count_nonzero((data[1:] == ord(":")) & (data[:-1] <= ord('"')))
    return None if most_keys != keys or json.MINUS_ZERO.search(text) else document
