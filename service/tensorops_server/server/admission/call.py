"""The life of one call, the same on every transport.

    accept      the token and the deadline
    receive     holds the body
    run         holds the body, then what decoding takes, then what computing takes
    send        holds the reply

This is the part on the event loop, which does all the waiting. A call that waits for memory holds
only its body.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from functools import partial
from time import perf_counter
from types import TracebackType
from typing import Any, Self, TypeVar

from tensorops.data.dtypes import Bytes
from tensorops.errors import TooLargeError, UnavailableError
from tensorops.wire.codecs.body import CHUNK_BYTES, Body, Chunk
from tensorops.wire.codecs.inbox import Inbox
from tensorops_server.server.admission.json_bodies import JsonBody
from tensorops_server.server.admission.ledger import overloaded
from tensorops_server.server.admission.report import Report
from tensorops_server.server.admission.runtime import Runtime
from tensorops_server.server.admission.tiers import Tier
from tensorops_server.server.admission.upload import Upload
from tensorops_server.server.admission.waiting import Waiting
from tensorops_server.server.admission.work import (
    Decoder,
    Encoder,
    Meter,
    ShortOfMemory,
    Work,
    WrongTier,
    next_chunks,
)

T = TypeVar("T")
Reader = Callable[[Inbox], Awaitable[tuple[Chunk, bool]]]
"""Gives the next chunk of a body, or fills the inbox itself, and tells whether more may follow."""

_OVERHEAD_BYTES = 32 << 10
# Guesses from a body's size, for as long as the op's needs are unknown.
_MEMORY_PER_BYTE, _EFFORT_PER_BYTE = 8, 4


class Call:
    """As a context manager, it turns any failure into a `TensorOpsError` and frees the call."""

    def __init__(
        self, runtime: Runtime, transport: str, op: str, headers: Mapping[str, str]
    ) -> None:
        self.runtime = runtime
        self.report = Report(runtime, transport, op, headers)
        self.waiting = Waiting(runtime.watchdog, runtime.settings.stall_timeout, self._paced)
        self.snapshot = runtime.catalog.snapshot
        self._authorization = headers.get("authorization")
        self._account = runtime.ledger.open()
        self._overhead = _OVERHEAD_BYTES
        self._upload: Upload | None = None
        self._work: Work | None = None
        self._on_thread: Future[Any] | None = None

    def __enter__(self) -> Self:
        self.runtime.calls_in_flight += 1
        self.runtime.schedule_metrics()
        return self

    def __exit__(
        self, kind: object, exception: BaseException | None, traceback: TracebackType | None
    ) -> None:
        reason = self.waiting.close(exception)
        self.report.reserved = self._account.peak
        running, self._on_thread = self._on_thread, None
        if running is None or running.cancel() or running.done():
            self._free()
        else:  # A kernel cannot be stopped, and its memory is in use until it ends.
            loop = asyncio.get_running_loop()
            running.add_done_callback(lambda _: loop.call_soon_threadsafe(self._free))
        if reason and reason is not exception:
            reason.__context__ = exception
        try:
            if failure := self.report.finish(reason) or (reason is not exception and reason):
                raise failure from None
        finally:  # Or this frame and the failure would keep each other, and the reply, alive.
            failure = reason = exception = traceback = None  # noqa: F841

    def _free(self) -> None:
        self._release()
        self.runtime.ledger.close(self._account)
        self.runtime.calls_in_flight -= 1
        self.runtime.schedule_metrics()

    def _release(self) -> int:
        """Drop the request, and tell how much of it the reply keeps in memory."""
        upload, self._upload, self._work = self._upload, None, None
        return upload.release() if upload else 0

    # Accept

    def accept(self, timeout: float | None) -> None:
        self.runtime.tokens.check(self._authorization)
        if not self.runtime.accepting:
            cause = "the server is shutting down" if self.runtime.live else "its device is broken"
            raise UnavailableError(f"{cause}; try another replica")
        self.limit_time(timeout)

    def limit_time(self, timeout: float | None) -> None:
        if timeout is not None:
            self.waiting.deadline = min(self.waiting.deadline, perf_counter() + timeout)

    def check_size(self, nbytes: int, *, is_json: bool = False) -> None:
        settings = self.runtime.settings
        if is_json and nbytes > settings.max_json_bytes:
            raise TooLargeError(
                f"a JSON body of {nbytes} bytes is past the limit of {settings.max_json_bytes}; "
                "send .npy or Arrow"
            )
        if nbytes > settings.max_request_bytes:
            raise TooLargeError(
                f"a request of {nbytes} bytes is past the limit of {settings.max_request_bytes}"
            )

    def check_reply(self, body: Body) -> Body:
        size, limit = body.nbytes or body.at_least, self.runtime.settings.max_reply_bytes
        if size > limit + CHUNK_BYTES:  # Strings that .npy pads to the longest one, that is.
            raise TooLargeError(
                f"in this format the reply takes {size} bytes, past the limit of {limit}; "
                "ask for Arrow"
            )
        return body

    # Receive

    async def receive(self, read: Reader, declared: int | None) -> None:
        """Reserve memory for a body, and then read it."""
        self.check_size(declared or 0)
        await self._hold_body(declared or 0, declared or 0)
        upload = self._upload = Upload(declared, self.runtime.heap.spare.allocate)
        self.waiting.expect("upload")
        more = True
        while more:
            before = upload.filled
            chunk, more = await read(upload)
            self.report.received += (count := upload.filled - before + len(chunk))
            self.waiting.moved(count)
            needed = upload.peak_for(len(chunk))
            if declared is None:
                self.check_size(upload.filled + len(chunk))
            if self._overhead + needed > self._account.held:  # Undeclared, or it was lent out.
                ahead = needed + min(needed, CHUNK_BYTES) * more
                await self._hold_body(min(ahead, declared or ahead), declared or needed)
                self.waiting.expect("upload")
            upload.add(chunk)
        self._received()

    async def receive_whole(self, read: Callable[[], Awaitable[bytes]]) -> None:
        """Read a body whose size shows only once it is in. Without room, it waits on disk."""
        upload = self._upload = Upload.of(await read())
        self._received()
        self.report.received += upload.filled
        self.check_size(upload.filled)
        nbytes, expected = self._overhead + upload.filled, _MEMORY_PER_BYTE * upload.filled
        self.runtime.heap.make_room(expected)  # The pieces that it came in are free, but scattered.
        if (
            not self.runtime.ledger.take(self._account, nbytes, expected)
            and nbytes > 2 * _OVERHEAD_BYTES
        ):
            await self._in(self.runtime.tiers.short, upload.put_aside)

    async def read_header(self, read: Callable[[Bytes], T], expansion: int) -> T:
        """Take what has been received for a header, which `read` makes this many times larger."""
        assert self._upload
        nbytes = expansion * self._upload.filled
        await self._hold(self._overhead + nbytes)
        tier = self.runtime.tiers.for_effort(nbytes)
        header = await self._in(tier, partial(read, self._upload.contents()), "decode")
        self._release()
        self._overhead += nbytes // 4  # Only a header that is refused comes near the bound.
        return header

    def _received(self) -> None:
        self.waiting.rest()
        if self._account.slow:
            self.runtime.ledger.set_slow(self._account, False)

    def _paced(self, slow: bool) -> None:
        self.runtime.ledger.set_slow(self._account, slow)
        if slow and self._upload:
            self.runtime.ledger.lend(self._account, self._overhead + self._upload.filled)

    # Run

    async def run(self, decode: Decoder, encode: Encoder, *, one_message: bool = False) -> Body:
        """Decode, compute, and start the reply. With `one_message`, that cannot be streamed."""
        assert self._upload
        runtime, size = self.runtime, self._upload.filled
        base = self._overhead + size
        if self._account.held < base:
            await self._hold_body(size, size)
        self._work = Work(
            runtime,
            self.snapshot,
            Meter(runtime, self._account, base, runtime.tiers.for_effort(_EFFORT_PER_BYTE * size)),
            self.report,
            self.waiting,
            self._upload,
            decode,
            encode,
            one_message,
        )
        try:
            reply, kept = await self._see_through(self._work)
        except RuntimeError:
            await runtime.check_device()
            raise
        runtime.ledger.keep(self._account, self._overhead + kept + self._release())
        return reply

    async def _see_through(self, work: Work) -> tuple[Body, int]:
        meter, wanted = work.meter, 0
        while True:
            try:
                return await self._in(meter.tier, work.run) if meter.tier.threads else work.run()
            except WrongTier as wrong:
                meter.tier = wrong.tier
                continue
            except ShortOfMemory as short:
                # A decoder asks bit by bit. Doubling has it start over only a few times.
                doubled = 0 if work.decoded else min(2 * wanted, self.runtime.ledger.largest)
                wanted = max(short.nbytes, doubled)
            work.decoded = None
            self.runtime.ledger.keep(self._account, meter.base)
            await self._hold(wanted)

    def json_body(self, text: Bytes) -> JsonBody:
        """For a decoder, which may take one."""
        assert self._work
        self.check_size(text.size, is_json=True)
        return JsonBody(text, self.runtime, self._work.meter, self.snapshot.ops)

    # Send

    async def send(self, body: Body, write: Callable[[Chunk], Awaitable[None]]) -> None:
        """Write the chunks of `body` as the caller takes them."""
        take = partial(next_chunks, iter(body))
        ready, more = take()  # `run` has laid these out.
        while True:
            for chunk in ready:
                if self.report.sent:  # A fast reader would keep other calls from the event loop.
                    await asyncio.sleep(0)
                await self.write(write(chunk))
                self.report.sent += len(chunk)
            if not more or self.report.sent == body.nbytes:
                return
            self.waiting.check()
            tier = self.runtime.tiers.short
            ready, more = await self._in(tier, take, "encode") if body.computed else take()

    async def write(self, writing: Awaitable[None]) -> None:
        self.waiting.expect("reader")
        await writing
        self.waiting.rest()

    # Waiting for memory, and for a thread

    async def _hold_body(self, nbytes: int, whole: int) -> None:
        await self._hold(self._overhead + nbytes, _MEMORY_PER_BYTE * whole)

    async def _hold(self, nbytes: int, expected: int = 0) -> None:
        """Have the account hold this much, and the body be in memory."""
        if not self.runtime.ledger.take(self._account, nbytes, expected):
            await self._queue(nbytes, expected)
        self.runtime.heap.make_room(nbytes)
        if self._upload and self._upload.is_aside:
            await self._in(self.runtime.tiers.short, self._upload.take_back)

    async def _queue(self, nbytes: int, expected: int) -> None:
        runtime, account, start = self.runtime, self._account, perf_counter()
        woken, loop = asyncio.Event(), asyncio.get_running_loop()
        runtime.ledger.ask(account, nbytes, expected, lambda: loop.call_soon_threadsafe(woken.set))
        runtime.schedule_metrics()
        self.waiting.limit(runtime.settings.queue_timeout, overloaded)
        try:
            while wish := account.wish:
                if wish.step_aside and account.held:
                    if self._upload and not self._upload.is_aside:
                        await self._in(runtime.tiers.short, self._upload.put_aside)
                    runtime.ledger.step_aside(account)
                else:
                    await woken.wait()
                    woken.clear()
        finally:
            self.report.seconds["queue"] += perf_counter() - start
        self.waiting.rest()

    async def _in(self, tier: Tier, task: Callable[[], T], stage: str | None = None) -> T:
        if tier.threads is None:
            return task()
        seconds, queued = self.report.seconds, perf_counter()

        def timed() -> T:
            seconds["queue"] += (start := perf_counter()) - queued
            result = task()
            if stage:
                seconds[stage] += perf_counter() - start
            return result

        running: Future[T] = tier.threads.submit(timed)
        self._on_thread = running
        try:
            return await asyncio.wrap_future(running)
        finally:
            if running.done():  # It would keep the result, or the frames of a failure.
                self._on_thread = None
            del running
