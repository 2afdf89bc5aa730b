"""REST through httpx: all that involves TLS or a proxy, and the caller's own `http_client`.

Each of the SDK's connections has a transport of httpx to itself. One shared transport would
survive neither a fork nor a change of event loop, and could not end a call that is under way.
"""

import asyncio
import os
import ssl
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import httpcore
import httpx
import socksio

from tensorops import errors
from tensorops.sdk.transports import certificates
from tensorops.sdk.transports.base import CONNECT_SECONDS, Endpoint
from tensorops.sdk.transports.http_messages import USER_AGENT, HttpRequest, Reply
from tensorops.sdk.transports.pool import HttpConnection
from tensorops.sdk.transports.proxies import as_address
from tensorops.sdk.transports.waits import LATE, on_thread, run_blocking, time_left
from tensorops.wire.codecs.body import Body

_WRITE_BYTES = 128 << 10
# How httpx starts its message when a proxy wants other credentials: after CONNECT, and for SOCKS.
_PROXY_WANTS_CREDENTIALS = ("407", "Invalid username", "Requested")


def factory(
    endpoint: Endpoint, proxy_url: str | None, blocking: bool
) -> Callable[[], HttpConnection]:
    """What makes a client's connections."""
    kind = _BlockingConnection if blocking else _AsyncConnection
    if endpoint.http_client is None:
        options: dict[str, Any] = {"verify": certificates.context(endpoint)}
        if proxy_url:
            if proxy_url.startswith("http") and endpoint.authority.startswith("["):
                raise errors.InvalidArgumentError(
                    f"httpx cannot name the IPv6 address of {endpoint} to an HTTP proxy; "
                    "use a host name, or list the address in no_proxy"
                )
            # Left to itself, httpx would trust certifi's authorities and not the system's.
            tls = ssl.create_default_context() if proxy_url.startswith("https:") else None
            options["proxy"] = httpx.Proxy(proxy_url, ssl_context=tls, headers=USER_AGENT)
        return partial(kind, endpoint, options)
    wanted, process = httpx.Client if blocking else httpx.AsyncClient, os.getpid()
    if not isinstance(endpoint.http_client, wanted):
        raise errors.InvalidTypeError(f"http_client must be an httpx.{wanted.__name__}")

    def connect() -> HttpConnection:
        if os.getpid() != process:
            raise errors.InvalidArgumentError(
                "a client with an http_client cannot be used in a fork; make both in each worker"
            )
        return kind(endpoint, {})

    return connect


class _BlockingConnection(HttpConnection):
    deadline: float

    def __init__(self, endpoint: Endpoint, options: dict[str, Any]) -> None:
        self._endpoint = endpoint
        self._send: Callable[[httpx.Request], httpx.Response]
        if isinstance(client := endpoint.http_client, httpx.Client):
            self._send = partial(client.send, stream=True, follow_redirects=False)
        else:
            transport = httpx.HTTPTransport(**options)
            transport._pool._network_backend = _BlockingBackend(weakref.proxy(self))
            self._send = transport.handle_request

    async def ask(self, request: HttpRequest, deadline: float) -> Reply:
        self.deadline, reply = deadline, Reply()
        with _translating_errors(reply):
            outgoing = _to_httpx(self._endpoint, request, deadline)
            with closing(self._send(outgoing)) as response:
                if _start(reply, response):
                    for piece in response.iter_raw():
                        reply.add(piece)
                        self._endpoint.progress("receive", reply.filled, reply.size)
                        time_left(deadline)
        return reply


class _AsyncConnection(HttpConnection):
    def __init__(self, endpoint: Endpoint, options: dict[str, Any]) -> None:
        self._endpoint = endpoint
        self._send: Callable[[httpx.Request], Awaitable[httpx.Response]]
        if isinstance(client := endpoint.http_client, httpx.AsyncClient):
            self._send = partial(client.send, stream=True, follow_redirects=False)
        else:
            transport = httpx.AsyncHTTPTransport(**options)
            transport._pool._network_backend = _AsyncBackend(weakref.proxy(self))
            self._send = transport.handle_async_request

    async def ask(self, request: HttpRequest, deadline: float) -> Reply:
        reply = Reply()
        with _translating_errors(reply):
            outgoing = _to_httpx(self._endpoint, request, deadline, _AsyncUpload)
            async with (
                asyncio.timeout(time_left(deadline)),
                aclosing(await self._send(outgoing)) as response,
            ):
                if _start(reply, response):
                    async for piece in response.aiter_raw():
                        reply.add(piece)
        return reply


@dataclass
class _Upload:
    endpoint: Endpoint
    body: Body
    deadline: float

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self.endpoint.sending(self.body):
            time_left(self.deadline)
            yield bytes(chunk)


@dataclass
class _AsyncUpload:
    chunks: _Upload

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self.chunks:
            yield chunk


