"""The OpenAPI description of the /v2 routes."""

from tensorops.ops import OPS
from tensorops.wire import codecs
from tensorops_server.server.kserve import models
from tensorops_server.server.rest import problems
from tensorops_server.server.rest.openapi import Schema, record, reference

_TEXT, _INTEGER, _FLAG = ({"type": kind} for kind in ("string", "integer", "boolean"))
_SCALARS = {"type": "object", "additionalProperties": {"type": ["boolean", "number", "string"]}}
_EXAMPLE = {
    "inputs": [{"name": "input", "datatype": "INT64", "shape": [4], "data": [9, 4, 9, 6]}],
    "parameters": {"return_counts": True},
}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _schemas() -> Schema:
    datatype = {"type": "string", "enum": list(models.DATATYPES.values())}
    about = {"name": _TEXT, "datatype": datatype, "shape": _list(_INTEGER)}
    tensors = _list(record(about | {"parameters": _SCALARS, "data": reference("Elements")}, *about))
    described = _list(record(about, *about))
    configured = _list(record({"name": _TEXT, "data_type": _TEXT, "dims": _list(_INTEGER)}))
    asked = _list(record({"name": _TEXT, "parameters": _SCALARS}, "name"))
    durations = {
        "type": "object",
        "additionalProperties": record({"count": _INTEGER, "ns": _INTEGER}),
    }
    counts = {
        "inference_count": _INTEGER,
        "execution_count": _INTEGER,
        "inference_stats": durations,
    }
    return {
        "InferenceError": record({"error": _TEXT}, "error"),
        "InferenceRequest": record(
            {"id": _TEXT, "parameters": _SCALARS, "inputs": tensors, "outputs": asked}, "inputs"
        ),
        "InferenceResponse": record(
            {"model_name": _TEXT, "model_version": _TEXT, "id": _TEXT, "outputs": tensors},
            "outputs",
        ),
        "ServerMetadata": record({"name": _TEXT, "version": _TEXT, "extensions": _list(_TEXT)}),
        "Live": record({"live": _FLAG}, "live"),
        "Ready": record({"name": _TEXT, "ready": _FLAG}, "ready"),
        "ModelMetadata": record(
            {"name": _TEXT, "versions": _list(_TEXT), "inputs": described, "outputs": described}
        ),
        "ModelConfig": record({"name": _TEXT, "input": configured, "output": configured}),
        "Statistics": record({"model_stats": _list(record({"name": _TEXT, **counts}))}),
    }


def _content(name: str) -> Schema:
    return {codecs.JSON: {"schema": reference(name)}}


def _operation(path: str, summary: str, reply: str, *failures: int) -> Schema:
    model = {"type": "string", "enum": list(OPS), "default": "unique"}
    by_model = "{model}" in path
    statuses = sorted({*failures, *([404] if by_model else [])})
    errors = {
        str(code): {"description": "An error.", "content": _content("InferenceError")}
        for code in statuses
    }
    return {
        "tags": ["Open Inference Protocol"],
        "summary": summary,
        "description": "Also under /v2/models/{model}/versions/1." * by_model,
        "parameters": [{"name": "model", "in": "path", "required": True, "schema": model}]
        * by_model,
        "responses": {"200": {"description": "Success.", "content": _content(reply)}, **errors},
    }


def add_routes(document: Schema) -> None:
    document["components"]["schemas"].update(_schemas())
    model = "/v2/models/{model}"
    for path, *about in (
        ("/v2", "The server's name and extensions.", "ServerMetadata", 401),
        ("/v2/health/live", "Whether the process works.", "Live", 503),
        ("/v2/health/ready", "Whether to send calls here.", "Ready", 503),
        ("/v2/models/stats", "Call counts and times of all ops.", "Statistics", 401),
        (model, "An op's typical inputs and outputs.", "ModelMetadata", 401),
        (f"{model}/ready", "Whether an op takes calls.", "Ready", 503),
        (f"{model}/config", "The same, as Triton configures a model.", "ModelConfig", 401),
        (f"{model}/stats", "Call counts and times of an op.", "Statistics", 401),
    ):
        document["paths"][path] = {"get": _operation(path, *about)}  # type: ignore[arg-type]

    path = f"{model}/infer"
    infer = _operation(path, "Run an op.", "InferenceResponse", *problems.STATUS.values())
    binary = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    request = {codecs.JSON: {"schema": reference("InferenceRequest"), "example": _EXAMPLE}}
    infer["requestBody"] = {"required": True, "content": request | binary}
    infer["responses"]["200"]["content"] |= binary
    length = {"name": "Inference-Header-Content-Length", "in": "header", "schema": _INTEGER}
    infer["parameters"].append(length | {"description": "Where binary tensors start in the body."})
    more = {"name": "Tensorops-Parameters", "in": "header", "schema": _TEXT}
    infer["parameters"].append(more | {"description": "Further parameters, as a JSON object."})
    document["paths"][path] = {"post": infer}
