"""The way for tensors: chains that run a step at a time, each planned for the call at hand.

That is for steps that work along axes or on a GPU, for inputs of several axes or levels, and for
results whose bounds are too loose. The executor still runs every step that has a function.
"""

import math
from collections import deque
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorops.data.tensor import Inputs, Outputs, Spec, Tensor
from tensorops.errors import TensorOpsError, TooLargeError
from tensorops.features.graph import lowering
from tensorops.features.graph.nodes import Graph, Node, spelt
from tensorops.features.graph.types import Type
from tensorops.features.joins import TypedJoin
from tensorops.ops import Lookup, Split
from tensorops.ops.base import Chain, Stage
from tensorops.ops.plan import stage_of, stages_of
from tensorops.wire.codecs import rows
from tensorops.wire.codecs.body import CHUNK_BYTES
from tensorops.wire.codecs.reading import Allowance
from tensorops_server.engine.backend import Backend
from tensorops_server.engine.cpu import pool, strided
from tensorops_server.engine.programs import counting, joins
from tensorops_server.engine.programs.bound import row_count, shared_inputs
from tensorops_server.engine.programs.cost import Cost
from tensorops_server.engine.programs.counting import Counts, NotedLookups
from tensorops_server.engine.programs.single_nodes import SingleNodes, flat

# What a step takes however small its input, in bytes that would take as long.
_STEP_EFFORT = 16 << 10


class Planned(NamedTuple):
    chain: Chain
    inputs: Sequence[Tensor]
    stages: Sequence[Stage]
    """The chain's last ones, where the others have run already."""
    lookups: NotedLookups
    """Those of the whole call, which all of its chains share."""
    copies: int = 1
    """For a chain of the context alone, which has one row: the rows of the call."""


