"""Moving arrays to and from the device.

A GPU copies at full speed only from pinned memory, and pinning is slow. So data goes through
two small pinned buffers: while the GPU copies one, the host fills or empties the other.
"""

import warnings

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from tensorops.data.dtypes import Array

STAGE_BYTES = 16 << 20

# Requests are read-only, and no op writes to its input.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def upload(array: Array, device: torch.device) -> torch.Tensor:
    """A row-major array as signed integers of its width. complex128 stays as it is."""
    flat = array.reshape(-1)
    source = torch.from_numpy(flat.view(f"i{array.itemsize}") if array.itemsize <= 8 else flat)
    if device.type != "cpu":
        target = torch.empty_like(source, device=device)
        copy_in_stages(source, target, to_device=True)
        source = target
    return source.reshape(array.shape)


def download(tensor: torch.Tensor) -> Array:
    """Overlapping windows cross once, as the memory that they share, and stay a view of it."""
    if tensor.device.type == "cpu":
        return tensor.numpy()
    return download_in_stages(tensor)


def download_in_stages(tensor: torch.Tensor) -> Array:
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    shared = 0 < span < tensor.numel()
    source = tensor.as_strided((span,), (1,)) if shared else tensor.reshape(-1)
    # By NumPy, which unlike torch asks for huge pages.
    flat = np.empty(source.numel(), str(source.dtype).removeprefix("torch."))
    copy_in_stages(source, torch.from_numpy(flat), to_device=False)
    if not shared:
        return flat.reshape(tensor.shape)
    return as_strided(flat, tensor.shape, [step * flat.itemsize for step in tensor.stride()])


def copy_in_stages(source: torch.Tensor, target: torch.Tensor, *, to_device: bool) -> None:
    device = (target if to_device else source).device
    on_gpu = device.type == "cuda"
    size = max(min(STAGE_BYTES // source.element_size(), source.numel()), 1)
    # torch keeps freed pinned memory, so only the first calls pay for these.
    stages = [torch.empty(size, dtype=source.dtype, pin_memory=on_gpu) for _ in range(2)]
    sources, targets = source.split(size), target.split(size)  # type: ignore[no-untyped-call]
    for turn in range(len(sources) + 1):
        copies = []
        if turn:
            copies.append((targets[turn - 1], stages[(turn - 1) % 2][: len(targets[turn - 1])]))
        if turn < len(sources):
            copies.append((stages[turn % 2][: len(sources[turn])], sources[turn]))
        # The GPU's copy is started first, and the host's runs meanwhile.
        for to, origin in copies if to_device else reversed(copies):
            to.copy_(origin, non_blocking=True)
        if on_gpu:
            torch.cuda.current_stream(device).synchronize()
