"""The tuned backend: numba kernels on all cores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tensorops.core.ops import (
    Cross,
    Fold,
    Hash,
    HashBucket,
    Lookup,
    Pad,
    Stack,
    Step,
    Unfold,
    Unique,
    Unstack,
)
from tensorops.core.ops.base import Stage
from tensorops.core.tensor import Outputs, Tensor
from tensorops_server.backends.base import Backend, Prepared, implementations
from tensorops_server.backends.cpu import (
    buckets,
    features,
    hashing,
    jit,
    layout,
    lookup,
    padding,
    pool,
    unique,
)
from tensorops_server.backends.cpu.strided import contiguous
from tensorops_server.backends.vocabularies import NONE, Vocabularies


class CpuBackend(Backend):
    name = "cpu"
    device = "cpu"
    quick_when_small = True
    fresh_outputs = frozenset({Unique.name, HashBucket.name, Cross.name, Lookup.name})

    def __init__(self, vocabularies: Vocabularies = NONE) -> None:
        self.vocabularies = vocabularies
        self._ops = implementations(
            {
                Unique: unique.unique,
                Unstack: layout.unstack,
                Stack: layout.stack,
                Unfold: layout.unfold,
                Fold: layout.fold,
                Pad: padding.pad,
                Hash: hashing.hash_rows,
                HashBucket: buckets.hash_bucket,
                Cross: buckets.cross,
                Lookup: partial(lookup.lookup, vocabularies),
            }
        )

    def apply(self, op: Step, *inputs: Tensor) -> Outputs:
        x, *others = inputs
        if type(x.data) is np.ndarray and not x.data.flags.c_contiguous:  # An earlier step's view.
            x = replace(x, data=contiguous(x.data))
        return self._ops[op.name](op, x, *others)

    def prepare(self, stages: Sequence[Stage], x: Tensor) -> Prepared | None:
        return features.prepare(stages, x)

    def lanes(self, chains: int, elements: int) -> int:
        return len(pool.split(chains, elements / chains))

    def in_lanes(self, task: Callable[[], None], lanes: int) -> None:
        pool.run(task, [()] * lanes)

    def warm(self) -> None:
        jit.compile_all_on_two_cores()

    def scratch(self, stage: Stage) -> int:
        return stage.scratch.cpu
