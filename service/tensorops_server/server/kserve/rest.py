"""The protocol over HTTP, under /v2, with Triton's binary tensor extension."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from inspect import isawaitable
from typing import Any

import orjson
from fastapi import Request
from fastapi.responses import JSONResponse

from tensorops.data import dtypes
from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Inputs, Outputs, Tensor
from tensorops.errors import InvalidArgumentError, TensorOpsError, UnavailableError, quoted
from tensorops.ops import OPS, Op
from tensorops.wire import codecs
from tensorops.wire.codecs import json_writing
from tensorops.wire.codecs.body import Body, Chunk
from tensorops.wire.codecs.reading import Allowance
from tensorops_server.engine.programs.catalog import Snapshot
from tensorops_server.server.admission.call import Call
from tensorops_server.server.kserve import descriptions, document, models, openapi, raw
from tensorops_server.server.kserve.models import Model
from tensorops_server.server.kserve.statistics import statistics
from tensorops_server.server.rest import problems
from tensorops_server.server.rest.app import App
from tensorops_server.server.rest.exchange import Exchange, Handler

_INFER = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
_JSON_LENGTH = "inference-header-content-length"
_BYTES_PER_ELEMENT = 25


def add_routes(app: App) -> None:
    runtime = app.runtime
    app.renderers["/v2"] = _render
    app.document_parts.append(openapi.add_routes)
    app.open_paths |= {"/v2/health/live", "/v2/health/ready"}
    for name in OPS:
        for model in (f"/v2/models/{name}", f"/v2/models/{name}/versions/{models.VERSION}"):
            app.calls[f"{model}/infer"] = (name, partial(_infer, name, ""))
            app.open_paths.add(f"{model}/ready")

    def find(name: str, version: str) -> Model:
        return models.find(runtime.catalog.snapshot, name, version)

    def find_call(path: str) -> tuple[str, Handler] | None:
        """Of a feature set."""
        name, version = found.groups("") if (found := _INFER.fullmatch(path)) else ("", "")
        if not models.exists(runtime.catalog.snapshot, name, version):
            return None
        return find(name, version).label, partial(_infer, name, version)

    app.find_call = find_call

    def healthy(state: bool, key: str) -> dict[str, Any]:
        if not state:
            raise UnavailableError(f"the server is not {key}")
        return {key: True}

    def route(path: str, answer: Callable[[str, str], Any]) -> None:
        async def endpoint(request: Request) -> JSONResponse:
            given = request.path_params
            fields = answer(given.get("model", ""), given.get("version", ""))
            return JSONResponse(await fields if isawaitable(fields) else fields)

        app.api.add_route(path, endpoint, ["GET"], include_in_schema=False)

    route("/v2", lambda *_: models.SERVER)
    route("/v2/health/live", lambda *_: healthy(runtime.live, "live"))
    route("/v2/health/ready", lambda *_: healthy(runtime.ready, "ready"))
    route("/v2/models/stats", partial(statistics, runtime))
    for model in ("/v2/models/{model}", "/v2/models/{model}/versions/{version}"):
        route(model, lambda *key: descriptions.metadata(find(*key)))
        route(f"{model}/config", lambda *key: descriptions.config(find(*key)))
        route(f"{model}/stats", partial(statistics, runtime))
        route(
            f"{model}/ready",
            lambda *key: {"name": find(*key).name, **healthy(runtime.ready, "ready")},
        )


def _render(error: TensorOpsError, status: int | None = None) -> problems.Rendered:
    status, (_, *headers), problem = problems.render(error, status)
    body = orjson.dumps({"error": orjson.loads(problem)["detail"]})
    return status, [("content-type", codecs.JSON), *headers], body


async def _infer(name: str, version: str, exchange: Exchange) -> tuple[problems.Headers, Body]:
    call, declared = exchange.call, exchange.headers.get(_JSON_LENGTH)
    model = models.find(call.snapshot, name, version, to_run=True)
    await exchange.receive(lambda start: declared is None)
    headers = [("content-type", codecs.JSON)]
    request: document.Document

    def decode(body: Bytes, allowance: Allowance) -> tuple[Op, Inputs]:
        nonlocal request
        split = _json_length(declared, body)
        whole = call.json_body(body[:split]).parse(document.read)
        request = replace(whole, inputs={})  # It outlives the inputs.
        parameters = models.with_header(request.parameters, exchange.headers)
        call.limit_time(models.timeout_of(parameters))
        op = models.to_op(model, parameters, list(request.binary_outputs))
        return _inputs(op, whole, body[split:], call.snapshot, allowance)

    def encode(op: Op, outputs: Outputs) -> Body:
        chosen = models.select(outputs, list(request.binary_outputs))
        binary = {
            name: raw.encode(tensor) for name, tensor in chosen.items() if request.is_binary(name)
        }
        for name, tensor in chosen.items():
            if name not in binary and tensor.dtype == dtypes.STRING and not tensor.data.is_utf8():
                raise InvalidArgumentError(
                    f"{quoted(name)} is not UTF-8, as JSON needs: set binary_data_output to true"
                )
        text = Body(_reply(model, request.id, chosen, binary), None, computed=True)
        if not binary:
            return text
        _check_fits(call, [tensor for name, tensor in chosen.items() if name not in binary])
        head = text.read()
        headers[:] = [("content-type", "application/octet-stream"), (_JSON_LENGTH, str(len(head)))]
        return Body.join([Body.of_bytes(head), *binary.values()])

    return headers, await call.run(decode, encode)


def _json_length(declared: str | None, body: Bytes) -> int:
    if declared is None:
        return body.size
    if not (declared.isdecimal() and len(declared) < 20 and int(declared) <= body.size):
        raise InvalidArgumentError(
            f"Inference-Header-Content-Length: {quoted(declared)} is not within the body"
        )
    return int(declared)


def _inputs(
    op: Op, request: document.Document, rest: Bytes, snapshot: Snapshot, allowance: Allowance
) -> tuple[Op, Inputs]:
    sizes = [each.nbytes for each in request.inputs.values() if isinstance(each, document.Binary)]
    if sum(sizes) != rest.size or min(sizes, default=0) < 0:
        raise InvalidArgumentError(
            f"binary_data_size is {quoted(sizes)}, but {rest.size} bytes follow the JSON"
        )
    parts = {}
    for name, given in request.inputs.items():
        size = given.nbytes if isinstance(given, document.Binary) else 0
        parts[name], rest = (given, rest[:size]), rest[size:]

    def read(part: tuple[Tensor | document.Binary, Bytes]) -> Tensor:
        given, data = part
        if isinstance(given, Tensor):
            return given
        return raw.decode(data, given.dtype, given.shape, allowance)

    return models.read_inputs(op, parts, read, snapshot, allowance)


def _check_fits(call: Call, as_json: list[Tensor]) -> None:
    """Before binary data the JSON cannot be streamed, since a header gives its length."""
    most = sum(_BYTES_PER_ELEMENT * t.spec.size + 6 * t.spec.text_bytes for t in as_json)
    try:
        call.check_size(most, is_json=True)
    except TensorOpsError as error:
        raise type(error)("the JSON outputs are too large to go beside binary ones") from None


def _reply(
    model: Model, id: str | None, outputs: Outputs, binary: dict[str, Body]
) -> Iterator[Chunk]:
    head = {"model_name": model.name, "model_version": model.version, **({"id": id} if id else {})}
    yield orjson.dumps(head)[:-1] + b',"outputs":['
    for position, (name, tensor) in enumerate(outputs.items()):
        about = {"name": name, "datatype": models.DATATYPES[tensor.dtype], "shape": tensor.shape}
        yield b"," * bool(position) + orjson.dumps(about)[:-1]
        if name in binary:
            yield b',"parameters":{"binary_data_size":%d}}' % (binary[name].nbytes or 0)
            continue
        yield b',"data":'
        yield from json_writing.flat(tensor)
        yield b"}"
    yield b"]}"
