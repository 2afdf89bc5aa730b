"""`POST /v1/<op>`."""

from __future__ import annotations

from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote

import numpy as np

from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Inputs, Outputs, split_lod
from tensorops.errors import (
    InvalidArgumentError,
    TooLargeError,
    UnsupportedFormatError,
    quoted,
)
from tensorops.features import calls
from tensorops.features.calls import Versions
from tensorops.ops import INPUT, Op
from tensorops.wire import codecs
from tensorops.wire.codecs import arrow, json, npz, parameters
from tensorops.wire.codecs.body import Body
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops_server.server.rest import formats
from tensorops_server.server.rest.exchange import Exchange
from tensorops_server.server.rest.problems import Headers

_MAX_QUERY_BYTES = 8192
_MAX_METADATA_BYTES = 1 << 20
_REMEMBERED_BYTES = 32 << 10
_MAX_LISTING_BYTES = 2048
_ARROW = (codecs.ARROW_STREAM, codecs.ARROW_FILE)
_DTYPE = attrgetter("dtype")


class _Query(NamedTuple):
    params: dict[str, Any]
    options: ReadOptions
    int64_as_string: bool


async def handle(kind: type[Op], exchange: Exchange) -> tuple[Headers, Body]:
    call, query = exchange.call, exchange.query
    content_type = exchange.headers.get("content-type", "")
    named = formats.of_request(content_type)
    choices = formats.acceptable(exchange.headers.get("accept", ""))
    params, options, int64_as_string = _read_query(kind, query)
    if named not in (None, codecs.JSON) and not kind.takes_table and (query or named not in _ARROW):
        _op_in_query(kind, query)  # A bad parameter is refused before the upload, not after.

    await exchange.receive(
        lambda start: (named or codecs.sniff(np.frombuffer(start, np.uint8))) == codecs.JSON
    )
    request_format = ""
    headers: Headers = []

    def decode(body: Bytes, allowance: Allowance) -> tuple[Op, Inputs]:
        nonlocal request_format
        request_format = _request_format(named, body)
        if request_format == codecs.JSON and kind.takes_table:
            return call.json_body(body).table(options, kind, params)
        if request_format == codecs.JSON:
            x, beside = call.json_body(body).parse(json.decode, options)
            return parameters.merged(kind, params, beside), {INPUT: x}
        try:
            return _decode_binary(kind, query, request_format, body, allowance, call.snapshot.ops)
        except InvalidArgumentError as error:
            if content_type == formats.CURL_DEFAULT and b"\n" not in body[:4096].tobytes():
                error.args = (f"{error}. curl's -d mangles binary files: use --data-binary",)
            raise

    def encode(op: Op, outputs: Outputs) -> Body:
        arrays = split_lod(outputs)
        reply_format, reply = formats.first_that_holds(
            formats.of_reply(choices, request_format, len(arrays) > 1),
            lambda media_type: call.check_reply(
                codecs.encode(media_type, op, outputs, int64_as_string)
            ),
        )
        headers.extend([("content-type", reply_format), *_listing(arrays)])
        return reply

    return headers, await call.run(decode, encode)


def _listing(arrays: Outputs) -> Headers:
    """The names and dtypes of a reply's arrays, unless they are more than a proxy lets through."""
    if sum(map(len, arrays)) > _MAX_LISTING_BYTES:
        return []
    return _listed(tuple(arrays), tuple(map(_DTYPE, arrays.values())))


@lru_cache(maxsize=64)
def _listed(of_names: tuple[str, ...], of_dtypes: tuple[str, ...]) -> Headers:
    names = ",".join([quote(name, safe="") for name in of_names])
    dtypes = ",".join([dtype.replace(",", "%2C") for dtype in of_dtypes])
    if len(names) + len(dtypes) > _MAX_LISTING_BYTES:
        return []
    return [("tensorops-outputs", names), ("tensorops-dtypes", dtypes)]


def _decode_binary(
    kind: type[Op],
    query: bytes,
    media_type: str,
    body: Bytes,
    allowance: Allowance,
    versions: Versions,
) -> tuple[Op, Inputs]:
    options = _read_query(kind, query).options
    if media_type not in _ARROW and not kind.takes_table:
        op = _op_in_query(kind, query)
        return op, {INPUT: codecs.BINARY_DECODERS[media_type](body, options, allowance)}
    if media_type == codecs.NPY:
        raise UnsupportedFormatError("a .npy is one array, not a table: send .npz, Arrow or JSON")
    if media_type == codecs.NPZ:
        read = partial(npz.decode_table, body, options=options, allowance=allowance)
        return calls.read(_op_in_query(kind, query), versions, read, allowance)
    source = arrow.Source(body)
    texts = source.parameters(kind)
    size = sum(len(text) for _, text in texts)
    if size > _MAX_METADATA_BYTES:
        raise TooLargeError(
            f"the schema's parameters take {size} bytes, past the limit of {_MAX_METADATA_BYTES}"
        )
    allowance.spend(json.EXPANSION * size)
    op = (_remembered_op if size <= _REMEMBERED_BYTES else _op_with)(kind, query, texts)
    if op.takes_table:
        read = partial(source.table, options=options, allowance=allowance)
        return calls.read(op, versions, read, allowance)
    return op, {INPUT: source.tensor(options, allowance)}


def _op_with(kind: type[Op], query: bytes, texts: tuple[tuple[str, bytes], ...]) -> Op:
    in_body = {name: parameters.read_bytes(kind, name, text) for name, text in texts}
    return parameters.merged(kind, _read_query(kind, query).params, in_body)


@lru_cache(maxsize=32)
def _remembered_op(kind: type[Op], query: bytes, texts: tuple[tuple[str, bytes], ...]) -> Op:
    return _op_with(kind, query, texts)


def _request_format(named: str | None, body: Bytes) -> str:
    if not body.size:
        raise InvalidArgumentError("the body is empty; it must hold the input tensor")
    if found := named or codecs.sniff(body):
        return found
    raise UnsupportedFormatError(f"the body starts like none of {formats.KNOWN}")


# Callers repeat a few queries, and parsing one takes as long as a small call's kernel.
@lru_cache(maxsize=256)
def _read_query(kind: type[Op], query: bytes) -> _Query:
    if len(query) > _MAX_QUERY_BYTES:
        raise InvalidArgumentError(f"the query is longer than {_MAX_QUERY_BYTES} bytes")
    given: dict[str, str] = {}
    for name, value in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        if name in given:
            raise InvalidArgumentError(f"{quoted(name)} is given twice in the query")
        given[name] = value
    if kind.takes_table and "column" in given:
        raise InvalidArgumentError("column picks one column, but this op takes a table")
    options = ReadOptions(
        given.pop("dtype", None), given.pop("column", None), given.pop("lists", None)
    )
    if (int64 := given.pop("int64", "number")) not in ("number", "string"):
        raise InvalidArgumentError(f"int64={quoted(int64)} must be 'number' or 'string'")
    params = {name: parameters.read(kind, name, value) for name, value in given.items()}
    return _Query(params, options, int64 == "string")


@lru_cache(maxsize=256)
def _op_in_query(kind: type[Op], query: bytes) -> Op:
    return kind(**_read_query(kind, query).params)