def _to_httpx(
    endpoint: Endpoint,
    request: HttpRequest,
    deadline: float,
    wrap: Callable[[_Upload], Any] = lambda upload: upload,
) -> httpx.Request:
    client, body, left = endpoint.http_client, request.body, time_left(deadline)
    if client is not None:  # Its auth may send the request again.
        body = replace(body, pieces=list(body.pieces))
    # Only a transport that knows the Unix socket gets anywhere with this host.
    host = "unix-socket.invalid" if endpoint.socket_path else endpoint.authority
    return (client.build_request if client is not None else httpx.Request)(
        request.method,
        f"{'https' if endpoint.is_secure else 'http'}://{host}{request.target}",
        headers=request.headers,
        content=wrap(_Upload(endpoint, body, deadline)) if body.nbytes else None,
        extensions={"timeout": httpx.Timeout(left, connect=min(left, CONNECT_SECONDS)).as_dict()},
    )


def _start(reply: Reply, response: httpx.Response) -> bool:
    """Whether the body is still to come. A hook or a transport of the caller's may have read it."""
    headers = dict(response.headers.items())
    if response.is_stream_consumed:
        reply.start(response.status_code, headers | {"content-encoding": "", "content-length": ""})
        reply.add(response.content)
    else:
        reply.start(response.status_code, headers)
    return not response.is_stream_consumed


@contextmanager
def _translating_errors(reply: Reply) -> Iterator[None]:
    """Lets out only what `HttpConnection.ask` may raise."""
    try:
        yield
    except httpx.HTTPStatusError as failure:  # From a hook that calls `raise_for_status`.
        _start(reply, failure.response)
    except TimeoutError:
        raise errors.DeadlineExceededError(LATE) from None
    except errors.TensorOpsError:
        raise
    except httpx.ProxyError as failure:
        wants_credentials = str(failure).startswith(_PROXY_WANTS_CREDENTIALS)
        kind = errors.UnauthenticatedError if wants_credentials else ConnectionError
        raise kind(f"the proxy refused the connection: {failure}") from None
    except httpx.TimeoutException:
        raise ConnectionError("it did not answer") from None
    except (httpx.TransportError, OSError, socksio.ProtocolError) as failure:
        raise ConnectionError(str(failure) or "the connection was lost") from None
    except Exception as failure:
        raise errors.InternalError(f"the HTTP client failed: {failure!r}") from failure


class _BlockingBackend(httpcore.SyncBackend):
    """Opens the sockets. Left to itself, httpx gives each read and write the whole timeout."""

    def __init__(self, connection: _BlockingConnection) -> None:
        self._connection = connection

    def connect_tcp(self, host: str, *args: Any, **options: Any) -> httpcore.NetworkStream:
        connect = partial(super().connect_tcp, host, *args, **options)
        if as_address(host):
            stream = connect()
        else:
            stream = run_blocking(on_thread(connect, self._connection.deadline, blocking=True))
        self._connection.attach(stream.get_extra_info("socket").dup())
        return _TimedStream(stream, self._connection)


class _TimedStream(httpcore.NetworkStream):
    """No wait on it outlasts the deadline of the connection's call."""

    def __init__(self, stream: httpcore.NetworkStream, connection: _BlockingConnection) -> None:
        self._stream, self._connection = stream, connection

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, time_left(self._connection.deadline))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        view: Any = memoryview(buffer)  # httpcore would copy all the rest after each TLS record.
        for start in range(0, len(view), _WRITE_BYTES):
            piece = view[start : start + _WRITE_BYTES]
            self._stream.write(piece, time_left(self._connection.deadline))

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: Any = None
    ) -> Self:
        timeout = min(timeout, time_left(self._connection.deadline))
        self._stream = self._stream.start_tls(ssl_context, server_hostname, timeout)
        return self

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)

    def close(self) -> None:
        self._stream.close()

    __del__ = close


class _AsyncBackend(httpcore.AnyIOBackend):
    def __init__(self, connection: HttpConnection) -> None:
        self._connection = connection

    async def connect_tcp(self, *args: Any, **options: Any) -> httpcore.AsyncNetworkStream:
        # anyio leaves a socket open if it is cancelled just as that connects. So the connecting
        # outlives a cancelled call, and its timeout is not the call's.
        options["timeout"] = CONNECT_SECONDS
        connect = partial(super().connect_tcp, *args, **options)
        self._lifetime = _kept_open(connect, self._connection)
        opening = asyncio.ensure_future(anext(self._lifetime))
        # asyncio would log a failure that nobody has asked for.
        opening.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([opening])
        return opening.result()


async def _kept_open(
    connect: Callable[[], Awaitable[httpcore.AsyncNetworkStream]], connection: HttpConnection
) -> AsyncIterator[httpcore.AsyncNetworkStream]:
    """The event loop finishes a generator when it is dropped, and before the loop itself ends."""
    async with aclosing(await connect()) as stream:
        with stream.get_extra_info("socket").dup() as sock:
            connection.attach(sock)
            # Until then the loop holds both. Otherwise a garbage collection could close them
            # first, and the loop would later stop watching whatever had taken their descriptor.
            holder = asyncio.get_running_loop().call_later(1e8, lambda: (stream, sock))
            try:
                yield stream
            finally:
                holder.cancel()
