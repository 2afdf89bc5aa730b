"""A compiled graph at work: bind a batch to its registers, measure it, run it, cut the outputs."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tensorops.data import buffers, dtypes
from tensorops.data.dtypes import Array, Bytes
from tensorops.data.strings import Strings
from tensorops.data.tensor import Inputs, Outputs, Tensor
from tensorops.errors import InvalidArgumentError, TensorOpsError
from tensorops.wire.codecs.arrow import Batch
from tensorops_server import machine
from tensorops_server.engine.backend import Backend
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.native import arrow, runner
from tensorops_server.engine.cpu.native.addresses import address_of
from tensorops_server.engine.cpu.native.registers import WORDS, fields_of, word
from tensorops_server.engine.programs.bound import Bound
from tensorops_server.engine.programs.compiling import compile_graph
from tensorops_server.engine.programs.cost import Cost
from tensorops_server.engine.programs.outputs import Buffer, Deliveries, Output

_EFFORT_A_WEIGHT, _LINE_EFFORT = 4, 1 << 8
# Some steps have a limit on their work, which only their `plan` knows. None is as low as this.
_MOST_WEIGHT = 1 << 30
# Fresh pages cost more than most kernels do, so each lane's memory is used again.
_KEPT_LANE_BYTES, _MOST_IDLE = 8 << 20, machine.cores()
_idle: list[Bytes] = []

Fault: TypeAlias = tuple[int, int]
"""A line, and the position of the element that it has refused."""
_NO_FAULT = (-1, -1)


class Measured(NamedTuple):
    """A batch whose columns are in the registers."""

    inputs: Inputs
    held: list[object]
    state: Array
    is_within_limits: bool
    output_bytes: int
    exact_bytes: int
    scratch_bytes: int
    space_bytes: int
    """The working memory of each lane."""
    weight: float
    lanes: int
    """How many take tasks. With 0, one task is most of the work, and all cores share each node."""


class Code:
    def __init__(
        self,
        wanted: Deliveries,
        columns: Sequence[str],
        as_tensors: Sequence[str],
        backend: Backend,
    ) -> None:
        """`columns` names the inputs in order. All but `as_tensors` are Arrow's, or bound."""
        self.compiled = compiled = compile_graph(wanted, columns, backend)
        self._address, self._task_count = (
            address_of(compiled.code),
            len(compiled.tables["tasks"]) - 2,
        )
        inputs = {
            n.detail: at for n, at in compiled.registers.items() if n.function.name == "input"
        }
        self._tensors = [(WORDS * inputs[name], name) for name in as_tensors if name in inputs]
        loads = [node for node in compiled.registers if node.function.name == "load_arrow"]
        self._reads_arrow = bool(loads)
        self._row_counts = [
            word(register, "count")
            for node, register in compiled.registers.items()
            if node.function.name == "row_count"
        ]
        self._unchecked_text = [
            (word(compiled.registers[node], "not_ascii"), node.operands[0].detail)
            for node in loads
            if node.detail.checks_text
        ]
        storages = [_storage(cut[0]) for cut in wanted.cuts]
        self._dtypes = list(dict.fromkeys(storages))
        self._cuts = [(self._dtypes.index(each), 2 * at) for at, each in enumerate(storages)]
        self._spans = slice(-2 - 2 * len(storages), -2)
        self._firsts = [
            (each.name, each.cuts[each.type.parts[0]], each.type.dtype) for each in wanted.outputs
        ]
        self._shaped = [each for each in wanted.outputs if each.type.row or len(each.cuts) > 1]

    def measure(self, inputs: Inputs) -> Measured | None:
        """None for columns that are malformed, or that Arrow has laid out in an unusual way."""
        state, held, exported = self.compiled.state.copy(), list[object](), 0
        if type(inputs) is Bound:
            state[: inputs.registers.size] = inputs.registers.reshape(-1)
        for at in self._row_counts:
            assert isinstance(inputs, Batch | Bound)
            state[at] = inputs.rows
        for at, name in self._tensors:
            state[at : at + WORDS] = fields_of(inputs[name], held)
        if self._reads_arrow:
            assert isinstance(inputs, Batch)
            if (columns := inputs.plain_columns()) is None:
                return None
            held += [columns, array := bytearray(arrow.ARRAY.itemsize)]
            columns._export_to_c(exported := pa.py_buffer(array).address)
        is_valid, is_within, outputs, exact, scratch, space, weight, heaviest = runner.measure(
            self._address, exported, state
        )
        if not is_valid:
            return None
        lanes = min(pool.lanes(4 * weight), self._task_count)
        if 2 * heaviest > weight and pool.lanes(heaviest / 2) > 1:
            lanes = 0
        is_within &= weight < _MOST_WEIGHT
        return Measured(
            inputs, held, state, is_within, outputs, exact, scratch, space, weight, lanes
        )

    def cost(self, batch: Measured) -> Cost:
        size = batch.output_bytes
        memory = size + (batch.lanes or 1) * batch.scratch_bytes
        memory += (batch.lanes or pool.lanes(batch.weight * 4)) * batch.space_bytes
        effort = int(_EFFORT_A_WEIGHT * batch.weight) + _LINE_EFFORT * len(self.compiled.lines)
        return Cost(size, batch.exact_bytes, memory, size, 0, size + effort)

    def run(self, batch: Measured) -> Outputs:
        out = buffers.empty(batch.output_bytes, "uint8")
        if batch.lanes:
            faults = pool.run(self._take_tasks, [(batch, out)] * batch.lanes)
        else:
            faults = self._run_in_parts(batch, out)
        for at, name in self._unchecked_text:  # The kernels are safe on any bytes.
            if batch.state[at]:
                batch.inputs[name]  # Reading it as a tensor refuses what is not UTF-8.
        if max(faults) != _NO_FAULT:  # The same one, however the lanes were timed.
            raise self._refusal(batch.inputs, *min(set(faults) - {_NO_FAULT}))
        return self._outputs(out, batch.state[self._spans].tolist())

    def _take_tasks(self, batch: Measured, out: Bytes) -> Fault:
        nbytes = batch.space_bytes + batch.scratch_bytes * bool(batch.lanes)
        try:
            lane = _idle.pop() if nbytes <= _KEPT_LANE_BYTES else np.empty(nbytes, np.uint8)
        except IndexError:
            lane = np.empty(_KEPT_LANE_BYTES, np.uint8)
        fault: Fault = runner.run_tasks(
            self._address, batch.state, out, lane, batch.space_bytes, batch.lanes or 1
        )
        if nbytes <= _KEPT_LANE_BYTES and len(_idle) < _MOST_IDLE:
            _idle.append(lane)
        return fault

    def _run_in_parts(self, batch: Measured, out: Bytes) -> list[Fault]:
        scratch, first = buffers.empty(batch.scratch_bytes, "uint8"), 0
        spaces = np.empty((pool.lanes(batch.weight * 4), batch.space_bytes), np.uint8)
        for node, lines in groupby(self.compiled.lines, lambda line: line.node):
            if node.function.name == "matrix":
                break
            instructions = [line.instruction for line in lines]
            x, stop = self.compiled.registers[node.operands[node.lead]], first + len(instructions)
            size = batch.state[word(x, "count")] + batch.state[word(x, "text_bytes")] / 16
            weight = size * sum(each.weight + 0.3 for each in instructions)
            is_divisible = all(each.divisible for each in instructions)
            parts = min(pool.lanes(weight), len(spaces)) if is_divisible else 1
            shared = self._address, batch.state, out, scratch
            faults = pool.run(
                runner.run_part,
                [(*shared, spaces[part], first, stop, part, parts) for part in range(parts)],
            )
            if max(faults) != _NO_FAULT:
                return faults
            first = stop
        batch.state[-1] = self._task_count  # All are taken, and only the end is left.
        return [self._take_tasks(batch, out)]

    def _refusal(self, inputs: Inputs, line: int, position: int) -> TensorOpsError:
        node, instruction = self.compiled.lines[line]
        if instruction.refusal is None:
            inputs[node.operands[0].detail]  # Reading it as a tensor tells what is wrong.
            return InvalidArgumentError("the Arrow data is malformed")
        error = instruction.refusal(position)
        return node.origin.chain.blame(error, node.origin.position) if node.origin else error

    def _outputs(self, out: Bytes, spans: list[int]) -> Outputs:
        views = [out.view(dtype) for dtype in self._dtypes]
        arrays = [views[view][spans[at] : spans[at + 1]] for view, at in self._cuts]
        outputs = {name: Tensor(arrays[cut], dtype) for name, cut, dtype in self._firsts}
        for each in self._shaped:
            _shape(outputs[each.name], each, arrays)
        return outputs


def _storage(buffer: Buffer) -> np.dtype[np.generic]:
    dtype = dtypes.storage(buffer.node.types[buffer.result].dtype)
    return dtypes.NUMPY[{"text": "uint8", "nulls": "bool"}.get(buffer.part, dtype)]


def _shape(x: Tensor, output: Output, arrays: list[Array]) -> None:
    cuts, row = output.cuts, output.type.row
    if "text" in cuts:
        x.data = Strings(x.data, arrays[cuts["text"]], (x.data.size - 1,))
    if row:
        x.data = x.data.reshape((x.data.size // (math.prod(row) or 1), *row))
    if "lengths" in cuts:
        x.lod = (arrays[cuts["lengths"]],)
    if "nulls" in cuts and (nulls := arrays[cuts["nulls"]]).any():
        x.nulls = nulls.reshape(x.data.shape)
