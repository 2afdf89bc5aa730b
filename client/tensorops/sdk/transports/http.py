"""The REST transport."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx
import orjson

from tensorops.core import errors
from tensorops.core.codecs.body import CHUNK_BYTES, Chunk
from tensorops.core.codecs.inbox import Inbox
from tensorops.core.dtypes import Bytes
from tensorops.core.tensor import Outputs
from tensorops.sdk.transports import http_messages
from tensorops.sdk.transports.base import Endpoint, Info, Request

_CONNECTIONS = 64
# What a status means when a proxy, not the server, wrote the reply.
_BY_STATUS: dict[int, type[errors.TensorOpsError]] = {
    401: errors.UnauthenticatedError,
    403: errors.UnauthenticatedError,
    413: errors.TooLargeError,
    429: errors.UnavailableError,
    502: errors.UnavailableError,
    503: errors.UnavailableError,
    504: errors.DeadlineExceededError,
}


class _Exchange:
    """One request and its reply, apart from the I/O."""

    def __init__(self, endpoint: Endpoint, timeout: float | None) -> None:
        self._endpoint = endpoint
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._timeouts = dict.fromkeys(("connect", "read", "write", "pool"), timeout)
        self._headers = endpoint.headers
        if timeout is not None:
            self._headers["tensorops-timeout"] = f"{timeout:.6f}"
        self._inbox = Inbox(0)
        self._size: int | None = None

    def get(self, path: str) -> httpx.Request:
        return self._request("GET", path, None)

    def post(self, request: Request, *, awaited: bool) -> httpx.Request:
        path, headers, body = http_messages.write_request(request)
        self._headers |= headers
        if (body.nbytes or 0) <= CHUNK_BYTES:
            return self._request("POST", path, body.read())
        # In chunks, since httpx takes quadratic time to send one large piece.
        chunks = self._timed(self._endpoint.sending(body))
        return self._request("POST", path, _awaited(chunks) if awaited else chunks)

    def _request(self, method: str, path: str, content: Any) -> httpx.Request:
        return httpx.Request(
            method,
            _parsed(self._endpoint.url.rstrip("/") + path),
            headers=self._headers,
            content=content,
            extensions={"timeout": self._timeouts},
        )

    def _timed(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            yield chunk
            self._check_deadline()

    def _check_deadline(self) -> None:
        """httpx times each read and write; this makes them share one deadline."""
        if self._deadline is not None:
            self._timeouts["read"] = self._timeouts["write"] = left = (
                self._deadline - time.monotonic()
            )
            if left <= 0:
                raise TimeoutError

    def begin(self, response: httpx.Response) -> None:
        self._check_deadline()
        length = response.headers.get("content-length")
        self._size = None if length is None else int(length)
        self._inbox = Inbox(self._size)

    def add(self, chunk: bytes) -> None:
        self._check_deadline()
        self._inbox.add(chunk)
        self._endpoint.progress("receive", self._inbox.filled, self._size)

    def body(self, response: httpx.Response) -> Bytes:
        body = self._inbox.contents()
        if response.status_code != 200:
            raise _problem(response, body)
        return body

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except errors.TensorOpsError:
            raise
        except httpx.ConnectTimeout as error:
            raise errors.UnavailableError(f"{self._endpoint.url} did not answer") from error
        except (httpx.TimeoutException, TimeoutError) as error:
            raise errors.DeadlineExceededError("no reply came within the timeout") from error
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            untrusted = "CERTIFICATE" in str(error)
            kind = errors.UnauthenticatedError if untrusted else errors.UnavailableError
            raise kind(f"cannot reach {self._endpoint.url}: {error or repr(error)}") from error
        except (KeyError, ValueError) as error:
            raise errors.InternalError(f"{self._endpoint.url} is no tensorops server") from error


_parsed = lru_cache(maxsize=256)(httpx.URL)


async def _awaited(chunks: Iterable[Chunk]) -> AsyncIterator[Chunk]:
    for chunk in chunks:
        yield chunk


def _problem(response: httpx.Response, body: Bytes) -> errors.TensorOpsError:
    try:
        problem = orjson.loads(body.data)
        error = errors.BY_CODE[problem["code"]](problem["detail"])
    except (ValueError, KeyError, TypeError):
        kind = _BY_STATUS.get(response.status_code, errors.InternalError)
        error = kind(f"the server or a proxy answered HTTP {response.status_code}")
    if isinstance(error, errors.UnavailableError):
        with suppress(ValueError):
            error.retry_after = int(response.headers.get("retry-after", "0"))
    return error


def _options(endpoint: Endpoint) -> dict[str, Any]:
    """For httpx's transports. Its clients would add cookies and more, a quarter of a small call."""
    try:
        tls = ssl.create_default_context(cafile=endpoint.ca_file)
        if endpoint.cert_file:
            tls.load_cert_chain(endpoint.cert_file, endpoint.key_file)
    except ssl.SSLError as error:
        raise errors.InvalidArgumentError(f"the TLS files are not usable PEM: {error}") from None
    limits = httpx.Limits(max_connections=_CONNECTIONS, max_keepalive_connections=_CONNECTIONS)
    url = urlsplit(endpoint.url)
    proxy = None if proxy_bypass(url.netloc) else getproxies().get(url.scheme)
    return {"verify": tls, "limits": limits, "proxy": proxy}


class HttpTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pool = httpx.HTTPTransport(**_options(endpoint))

    def call(self, request: Request, timeout: float | None) -> Outputs:
        exchange = _Exchange(self._endpoint, timeout)
        with exchange.translating():
            response, body = self._send(exchange, exchange.post(request, awaited=False))
            return http_messages.read_outputs(request, response.headers, body)

    def info(self, timeout: float | None) -> Info:
        exchange = _Exchange(self._endpoint, timeout)
        with exchange.translating():
            return dict(orjson.loads(self._send(exchange, exchange.get("/v1/info"))[1].data))

    def _send(self, exchange: _Exchange, request: httpx.Request) -> tuple[httpx.Response, Bytes]:
        response = self._pool.handle_request(request)
        try:
            exchange.begin(response)
            for chunk in response.iter_raw():
                exchange.add(chunk)
        finally:
            response.close()
        return response, exchange.body(response)

    def close(self) -> None:
        self._pool.close()


class AsyncHttpTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pool = httpx.AsyncHTTPTransport(**_options(endpoint))
        # Calls wait here, because httpx's pool takes quadratic time in those that wait in it.
        self._slots = asyncio.Semaphore(_CONNECTIONS)

    async def call(self, request: Request, timeout: float | None) -> Outputs:
        exchange = _Exchange(self._endpoint, timeout)
        with exchange.translating():
            async with asyncio.timeout(timeout), self._slots:
                response, body = await self._send(exchange, exchange.post(request, awaited=True))
                return http_messages.read_outputs(request, response.headers, body)

    async def info(self, timeout: float | None) -> Info:
        exchange = _Exchange(self._endpoint, timeout)
        with exchange.translating():
            _, body = await self._send(exchange, exchange.get("/v1/info"))
            return dict(orjson.loads(body.data))

    async def _send(
        self, exchange: _Exchange, request: httpx.Request
    ) -> tuple[httpx.Response, Bytes]:
        response = await self._pool.handle_async_request(request)
        try:
            exchange.begin(response)
            async for chunk in response.aiter_raw():
                exchange.add(chunk)
        finally:
            await response.aclose()
        return response, exchange.body(response)

    async def close(self) -> None:
        await self._pool.aclose()
