"""A call as an HTTP request, and its outputs or its error out of the reply."""

import gzip
import math
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode

import numpy as np
import orjson

from tensorops import __version__, errors
from tensorops.data import dtypes
from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Outputs, Tensor
from tensorops.ops import INPUT, Op
from tensorops.sdk.transports.base import Endpoint, new_request_id
from tensorops.wire import codecs
from tensorops.wire.calls import Info, Request
from tensorops.wire.codecs import arrow, npy, parameters, safetensors
from tensorops.wire.codecs.body import Body

T = TypeVar("T")

USER_AGENT = {"user-agent": f"tensorops/{__version__}"}  # Some firewalls insist on one.
_MOST_QUERY_BYTES = 4096
# The server takes the first that can hold the outputs.
_ACCEPT = f"{codecs.SAFETENSORS}, {codecs.ARROW_STREAM};q=0.5"
_NO_BODY = Body((), 0)
_LONGEST_RETRY_AFTER = 1e8  # `time.sleep` overflows on much more.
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
    AttributeError,
    EOFError,
    KeyError,
    OSError,
    TypeError,
    ValueError,
    zlib.error,
)


class HttpRequest(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]
    body: Body
    tag: str
    """The server gives it back, which shows that a reply is this request's."""


def write_request(endpoint: Endpoint, call: Request | None, deadline: float) -> HttpRequest:
    """The request for a call, or without one for the server's info."""
    tag = new_request_id()
    headers = {
        "host": endpoint.authority,
        **USER_AGENT,
        "accept-encoding": "identity",
        "x-request-id": tag,
        "tensorops-tag": tag,
        **endpoint.authorization,
    }
    if deadline < math.inf:
        headers["tensorops-timeout"] = f"{max(deadline - time.monotonic(), 1e-6):.6f}"
    if call is None:
        return HttpRequest("GET", f"{endpoint.prefix}/v1/info", headers, _NO_BODY, tag)
    path, metadata = call.op.derived(_parameters)
    if call.op.takes_table:
        media_type, body = codecs.ARROW_STREAM, arrow.encode_table(call.inputs, metadata)
    elif not metadata and _is_plain(x := call.inputs[INPUT]):
        media_type, body = codecs.NPY, npy.file(x)
        if x.dtype == "bfloat16":
            path += f"{'&' * (not path.endswith('?'))}dtype={x.dtype}"
    else:
        media_type, body = codecs.ARROW_STREAM, arrow.encode(call.inputs, metadata=metadata)
    headers |= {"accept": _ACCEPT, "content-type": media_type, "content-length": str(body.nbytes)}
    return HttpRequest("POST", endpoint.prefix + path, headers, body, tag)


def _parameters(op: Op) -> tuple[str, Mapping[str, str]]:
    """The path with its query, and Arrow's metadata for parameters that may outgrow a URL."""
    texts, path = parameters.write(op), f"/v1/{op.name}?"
    if op.takes_table or len(urlencode(texts)) > _MOST_QUERY_BYTES:
        return path, {arrow.PARAMETER_PREFIX + name: text for name, text in texts.items()}
    return path + urlencode(texts), {}


def _is_plain(x: Tensor) -> bool:
    """Whether a .npy holds it as it lies in memory."""
    return x.dtype in dtypes.NUMPY and x.nulls is None and not x.lod


class Reply:
    """A connection calls `start` when the head has come, and `add` for each piece of the body."""

    status = 0
    size: int | None = None
    filled = 0

    def start(self, status: int, headers: dict[str, str]) -> None:
        """`headers` have their names in lower case."""
        self.status, self.headers = status, headers
        if length := headers.get("content-length"):
            self.size = int(length)
        self._body = bytearray() if self.size is None else np.empty(self.size, np.uint8).data

    def add(self, piece: bytes) -> None:
        start, self.filled = self.filled, self.filled + len(piece)
        self._body[start : self.filled] = piece

    @property
    def ends_with_connection(self) -> bool:
        """If so, a body that was cut short looks like a whole one."""
        return self.size is None and "transfer-encoding" not in self.headers

    def read(self, decode: Callable[[str, Bytes], T], endpoint: Endpoint) -> T:
        """What `decode` makes of the media type and the body. Raises the reply's error."""
        if self.status != 200:
            raise self._problem()
        coding = self.headers.get("content-encoding", "").lower()
        if coding not in ("", "identity", "gzip", "x-gzip"):
            raise errors.UnsupportedFormatError(
                f"Content-Encoding {errors.quoted(coding)} is not supported: "
                f"have the gateway at {endpoint} use gzip or none"
            )
        content_type = self.headers.get("content-type", "")
        try:
            return decode(content_type.partition(";")[0].strip().lower(), self._unzipped())
        except _UNREADABLE as failure:
            # The decoders blame whoever gave them the bytes, which here is never the caller.
            what = f"the reply of {endpoint}"
            why = f"{failure} (Content-Type {errors.quoted(content_type)})"
            if self.ends_with_connection:
                raise errors.UnavailableError(f"{what} seems to be cut short: {why}") from failure
            message = f"{what} is damaged, or that is no tensorops server: {why}"
            raise errors.InternalError(message) from failure

    def _unzipped(self) -> Bytes:
        """Some gateways compress, whatever the request asked for."""
        body = np.frombuffer(self._body, np.uint8, self.filled)
        if "gzip" in self.headers.get("content-encoding", "").lower():
            # A copy, since results are views of it and must be writable.
            return np.frombuffer(gzip.decompress(body.data), np.uint8).copy()
        return body

    def _problem(self) -> errors.TensorOpsError:
        if 300 <= self.status < 400 and (location := self.headers.get("location")):
            # Following it would send the token and the data to an address that nobody chose.
            return errors.InvalidArgumentError(
                f"the url leads to a redirect (HTTP {self.status}) to {location!r}, "
                "which is not followed; give the client the url that it should use"
            )
        try:
            problem = orjson.loads(self._unzipped().data)
            error = errors.BY_CODE[problem["code"]](problem["detail"])
        except _UNREADABLE:
            kind = _BY_STATUS.get(self.status, errors.InternalError)
            error = kind(f"the server or a proxy answered HTTP {self.status}")
        if isinstance(error, errors.UnavailableError):
            error.retry_after = min(self._retry_after(), _LONGEST_RETRY_AFTER)
        return error

    def _retry_after(self) -> float:
        """Seconds. A date is measured from the reply's own, since the two clocks may differ."""
        text = self.headers.get("retry-after", "")
        if text.isdecimal():
            return float(text)
        with suppress(OverflowError, ValueError):
            if date := parsedate_tz(text):
                sent = parsedate_tz(self.headers.get("date", ""))
                return max(mktime_tz(date) - (mktime_tz(sent) if sent else time.time()), 0)
        return 0


def read_outputs(media_type: str, body: Bytes) -> Outputs:
    if media_type == codecs.ARROW_STREAM:
        return arrow.decode_reply(body)
    if media_type == codecs.SAFETENSORS:
        return safetensors.decode_reply(body)
    raise ValueError("the reply is in a format that was not asked for")


def read_info(media_type: str, body: Bytes) -> Info:
    return dict(orjson.loads(body.data))
