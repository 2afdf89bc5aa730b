"""The backend for any torch device.

On the device, a tensor is held as signed integers of its elements' width, since torch lacks
most operations on wide unsigned types. `Tensor.dtype` says what the bits mean.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tensorops.core import dtypes
from tensorops.core.errors import UnavailableError
from tensorops.core.ops import Fold, Hash, HashBucket, Op, Unfold, Unique, Unstack
from tensorops.core.tensor import Outputs, Spec, Tensor
from tensorops_server.backends.base import (
    Backend,
    Implementation,
    padded_bytes,
    windows_are_a_view,
)
from tensorops_server.backends.cpu import CpuBackend
from tensorops_server.backends.torch import hashing, layout, transfer, unique

_OPS: dict[str, Implementation] = {
    "unique": unique.unique,
    "unstack": layout.unstack,
    "stack": layout.stack,
    "unfold": layout.unfold,
    "fold": layout.fold,
    "hash": hashing.hash_rows,
    "hash_bucket": hashing.hash_bucket,
}


class TorchBackend(Backend):
    name = "torch"

    def __init__(self, device: str, threads: int | None = None) -> None:
        self.device = device
        self._device = torch.device(device)
        self._host = CpuBackend()
        if threads:
            torch.set_num_threads(threads)
        if self._device.type == "cuda":
            self.memory = torch.cuda.get_device_properties(self._device).total_memory

    def apply(self, op: Op[Any], x: Tensor) -> Outputs:
        if x.dtype == dtypes.STRING or (
            isinstance(op, Hash) and hashing.rows_are_too_long(x, self._device)
        ):
            return self._host.apply(op, self.to_host(x))
        data = transfer.upload(x.data, self._device) if isinstance(x.data, np.ndarray) else x.data
        return _OPS[op.name](op, Tensor(data.contiguous(), x.dtype, x.lod))

    def to_host(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor.data, torch.Tensor):
            return tensor
        array = transfer.download(tensor.data).view(dtypes.NUMPY[tensor.dtype])
        return Tensor(array, tensor.dtype, tensor.lod)

    def warm(self) -> None:
        self._host.warm()
        # CUDA loads a kernel, and Triton compiles one, when it is first used.
        for dtype in ("int32", "int64", "float16", "float32"):
            x = Tensor.from_numpy(np.arange(64, dtype=dtype).reshape(16, 4))
            ops: list[Op[Any]] = [
                Unique(return_inverse=True, return_counts=True),
                Unique(axis=0, sorted=False),
                Unstack(axis=1),
                Unfold(axis=0, size=2, pad_before=1),
                Fold(axis=0, length=19),
            ]
            if dtype in dtypes.INTEGERS:
                ops += [Hash(), HashBucket(mod_by=8, scheme="spark_hash")]
            for op in ops:
                for output in self.apply(op, x).values():
                    self.to_host(output)

    def check(self) -> None:
        with self.faults():
            torch.ones(2, device=self._device).sum().item()

    @contextmanager
    def faults(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError as error:
            error.__traceback__ = None  # Its frames hold the call's tensors.
            torch.cuda.empty_cache()
            raise UnavailableError(f"{self.device} is out of memory") from None

    def scratch(self, op: Op[Any], x: Spec, outputs: Mapping[str, Spec]) -> int:
        if x.dtype == dtypes.STRING:
            return self._host.scratch(op, x, outputs)
        out = next(iter(outputs.values()))
        if isinstance(op, Unique):
            items = x.size if op.axis is None else max(x.size, x.shape[op.axis])
            return (160 if op.per_sequence or op.axis is not None else 96) * items
        if isinstance(op, Unfold):
            return padded_bytes(op, x) if windows_are_a_view(op, x) else 64 * out.size
        if isinstance(op, Fold):
            return 4 * x.size + 2 * out.nbytes + 8 * out.size + 48 * op.length
        if isinstance(op, Hash):
            return 4 * x.nbytes + 16 * out.nbytes
        return 32 * out.nbytes if isinstance(op, HashBucket) else 0
