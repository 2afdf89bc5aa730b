"""Chains that run a step at a time on whole tensors, each planned for the call at hand.

That is for steps that work along axes or on a GPU, for matrices, and for columns that are worth
several threads. It is also what tells exactly why a batch is refused.
"""

import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tensorops.core.codecs.body import CHUNK_BYTES
from tensorops.core.errors import TensorOpsError, TooLargeError
from tensorops.core.ops.base import Chain, Stage
from tensorops.core.ops.plan import stage_of, stages_of
from tensorops.core.tensor import Inputs, Outputs, Spec, Tensor
from tensorops_server.backends.base import Backend
from tensorops_server.backends.cpu import pool
from tensorops_server.programs.cost import Cost

# What a step takes however small its input, in bytes that would take as long.
_STEP_EFFORT = 16 << 10


class Planned(NamedTuple):
    chain: Chain
    inputs: Sequence[Tensor]
    stages: Sequence[Stage]


def plan(backend: Backend, chains: Sequence[Chain], inputs: Inputs, limit: int) -> list[Planned]:
    """The reply's `limit` holds for each step of a chain."""
    planned, reply = [], 0
    for chain in chains:
        own = [inputs[name] for name in chain.inputs]
        stages = stages_of(chain, [x.spec for x in own])
        for position, stage in enumerate(stages):
            try:
                backend.accept(stage)
                _check_size(reply + stage.nbytes, limit)
            except TensorOpsError as error:
                raise chain.blame(error, position) from None
        reply += stages[-1].nbytes
        planned.append(Planned(chain, own, stages))
    return planned


def _check_size(nbytes: int, limit: int) -> None:
    if nbytes > limit:
        raise TooLargeError(
            f"the output could take {nbytes} bytes, past the reply limit of {limit}"
        )


def cost(backend: Backend, planned: Sequence[Planned]) -> Cost:
    reply = least = kept = effort = 0
    passing: list[int] = []
    for _, _, stages in planned:
        held = scratch = size = 0
        for stage in stages:
            held, size = held + size, stage.nbytes
            scratch = max(scratch, backend.scratch(stage))
            for x in stage.inputs:
                effort += stage.step.work(x) or _rows(x)
            effort += _STEP_EFFORT + (size or max(map(_rows, stage.outputs.values())))
        reply += size
        least += sum([each.nbytes for each in stage.outputs.values() if each.exact])
        if stage.step.is_view(stage.x):  # It keeps alive all that it looks at.
            kept += held + scratch + min(size, stage.x.nbytes + 4 * CHUNK_BYTES)
        else:
            kept += size
            passing.append(held + scratch)
    at_once = sum(passing if len(passing) <= 1 else sorted(passing)[-_lanes(backend, planned) :])
    return Cost(reply, least, kept + at_once, kept, len(planned) - len(passing), effort)


def _rows(empty: Spec) -> int:
    """An empty tensor has no bytes, but JSON spells out each of its rows."""
    return math.prod(filter(None, empty.shape))


def _lanes(backend: Backend, planned: Sequence[Planned]) -> int:
    elements = sum([stage.x.size for each in planned for stage in each.stages])
    return backend.lanes(len(planned), elements)


def run(backend: Backend, planned: Sequence[Planned]) -> Outputs:
    """Each lane takes the next chain as it comes free, so one hand-off serves any number."""
    if len(planned) == 1:
        return _run_chain(backend, planned[0])
    waiting = deque(enumerate(planned))
    done: dict[int, Outputs] = {}
    failed: dict[int, TensorOpsError] = {}

    def work() -> None:
        while not failed:
            try:
                position, each = waiting.popleft()
            except IndexError:
                return
            try:
                done[position] = _run_chain(backend, each)
            except TensorOpsError as error:
                failed[position] = error

    pool.run(work, [()] * _lanes(backend, planned))
    if failed:
        try:
            raise failed[min(failed)]  # The same one, however the lanes were timed.
        finally:
            failed.clear()  # Or the error and this frame would keep each other alive.
    return {name: x for position in range(len(planned)) for name, x in done[position].items()}


def _run_chain(backend: Backend, planned: Planned) -> Outputs:
    return backend.run(partial(_run_steps, backend, *planned), planned.stages)


def _run_steps(
    backend: Backend, chain: Chain, inputs: Sequence[Tensor], stages: Sequence[Stage]
) -> Outputs:
    """Data stays on the device from the first step to the last."""
    for position, stage in enumerate(stages):
        try:
            # The plan may have had only an upper bound of the shape.
            own = stage if stage.x.exact else stage_of(stage.step, [inputs[0].spec])
            outputs = backend.apply(own, *inputs)
        except TensorOpsError as error:
            raise chain.blame(error, position) from None
        inputs = list(outputs.values())
    return {chain.prefix + name: backend.to_host(each) for name, each in outputs.items()}
