"""An HTTP/1.1 reply, as its bytes come in."""

import gzip
from collections.abc import Mapping
from typing import NamedTuple

import httptools
import numpy as np

from tensorops.core.dtypes import Bytes
from tensorops.core.errors import quoted

_MAX_HEAD_BYTES = 4 << 20


class UnknownCodingError(ValueError):
    """The body is compressed in a way that the SDK does not undo."""


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: Bytes
    may_be_cut: bool
    """Only the end of the connection ended the body, and a failure would have looked the same."""

    def unzipped(self) -> "Reply":
        """Some gateways compress, whatever the request asked for."""
        coding = self.headers.get("content-encoding", "").lower()
        if coding in ("", "identity"):
            return self
        if coding not in ("gzip", "x-gzip"):
            raise UnknownCodingError(f"Content-Encoding {quoted(coding)} is not supported")
        # A copy, since results are views of it and must be writable.
        return self._replace(body=np.frombuffer(gzip.decompress(self.body.data), np.uint8).copy())


class IncomingReply:
    """Receive into `space()` and tell `received`, until `complete`. `on_*` are the parser's."""

    status = 0
    """0 until the whole head has come."""
    size: int | None = None
    filled = 0
    complete = False
    keep_alive = False
    ended_by_close = False

    def __init__(self, scratch: memoryview) -> None:
        self.headers: dict[str, str] = {}
        self._scratch = scratch
        self._head_bytes = 0
        self._body: memoryview | bytearray = bytearray()
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)

    @property
    def body(self) -> Bytes:
        return np.frombuffer(self._body, np.uint8)

    def space(self) -> memoryview:
        """A body of known size goes past the parser, straight to where it stays."""
        return self._scratch if self.size is None else memoryview(self._body)[self.filled :]

    def received(self, count: int) -> None:
        """A count of 0 is the end of the connection."""
        if not count:
            if not self.status or self.size is not None or "transfer-encoding" in self.headers:
                raise ConnectionError("the connection was closed before the reply had come")
            self.complete, self.ended_by_close, self.keep_alive = True, True, False
        elif self.size is not None:
            self.filled += count
            self.complete = self.filled == self.size
        elif self._parser:
            self._head_bytes += 0 if self.status else count
            try:
                self._parser.feed_data(self._scratch[:count])
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                raise ConnectionError("what answers there does not speak HTTP/1.1") from None
            if self._head_bytes > _MAX_HEAD_BYTES:
                raise ConnectionError("the reply's head has no end")

    def close(self) -> None:
        """The parser refers back to the reply, and would keep its body until a collection."""
        self._parser = None

    def on_message_begin(self) -> None:
        if self.complete:
            raise ConnectionError  # A second reply: nothing tells which of the two is ours.
        self.headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self.keep_alive = status, self._parser.should_keep_alive()
            if length := self.headers.get("content-length"):
                self.size = int(length)
                self._body = np.empty(self.size, np.uint8).data

    def on_body(self, data: bytes) -> None:
        start, self.filled = self.filled, self.filled + len(data)
        self._body[start : self.filled] = data

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)
