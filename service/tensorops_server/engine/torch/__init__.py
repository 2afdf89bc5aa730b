"""The backend for any torch device.

On the device, a tensor is held as signed integers of its elements' width, since torch lacks
most operations on wide unsigned types. `Tensor.dtype` says what the bits mean.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

import numpy as np
import torch

from tensorops.data import dtypes
from tensorops.data.tensor import Outputs, Spec, Tensor
from tensorops.errors import UnavailableError
from tensorops.ops import (
    Cross,
    Fold,
    Hash,
    HashBucket,
    Pad,
    Stack,
    Step,
    Unfold,
    Unique,
    Unstack,
)
from tensorops.ops.base import Stage
from tensorops_server.engine.cpu import CpuBackend
from tensorops_server.engine.torch import hashing, layout, padding, transfer, unique
from tensorops_server.engine.vocabularies import NONE, Vocabularies

_SMALL_BYTES = 16 << 20
_ON_DEVICE: dict[type[Step], Callable[..., Outputs]] = {
    Unique: unique.unique,
    Unstack: layout.unstack,
    Stack: layout.stack,
    Unfold: layout.unfold,
    Fold: layout.fold,
    Pad: padding.pad,
    Hash: hashing.hash_rows,
    HashBucket: hashing.hash_bucket,
    Cross: hashing.cross,
}


class TorchBackend(CpuBackend):
    """A step that is not worth a device runs as on the cpu backend."""

    name = "torch"
    quick_when_small = False

    def __init__(
        self, device: str, threads: int | None = None, vocabularies: Vocabularies = NONE
    ) -> None:
        super().__init__(vocabularies)
        self.device = device
        self._device = torch.device(device)
        # Only a worker's process is ours. An embedded client leaves its caller's alone.
        if threads:
            torch.set_num_threads(threads)
            if self._device.type == "cuda":
                torch.cuda.set_device(self._device)
        self._small_stream: torch.cuda.Stream | None = None
        if self._device.type == "cuda":
            with self._selected():
                # On the default stream, a small call would wait for every large kernel before it.
                self._small_stream = torch.cuda.Stream(self._device, priority=-1)  # type: ignore[no-untyped-call]
                self.memory = torch.cuda.get_device_properties(self._device).total_memory

    def _selected(self) -> AbstractContextManager[object]:
        """Each thread starts on GPU 0, where anything that names no device would open a context."""
        return torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext()

    def compiles(self, stage: Stage) -> bool:
        return _stay_on_host(stage.step, stage.inputs) and super().compiles(stage)

    def applies(self, stage: Stage) -> bool:
        return not _stay_on_host(stage.step, stage.inputs) or super().applies(stage)

    def lanes(self, chains: int, elements: int) -> int:
        return 1

    def apply(self, stage: Stage, *inputs: Tensor) -> Outputs:
        op = stage.step
        if _stay_on_host(op, inputs) or (
            isinstance(op, Hash) and hashing.rows_are_too_long(inputs[0], self._device)
        ):
            return super().apply(stage, *map(self.to_host, inputs))
        return _ON_DEVICE[type(op)](op, *map(self._to_device, inputs))

    def _to_device(self, x: Tensor) -> Tensor:
        data = transfer.upload(x.data, self._device) if isinstance(x.data, np.ndarray) else x.data
        return replace(x, data=data.contiguous())

    def to_host(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor.data, torch.Tensor):
            return tensor
        array = transfer.download(tensor.data).view(dtypes.NUMPY[dtypes.storage(tensor.dtype)])
        return tensor.with_data(array)

    def warm(self) -> None:
        super().warm()
        # CUDA loads a kernel, and Triton compiles one, when it is first used.
        for dtype in ("int32", "int64", "float16", "float32"):
            x = Tensor.from_numpy(np.arange(64, dtype=dtype).reshape(16, 4))
            ops: list[Step] = [
                Unique(return_inverse=True, return_counts=True),
                Unique(axis=0, sorted=False),
                Unstack(axis=1),
                Unfold(axis=0, size=2, pad_before=1),
                Fold(axis=0, length=19),
                Pad(length=5),
            ]
            if dtype in dtypes.INTEGERS:
                ops += [Hash(), HashBucket(mod_by=8, scheme="spark_hash")]
            for op in ops:
                for output in self.apply(Stage(op, [x.spec], op.plan(x.spec)), x).values():
                    self.to_host(output)

    def check(self) -> None:
        def probe() -> Outputs:
            torch.ones(2, device=self._device).sum().item()
            return {}

        self.run(probe, ())

    def run(self, work: Callable[[], Outputs], stages: Sequence[Stage]) -> Outputs:
        apart = self._small_stream is not None and _effort(stages) <= _SMALL_BYTES
        with self._selected():
            with (
                suppress(torch.OutOfMemoryError),
                torch.cuda.stream(self._small_stream) if apart else nullcontext(),
            ):
                return work()
            # Only here is the error gone, and with it the frames that hold the call's tensors.
            torch.cuda.empty_cache()
        raise UnavailableError(f"{self.device} is out of memory")

    def scratch(self, stage: Stage) -> int:
        scratch = stage.scratch
        return scratch.cpu if _stay_on_host(stage.step, stage.inputs) else scratch.torch


def _effort(stages: Sequence[Stage]) -> int:
    return sum(sum(map(stage.step.work, stage.inputs)) + stage.output.nbytes for stage in stages)


def _stay_on_host(op: Step, inputs: Sequence[Spec | Tensor]) -> bool:
    if type(op) not in _ON_DEVICE:
        return True
    if isinstance(op, HashBucket | Cross):  # Times and decimals are first spelt as in each system.
        return any(x.dtype not in dtypes.REAL for x in inputs)
    return any(dtypes.is_strings(x.dtype) for x in inputs)
