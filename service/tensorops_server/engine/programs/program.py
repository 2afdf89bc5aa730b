"""A program is an op made ready for inputs of certain types. It is built once, and then kept.

Its chains become one graph, which is compiled. Only a chain with a step that works along axes, or
on a GPU, is left out and runs `stepwise`.
"""

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from tensorops.data import dtypes
from tensorops.data.tensor import Inputs, Outputs, Tensor
from tensorops.errors import TensorOpsError
from tensorops.features.calls import Version
from tensorops.features.graph.functions import FUNCTIONS
from tensorops.features.graph.lowering import lower_chain, mark_nulls
from tensorops.features.graph.nodes import Graph, Node
from tensorops.features.graph.types import Type
from tensorops.ops import Op
from tensorops.ops.base import Chain, Stage, inputs_of
from tensorops.ops.plan import stages_of
from tensorops.wire.codecs.arrow import Batch
from tensorops.wire.codecs.reading import Allowance
from tensorops_server.engine.backend import Backend
from tensorops_server.engine.cpu.native.arrow import ArrowColumn
from tensorops_server.engine.programs import joins
from tensorops_server.engine.programs.bound import Bound, row_count, shared_inputs
from tensorops_server.engine.programs.code import Code, Measured
from tensorops_server.engine.programs.cost import Cost
from tensorops_server.engine.programs.counting import Counts
from tensorops_server.engine.programs.outputs import Deliveries
from tensorops_server.engine.programs.stepwise import (
    Planned,
    Stepwise,
    detached,
)

_KEPT_BYTES = 32 << 20
# About what a step or a column takes in a program, and a character of the op's parameters.
_STEP_BYTES, _PARAMETER_BYTES = 4 << 10, 16


class _Lowered(NamedTuple):
    """A chain, as a path in the graph."""

    chain: Chain
    operands: Sequence[Node]
    result: Node
    outputs: Sequence[str]


