"""The tuned backend: numba kernels on all cores."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tensorops.core import ops
from tensorops.core.ops.base import Stage
from tensorops.core.tensor import Outputs, Tensor
from tensorops_server.backends.base import Backend
from tensorops_server.backends.cpu import (
    arithmetic,
    blanks,
    buckets,
    hashing,
    jit,
    layout,
    lookup,
    minhash,
    numbers,
    padding,
    pool,
    text,
    unique,
)
from tensorops_server.backends.cpu.native import applying, endings, runner
from tensorops_server.backends.cpu.native.registers import Instruction
from tensorops_server.backends.cpu.strided import contiguous

__all__ = [
    "CpuBackend",
    "blanks",
    "endings",
    "runner",
]  # Importing a kernel has it compiled at the start.

ON_TENSORS: dict[type[ops.Step], Callable[..., Outputs]] = {
    ops.Unique: unique.unique,
    ops.Unstack: layout.unstack,
    ops.Stack: layout.stack,
    ops.Unfold: layout.unfold,
    ops.Fold: layout.fold,
    ops.Hash: hashing.hash_rows,
    ops.Keep: lambda _, x: {"output": x},
}
"""The steps that work along axes, or choose a method by the data. They take a step and a tensor."""
INSTRUCTIONS: dict[type[ops.Step], Callable[..., list[Instruction] | None]] = {
    ops.Unique: unique.instructions,
    ops.Pad: padding.pad,
    ops.HashBucket: buckets.hash_bucket,
    ops.Cross: buckets.cross,
    ops.Keep: numbers.keep,
    ops.FillNull: numbers.fill_null,
    ops.Clip: numbers.clip,
    ops.Log: arithmetic.log,
    ops.Standardize: arithmetic.standardize,
    ops.Bucketize: numbers.bucketize,
    ops.Lower: text.lower,
    ops.StripPunctuation: text.strip_punctuation,
    ops.Split: text.split,
    ops.MinHash: minhash.minhash,
}
"""The steps that a program can hold. Each takes a step and the specs of its inputs."""


class CpuBackend(Backend):
    name = "cpu"
    device = "cpu"
    quick_when_small = True

    def instructions(self, stage: Stage) -> list[Instruction] | None:
        if isinstance(step := stage.step, ops.Lookup):
            return lookup.lookup(self.vocabularies, step, stage.x)
        emit = INSTRUCTIONS.get(type(step))
        return emit(step, *stage.inputs) if emit else None

    def apply(self, stage: Stage, *inputs: Tensor) -> Outputs:
        x, *others = inputs
        if type(x.data) is np.ndarray and not x.data.flags.c_contiguous:  # An earlier step's view.
            x = replace(x, data=contiguous(x.data))
        if function := ON_TENSORS.get(type(stage.step)):
            return function(stage.step, x)
        instructions = self.instructions(stage)
        assert instructions
        return applying.apply(stage, instructions, [x, *others])

    def counted(self, stage: Stage, x: Tensor) -> Stage:
        step = stage.step
        assert isinstance(step, ops.Split)
        pieces, text_bytes = applying.count(text.split(step, stage.x, counts_only=True), x)
        return Stage(
            step, stage.inputs, {"output": step.with_pieces(stage.x, pieces, text_bytes + 1)}
        )

    def lanes(self, chains: int, elements: int) -> int:
        return min(chains, pool.lanes(elements))

    def warm(self) -> None:
        jit.compile_all_on_two_cores()

    def scratch(self, stage: Stage) -> int:
        return stage.scratch.cpu
