"""The HTTP application: ops go straight to admission, and FastAPI serves everything else."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from tensorops import __version__
from tensorops.errors import InvalidArgumentError, TensorOpsError, UnavailableError, quoted
from tensorops.ops import OPS
from tensorops_server.server.admission.metrics import WithoutRemovedVersions
from tensorops_server.server.admission.report import request_id
from tensorops_server.server.admission.runtime import Runtime
from tensorops_server.server.rest import openapi, openapi_sets, ops, problems, tags
from tensorops_server.server.rest.exchange import Exchange, Handler, encoded, read_headers
from tensorops_server.server.rest.problems import Rendered

Renderer = Callable[..., Rendered]

_ASSETS = "static-offline-docs"


class Health(BaseModel):
    status: str


class Vocabulary(BaseModel):
    size: int
    digest: str
    dtype: str


class FeatureSet(BaseModel):
    digest: str
    inputs: dict[str, str]
    input_options: dict[str, dict[str, object]]
    label_inputs: dict[str, str]
    choices: dict[str, dict[str, list[str]]]
    null_values: list[str]
    outputs: list[str]


class Info(BaseModel):
    version: str
    device: str
    backend: str
    ops: list[str]
    limits: dict[str, int]
    vocabularies: dict[str, Vocabulary]
    feature_sets: dict[str, FeatureSet]


class App:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.api: FastAPI = FastAPIOffline(
            title="tensorops",
            version=__version__,
            description=openapi.DESCRIPTION,
            # Every link is relative, so that all works behind a proxy that adds a prefix.
            servers=[{"url": "."}],
            static_url=f"/{_ASSETS}",
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            exception_handlers={HTTPException: self._unrouted, TensorOpsError: self._failed},
        )
        self.calls: dict[str, tuple[str, Handler]] = {
            f"/v1/{name}": (name, partial(ops.handle, kind)) for name, kind in OPS.items()
        }
        """By path, the op and the handler of each POST that computes."""
        self.find_call: Callable[[str], tuple[str, Handler] | None] = lambda path: None
        """For the paths that depend on what is loaded."""
        self.open_paths = {"/health/live", "/health/ready"}
        self.renderers: dict[str, Renderer] = {}
        """By the first three characters of a path, how its errors look if not like problems."""
        self.document_parts = [openapi.add_ops]
        _add_routes(self.api, runtime)
        self._generated = self.api.openapi
        self.api.openapi = self._document  # type: ignore[method-assign]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if scope["method"] == "POST" and (found := self.calls.get(path) or self.find_call(path)):
            op, handler = found
            exchange = Exchange(self.runtime, op, scope, receive, send)
            return await exchange.answer(handler, self._renderer(path))
        if scope["method"] == "HEAD":  # uvicorn keeps its own scope, and leaves out the body.
            scope = {**scope, "method": "GET"}
        headers = read_headers(scope)

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                call_headers = [("x-request-id", request_id(headers)), *tags.echoed(headers)]
                message["headers"] = [*message["headers"], *encoded(call_headers)]
            await send(message)

        respond: Any = self.api
        try:
            if path not in self.open_paths:
                self.runtime.tokens.check(headers.get("authorization"))
        except TensorOpsError as error:
            respond = self._response(path, error)
        await respond(scope, receive, send_with_id)
        return None

    def _renderer(self, path: str) -> Renderer:
        return self.renderers.get(path[:3], problems.render)

    def _response(
        self,
        path: str,
        error: TensorOpsError,
        status: int | None = None,
        more_headers: Mapping[str, str] | None = None,
    ) -> Response:
        status, headers, body = self._renderer(path)(error, status)
        return Response(body, status, {**dict(headers), **(more_headers or {})})

    async def _failed(self, request: Request, error: TensorOpsError) -> Response:
        return self._response(request.scope["path"], error)

    async def _unrouted(self, request: Request, failure: HTTPException) -> Response:
        path = request.scope["path"]
        if path in self.calls:
            error = InvalidArgumentError(f"{path} takes POST")
            return self._response(path, error, 405, {"allow": "POST"})
        name = path.removesuffix("/").rpartition("/")[2]
        if name and path.endswith("/"):
            query = request.scope["query_string"].decode("latin-1")
            return RedirectResponse(f"../{quote(name)}{'?' * bool(query)}{query}")
        error = InvalidArgumentError(f"{quoted(path)}: {failure.detail}; /docs lists the routes")
        allowed = {"allow": "GET, HEAD"} if failure.status_code == 405 else None
        return self._response(path, error, failure.status_code, allowed)

    def _document(self) -> dict[str, Any]:
        if not self.api.openapi_schema:
            document = self._generated()
            for add in self.document_parts:
                add(document)
            openapi.add_security(document, self.open_paths)
        sets = {name: each.fitted for name, each in self.runtime.catalog.snapshot.versions.items()}
        return openapi_sets.with_sets(self.api.openapi_schema or {}, sets)


def _add_routes(api: FastAPI, runtime: Runtime) -> None:
    unavailable: dict[int | str, dict[str, Any]] = {503: openapi.problem_response(503)}

    @api.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")

    @api.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title=api.title,
            swagger_js_url=f"{_ASSETS}/swagger-ui-bundle.js",
            swagger_css_url=f"{_ASSETS}/swagger-ui.css",
            swagger_favicon_url=f"{_ASSETS}/favicon.png",
            # Swagger UI would otherwise show a badge from the internet.
            swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
        )

    @api.get("/health/live", tags=["server"], responses=unavailable)
    async def live() -> Health:
        """Whether the process works. It fails only if the device is broken: restart it then."""
        if not runtime.live:
            raise UnavailableError("the device is broken")
        return Health(status="live")

    @api.get("/health/ready", tags=["server"], responses=unavailable)
    async def ready() -> Health:
        """Whether to send calls here. It fails from the moment that the server starts to drain."""
        if not runtime.ready:
            raise UnavailableError(
                "the server is draining" if runtime.live else "the device is broken"
            )
        return Health(status="ready")

    @api.get("/v1/info", tags=["server"], response_model=Info)
    async def info() -> JSONResponse:
        """The version, the device, the ops, the limits, the vocabularies and the feature sets."""
        return JSONResponse(runtime.info())

    text = {"content": {"text/plain": {"schema": {"type": "string"}}}}

    @api.get("/metrics", tags=["server"], response_class=Response, responses={200: text})
    async def metrics() -> Response:
        """Prometheus metrics, summed over all workers."""
        runtime.publish_metrics()
        shown = WithoutRemovedVersions(runtime.metrics.registry, runtime.catalog.snapshot.ops)
        page = await run_in_threadpool(generate_latest, shown)
        return Response(page, media_type=CONTENT_TYPE_LATEST)