class Program:
    def __init__(
        self,
        op: Op,
        chains: Sequence[Chain],
        inputs: Inputs,
        backend: Backend,
        counts: Counts | None = None,
    ) -> None:
        """Only the types of `inputs` count, and how they lie in memory."""
        self.op, self.backend, self.chains = op, backend, chains
        self._counts = counts
        self._counted_inputs = inputs_of(chains) if counts and counts.has_inputs else []
        self._counted_by_code: Container[str] = ()
        self.stepwise = Stepwise(backend)
        returned = [chain for chain in chains if not chain.defines]
        self._names = [chain.prefix + name for chain in returned for name in chain.steps[-1].asked]
        self.code: Code | None = None
        self._left_out = chains
        # A refusal may depend on the batch, or quote its shape, so it is left to each call.
        with suppress(TensorOpsError):
            self.code, self._left_out = self._compiled(chains, inputs)

    def _compiled(
        self, chains: Sequence[Chain], inputs: Inputs
    ) -> tuple[Code | None, Sequence[Chain]]:
        graph = Graph()
        columns = _input_nodes(graph, inputs, is_typed=chains[0].null_values is not None)
        lowered = _with_derived_whole(self._lower(graph, columns), chains)
        left_out = [chain for number, chain in enumerate(chains) if number not in lowered]
        if all(each.chain.defines for each in lowered.values()):
            return None, left_out
        grouping = self.op if isinstance(self.op, Version) and not left_out else None
        wanted = _deliveries(graph, lowered.values(), grouping)
        wanted.nodes += self._counting_nodes(graph, columns, lowered.values())
        return Code(wanted, list(inputs), _given_as_tensors(inputs), self.backend), left_out

    def _lower(self, graph: Graph, columns: Mapping[str, Node]) -> dict[int, _Lowered]:
        """By their numbers, the chains whose inputs have nodes and whose steps all have kernels."""
        derived: dict[str, Node] = {}
        lowered = {}
        for number, chain in enumerate(self.chains):
            if not all(name in columns or name in derived for name in chain.inputs):
                continue
            operands = [
                derived.get(name) or mark_nulls(graph, columns[name], chain.null_values)
                for name in chain.inputs
            ]
            sized = joins.with_room_for_longest(chain, self.backend.vocabularies)
            stages = stages_of(sized, [each.type.example() for each in operands])
            if all(map(self._is_compiled, stages)):
                result = lower_chain(graph, chain, stages, operands)
                lowered[number] = _Lowered(chain, operands, result, [*stages[-1].outputs])
                if chain.defines:
                    derived[chain.defines] = result
        return lowered

    def _counting_nodes(
        self, graph: Graph, columns: Mapping[str, Node], lowered: Iterable[_Lowered]
    ) -> list[Node]:
        if not self._counts:
            return []
        paths = [(each.chain, each.operands, each.result) for each in lowered]
        nodes = self._counts.lookup_nodes(graph, paths)
        for name in filter(columns.__contains__, self._counted_inputs):
            marked = mark_nulls(graph, columns[name], self.chains[0].null_values)
            nodes.append(self._counts.input_node(graph, marked, name))
        self._counted_by_code = columns.keys()
        return nodes

    def _is_compiled(self, stage: Stage) -> bool:
        """A register has one level of lists, and values of one shape."""
        function = FUNCTIONS.get(stage.step.name)
        if function and function.takes_sequences and stage.x.shape[1:] and not stage.x.lod:
            return False
        fit = all(len(each.lod) <= 1 and each.size for each in stage.outputs.values())
        return fit and self.backend.compiles(stage)

    def prepare(self, inputs: Inputs, max_reply_bytes: int, allowance: Allowance) -> "Job":
        """Check the call, and the size of its outputs."""
        if self.code and (measured := self.code.measure(inputs)) and measured.is_within_limits:
            room = max_reply_bytes - measured.output_bytes
            if room >= 0 and measured.scratch_bytes <= max_reply_bytes:
                if not self._left_out:
                    return Job(self, inputs, measured, ())
                with suppress(TensorOpsError):
                    planned = self.stepwise.plan(self._left_out, inputs, room, allowance)
                    return Job(self, inputs, measured, planned)
        # Planning on the real shapes gives exact sizes, and tells of the first chain that is wrong.
        planned = self.stepwise.plan(self.chains, inputs, max_reply_bytes, allowance)
        return Job(self, inputs, None, planned)

    def cost(self, job: "Job") -> Cost:
        if self.code and job.measured and not job.planned:
            return self.code.cost(job.measured)
        cost = self.stepwise.cost(job.planned)
        if self.code and job.measured:
            cost = cost.plus(self.code.cost(job.measured))
        if isinstance(self.op, Version) and self.op.groups:  # A copy, and a length for each id.
            more = 2 * cost.reply + 8 * len(self.chains) * row_count(job.inputs)
            cost = cost.plus(Cost(0, 0, more, more, 0, 0))
        return cost

    def run(self, job: "Job", *, detach: bool) -> Outputs:
        invalid = getattr(job.inputs, "invalid", None)
        if not (invalid and self._counts):
            return self._run(job, detach=detach)
        # The executor takes these for nulls. To correct that afterwards would show them as both.
        self._counts.add_to_inputs("null", invalid, sign=-1)
        result = "null"
        try:
            outputs, result = self._run(job, detach=detach), "invalid"
        finally:
            self._counts.add_to_inputs(result, invalid)
        return outputs

    def _run(self, job: "Job", *, detach: bool) -> Outputs:
        outputs = self.code.run(job.measured) if self.code and job.measured else {}
        if not job.planned:
            return outputs
        outputs |= self.stepwise.run(job.planned)
        if self._counts:
            self._counts.add_lookups(job.planned[0].lookups)
            null_values = self.chains[0].null_values
            for name in self._counted_inputs:
                if not (job.measured and name in self._counted_by_code):
                    self.stepwise.count_input(name, job.inputs[name], null_values, self._counts)
        for chain, inputs, stages, *_ in job.planned if detach else ():
            for name in stages[-1].outputs:
                outputs[chain.prefix + name] = detached(outputs[chain.prefix + name], inputs)
        if job.measured:
            outputs = {name: outputs[name] for name in self._names}
        return self.op.grouped(outputs)


@dataclass(slots=True)
class Job:
    """One call of a program, ready to run."""

    program: Program
    inputs: Inputs
    measured: Measured | None
    planned: Sequence[Planned]
    _cost: Cost | None = None

    @property
    def cost(self) -> Cost:
        """Only a caller with a budget asks."""
        self._cost = self._cost or self.program.cost(self)
        return self._cost

    def run(self, *, detached: bool = False) -> Outputs:
        """With `detached`, as the wire would give them: sharing no memory with an input."""
        return self.program.run(self, detach=detached)


