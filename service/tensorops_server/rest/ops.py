"""`POST /v1/<op>`."""

from __future__ import annotations

from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

import numpy as np

from tensorops.core import codecs
from tensorops.core.codecs import json, parameters
from tensorops.core.codecs.body import Body
from tensorops.core.codecs.reading import Allowance, ReadOptions
from tensorops.core.dtypes import Bytes
from tensorops.core.errors import InvalidArgumentError, UnsupportedFormatError, quoted
from tensorops.core.ops import INPUT, Op
from tensorops.core.tensor import Inputs, split_lod
from tensorops_server.rest import formats
from tensorops_server.rest.exchange import Exchange
from tensorops_server.rest.problems import Headers

_MAX_QUERY_BYTES = 8192
_READ_OPTIONS = ("dtype", "column", "lists")


async def handle(kind: type[Op], exchange: Exchange) -> tuple[Headers, Body]:
    call, query = exchange.call, exchange.query
    content_type = exchange.headers.get("content-type", "")
    named = formats.of_request(content_type)
    choices = formats.acceptable(exchange.headers.get("accept", ""))
    params, options = _read_query(kind, query)
    if named not in (None, codecs.JSON):
        _op_in_query(kind, query)  # A bad parameter is refused before the upload, not after.

    body = await exchange.body(
        lambda start: (named or codecs.sniff(np.frombuffer(start, np.uint8))) == codecs.JSON
    )
    request_format = _request_format(named, body)

    def decode(allowance: Allowance) -> tuple[Op, Inputs]:
        if request_format == codecs.JSON:
            x, beside = call.parse_json(allowance, json.decode, body, options)
            if twice := beside.keys() & params.keys():
                raise InvalidArgumentError(
                    f"{quoted(min(twice))} is in both the query and the body"
                )
            return kind(**params, **beside), {INPUT: x}
        op = _op_in_query(kind, query)
        try:
            return op, {INPUT: codecs.BINARY_DECODERS[request_format](body, options, allowance)}
        except InvalidArgumentError as error:
            if content_type == formats.CURL_DEFAULT and b"\n" not in body[:4096].tobytes():
                error.args = (f"{error}. curl's -d mangles binary files: use --data-binary",)
            raise

    op, outputs = await call.run(decode)
    arrays = split_lod(outputs)
    reply_format, reply = await formats.first_that_holds(
        formats.of_reply(choices, request_format, len(arrays)),
        lambda media_type: call.encode(lambda: codecs.encode(media_type, op, outputs)),
    )
    headers = [
        ("content-type", reply_format),
        ("tensorops-outputs", ",".join(arrays)),
        ("tensorops-dtypes", ",".join([array.dtype for array in arrays.values()])),
    ]
    return headers, reply


def _request_format(named: str | None, body: Bytes) -> str:
    if not body.size:
        raise InvalidArgumentError("the body is empty; it must hold the input tensor")
    if found := named or codecs.sniff(body):
        return found
    raise UnsupportedFormatError(f"the body starts like none of {formats.KNOWN}")


# Callers repeat a few queries, and parsing one takes as long as a small call's kernel.
@lru_cache(maxsize=256)
def _read_query(kind: type[Op], query: bytes) -> tuple[dict[str, Any], ReadOptions]:
    if len(query) > _MAX_QUERY_BYTES:
        raise InvalidArgumentError(f"the query is longer than {_MAX_QUERY_BYTES} bytes")
    given: dict[str, str] = {}
    for name, value in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        if name in given:
            raise InvalidArgumentError(f"{quoted(name)} is given twice in the query")
        given[name] = value
    options = ReadOptions(*(given.pop(name, None) for name in _READ_OPTIONS))
    return {name: parameters.read(kind, name, value) for name, value in given.items()}, options


@lru_cache(maxsize=256)
def _op_in_query(kind: type[Op], query: bytes) -> Op:
    return kind(**_read_query(kind, query)[0])
