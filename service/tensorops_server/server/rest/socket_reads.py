"""The rest of a body of known size, from the socket straight to where it stays.

Through the parser and ASGI, each byte is copied four more times.
"""

import asyncio

from uvicorn.protocols.http.flow_control import FlowControl

from tensorops.wire.codecs.inbox import Inbox

LEAST_BYTES = 128 << 10
# The most that comes in before the call has checked that it still holds the memory.
_WINDOW_BYTES = 2 << 20


class DirectBody(asyncio.BufferedProtocol):
    """It stands in for the connection's protocol during a read. Between reads, nothing is read."""

    def __init__(self, transport: asyncio.Transport, flow: FlowControl, missing: int) -> None:
        self.missing = missing
        self._transport, self._flow, self._usual = transport, flow, transport.get_protocol()
        self._arrived = asyncio.Event()
        self._inbox: Inbox | None = None
        self._window = 0
        flow.pause_reading()

    async def read_into(self, inbox: Inbox) -> None:
        """Wait for some bytes. If the caller leaves, its call is cancelled."""
        self._inbox, self._window = inbox, min(self.missing, _WINDOW_BYTES)
        self._arrived.clear()
        self._transport.set_protocol(self)
        self._flow.resume_reading()
        try:
            await self._arrived.wait()
        finally:
            self._inbox = None
            self._flow.pause_reading()
            self._transport.set_protocol(self._usual)
        if not self.missing:  # A socket that is not being read does not show that it has closed.
            self._flow.resume_reading()

    def get_buffer(self, sizehint: int) -> memoryview:
        assert self._inbox
        return self._inbox.space()[: self._window]

    def buffer_updated(self, nbytes: int) -> None:
        assert self._inbox
        self._inbox.filled += nbytes
        self.missing -= nbytes
        self._window -= nbytes
        if not self._window:
            self._flow.pause_reading()
        self._arrived.set()

    def pause_writing(self) -> None:
        self._usual.pause_writing()

    def resume_writing(self) -> None:
        self._usual.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._usual.connection_lost(exc)
