"""What is told of one call: to its caller, and to the log, the metrics and the traces."""

import errno
import linecache
import logging
import random
import re
import traceback
from asyncio import CancelledError
from collections.abc import Mapping, Sequence
from time import perf_counter

from tensorops.errors import InternalError, TensorOpsError, UnavailableError
from tensorops.ops.base import Chain
from tensorops_server.server.admission import outline
from tensorops_server.server.admission.metrics import STAGES, Usage
from tensorops_server.server.admission.runtime import Runtime
from tensorops_server.server.admission.tracing import Facts
from tensorops_server.server.admission.waiting import CallerGone

log = logging.getLogger(__name__)

_REQUEST_ID = re.compile(r"[A-Za-z0-9._:=-]{1,128}")
_TIMING = ", ".join(f"{stage};dur=%.3f" for stage in STAGES)
# The messages of these codes tell of the server's state. Any other may quote the request.
_CODES_WITH_DETAIL = ("unauthenticated", "unavailable", "deadline_exceeded")


def request_id(headers: Mapping[str, str]) -> str:
    """The caller's own, if it is fit for a header and a log."""
    given = headers.get("x-request-id")
    return given if given and _REQUEST_ID.fullmatch(given) else f"{random.getrandbits(64):016x}"


def _cause(exception: BaseException, error: TensorOpsError) -> Facts:
    """Why a call failed, for the log. The source code stands in for a message that is not safe."""
    if error.code in _CODES_WITH_DETAIL:
        return {"detail": str(error)}
    if error.code == "internal":
        frames = "".join(traceback.format_tb(exception.__traceback__))
        return {"exception": type(exception).__name__, "traceback": frames}
    (frame,) = traceback.extract_tb(exception.__traceback__, limit=-1)
    lines = linecache.getlines(frame.filename)[(frame.lineno or 1) - 1 : frame.end_lineno]
    return {
        "detail": " ".join(line.strip() for line in lines),
        "raised_at": f"{frame.filename}:{frame.lineno}",
    }


class Report:
    def __init__(
        self, runtime: Runtime, transport: str, op: str, headers: Mapping[str, str]
    ) -> None:
        self.op = op
        self.request_id = request_id(headers)
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self.received = self.sent = 0
        """Bytes of the request, and of a successful reply, without headers."""
        self.reserved = 0
        """The most memory that the call had reserved."""
        self.feature_set: str | None = None
        """The version that the call uses, with its digest."""
        self.inputs: outline.Outline | None = None
        self.chains: Sequence[Chain] = ()
        self.outputs: outline.Outline | None = None
        self._runtime = runtime
        self._transport = transport
        self._headers = headers
        self._start = perf_counter()

    def headers(self) -> list[tuple[str, str]]:
        queue, decode, compute, encode = self.seconds.values()
        timing = _TIMING % (1000 * queue, 1000 * decode, 1000 * compute, 1000 * encode)
        headers = [("x-request-id", self.request_id), ("server-timing", timing)]
        if self.feature_set:
            headers.append(("tensorops-feature-set", self.feature_set))
        return headers

    def finish(self, exception: BaseException | None) -> TensorOpsError | None:
        """Record the outcome, and give the error that the caller is to see."""
        error = self._public(exception) if exception else None
        code = error.code if error else "cancelled" if exception else "ok"
        elapsed = perf_counter() - self._start
        usage = Usage(elapsed, self.seconds, self.received, self.sent)
        self._runtime.metrics.record(self.op, self._transport, code, usage)
        self._runtime.schedule_metrics()
        level = (
            logging.ERROR if code == "internal" else logging.INFO if exception else logging.DEBUG
        )
        if self._runtime.tracing or log.isEnabledFor(level):
            facts = self._facts(code)
            if self._runtime.tracing:
                self._runtime.tracing.record(self._headers, elapsed, facts)
            facts["ms"] = round(1000 * elapsed, 3)
            if exception and error:
                facts |= _cause(exception, error)
            log.log(level, "call", extra=facts)
        while exception:  # Their frames would keep the call's tensors until a garbage collection.
            traceback.clear_frames(exception.__traceback__)
            exception = exception.__context__
        return error

    def _public(self, exception: BaseException) -> TensorOpsError | None:
        error: TensorOpsError
        if isinstance(exception, CallerGone | CancelledError):
            return None
        if isinstance(exception, TensorOpsError):
            error = exception
        elif isinstance(exception, MemoryError):
            error = UnavailableError("the server is out of memory; try again shortly")
        elif isinstance(exception, OSError) and exception.errno in (errno.EMFILE, errno.ENFILE):
            error = UnavailableError("the server is out of file descriptors; try again shortly")
        else:
            error = InternalError(f"the server failed; its log has request id {self.request_id}")
        return error.within(self.op)

    def _facts(self, code: str) -> Facts:
        return {
            "op": self.op,
            "transport": self._transport,
            "code": code,
            "request_id": self.request_id,
            **({"inputs": self.inputs.lines()} if self.inputs else {}),
            **({"steps": outline.of_chains(self.chains)} if self.chains else {}),
            **({"outputs": self.outputs.lines()} if self.outputs else {}),
            "received_bytes": self.received,
            "sent_bytes": self.sent,
            "reserved_bytes": self.reserved,
            **{f"{stage}_ms": round(1000 * spent, 3) for stage, spent in self.seconds.items()},
        }
