"""Errors as HTTP: a status, headers, and RFC 9457 problem details."""

from http import HTTPStatus

import orjson

from tensorops.errors import TensorOpsError
from tensorops_server.server.admission.refusals import (
    RETRY_AFTER_SECONDS,
    NotAcceptableError,
    NotFoundError,
)

MEDIA_TYPE = "application/problem+json"
STATUS = {
    "invalid_argument": 400,
    "invalid_type": 400,
    "unsupported_format": 415,
    "too_large": 413,
    "unauthenticated": 401,
    "unavailable": 503,
    "deadline_exceeded": 504,
    "internal": 500,
}
_HEADERS = {
    "unauthenticated": [("www-authenticate", "Bearer")],
    "unavailable": [("retry-after", str(RETRY_AFTER_SECONDS))],
}

Headers = list[tuple[str, str]]
Rendered = tuple[int, Headers, bytes]


def render(error: TensorOpsError, status: int | None = None) -> Rendered:
    status = status or {NotAcceptableError: 406, NotFoundError: 404}.get(
        type(error), STATUS[error.code]
    )
    problem = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": error.code,
        "detail": str(error).encode(errors="backslashreplace").decode(),
    }
    headers = [("content-type", MEDIA_TYPE), *_HEADERS.get(error.code, ())]
    return status, headers, orjson.dumps(problem)
