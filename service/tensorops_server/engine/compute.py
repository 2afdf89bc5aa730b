"""Planning an op and running it on a backend: the part of a call that needs no event loop."""

import math
from typing import Any, NamedTuple

from tensorops import __version__
from tensorops.core.codecs.body import CHUNK_BYTES
from tensorops.core.errors import TensorOpsError, TooLargeError
from tensorops.core.ops import OPS, Op, Unfold
from tensorops.core.tensor import Outputs, Spec, Tensor
from tensorops.sdk.transports.base import Info
from tensorops_server.backends.base import Backend, windows_are_a_view


class Cost(NamedTuple):
    reply: int
    """The most bytes that the outputs have."""
    least_reply: int
    """The bytes of those outputs whose size does not depend on the data."""
    memory: int
    """The most bytes that are allocated beside the input."""
    effort: int
    """The bytes that are read and written: a measure of time."""


def plan(backend: Backend, op: Op[Any], x: Spec, max_reply_bytes: int) -> Cost:
    """Check a call and bound its cost, from shapes alone."""
    reply = outputs = scratch = effort = 0
    stages = op.stages(x)
    for position, (step, spec, planned) in enumerate(stages):
        reply = sum([each.nbytes for each in planned.values()])
        if reply > max_reply_bytes:
            error = TooLargeError(
                f"the output could take {reply} bytes, past the reply limit of {max_reply_bytes}"
            )
            raise op.blame(error, position)
        last = position == len(stages) - 1
        streamed = last and isinstance(step, Unfold) and windows_are_a_view(step, spec)
        outputs += min(reply, spec.nbytes + 4 * CHUNK_BYTES) if streamed else reply
        scratch = max(scratch, backend.scratch(step, spec, planned))
        effort += (step.work(spec) or _rows(spec)) + (reply or max(map(_rows, planned.values())))
    least = sum([each.nbytes for each in planned.values() if each.exact])
    return Cost(reply, least, outputs + scratch, effort)


def _rows(empty: Spec) -> int:
    """An empty tensor has no bytes, but JSON spells out each of its rows."""
    return math.prod(filter(None, empty.shape))


def run(backend: Backend, op: Op[Any], x: Tensor) -> Outputs:
    """Run a planned call. Data stays on the device from the first step to the last."""
    with backend.faults():
        outputs = backend.apply(op.chain[0], x)
        for position, step in enumerate(op.chain[1:], 1):
            (x,) = outputs.values()
            try:
                step.plan(x.spec)  # The plan had only an upper bound of some shapes.
            except TensorOpsError as error:
                raise op.blame(error, position) from None
            outputs = backend.apply(step, x)
        return {name: backend.to_host(tensor) for name, tensor in outputs.items()}


def describe(backend: Backend, limits: dict[str, int]) -> Info:
    return {
        "version": __version__,
        "device": backend.device,
        "backend": backend.name,
        "ops": list(OPS),
        "limits": limits,
    }
