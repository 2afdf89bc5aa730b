"""The inputs of each feature set, in the OpenAPI description of `transform`."""

import copy
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from tensorops.data import dtypes
from tensorops.features.conversion import arrow_types
from tensorops.features.conversion.to_times import EPOCH_UNITS
from tensorops.features.feature_set import FeatureSet
from tensorops.wire import codecs
from tensorops_server.server.rest.openapi import Schema, record

_MIDNIGHT = datetime(2025, 3, 9, tzinfo=UTC)
_TEXTS = {
    dtypes.DATE: "2025-03-09",
    dtypes.TIMESTAMP: "2025-03-09T12:30:00",
    dtypes.DURATION: "PT1S",
    dtypes.UUID: "123e4567-e89b-12d3-a456-426614174000",
    dtypes.DECIMAL: "0",
}


def with_sets(document: Schema, sets: Mapping[str, FeatureSet]) -> Schema:
    if not sets:
        return document
    document = copy.deepcopy(document)
    body = document["paths"]["/v1/transform"]["post"]["requestBody"]["content"][codecs.JSON]
    schemas, body["examples"] = [body["schema"]], {}
    for name, fitted in sets.items():
        inputs = {
            key: _described(each.arrow_type, each.format)
            for key, each in fitted.feature_inputs.items()
        }
        row = record({key: schema for key, (schema, _) in inputs.items()})
        properties = {
            "feature_set": {"const": name},
            "rows": {"type": "array", "items": row},
            "context": row,
            "outputs": {"type": "array", "items": {"enum": [*fitted.output_names]}},
        }
        schemas.append(record(properties, "rows") | {"title": name})
        example = {
            "feature_set": name,
            "rows": [{key: value for key, (_, value) in inputs.items()}],
        }
        body["examples"][name] = {"value": example}
    body["examples"]["features"] = {"value": body.pop("example")}
    body["schema"] = {"anyOf": schemas}
    return document


def _described(kind: pa.DataType, format: str | None) -> tuple[Schema, Any]:
    """A type's schema, and a value of it."""
    name = arrow_types.type_name(kind)
    if arrow_types.depth(kind):
        items, element = _described(kind.value_type, format)
        value = [element] * getattr(kind, "list_size", 1)
        return {"type": ["array", "null"], "items": items, "description": name}, value
    if format:
        schema = {"type": ["string", "number", "null"], "description": f"{name}, as {format}"}
        return schema, 86_400_000 if format in EPOCH_UNITS else _MIDNIGHT.strftime(format)
    if name in dtypes.REAL:
        json_type = (
            "boolean" if name == "bool" else "integer" if name in dtypes.INTEGERS else "number"
        )
        return {"type": [json_type, "null"], "description": name}, True if name == "bool" else 1
    text = _TEXTS.get(dtypes.kind(name), "text") + "Z" * bool(getattr(kind, "tz", None))
    return {"type": ["string", "null"], "description": name}, text
