"""The OpenAPI description of the op routes, derived from the op models."""

import inspect
from collections.abc import Collection
from http import HTTPStatus
from typing import Any

from tensorops.data import dtypes
from tensorops.data.tensor import MAX_RANK
from tensorops.ops import OPS, STEPS, Op, Transform
from tensorops.ops.parameters import SPELLINGS
from tensorops.wire import codecs
from tensorops_server.server.rest import problems

Schema = dict[str, Any]

DESCRIPTION = (
    "Turns raw rows into a model's input: feature sets, and single ops such as unique, unstack, "
    "unfold and hash. Each op takes a tensor or a table, as JSON, "
    "NumPy or Arrow bytes, and returns named tensors. Parameters go in the query, or beside "
    "`input` in a JSON body, but not in both. `Accept` picks the reply's format."
)

_FORMAT_OPTIONS: dict[str, Schema] = {
    "dtype": {
        "pattern": dtypes.PATTERN,
        "description": "What the input's bits are, such as bfloat16 or bytes. Never converts.",
    },
    "column": {"description": "The Arrow column to read, if there are several."},
    "lists": {"enum": ["ragged", "dense"], "description": "How to read an Arrow List column."},
    "int64": {"enum": ["number", "string"], "description": "How a JSON reply has 64-bit integers."},
}
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_BINARY_CONTENT = {kind: _BINARY for kind in codecs.MEDIA_TYPES if kind != codecs.JSON}
_REPLY_HEADERS = {
    "Tensorops-Outputs": "The names of the arrays in the reply, in order and percent-encoded. "
    "Left out, with the next, where the two would pass 2 KiB.",
    "Tensorops-Dtypes": "Their dtypes, in the same order.",
    "Tensorops-Feature-Set": "The version that gave the reply, if any: name/version@digest.",
    "Server-Timing": "Milliseconds spent in the queue, decoding, computing and encoding.",
    "X-Request-Id": "The caller's own id, or a new one. The server's log has it too.",
}


def reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def record(properties: Schema, *required: str) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def _closed(properties: Schema, *required: str) -> Schema:
    return record(properties, *required) | {"additionalProperties": False}


def problem_response(status: int) -> Schema:
    codes = [
        code
        for code, its_status in problems.STATUS.items()
        if its_status == (415 if status == 406 else status)
    ]
    example = {
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": codes[0],
        "detail": "...",
    }
    content = {"schema": reference("Problem"), "example": {"type": "about:blank", **example}}
    return {"description": " or ".join(codes), "content": {problems.MEDIA_TYPE: content}}


def _schemas() -> Schema:
    lengths = {"type": "array", "items": {"type": "integer", "minimum": 0}}
    element = {"type": ["number", "boolean", "string", "null"]}
    tensor = {
        "dtype": {"type": "string", "pattern": dtypes.PATTERN, "examples": ["int64", "date"]},
        "shape": lengths | {"maxItems": MAX_RANK},
        "data": {
            "description": 'Flat or nested. Non-finite floats are "NaN", "Infinity", "-Infinity". '
            "Bytes are base64, and times ISO 8601.",
            "anyOf": [reference("Elements"), element],
        },
        "lod": {
            "description": "Levels of sequence lengths over axis 0, outermost first.",
            "type": "array",
            "items": lengths,
        },
    }
    text = {"type": "string"}
    problem = {
        "type": text,
        "title": text,
        "status": {"type": "integer"},
        "code": {"type": "string", "enum": list(problems.STATUS)},
        "detail": text,
    }
    steps = [
        _closed({"op": {"const": name}, **parameters(kind)}, "op", *_required(kind))
        for name, kind in STEPS.items()
    ]
    return {
        "Elements": {
            "type": "array",
            "items": {"anyOf": [element, {"type": "array", "items": {}}]},
        },
        "InputTensor": {"anyOf": [reference("Elements"), _closed(tensor, "data")]},
        "InputTable": {"type": "object", "description": "Tensors by column name."},
        "Tensor": _closed(tensor, "dtype", "shape", "data"),
        "Problem": record(problem, *problem),
        "Step": {"oneOf": steps},
    }


