"""Compiled chains at work: measure a batch, run it in one native call a core, cut the outputs."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.core import buffers, dtypes
from tensorops.core.codecs.arrow import Batch
from tensorops.core.dtypes import Array, Bytes
from tensorops.core.strings import Strings
from tensorops.core.tensor import Inputs, Outputs, Tensor
from tensorops_server import machine
from tensorops_server.backends.cpu import pool
from tensorops_server.backends.cpu.native import arrow, runner
from tensorops_server.backends.cpu.native.addresses import address_of
from tensorops_server.backends.cpu.native.registers import REGISTER, fields_of
from tensorops_server.programs.compiling import Assembly, Output
from tensorops_server.programs.cost import Cost

_WORDS = REGISTER.itemsize // 8
_NOT_ASCII = (REGISTER.names or ()).index("not_ascii")
_EFFORT_A_WEIGHT, _FEATURE_EFFORT = 4, 1 << 10
# Fresh pages cost more than most kernels do, so each core's scratch memory is used again.
_KEPT_SCRATCH_BYTES, _MOST_IDLE = 8 << 20, machine.cores()
_idle: list[Bytes] = []


class Measured(NamedTuple):
    """A batch that suits the code."""

    columns: pa.RecordBatch | None
    held: list[Array]
    state: Array
    starts: Array
    output_bytes: int
    scratch_bytes: int
    lanes: int
    cost: Cost


class Code:
    def __init__(self, assembly: Assembly) -> None:
        self.chains = assembly.chains
        self._tables = assembly.link()
        self._held, self._address = assembly.held, address_of(self._tables)
        self._plain_count, self._checks_text = len(assembly.plain), assembly.checks_text
        used = {name for chain in self.chains for name in chain.inputs}
        places = enumerate(assembly.tensors, self._plain_count)
        self._tensors = [(_WORDS * at, name) for at, name in places if name in used]
        self._words = _WORDS * int(self._tables["register_count"][0])
        self._views = [dtypes.NUMPY[name] for name in dict.fromkeys(assembly.cuts)]
        views = [self._views.index(dtypes.NUMPY[name]) for name in assembly.cuts]
        self._cuts = np.array([(view, 0, 0) for view in views], np.int64)
        self._firsts = [(each.name, each.cut, each.dtype) for each in assembly.outputs]
        self._shaped = [
            each
            for each in assembly.outputs
            if each.row or each.lengths is not None or dtypes.is_strings(each.dtype)
        ]

    def measure(self, inputs: Inputs) -> Measured | None:
        """None for a batch that is malformed or unusual, or has a column worth several threads."""
        state, held = np.zeros(self._words + arrow.ARRAY.itemsize // 8, np.int64), list[Array]()
        for at, name in self._tensors:
            if (x := inputs[name]).data.size > runner.MOST_ELEMENTS:
                return None
            state[at : at + _WORDS] = fields_of(x, x.lod[0] if x.lod else None, held)
        columns, exported = None, 0
        if self._plain_count:
            assert isinstance(inputs, Batch)
            if inputs.table.num_rows > runner.MOST_ELEMENTS:
                return None
            if (columns := inputs.plain_columns()) is None:
                return None
            columns._export_to_c(exported := address_of(state) + 8 * self._words)
        starts = np.zeros(len(self.chains) + 1, np.int64)
        suits, size, scratch, weight, most = runner.measure(self._address, exported, state, starts)
        if not suits or (2 * most > weight and pool.lanes(most / 4) > 1):
            return None
        lanes = min(pool.lanes(4 * weight), len(self.chains))
        effort = size + int(_EFFORT_A_WEIGHT * weight) + _FEATURE_EFFORT * len(self.chains)
        cost = Cost(size, 0, size + lanes * scratch, size, 0, effort)
        return Measured(columns, held, state, starts, size, scratch, lanes, cost)

    def run(self, batch: Measured) -> Outputs | int:
        """The outputs, or else the number of a chain that has refused the batch."""
        out, cuts = buffers.empty(batch.output_bytes, "uint8"), self._cuts.copy()
        refused = pool.run(self._lane, [(batch, cuts, out)] * batch.lanes)
        if max(refused) >= 0:
            return min([each for each in refused if each >= 0])
        if self._checks_text and not self._is_utf8(batch):
            return 0
        views = [out.view(dtype) for dtype in self._views]
        arrays = [views[view][start:stop] for view, start, stop in cuts.tolist()]
        outputs = {name: Tensor(arrays[cut], dtype) for name, cut, dtype in self._firsts}
        for each in self._shaped:
            _shape(outputs[each.name], each, arrays)
        return outputs

    def _lane(self, batch: Measured, cuts: Array, out: Bytes) -> int:
        is_kept = batch.scratch_bytes <= _KEPT_SCRATCH_BYTES
        try:
            scratch = _idle.pop() if is_kept else np.empty(batch.scratch_bytes, np.uint8)
        except IndexError:
            scratch = np.empty(_KEPT_SCRATCH_BYTES, np.uint8)
        refused: int = runner.run(self._address, batch.state, batch.starts, cuts, out, scratch)
        if is_kept and len(_idle) < _MOST_IDLE:
            _idle.append(scratch)
        return refused

    def _is_utf8(self, batch: Measured) -> bool:
        """The kernels are safe on any bytes, so this can come after them."""
        flags = batch.state[_NOT_ASCII : _WORDS * self._plain_count : _WORDS]
        try:
            for at in flags.nonzero()[0].tolist():
                assert batch.columns
                batch.columns.column(at).validate(full=True)
        except pa.ArrowException:
            return False
        return True


def _shape(x: Tensor, output: Output, arrays: list[Array]) -> None:
    if dtypes.is_strings(output.dtype):
        x.data = Strings(x.data, arrays[output.cut + 1], (x.data.size - 1,))
    if output.row:
        x.data = x.data.reshape(-1, *output.row)
    if output.lengths is not None:
        x.lod = (arrays[output.lengths],)