class Stepwise:
    """For the chains of one program."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._nodes = backend, SingleNodes(backend)

    def plan(
        self, chains: Sequence[Chain], inputs: Inputs, limit: int, allowance: Allowance
    ) -> list[Planned]:
        """The reply's `limit` holds for each step of a chain. Derived columns are computed now."""
        planned, reply = [], 0
        derived: dict[str, Tensor] = {}
        table_rows: dict[Hashable, Tensor] = {}
        lookups: NotedLookups = {}
        shared = {*shared_inputs(inputs)}
        for chain in chains:
            operands = [
                derived[name]
                if name in derived
                else self._marked(inputs[name], chain.null_values, allowance)
                for name in chain.inputs
            ]
            runs_once = shared >= {*chain.inputs} and all(
                stage.step.keeps_rows(stage.x)
                for stage in stages_of(chain, [x.spec for x in operands])
            )
            if not runs_once and not shared.isdisjoint(chain.inputs):
                operands = [
                    _in_every_row(x, row_count(inputs), limit, allowance) if name in shared else x
                    for name, x in zip(chain.inputs, operands, strict=True)
                ]
            each = Planned(chain, operands, stages_of(chain, [x.spec for x in operands]), lookups)
            for position, step in enumerate(chain.steps):
                if type(step) is Split:
                    each = self._counted(each, step, position, limit - reply, allowance)
                elif type(step) is TypedJoin:
                    each = self._joined(each, step, position, limit - reply, allowance, table_rows)
            if chain.defines:
                (derived[chain.defines],) = self._run_now(each, len(chain.steps), limit, allowance)
                shared |= {chain.defines} if runs_once else set()
                continue
            self._check(chain, each.stages, len(chain.steps) - len(each.stages), limit, reply)
            each = each._replace(copies=row_count(inputs)) if runs_once else each
            reply += each.copies * each.stages[-1].nbytes
            _check_size(reply, limit)
            planned.append(each)
        return planned

    def _marked(self, x: Tensor, null_values: Sequence[str] | None, allowance: Allowance) -> Tensor:
        if null_values is None or not (x.data.size and lowering.has_markers(x.dtype, null_values)):
            return x
        allowance.spend(x.spec.nbytes + 2 * x.data.size)
        mark = partial(lowering.mark_nulls, null_values=null_values)
        (marked,) = self._nodes.execute((x.dtype, *null_values), mark, [flat(x)])
        return x if marked.nulls is None else x.with_nulls(marked.nulls.reshape(x.shape))

    def count_input(
        self, name: str, x: Tensor, null_values: Sequence[str] | None, counts: Counts
    ) -> None:
        """Count the values of an input that no compiled graph has counted."""

        def count(graph: Graph, column: Node) -> Node:
            return counts.input_node(graph, lowering.mark_nulls(graph, column, null_values), name)

        self._nodes.execute(("count", name), count, [flat(x)], is_typed=True, is_wanted=False)
        counts.add_to_inputs("null", {name: sum([int((level == 0).sum()) for level in x.lod])})

    def _run_now(
        self, planned: Planned, stop: int, limit: int, allowance: Allowance
    ) -> Sequence[Tensor]:
        """The results of the steps before `stop`. No cost covers them, so the allowance does."""
        chain, inputs, stages, lookups, _ = planned
        start = len(chain.steps) - len(stages)
        if not (ahead := stages[: stop - start]):
            return inputs
        self._check(chain, ahead, start, limit, 0)
        allowance.spend(sum([stage.nbytes + self._backend.scratch(stage) for stage in ahead]))
        work = partial(self._run_steps, chain, inputs, ahead, start, lookups)
        return list(self._backend.run(work, ahead).values())

    def _counted(
        self, planned: Planned, step: Split, position: int, limit: int, allowance: Allowance
    ) -> Planned:
        """From this step on, with exact sizes. Its bound is several times what usual text gives."""
        chain, inputs = planned.chain, self._run_now(planned, position, limit, allowance)
        allowance.spend(16 * inputs[0].data.size)

        def count(graph: Graph, x: Node) -> Node:
            return graph.call("count_pieces", [x], [Type("int64")], step)

        (pieces,) = self._nodes.execute((id(chain), position, "count"), count, [flat(inputs[0])])
        x = inputs[0].spec
        stage = Stage(step, [x], {"output": step.with_pieces(x, pieces.data, x.text_bytes)})
        stages = [stage, *stages_of(chain, [stage.output], position + 1)]
        return Planned(chain, inputs, stages, planned.lookups)

    def _joined(
        self,
        planned: Planned,
        step: TypedJoin,
        position: int,
        limit: int,
        allowance: Allowance,
        table_rows: dict[Hashable, Tensor],
    ) -> Planned:
        """From this step on, with exact sizes. Joins on the same keys share their `table_rows`."""
        chain = planned.chain
        count = planned.inputs[0].rows  # A context has one row in some chains, and all in others.
        source = count, *chain.inputs, *map(spelt, chain.steps[:position]), step.table
        if (rows := table_rows.get(source)) is None:
            (keys,) = self._run_now(planned, position, limit, allowance)
            allowance.spend(joins.MEASURING_BYTES * keys.data.size)
            (found,) = self._nodes.execute(
                (id(chain), position, "rows"), step.rows_of, [flat(keys)]
            )
            rows = table_rows[source] = Tensor(found.data.reshape(keys.shape), "int64", keys.lod)
            counting.note(planned.lookups, chain, position, step.lookup, found)
        allowance.spend(8 * rows.data.size * step.cell.is_list)
        stage = joins.measured(step, rows, self._backend.vocabularies)
        stages = [stage, *stages_of(chain, [stage.output], position + 1)]
        return Planned(chain, [rows], stages, planned.lookups)

    def _check(
        self, chain: Chain, stages: Sequence[Stage], start: int, limit: int, reply: int
    ) -> None:
        for position, stage in enumerate(stages, start):
            try:
                self._backend.accept(stage)
                _check_size(reply + stage.nbytes, limit)
            except TensorOpsError as error:
                raise chain.blame(error, position) from None

    def cost(self, planned: Sequence[Planned]) -> Cost:
        reply = least = kept = effort = 0
        passing: list[int] = []
        for _, _, stages, _, copies in planned:
            held = scratch = size = 0
            for stage in stages:
                held, size = held + size, stage.nbytes
                scratch = max(scratch, self._backend.scratch(stage))
                for x in stage.inputs:
                    effort += stage.step.work(x) or _rows(x)
                effort += _STEP_EFFORT + (size or max(map(_rows, stage.outputs.values())))
            if copies > 1:  # Repeating takes the position of each element, a few times over.
                scratch += copies * (32 + 32 * sum([each.size for each in stage.outputs.values()]))
                size, effort = size * copies, effort + scratch
            reply += size
            least += sum([each.nbytes for each in stage.outputs.values() if each.exact])
            if stage.step.is_view(stage.x) and copies == 1:  # It keeps alive all that it looks at.
                kept += held + scratch + min(size, stage.x.nbytes + 4 * CHUNK_BYTES)
            else:
                kept += size
                passing.append(held + scratch)
        at_once = sum(passing if len(passing) <= 1 else sorted(passing)[-self._lanes(planned) :])
        return Cost(reply, least, kept + at_once, kept, len(planned) - len(passing), effort)

    def _lanes(self, planned: Sequence[Planned]) -> int:
        elements = sum([stage.x.size for each in planned for stage in each.stages])
        return self._backend.lanes(len(planned), elements)

    def run(self, planned: Sequence[Planned]) -> Outputs:
        """Each lane takes the next chain as it comes free, so one hand-off serves any number."""
        if len(planned) == 1:
            return self._run_chain(planned[0])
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
                    done[position] = self._run_chain(each)
                except TensorOpsError as error:
                    failed[position] = error

        pool.run(work, [()] * self._lanes(planned))
        if failed:
            try:
                raise failed[min(failed)]  # The same one, however the lanes were timed.
            finally:
                failed.clear()  # Or the error and this frame would keep each other alive.
        return {name: x for position in range(len(planned)) for name, x in done[position].items()}

    def _run_chain(self, planned: Planned) -> Outputs:
        chain, inputs, stages, lookups, copies = planned
        start = len(chain.steps) - len(stages)
        work = partial(self._run_steps, chain, inputs, stages, start, lookups)
        outputs = self._backend.run(work, stages)
        if copies == 1:
            return outputs
        return {
            name: _in_every_row(x, copies, math.inf, Allowance()) for name, x in outputs.items()
        }

    def _run_steps(
        self,
        chain: Chain,
        inputs: Sequence[Tensor],
        stages: Sequence[Stage],
        start: int,
        lookups: NotedLookups,
    ) -> Outputs:
        """Data stays on the device from the first step to the last."""
        backend = self._backend
        for position, stage in enumerate(stages, start):
            try:
                # The plan may have had only a bound of the shape, and a step may make nulls of NaN.
                is_known = stage.x.exact and (position == start or inputs[0].nulls is None)
                stage = stage if is_known else stage_of(stage.step, [inputs[0].spec])
                if backend.applies(stage):
                    outputs = backend.apply(stage, *inputs)
                else:
                    checks = lowering.checks_after(chain, position, stages[-1].output.dtype)
                    on_host = list(map(backend.to_host, inputs))
                    outputs = self._nodes.apply((id(chain), position), stage, on_host, checks)
                inputs = list(outputs.values())
                if isinstance(stage.step, Lookup):
                    counting.note(lookups, chain, position, stage.step, inputs[0])
            except TensorOpsError as error:
                raise chain.blame(error, position) from None
        return {chain.prefix + name: backend.to_host(each) for name, each in outputs.items()}


def _check_size(nbytes: int, limit: float) -> None:
    if nbytes > limit:
        raise TooLargeError(
            f"the output could take {nbytes} bytes, past the reply limit of {limit}"
        )


def _in_every_row(x: Tensor, count: int, limit: float, allowance: Allowance) -> Tensor:
    _check_size(count * max(x.spec.nbytes, 8), limit)
    allowance.spend(8 * count)
    return rows.take(x, np.zeros(count, np.int64), None, allowance)


def _rows(empty: Spec) -> int:
    """An empty tensor has no bytes, but JSON spells out each of its rows."""
    return math.prod(filter(None, empty.shape))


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