class Programs:
    """Those of one backend, within a bound in bytes. Any thread may use it, and a fork too."""

    def __init__(self, backend: Backend, counts: Counts | None = None) -> None:
        """Without `counts`, its programs count nothing."""
        self.backend, self.counts = backend, counts
        self._kept: dict[Hashable, Program] = {}
        self._kept_bytes = 0

    def find(self, op: Op, inputs: Inputs, allowance: Allowance) -> Program:
        layout = (inputs.layout.key, inputs.trusted) if type(inputs) is Batch else type(inputs)
        tensors = tuple([(name, _type_of(inputs[name])) for name in _given_as_tensors(inputs)])
        key = op.derived(_spelt), layout, tensors, shared_inputs(inputs)
        if (program := self._kept.get(key)) is not None:
            return program
        chains = op.chains(inputs)
        size = _STEP_BYTES * sum([len(chain.steps) + len(chain.inputs) for chain in chains])
        size += _PARAMETER_BYTES * (len(key[0]) + sum(map(len, inputs)))
        allowance.spend(size)
        program = Program(op, chains, inputs, self.backend, self.counts)
        if self._kept_bytes + size > _KEPT_BYTES:
            self._kept, self._kept_bytes = {}, 0
        if size <= _KEPT_BYTES:
            self._kept[key], self._kept_bytes = program, self._kept_bytes + size
        return program


def _with_derived_whole(
    lowered: Mapping[int, _Lowered], chains: Sequence[Chain]
) -> Mapping[int, _Lowered]:
    """Derived columns and their readers all take one way, so that none is computed twice."""
    names = {chain.defines for chain in chains}
    linked = {n for n, each in enumerate(chains) if each.defines or names & {*each.inputs}}
    if linked <= lowered.keys():
        return lowered
    return {number: each for number, each in lowered.items() if number not in linked}


def _deliveries(graph: Graph, lowered: Iterable[_Lowered], grouping: Version | None) -> Deliveries:
    """The outputs of the chains, each by itself unless `grouping` puts it in a group."""
    results = {
        chain.prefix + name: (graph.in_every_row(node), result, not chain.is_output)
        for chain, _, node, outputs in lowered
        if not chain.defines
        for result, name in enumerate(outputs)
    }
    wanted = Deliveries()
    for name in grouping.alone if grouping else results:
        node, result, with_nulls = results[name]
        wanted.add(name, node, result, with_nulls=with_nulls)
    for name, group, members in grouping.groups if grouping else ():
        add = wanted.add_matrix if group.layout == "matrix" else wanted.add_jagged
        add(name, [results[each][0] for each in members])
    return wanted


def _spelt(op: Op) -> str:
    return op.spelt()


def _given_as_tensors(inputs: Inputs) -> Sequence[str]:
    if type(inputs) is Batch:
        plain = inputs.layout.plain
        return () if len(plain) == len(inputs) else [name for name in inputs if name not in plain]
    return list(inputs.tensors if type(inputs) is Bound else inputs)


def _type_of(x: Tensor) -> tuple[object, ...] | None:
    """The fields of its `Type`, if it is a column of values or of lists of them."""
    if len(x.data.shape) != 1 or len(x.lod) > 1:
        return None
    is_untyped = (x.nulls is not None or not x.data.size) and x.spec.is_untyped
    return x.dtype, bool(x.lod), (), is_untyped, x.null_form


def _input_nodes(graph: Graph, inputs: Inputs, *, is_typed: bool) -> Mapping[str, Node]:
    """For each input that a register can describe."""
    nodes, as_tensors, positions = {}, {*_given_as_tensors(inputs)}, count()
    for register, name in enumerate(inputs):
        is_shared = name in shared_inputs(inputs)
        if name in as_tensors:
            if _type_of(inputs[name]):
                kind = Type.of(inputs[name].spec, is_typed=is_typed)
                nodes[name] = graph.input(name, kind, is_shared=is_shared)
        elif isinstance(inputs, Bound):
            nodes[name] = graph.input(name, Type(*inputs.forms[name]), is_shared=is_shared)
        elif isinstance(inputs, Batch):
            _, dtype, width, list_width = inputs.layout.plain[name]
            kind, is_text = Type(dtype, bool(list_width)), dtypes.is_strings(dtype)
            checks_text = dtype == dtypes.STRING and not inputs.trusted
            source = ArrowColumn(next(positions), register, width, list_width, is_text, checks_text)
            nodes[name] = graph.call("load_arrow", [graph.input(name, kind)], [kind], source)
    return nodes
