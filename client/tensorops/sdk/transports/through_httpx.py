"""HTTP with TLS or through a proxy, by httpx.

httpx times each read and write, not a call, and its pool for asyncio loses connections to a
cancellation. So each connection has a blocking transport of its own, which runs on a thread while
the caller waits, and which a shutdown of its socket ends.
"""

import os
import ssl
from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx

from tensorops.core.codecs.body import CHUNK_BYTES, Body
from tensorops.core.codecs.inbox import Inbox
from tensorops.core.dtypes import Bytes
from tensorops.sdk.transports.base import CONNECT_SECONDS, Endpoint
from tensorops.sdk.transports.connections import Connection, Reply
from tensorops.sdk.transports.waits import Waits, on_thread


class HttpxConnection(Connection):
    def __init__(self, endpoint: Endpoint, tls: ssl.SSLContext, proxy: str | None) -> None:
        super().__init__()
        self._endpoint = endpoint
        limits = httpx.Limits(max_connections=1, keepalive_expiry=None)
        self._transport = httpx.HTTPTransport(verify=tls, limits=limits, proxy=proxy)
        self._running = False

    def ask(
        self, path: str, headers: dict[str, str], body: Body | None, deadline: float
    ) -> Waits[Reply]:
        self._running = True
        return on_thread(partial(self._ask, path, headers, body), deadline)

    def _ask(self, path: str, headers: dict[str, str], body: Body | None) -> Reply:
        try:
            response = self._transport.handle_request(self._request(path, headers, body))
            try:
                reply = Reply(response.status_code, response.headers, self._read(response))
            finally:
                response.close()
        except httpx.ConnectTimeout as error:
            raise ConnectionError("it did not answer") from error
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ConnectionError(str(error) or repr(error)) from error
        finally:
            self._running = False
            if self._interrupted:
                self.close()
        self.reusable = reply.status == 200  # After a refusal, part of the request may be unsent.
        return reply

    def _request(self, path: str, headers: dict[str, str], body: Body | None) -> httpx.Request:
        content: Any = None  # httpx takes any buffers, though it declares only bytes.
        if body:
            # In chunks, since httpx takes quadratic time to send one large piece.
            small = (body.nbytes or 0) <= CHUNK_BYTES
            content = body.read() if small else self._endpoint.sending(body)
        return httpx.Request(
            "POST" if body else "GET",
            self._endpoint.url.rstrip("/") + path,
            headers=headers,
            content=content,
            extensions={"timeout": {"connect": CONNECT_SECONDS}, "trace": self._trace},
        )

    def _trace(self, event: str, facts: Mapping[str, Any]) -> None:
        if event.endswith(".connect_tcp.complete"):
            # A copy, since TLS takes the socket itself away.
            self._hold(facts["return_value"].get_extra_info("socket").dup())

    def _read(self, response: httpx.Response) -> Bytes:
        length = response.headers.get("content-length")
        size = None if length is None else int(length)
        inbox = Inbox(size)
        for chunk in response.iter_raw():
            inbox.add(chunk)
            self._endpoint.progress("receive", inbox.filled, size)
        return inbox.contents()

    def close(self) -> None:
        super().close()
        # After a fork, the transport's lock may be held for good.
        if not self._running and self._process == os.getpid():
            self._transport.close()
