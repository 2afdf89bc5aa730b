"""Costing a planned call and running it on a backend: what of a call needs no event loop."""

import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tensorops import __version__
from tensorops.core.calls import Info
from tensorops.core.codecs.body import CHUNK_BYTES
from tensorops.core.errors import TensorOpsError, TooLargeError
from tensorops.core.ops import OPS
from tensorops.core.ops.base import Chain, Stage
from tensorops.core.ops.plan import Plan
from tensorops.core.tensor import Inputs, Outputs, Spec, Tensor
from tensorops_server.backends.base import Backend

# What a step takes however small its input, in bytes that would take as long.
_STEP_EFFORT = 16 << 10


class Cost(NamedTuple):
    reply: int
    """The most bytes that the outputs have."""
    least_reply: int
    """The bytes of those outputs whose size does not depend on the data."""
    memory: int
    """The most bytes that are allocated beside the input."""
    kept: int
    """The part of that which the outputs keep."""
    has_views: bool
    """Whether an output keeps its input too."""
    effort: int
    """The bytes that are read and written: a measure of time."""


def check(backend: Backend, plan: Plan, limit: int) -> None:
    """What only the engine can refuse. The reply's `limit` holds for each step of a chain."""
    reply = 0
    for chain, stages in plan.chains:
        for position, stage in enumerate(stages):
            try:
                backend.accept(stage)
                if reply + stage.nbytes > limit:
                    raise TooLargeError(
                        f"the output could take {reply + stage.nbytes} bytes, "
                        f"past the reply limit of {limit}"
                    )
            except TensorOpsError as error:
                raise chain.blame(error, position) from None
        reply += stage.nbytes


def cost(backend: Backend, plan: Plan, max_reply_bytes: int) -> Cost:
    """Check a planned call, and bound what it takes."""
    check(backend, plan, max_reply_bytes)
    reply = kept = effort = 0
    passing: list[int] = []
    for _, stages in plan.chains:
        held = scratch = size = 0
        for stage in stages:
            held, size = held + size, stage.nbytes
            scratch = max(scratch, backend.scratch(stage))
            for x in stage.inputs:
                effort += stage.step.work(x) or _rows(x)
            effort += _STEP_EFFORT + (size or max(map(_rows, stage.outputs.values())))
        reply += size
        if stage.step.is_view(stage.x):  # It keeps alive all that it looks at.
            kept += held + scratch + min(size, stage.x.nbytes + 4 * CHUNK_BYTES)
        else:
            kept += size
            passing.append(held + scratch)
    least = sum([each.nbytes for each in plan.outputs.values() if each.exact])
    at_once = sum(passing if len(passing) <= 1 else sorted(passing)[-_lanes(backend, plan) :])
    return Cost(reply, least, kept + at_once, kept, len(passing) < len(plan.chains), effort)


def _rows(empty: Spec) -> int:
    """An empty tensor has no bytes, but JSON spells out each of its rows."""
    return math.prod(filter(None, empty.shape))


def _lanes(backend: Backend, plan: Plan) -> int:
    elements = sum([stage.x.size for _, stages in plan.chains for stage in stages])
    return backend.lanes(len(plan.chains), elements)


def run(backend: Backend, plan: Plan, inputs: Inputs) -> Outputs:
    """Each lane takes the next chain as it comes free, so one hand-off serves any number."""
    if len(plan.chains) == 1:
        chain, stages = plan.chains[0]
        own = _run_chain(backend, chain, stages, inputs)
        return {chain.prefix + name: each for name, each in own.items()} if chain.prefix else own
    prepared = [backend.prepare(stages, inputs[chain.inputs[0]]) for chain, stages in plan.chains]
    waiting = deque(enumerate(prepared))
    done: dict[int, Outputs] = {}
    failed: dict[int, TensorOpsError] = {}

    def work() -> None:
        while not failed:
            try:
                position, job = waiting.popleft()
            except IndexError:
                return
            try:
                if job:
                    job.run()
                else:
                    done[position] = _run_chain(backend, *plan.chains[position], inputs)
            except TensorOpsError as error:
                failed[position] = error

    backend.in_lanes(work, _lanes(backend, plan))
    if failed:
        try:
            raise failed[min(failed)]  # The same one, however the lanes were timed.
        finally:
            failed.clear()  # Or the error and this frame would keep each other alive.
    outputs: Outputs = {}
    for position, ((chain, _), job) in enumerate(zip(plan.chains, prepared, strict=True)):
        for name, tensor in (job.outputs() if job else done[position]).items():
            outputs[chain.prefix + name] = tensor
    return outputs


def _run_chain(backend: Backend, chain: Chain, stages: Sequence[Stage], inputs: Inputs) -> Outputs:
    own = [inputs[name] for name in chain.inputs]
    return backend.run(partial(_run_steps, backend, chain, stages, own), stages)


def _run_steps(
    backend: Backend, chain: Chain, stages: Sequence[Stage], inputs: Sequence[Tensor]
) -> Outputs:
    """Data stays on the device from the first step to the last."""
    for position, stage in enumerate(stages):
        try:
            if not stage.x.exact:  # The plan had only an upper bound of its shape.
                stage.step.plan(inputs[0].spec)
            outputs = backend.apply(stage.step, *inputs)
        except TensorOpsError as error:
            raise chain.blame(error, position) from None
        inputs = list(outputs.values())
    return {name: backend.to_host(each) for name, each in outputs.items()}


def describe(backend: Backend, limits: dict[str, int]) -> Info:
    return {
        "version": __version__,
        "device": backend.device,
        "backend": backend.name,
        "ops": list(OPS),
        "limits": limits,
        "vocabularies": backend.vocabularies.listings(),
    }
