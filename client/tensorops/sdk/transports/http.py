"""The REST transport."""

import asyncio
import math
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self, TypeVar

import orjson

from tensorops.core import errors
from tensorops.core.calls import Info, Request
from tensorops.core.codecs.body import Body
from tensorops.core.tensor import Outputs
from tensorops.sdk.transports import certificates, http_messages
from tensorops.sdk.transports.base import Endpoint, new_request_id
from tensorops.sdk.transports.connections import Connection
from tensorops.sdk.transports.pool import CONNECTIONS, Pool
from tensorops.sdk.transports.replies import Reply, UnknownCodingError
from tensorops.sdk.transports.routes import Route
from tensorops.sdk.transports.waits import Waits, block, deadline_after, suspend

T = TypeVar("T")

# What a status means when a proxy, not the server, wrote the reply.
_BY_STATUS: dict[int, type[errors.TensorOpsError]] = {
    401: errors.UnauthenticatedError,
    403: errors.UnauthenticatedError,
    407: errors.UnauthenticatedError,
    408: errors.UnavailableError,
    413: errors.TooLargeError,
    429: errors.UnavailableError,
    502: errors.UnavailableError,
    503: errors.UnavailableError,
    504: errors.DeadlineExceededError,
}
_UNREADABLE = (
    errors.TensorOpsError,
    EOFError,
    KeyError,
    OSError,
    TypeError,
    ValueError,
    zlib.error,
)
_LATE = "no reply came within the timeout"


class _Rest:
    """All of the transport but the waiting."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        route = Route(endpoint)
        self._pool = Pool(partial(Connection, route))
        self._certificate_in_doubt = endpoint.is_secure and not route.proxy

    def __reduce__(self) -> tuple[type[Self], tuple[Endpoint]]:
        return type(self), (self._endpoint,)

    def _call(self, request: Request, deadline: float) -> Waits[Outputs]:
        path, headers, body = http_messages.write_request(request)

        def read(reply: Reply) -> Outputs:
            return http_messages.read_outputs(request, reply.headers, reply.body)

        return self._fetch(path, headers, body, read, deadline)

    def _info(self, deadline: float) -> Waits[Info]:
        return self._fetch("/v1/info", {}, None, _read_info, deadline)

    def _fetch(
        self,
        path: str,
        headers: dict[str, str],
        body: Body | None,
        read: Callable[[Reply], T],
        deadline: float,
    ) -> Waits[T]:
        request_id = tag = new_request_id()
        headers = {**headers, **self._endpoint.headers, "x-request-id": tag, "tensorops-tag": tag}
        if deadline < math.inf:
            headers["tensorops-timeout"] = f"{max(deadline - time.monotonic(), 1e-6):.6f}"
        try:
            try:
                reply = yield from self._ask(path, headers, body, deadline)
                request_id = reply.headers.get("x-request-id", tag)
                if reply.status != 200:
                    raise _problem(reply)
                return self._read(reply, read)
            except errors.TensorOpsError:
                raise
            except OSError as failure:
                error = self._error(failure, deadline)
                if self._certificate_in_doubt and isinstance(error, errors.UnavailableError):
                    yield from certificates.check(self._endpoint, deadline)
                raise error from failure
        except errors.TensorOpsError as error:
            error.request_id = request_id
            raise

    def _ask(
        self, path: str, headers: dict[str, str], body: Body | None, deadline: float
    ) -> Waits[Reply]:
        connection, tag = self._pool.take(), headers["tensorops-tag"]
        try:
            reply = yield from connection.ask(path, headers, body, deadline)
            self._certificate_in_doubt = False
            # A proxy that answers by itself gives no tag back.
            if reply.headers.get("tensorops-tag", tag) != tag:
                raise ConnectionError("the reply that came belongs to another call")
        except BaseException:
            self._pool.drop(connection)
            raise
        self._pool.keep(connection)
        return reply

    def _read(self, reply: Reply, read: Callable[[Reply], T]) -> T:
        """The decoders blame whoever gave them the bytes, which here is never the caller."""
        try:
            return read(reply.unzipped())
        except UnknownCodingError as failure:
            message = f"{failure}: have the gateway at {self._endpoint.url} use gzip or none"
            raise errors.UnsupportedFormatError(message) from None
        except _UNREADABLE as failure:
            what = f"the reply of {self._endpoint.url}"
            why = f"{failure} (Content-Type {errors.quoted(reply.headers.get('content-type'))})"
            if reply.may_be_cut:
                raise errors.UnavailableError(f"{what} seems to be cut short: {why}") from failure
            message = f"{what} is damaged, or that is no tensorops server: {why}"
            raise errors.InternalError(message) from failure

    def _error(self, failure: OSError, deadline: float) -> errors.TensorOpsError:
        if self._pool.closed:
            return errors.InvalidArgumentError("the client is closed")
        if time.monotonic() >= deadline:
            return errors.DeadlineExceededError(_LATE)
        untrusted = certificates.is_about_one(str(failure))
        kind = errors.UnauthenticatedError if untrusted else errors.UnavailableError
        return kind(f"cannot reach {self._endpoint.url}: {failure}")


class HttpTransport(_Rest):
    def call(self, request: Request, timeout: float | None) -> Outputs:
        return block(self._call(request, deadline_after(timeout)))

    def info(self, timeout: float | None) -> Info:
        return block(self._info(deadline_after(timeout)))

    def close(self) -> None:
        self._pool.close()


class AsyncHttpTransport(_Rest):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._turns: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}

    async def call(self, request: Request, timeout: float | None) -> Outputs:
        return await self._in_turn(partial(self._call, request), timeout)

    async def info(self, timeout: float | None) -> Info:
        return await self._in_turn(self._info, timeout)

    async def close(self) -> None:
        self._pool.close()

    async def _in_turn(self, start: Callable[[float], Waits[T]], timeout: float | None) -> T:
        loop, deadline = asyncio.get_running_loop(), deadline_after(timeout)
        if (turns := self._turns.get(loop)) is None:
            for other in list(self._turns):
                if other.is_closed():
                    self._turns.pop(other, None)
            turns = self._turns[loop] = asyncio.Semaphore(CONNECTIONS)
        try:
            async with asyncio.timeout(timeout if turns.locked() else None):
                await turns.acquire()
        except TimeoutError:
            raise errors.DeadlineExceededError(_LATE) from None
        try:
            return await suspend(start(deadline))
        finally:
            turns.release()


def _read_info(reply: Reply) -> Info:
    return dict(orjson.loads(reply.body.data))


def _problem(reply: Reply) -> errors.TensorOpsError:
    if 300 <= reply.status < 400 and (location := reply.headers.get("location")):
        # Following it would send the token and the data to an address that nobody chose.
        return errors.InvalidArgumentError(
            f"the url leads to a redirect (HTTP {reply.status}) to {location!r}, "
            "which is not followed; give the client the url that it should use"
        )
    try:
        problem = orjson.loads(reply.unzipped().body.data)
        error = errors.BY_CODE[problem["code"]](problem["detail"])
    except _UNREADABLE:
        kind = _BY_STATUS.get(reply.status, errors.InternalError)
        error = kind(f"the server or a proxy answered HTTP {reply.status}")
    if isinstance(error, errors.UnavailableError):
        with suppress(ValueError):
            error.retry_after = int(reply.headers.get("retry-after", "0"))
    return error
