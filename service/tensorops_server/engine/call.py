"""The life of one call, the same on every transport: accept, receive, run, encode, send."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter
from types import TracebackType
from typing import Any, Self, TypeVar

from tensorops.core.codecs import json
from tensorops.core.codecs.body import CHUNK_BYTES, Body, Chunk
from tensorops.core.codecs.inbox import Inbox
from tensorops.core.codecs.reading import Allowance, AllowanceSpent
from tensorops.core.dtypes import Bytes
from tensorops.core.errors import TooLargeError, UnavailableError
from tensorops.core.ops import Op
from tensorops.core.ops.plan import Plan, plan
from tensorops.core.tensor import Inputs, Outputs
from tensorops_server.engine import compute
from tensorops_server.engine.admission import Share, overloaded
from tensorops_server.engine.engine import Engine
from tensorops_server.engine.report import Report
from tensorops_server.engine.waiting import Waiting

T = TypeVar("T")
Decoder = Callable[[Allowance], tuple[Op, Inputs]]
Reader = Callable[[], Awaitable[tuple[Chunk, bool]]]
"""Gives the next chunk of a body, and whether more may follow."""

# Work on so few bytes takes less time than handing it to a thread and back, so it is the one
# kind that runs on the event loop.
_TINY_BYTES = 128 << 10
_CALL_BYTES = 32 << 10
_PROGRESS_BYTES = 64 << 10
# A reply in one message exists as bytes, in the message, serialised, and in gRPC's buffer.
_MESSAGE_COPIES = 4
_LARGE_EFFORT = 32 << 20


class Call:
    """As a context manager, it turns any failure into a `TensorOpsError` and frees the call."""

    def __init__(self, engine: Engine, transport: str, op: str, headers: Mapping[str, str]) -> None:
        self.engine = engine
        self.report = Report(engine, transport, op, headers)
        self.waiting = Waiting(engine.watchdog)
        self._authorization = headers.get("authorization")
        self._share = Share()
        self._held = 0
        self._tiny = True
        self._working: Future[Any] | None = None

    def __enter__(self) -> Self:
        self.engine.calls_in_flight += 1
        return self

    def __exit__(
        self, kind: object, exception: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.waiting.close()
        if self._working is None or self._working.cancel() or self._working.done():
            self._free()
        else:  # A kernel cannot be stopped, and its memory is in use until it ends.
            loop = asyncio.get_running_loop()
            self._working.add_done_callback(lambda _: loop.call_soon_threadsafe(self._free))
        self._working = None
        if error := self.report.finish(exception):
            raise error from None

    def _free(self) -> None:
        self.engine.admission.release(self._share)
        self.engine.calls_in_flight -= 1

    def accept(self, timeout: float | None) -> None:
        self.engine.tokens.check(self._authorization)
        if not self.engine.accepting:
            cause = "the server is shutting down" if self.engine.live else "its device is broken"
            raise UnavailableError(f"{cause}; try another replica")
        self.limit_time(timeout)

    def limit_time(self, timeout: float | None) -> None:
        if timeout is not None:
            self.waiting.deadline = min(self.waiting.deadline, perf_counter() + timeout)

    def check_size(self, nbytes: int, *, is_json: bool = False) -> None:
        settings = self.engine.settings
        if is_json and nbytes > settings.max_json_bytes:
            raise TooLargeError(
                f"a JSON body of {nbytes} bytes is past the limit of {settings.max_json_bytes}; "
                "send .npy or Arrow"
            )
        if nbytes > settings.max_request_bytes:
            raise TooLargeError(
                f"a request of {nbytes} bytes is past the limit of {settings.max_request_bytes}"
            )

    async def receive(self, read: Reader, declared: int | None) -> Bytes:
        """Reserve memory for a body, and then read it."""
        if declared is not None:
            self.check_size(declared)
            # What the op needs is not known yet. A fair guess keeps uploads from filling the
            # budget and leaving none of them the room to run.
            guess = min(8 * declared, self.engine.admission.large.capacity // 4)
            large = declared > CHUNK_BYTES
            await self._reserve(max(declared, guess * large), large=large)
        inbox = Inbox(declared, self.engine.spare.allocate)
        stall_timeout = self.engine.settings.stall_timeout
        more, progress, limit = True, 0, 0.0
        while more:
            if inbox.filled >= progress:
                progress, limit = inbox.filled + _PROGRESS_BYTES, perf_counter() + stall_timeout
            chunk, more = await self.waiting.for_caller(read(), limit - perf_counter(), "upload")
            if declared is None:
                self.check_size(inbox.filled + len(chunk))
                self._held = 2 * inbox.filled
                await self._reserve(inbox.capacity_for(chunk) + inbox.filled)
            inbox.add(chunk)
        self._held = inbox.capacity_for(b"")
        return inbox.contents()

    async def receive_unsized(self, read: Callable[[], Awaitable[bytes]]) -> bytes:
        """Read a message whose size shows only once it has arrived, and account for it."""
        stall_timeout = self.engine.settings.stall_timeout
        message = await self.engine.call_turnstile.read(
            lambda: self.waiting.for_caller(read(), stall_timeout, "upload")
        )
        # The message, its parsed form and the tensor's bytes. A large one may not wait, since
        # it is in memory already.
        large = len(message) > CHUNK_BYTES
        await self._reserve(3 * len(message), large=large, wait=not large)
        self._held = 3 * len(message)
        return message

    def parse_json(
        self, allowance: Allowance, parse: Callable[..., T], text: Bytes, *arguments: Any
    ) -> T:
        """For a decoder: `parse(text, *arguments)`, within the limits that JSON has."""
        self.check_size(text.size, is_json=True)
        allowance.spend(json.EXPANSION * text.size)
        return self.engine.json.run(parse, text.tobytes(), *arguments)

    async def run(self, decode: Decoder, *, one_message: bool = False) -> tuple[Op, Outputs]:
        """Decode, plan, admit and compute. With `one_message`, the reply cannot be streamed."""
        backend, settings = self.engine.backend, self.engine.settings
        wanted = 0

        def prepare() -> tuple[Plan, Inputs, compute.Cost, int] | int:
            spare = self._share.nbytes - self._held - _CALL_BYTES
            allowance = Allowance(max(spare, _TINY_BYTES), settings.max_request_bytes)
            try:
                op, inputs = decode(allowance)
            except AllowanceSpent as spent:
                return spent.needed
            planned = plan(op, inputs)
            cost = compute.cost(backend, planned, settings.max_reply_bytes)
            size = sum([x.spec.nbytes for x in inputs.values()])
            return planned, inputs, cost, min(allowance.spent, max(size, self._held))

        self._tiny = self._share.nbytes <= _TINY_BYTES
        while isinstance(prepared := await self._work("decode", prepare), int):
            # Twice as much each time, so that decoding starts over only a few times.
            room = self.engine.admission.large.capacity - self._held - _CALL_BYTES
            wanted = max(prepared, min(2 * wanted, room))
            self._tiny = False
            await self._reserve(self._held + wanted)
        planned, inputs, cost, decoded = prepared
        self._held += decoded
        copies = 0
        if one_message:
            self._check_message(cost.least_reply)
            copies = _MESSAGE_COPIES * min(cost.reply, settings.max_grpc_message_bytes)
        await self._reserve(self._held + cost.memory + copies, large=cost.effort > _LARGE_EFFORT)
        self._tiny = backend.quick_when_small and cost.effort <= _TINY_BYTES
        try:
            outputs = await self._work("compute", lambda: compute.run(backend, planned, inputs))
        except RuntimeError:
            await self.engine.check_device()
            raise
        if one_message:
            self._check_message(sum(tensor.spec.nbytes for tensor in outputs.values()))
        return planned.op, outputs

    def _check_message(self, nbytes: int) -> None:
        if nbytes > (limit := self.engine.settings.max_grpc_message_bytes):
            raise TooLargeError(
                f"a reply of {nbytes} bytes is past the limit of {limit} for one gRPC message; "
                "use REST or the streaming RPC, Run"
            )

    async def encode(self, encode: Callable[[], Body]) -> Body:
        body = await self._work("encode", encode, self.engine.reply_threads)
        size, limit = body.nbytes or body.at_least, self.engine.settings.max_reply_bytes
        if size > limit + CHUNK_BYTES:  # Strings that .npy pads to the longest one, that is.
            raise TooLargeError(
                f"in this format the reply takes {size} bytes, past the limit of {limit}; "
                "ask for Arrow"
            )
        self._tiny = self._tiny and size <= _TINY_BYTES
        if self._tiny and body.computed:
            return Body.of_bytes(await self._work("encode", body.read))
        return body

    async def send(self, body: Body, write: Callable[[Chunk], Awaitable[Any]]) -> None:
        """Write the chunks of `body` as the caller takes them."""
        chunks = iter(body)
        while chunk := (
            await self._work("encode", lambda: next(chunks, b""), self.engine.reply_threads)
            if body.computed
            else next(chunks, b"")
        ):
            self.waiting.check()
            await self.write(write(chunk))

    async def write(self, writing: Awaitable[Any]) -> None:
        await self.waiting.for_caller(writing, self.engine.settings.stall_timeout, "reader")

    async def _reserve(self, nbytes: int, *, large: bool = False, wait: bool = True) -> None:
        granted = self.engine.admission.request(
            self._share, nbytes + _CALL_BYTES, in_use=self._held, large=large, wait=wait
        )
        if granted:
            start = perf_counter()
            try:
                await self.waiting.for_future(
                    granted, self.engine.settings.queue_timeout, overloaded
                )
            finally:
                self.report.seconds["queue"] += perf_counter() - start

    async def _work(
        self, stage: str, task: Callable[[], T], threads: ThreadPoolExecutor | None = None
    ) -> T:
        self.waiting.check()
        seconds, queued = self.report.seconds, perf_counter()
        if self._tiny:
            result = task()
            seconds[stage] += perf_counter() - queued
            return result

        def timed() -> T:
            start = perf_counter()
            seconds["queue"] += start - queued
            result = task()
            seconds[stage] += perf_counter() - start
            return result

        large = self._share.lane is self.engine.admission.large
        threads = threads or (self.engine.large_threads if large else self.engine.small_threads)
        self._working = threads.submit(timed)
        return await self.waiting.for_future(asyncio.wrap_future(self._working))
