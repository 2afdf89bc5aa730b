"""The tuned backend: numba kernels on all cores."""

from collections.abc import Mapping
from typing import Any

from tensorops.core import dtypes
from tensorops.core.ops import Fold, HashBucket, Op, Unfold, Unique
from tensorops.core.tensor import Outputs, Spec, Tensor
from tensorops_server.backends.base import (
    Backend,
    Implementation,
    is_narrow,
    padded_bytes,
    windows_are_a_view,
)
from tensorops_server.backends.cpu import hashing, jit, layout, unique
from tensorops_server.backends.cpu.strided import contiguous

_OPS: dict[str, Implementation] = {
    "unique": unique.unique,
    "unstack": layout.unstack,
    "stack": layout.stack,
    "unfold": layout.unfold,
    "fold": layout.fold,
    "hash": hashing.hash_rows,
    "hash_bucket": hashing.hash_bucket,
}


class CpuBackend(Backend):
    name = "cpu"
    device = "cpu"
    quick_when_small = True

    def apply(self, op: Op[Any], x: Tensor) -> Outputs:
        if x.dtype != dtypes.STRING and not x.data.flags.c_contiguous:
            x = Tensor(contiguous(x.data), x.dtype, x.lod)
        return _OPS[op.name](op, x)

    def warm(self) -> None:
        jit.compile_all()

    def scratch(self, op: Op[Any], x: Spec, outputs: Mapping[str, Spec]) -> int:
        if isinstance(op, Unique):
            return _unique_scratch(op, x)
        if isinstance(op, HashBucket):
            return min(64 * x.size, 64 << 20)
        if not isinstance(op, Unfold | Fold):
            return 0
        (out,) = outputs.values()
        in_parts = (x.nbytes + out.nbytes) * (x.dtype in dtypes.COMPLEX)
        if isinstance(op, Unfold):
            if windows_are_a_view(op, x):
                return padded_bytes(op, x)
            return in_parts + 32 * (x.lod[-1].size if x.lod else out.size // (op.size or 1))
        widened = 4 * (x.size + out.size) * (x.dtype in ("float16", "bfloat16"))
        return in_parts + widened + out.size + 40 * op.length * (op.reduce == "mean")


def _unique_scratch(op: Unique, x: Spec) -> int:
    items = x.size if op.axis is None else x.shape[op.axis]
    if x.dtype == dtypes.STRING:
        return (
            2 * x.text_bytes + 96 * x.size + 96 * items * (op.axis is not None or op.per_sequence)
        )
    if op.axis is not None:
        return 4 * x.nbytes + 208 * items
    if op.per_sequence:
        return 112 * items
    if op.consecutive:
        return 32 * items
    if not is_narrow(x.dtype):
        return (48 if op.sorted else 80) * items
    # A histogram takes no room per element, unless that element is a NaN of its own.
    apart = x.dtype in dtypes.FLOATS and not op.equal_nan
    return min(64 * items, 8 << 20) + items * apart * (20 if op.sorted else 64)
