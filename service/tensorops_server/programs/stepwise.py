"""Chains that run a step at a time on whole tensors, each planned for the call at hand.

That is for steps that work along axes or on a GPU, for matrices, and for columns that are worth
several threads. It is also what tells exactly why a batch is refused.
"""

import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorops.core import dtypes
from tensorops.core.codecs.body import CHUNK_BYTES
from tensorops.core.codecs.reading import Allowance
from tensorops.core.errors import InvalidArgumentError, TensorOpsError, TooLargeError
from tensorops.core.ops.base import Chain, Stage
from tensorops.core.ops.numbers import keeper_of_infinity
from tensorops.core.ops.plan import stage_of, stages_of
from tensorops.core.tensor import Inputs, Outputs, Spec, Tensor
from tensorops_server.backends.base import Backend
from tensorops_server.backends.cpu import blanks, pool, strided
from tensorops_server.backends.cpu.native import applying
from tensorops_server.programs.cost import Cost

# What a step takes however small its input, in bytes that would take as long.
_STEP_EFFORT = 16 << 10


class Planned(NamedTuple):
    chain: Chain
    inputs: Sequence[Tensor]
    stages: Sequence[Stage]
    """The chain's last ones, where the others have run already."""


def plan(
    backend: Backend, chains: Sequence[Chain], inputs: Inputs, limit: int, allowance: Allowance
) -> list[Planned]:
    """The reply's `limit` holds for each step of a chain."""
    planned, reply = [], 0
    for chain in chains:
        own = [blanked(inputs[name], chain.null_values, allowance) for name in chain.inputs]
        each = Planned(chain, own, stages_of(chain, [x.spec for x in own]))
        for position, step in enumerate(chain.steps):
            if step.counts_first:
                each = _counted(backend, each, position, limit - reply, allowance)
        _check(backend, chain, each.stages, len(chain.steps) - len(each.stages), limit, reply)
        reply += each.stages[-1].nbytes
        planned.append(each)
    return planned


def blanked(x: Tensor, null_values: Sequence[str] | None, allowance: Allowance) -> Tensor:
    if null_values is None or not (instructions := blanks.of(x.dtype, null_values)):
        return x
    allowance.spend(2 * x.data.size)
    return x.with_nulls(applying.nulls(instructions, x))


def _counted(
    backend: Backend, planned: Planned, position: int, limit: int, allowance: Allowance
) -> Planned:
    """From this step on, with exact sizes. Its bound is several times what ordinary text gives."""
    chain, inputs, stages = planned
    start = len(chain.steps) - len(stages)
    if ahead := stages[: position - start]:
        _check(backend, chain, ahead, start, limit, 0)
        allowance.spend(sum([stage.nbytes + backend.scratch(stage) for stage in ahead]))
        inputs = list(
            backend.run(partial(_run_steps, backend, chain, inputs, ahead, start), ahead).values()
        )
    allowance.spend(16 * inputs[0].data.size)
    stage = backend.counted(stage_of(chain.steps[position], [inputs[0].spec]), inputs[0])
    return Planned(chain, inputs, [stage, *stages_of(chain, [stage.output], position + 1)])


def _check(
    backend: Backend, chain: Chain, stages: Sequence[Stage], start: int, limit: int, reply: int
) -> None:
    for position, stage in enumerate(stages, start):
        try:
            backend.accept(stage)
            _check_size(reply + stage.nbytes, limit)
        except TensorOpsError as error:
            raise chain.blame(error, position) from None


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
    chain, inputs, stages = planned
    start = len(chain.steps) - len(stages)
    return backend.run(partial(_run_steps, backend, chain, inputs, stages, start), stages)


def _run_steps(
    backend: Backend, chain: Chain, inputs: Sequence[Tensor], stages: Sequence[Stage], start: int
) -> Outputs:
    """Data stays on the device from the first step to the last."""
    keeper = keeper_of_infinity(chain) if stages[-1].output.dtype in dtypes.FLOATS else None
    for position, stage in enumerate(stages, start):
        try:
            # The plan may have had only a bound of the shape, and a step may make nulls of NaN.
            is_known = stage.x.exact and (position == start or inputs[0].nulls is None)
            own = stage if is_known else stage_of(stage.step, [inputs[0].spec])
            if not chain.is_output and position == len(chain.steps) - 1:
                outputs = {"values": inputs[0]}
                break
            inputs = list((outputs := backend.apply(own, *inputs)).values())
            if position == keeper:
                _refuse_infinity(inputs[0])
            if inputs[0].nulls is not None and position == len(chain.steps) - 1:
                raise InvalidArgumentError(
                    f"element {inputs[0].nulls.argmax()} is null or NaN, which no output may be; "
                    "put fill_null before or after it"
                )
        except TensorOpsError as error:
            raise chain.blame(error, position) from None
    return {chain.prefix + name: backend.to_host(each) for name, each in outputs.items()}


def _refuse_infinity(x: Tensor) -> None:
    infinite = np.isinf(x.data) if x.nulls is None else np.isinf(x.data) & ~x.nulls
    if infinite.any():
        raise InvalidArgumentError(
            f"element {infinite.argmax()} is infinite, which no output may be; "
            "give clip a min and a max"
        )


def detached(output: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """What the wire would make of an output: row-major, and sharing nothing with an input."""
    data, lod = output.data, output.lod
    if isinstance(data, np.ndarray):
        apart = data.flags.c_contiguous
        for x in inputs:
            apart &= not (isinstance(x.data, np.ndarray) and np.may_share_memory(data, x.data))
        data = data if apart else strided.copy(data)
    if lod:
        given = {id(level) for x in inputs for level in x.lod}
        lod = tuple(level.copy() if id(level) in given else level for level in lod)
    return Tensor(data, output.dtype, lod, output.nulls)