def _required(kind: type[Op]) -> list[str]:
    return [name for name, field in kind.model_fields.items() if field.is_required()]


def _linked(schema: Any) -> Any:
    """A model says "x-ref" for a schema of this document, which pydantic cannot refer to."""
    if isinstance(schema, list):
        return list(map(_linked, schema))
    if not isinstance(schema, dict):
        return schema
    if "x-ref" in schema:
        return reference(schema["x-ref"])
    return {key: _linked(value) for key, value in schema.items()}


def parameters(kind: type[Op]) -> Schema:
    """By name, the schema of each parameter."""
    schemas: Schema = _linked(kind.model_json_schema()["properties"])
    for name, schema in schemas.items():
        del schema["title"]
        # Swagger UI would copy a default into the query, where it clashes with the body's value.
        default = str(schema.pop("default", None))
        notes = [] if default == "None" else [f"Default: `{default.lower()}`."]
        notes += ["Required."] * (name in _required(kind))
        notes += [f"Also spelled `{other}`." for other, usual in SPELLINGS.items() if usual == name]
        schema["description"] = " ".join([schema["description"], *notes])
    return schemas


def _in_query(name: str, schema: Schema) -> Schema:
    schema = dict(schema)
    parameter = {"name": name, "in": "query", "description": schema.pop("description")}
    if schema.get("anyOf", [schema])[0].get("type") in ("array", "object"):
        return parameter | {"schema": {"type": "string", "contentMediaType": codecs.JSON}}
    # A query leaves a parameter out for null, and spells a non-finite number as a word.
    return parameter | {"schema": schema["anyOf"][0] if "anyOf" in schema else schema}


def _operation(name: str, kind: type[Op]) -> Schema:
    op_parameters = parameters(kind)
    options = {key: {"type": "string", **schema} for key, schema in _FORMAT_OPTIONS.items()}
    if kind.takes_table:
        del options["column"]
    given = reference("InputTable" if kind.takes_table else "InputTensor")
    request = {"schema": _closed({"input": given, **op_parameters}, "input")}
    last_steps = [STEPS[name]] if name in STEPS else STEPS.values()
    outputs = {output: reference("Tensor") for step in last_steps for output in step.outputs}
    reply = _closed(outputs, *[*outputs][: name in STEPS])
    if kind is Transform:  # The parameters name them.
        reply = {"type": "object", "additionalProperties": reference("Tensor")}
    timeout = {
        "name": "Tensorops-Timeout",
        "in": "header",
        "description": "Seconds after which the server drops the call.",
        "schema": {"type": "number", "minimum": 0},
    }
    success = {
        "description": "The outputs, by name.",
        "headers": {
            header: {"description": meaning, "schema": {"type": "string"}}
            for header, meaning in _REPLY_HEADERS.items()
        },
        "content": {codecs.JSON: {"schema": reply}, **_BINARY_CONTENT, codecs.SAFETENSORS: _BINARY},
    }
    failures = {
        str(code): problem_response(code) for code in sorted({406, *problems.STATUS.values()})
    }
    return {
        "tags": ["ops"],
        "operationId": name,
        "summary": (inspect.getdoc(kind) or "").replace("`", ""),
        "parameters": [*(_in_query(*each) for each in (op_parameters | options).items()), timeout],
        "requestBody": {
            "required": True,
            "content": {codecs.JSON: request | {"example": kind.example}, **_BINARY_CONTENT},
        },
        "responses": {"200": success, **failures},
    }


def add_ops(document: Schema) -> None:
    document["components"]["schemas"].update(_schemas())
    routes = {f"/v1/{name}": {"post": _operation(name, kind)} for name, kind in OPS.items()}
    document["paths"] = routes | document["paths"]


def add_security(document: Schema, open_paths: Collection[str]) -> None:
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, methods in document["paths"].items():
        for operation in methods.values() if path.format(model="hash") not in open_paths else ():
            operation["security"] = [{}, {"token": []}]  # Only a server that has tokens needs one.
            operation["responses"].setdefault("401", problem_response(401))
