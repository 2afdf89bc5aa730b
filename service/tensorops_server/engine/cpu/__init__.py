"""The tuned backend: numba kernels on all cores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module

import numpy as np

from tensorops import ops
from tensorops.data.tensor import Outputs, Spec, Tensor
from tensorops.features.graph.nodes import Node
from tensorops.features.joins import Gather
from tensorops.ops.base import PassThrough, Stage
from tensorops_server.engine.backend import Backend
from tensorops_server.engine.cpu import (
    buckets,
    copies,
    counts,
    hashing,
    jit,
    layout,
    lookup,
    minhash,
    nulls,
    one_hot,
    padding,
    pool,
    scalars,
    text,
    unique,
)
from tensorops_server.engine.cpu.grouping import compact
from tensorops_server.engine.cpu.lookup import gather
from tensorops_server.engine.cpu.native import arrow, runner, scalar_loops
from tensorops_server.engine.cpu.native.registers import Instruction
from tensorops_server.engine.cpu.strided import contiguous

__all__ = ["CpuBackend", "runner", "scalars"]  # Importing a kernel has it compiled at the start.

ON_TENSORS: dict[type[ops.Step], Callable[..., Outputs]] = {
    ops.Unique: unique.unique,
    ops.Unstack: layout.unstack,
    ops.Stack: layout.stack,
    ops.Unfold: layout.unfold,
    ops.Fold: layout.fold,
    ops.Hash: hashing.hash_rows,
    ops.Keep: lambda _, x: {"output": x},
    PassThrough: lambda _, x: {"values": x},
}
"""The steps that work along axes, or choose a method by the data. They take a step and a tensor."""

_COLUMN_KERNELS: Sequence[Callable[..., list[Instruction]]] = (
    arrow.load_arrow,
    buckets.cross,
    buckets.hash_bucket,
    compact.unique,
    copies.copy,
    copies.in_every_row,
    copies.matrix,
    copies.row_lengths,
    counts.count_ids,
    counts.count_values,
    minhash.minhash,
    nulls.mark_nulls,
    nulls.refuse_nulls,
    one_hot.one_hot,
    padding.pad,
    text.count_pieces,
    text.fill_text,
    text.lower,
    text.split,
    text.strip_punctuation,
)
COLUMN_KERNELS = {each.__name__: each for each in _COLUMN_KERNELS}
"""By function. Each takes a node's detail and an example of each operand."""


class CpuBackend(Backend):
    name = "cpu"
    device = "cpu"
    quick_when_small = True

    def compiles(self, stage: Stage) -> bool:
        if isinstance(stage.step, ops.Unique):
            return unique.is_of_ids(stage.step, stage.x)
        return isinstance(stage.step, ops.Keep | PassThrough) or not self.applies(stage)

    def instructions(self, node: Node) -> list[Instruction]:
        column_kernels = COLUMN_KERNELS
        if node.function.for_sql:
            column_kernels = import_module(f"{__name__}.sql").COLUMN_KERNELS
        if node.function.signatures:
            return scalar_loops.instructions(node)
        operands: list[Spec] = [each.type.example() for each in node.operands]
        if node.function.name == "lookup":
            return lookup.lookup(self.vocabularies, node.detail, *operands)
        if isinstance(node.detail, Gather):
            return gather.gather(self.vocabularies, node.detail)
        return column_kernels[node.function.name](node.detail, *operands)

    def applies(self, stage: Stage) -> bool:
        return type(stage.step) in ON_TENSORS

    def apply(self, stage: Stage, *inputs: Tensor) -> Outputs:
        return ON_TENSORS[type(stage.step)](stage.step, row_major(inputs[0]))

    def lanes(self, chains: int, elements: int) -> int:
        return min(chains, pool.lanes(elements))

    def warm(self) -> None:
        jit.compile_all_on_two_cores()

    def scratch(self, stage: Stage) -> int:
        return stage.scratch.cpu


def row_major(x: Tensor) -> Tensor:
    """An earlier step may have given a view."""
    if type(x.data) is np.ndarray and not x.data.flags.c_contiguous:
        return replace(x, data=contiguous(x.data))
    return x
