"""One step's instructions on whole tensors, with the cores sharing each column."""

from collections.abc import Sequence

import numpy as np

from tensorops.core import dtypes
from tensorops.core.dtypes import Array
from tensorops.core.ops.base import Stage
from tensorops.core.strings import Strings
from tensorops.core.tensor import Outputs, Spec, Tensor
from tensorops_server.backends.cpu import pool
from tensorops_server.backends.cpu.jit import I64, kernel
from tensorops_server.backends.cpu.native.addresses import address_of, call, filled
from tensorops_server.backends.cpu.native.registers import (
    REGISTER,
    SPACE_BYTES,
    Instruction,
    fields_of,
)


def apply(stage: Stage, instructions: Sequence[Instruction], inputs: Sequence[Tensor]) -> Outputs:
    """The stage's outputs must be planned to their exact shapes."""
    x, outputs = inputs[0], {name: _allocated(spec) for name, spec in stage.outputs.items()}
    first, lengths = next(iter(outputs.values())), None
    if not any(spec.size for spec in stage.outputs.values()):
        return outputs  # The input may declare any number of empty rows.
    if instructions[0].by_sequence:
        lengths = x.lod[-1] if x.lod else np.full(x.shape[0], x.shape[1], np.int64)
    if stage.step.passes_nulls:
        first.nulls = np.empty(first.shape, bool)
    held: list[Array] = []
    rows = [fields_of(each, lengths, held) for each in inputs]
    rows += [fields_of(each, None, held) for each in outputs.values()]
    registers = np.array(rows, REGISTER)
    weight = sum([each.weight for each in instructions]) * instructions[0].divisible
    size = x.data.size * weight + (stage.x.text_bytes + stage.nbytes) / 16 * bool(weight)
    _execute(instructions, registers, len(inputs), size)
    if type(first.data) is Strings:
        first.data.text = first.data.text[: first.data.offsets[-1]]
    if first.nulls is not None and not first.nulls.any():
        first.nulls = None
    return outputs


def count(instructions: Sequence[Instruction], x: Tensor) -> tuple[Array, int]:
    """Run instructions that tell the length of each sequence, and the bytes of all text."""
    lengths, size, held = np.empty(x.data.size, np.int64), np.zeros(1, np.int64), list[Array]()
    source = np.array([fields_of(x, None, held)], REGISTER)
    target = filled(REGISTER, lengths=address_of(lengths), values=address_of(size))
    _execute(instructions, np.concatenate([source, target]), 1, x.spec.nbytes / 2)
    return lengths, int(size[0])


def nulls(instructions: Sequence[Instruction], x: Tensor) -> Array:
    """Run instructions that fill nothing else."""
    found, held = np.empty(x.shape, bool), list[Array]()
    source = np.array([fields_of(x, None, held)], REGISTER)
    registers = np.concatenate([source, filled(REGISTER, nulls=address_of(found))])
    _execute(instructions, registers, 1, 0)
    return found


def _allocated(spec: Spec) -> Tensor:
    if not dtypes.is_strings(spec.dtype):
        data = np.empty(spec.shape, dtypes.NUMPY[dtypes.storage(spec.dtype)])
        return Tensor(data, spec.dtype, spec.lod)
    offsets, text = np.empty(spec.size + 1, np.int64), np.empty(spec.text_bytes, np.uint8)
    offsets[0] = 0
    return Tensor(Strings(offsets, text[: spec.size and None], spec.shape), spec.dtype, spec.lod)


def _execute(
    instructions: Sequence[Instruction], registers: Array, out: int, weight: float
) -> None:
    """`out` is the place of the first output among the registers."""
    base, size = address_of(registers), REGISTER.itemsize
    parts = pool.lanes(weight)

    def work(part: int) -> tuple[int, Instruction] | None:
        space = np.empty(SPACE_BYTES, np.uint8)
        for each in instructions:
            arguments = base + size * each.column, base + size * out, address_of(each.given)
            if refused := _call(each.kernel.address, *arguments, part, parts, address_of(space)):
                return refused - 1, each
        return None

    for position, each in filter(None, pool.run(work, [(part,) for part in range(parts)])):
        assert each.refusal
        raise each.refusal(position)


@kernel((I64,) * 7)
def _call(kernel: int, x: int, out: int, given: int, part: int, parts: int, space: int) -> int:
    return call(kernel, x, out, given, part, parts, space)  # type: ignore[no-any-return]
