"""The REST transport."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Self, TypeVar

from tensorops import errors
from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Outputs
from tensorops.sdk.transports import certificates, http_messages
from tensorops.sdk.transports.base import Endpoint
from tensorops.sdk.transports.direct import DirectConnection
from tensorops.sdk.transports.http_messages import HttpRequest, Reply
from tensorops.sdk.transports.pool import CONNECTIONS, ConnectionPool, HttpConnection
from tensorops.sdk.transports.proxies import proxy_for
from tensorops.sdk.transports.waits import LATE, deadline_after, time_left
from tensorops.wire.calls import Info, Request

T = TypeVar("T")


class HttpTransport:
    def __init__(self, endpoint: Endpoint, blocking: bool) -> None:
        self._endpoint, self._blocking = endpoint, blocking
        has_client = endpoint.http_client is not None
        proxy = None if has_client else proxy_for(endpoint)
        self._certificate_in_doubt = endpoint.is_secure and not (proxy or has_client)
        self._is_direct = not (endpoint.is_secure or proxy or has_client)
        self._connect: Callable[[], HttpConnection] = partial(DirectConnection, endpoint, blocking)
        if not self._is_direct:
            from tensorops.sdk.transports import httpx_connections

            self._connect = httpx_connections.factory(endpoint, proxy, blocking)
        self._pool = ConnectionPool(self._connect)
        self._by_loop: dict[
            asyncio.AbstractEventLoop, tuple[ConnectionPool, asyncio.Semaphore]
        ] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[Endpoint, bool]]:
        return type(self), (self._endpoint, self._blocking)

    async def call(self, request: Request, timeout: float | None) -> Outputs:
        return await self._fetch(request, http_messages.read_outputs, deadline_after(timeout))

    async def info(self, timeout: float | None) -> Info:
        return await self._fetch(None, http_messages.read_info, deadline_after(timeout))

    async def close(self) -> None:
        self._pool.close()
        for pool, _ in list(self._by_loop.values()):
            pool.close()

    async def _fetch(
        self, call: Request | None, decode: Callable[[str, Bytes], T], deadline: float
    ) -> T:
        pool, turns = (self._pool, None) if self._blocking else await self._take_turn(deadline)
        try:
            request = http_messages.write_request(self._endpoint, call, deadline)
            request_id = request.tag
            try:
                reply = await self._ask(pool, request, deadline)
                request_id = reply.headers.get("x-request-id", request_id)
                return reply.read(decode, self._endpoint)
            except errors.TensorOpsError as error:
                error.request_id = request_id
                raise
        finally:
            if turns:
                turns.release()

    async def _take_turn(self, deadline: float) -> tuple[ConnectionPool, asyncio.Semaphore]:
        """The running loop's pool, once fewer than `CONNECTIONS` of its calls are under way."""
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for other in list(self._by_loop):
                if other.is_closed():
                    self._by_loop.pop(other, None)
            # A connection of httpx belongs to the loop that opened it.
            pool = self._pool if self._is_direct else ConnectionPool(self._connect)
            self._by_loop[loop] = pool, asyncio.Semaphore(CONNECTIONS)
        pool, turns = self._by_loop[loop]
        try:
            async with asyncio.timeout(time_left(deadline) if turns.locked() else None):
                await turns.acquire()
        except TimeoutError:
            raise errors.DeadlineExceededError(LATE) from None
        return pool, turns

    async def _ask(self, pool: ConnectionPool, request: HttpRequest, deadline: float) -> Reply:
        try:
            reply = await pool.ask(request, deadline)
        except errors.TensorOpsError:
            raise
        except OSError as failure:
            if time.monotonic() >= deadline:
                raise errors.DeadlineExceededError(LATE) from failure
            message = f"cannot reach {self._endpoint}: {failure}"
            if certificates.is_about_one(str(failure)):
                raise errors.UnauthenticatedError(message) from failure
            if self._certificate_in_doubt:
                await certificates.check(self._endpoint, deadline, self._blocking)
            raise errors.UnavailableError(message) from failure
        self._certificate_in_doubt = False
        return reply
