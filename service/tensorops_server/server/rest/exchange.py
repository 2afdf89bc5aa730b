"""One call over raw ASGI. FastAPI's routing alone would take longer than a small call does."""

from collections.abc import Awaitable, Callable

from starlette.types import Receive, Scope, Send

from tensorops.errors import (
    InvalidArgumentError,
    TensorOpsError,
    UnsupportedFormatError,
    quoted,
)
from tensorops.wire.codecs.body import Body, Chunk
from tensorops.wire.codecs.inbox import Inbox
from tensorops_server.server.admission.call import Call
from tensorops_server.server.admission.runtime import Runtime
from tensorops_server.server.admission.waiting import CallerGone
from tensorops_server.server.rest import one_write, problems, socket_reads, tags
from tensorops_server.server.rest.connection_limits import Connection
from tensorops_server.server.rest.problems import Headers, Rendered

Handler = Callable[["Exchange"], Awaitable[tuple[Headers, Body]]]

_WHOLE_BYTES = 256 << 10


def read_headers(scope: Scope) -> dict[str, str]:
    """The lines of a repeated header are one list, by RFC 9110. An exact repeat adds nothing."""
    lines = scope["headers"]
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in lines}
    if len(headers) == len(lines):
        return headers
    lists: dict[str, list[str]] = {name: [] for name in headers}
    for name, value in dict.fromkeys(lines):
        lists[name.decode("latin-1")].append(value.decode("latin-1"))
    return {name: ", ".join(values) for name, values in lists.items()}


def encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers]


class Exchange:
    def __init__(
        self, runtime: Runtime, op: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self.headers = read_headers(scope)
        self.query: bytes = scope["query_string"]
        self.call = Call(runtime, "rest", op, self.headers)
        self._connection: Connection = scope["state"]["connection"]
        self._receive = receive
        self._send = send
        self._started = False

    async def answer(
        self, handle: Handler, render: Callable[[TensorOpsError], Rendered] = problems.render
    ) -> None:
        status, connection = 200, self._connection
        try:
            with self.call as call:
                if connection.lost:
                    raise CallerGone
                connection.on_lost = lambda: call.waiting.interrupt(CallerGone())
                call.accept(self._timeout())
                connection.among.trust(connection)
                headers, body = await handle(self)
                if body.nbytes is None or body.nbytes > _WHOLE_BYTES or body.computed:
                    await self._stream(headers, body)
                    return
                whole = body.read()
                call.report.sent = len(whole)
        except CallerGone:
            return
        except TensorOpsError as error:
            if self._started:
                return  # uvicorn closes the connection, which is all that can still be said.
            status, headers, whole = render(error)
        finally:
            connection.on_lost = None
        if status != 200 or not one_write.answered(
            self._send, self._with_call_headers(headers), whole
        ):
            await self._start(status, headers, len(whole))
            await self._send({"type": "http.response.body", "body": whole})

    async def receive(self, is_json: Callable[[bytes], bool]) -> None:
        """`is_json` tells from the first bytes whether the lower limit on JSON applies."""
        coding = self.headers.get("content-encoding", "identity")
        if coding.lower() != "identity":
            raise UnsupportedFormatError(
                f"Content-Encoding {quoted(coding)} is not supported; "
                "a compressed .npz or Arrow body is"
            )
        length = self.headers.get("content-length")
        declared = None if length is None else int(length)
        received, json = 0, is_json(b"")
        self.call.check_size(declared or 0, is_json=json)
        rest: socket_reads.DirectBody | None = None

        async def read(inbox: Inbox) -> tuple[bytes, bool]:
            nonlocal received, json, rest
            if rest:
                await rest.read_into(inbox)
                return b"", bool(rest.missing)
            message = await self._receive()
            if message["type"] != "http.request":
                raise CallerGone
            chunk = message["body"]
            json = json if received else is_json(chunk)
            received += len(chunk)
            if json:
                self.call.check_size(declared or received, is_json=True)
            missing, take_over = (declared or 0) - received, self._connection.take_over
            if missing >= socket_reads.LEAST_BYTES and take_over and chunk and message["more_body"]:
                rest = take_over(missing)
            return chunk, message["more_body"]

        await self.call.receive(read, declared)

    def _timeout(self) -> float | None:
        text = self.headers.get("tensorops-timeout")
        try:
            if text is None or 0 <= float(text) <= 1e9:
                return None if text is None else float(text)
        except ValueError:
            pass
        raise InvalidArgumentError(f"Tensorops-Timeout: {quoted(text)} must be a number of seconds")

    def _with_call_headers(self, headers: Headers) -> Headers:
        return headers + self.call.report.headers() + tags.echoed(self.headers)

    async def _start(self, status: int, headers: Headers, length: int | None) -> None:
        self._started = True
        raw = encoded(self._with_call_headers(headers))
        if length is not None:
            raw.append((b"content-length", b"%d" % length))
        await self._send({"type": "http.response.start", "status": status, "headers": raw})

    async def _stream(self, headers: Headers, body: Body) -> None:
        def write(chunk: Chunk) -> Awaitable[None]:
            return self._send(
                {"type": "http.response.body", "body": chunk, "more_body": bool(chunk)}
            )

        await self.call.write(self._start(200, headers, body.nbytes))
        await self.call.send(body, write)
        await self.call.write(write(b""))
