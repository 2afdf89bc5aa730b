"""Choosing a device and a backend. torch is imported only if the choice needs it."""

import re

from tensorops.core.errors import InvalidArgumentError, quoted
from tensorops_server.backends.base import Backend


def choose_device(device: str, workers: int = 1) -> str:
    """What `device` comes to on this machine: "cpu", "cuda" or "cuda:N"."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", device):
        raise InvalidArgumentError(f"device={quoted(device)} must be auto, cpu, cuda or cuda:N")
    if device == "cpu":
        return device
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device == "auto" and not gpus:
        return "cpu"
    needed = int(device.partition(":")[2] or 0) + workers
    if needed > gpus:
        each = " (one for each worker)" if workers > 1 else ""
        raise InvalidArgumentError(
            f"device={device} needs {needed} GPU{'s' * (needed > 1)}{each}, but torch finds {gpus}"
        )
    return "cuda" if device == "auto" else device


def choose_backend(backend: str, device: str) -> str:
    if backend not in ("auto", "cpu", "torch"):
        raise InvalidArgumentError(f"backend={quoted(backend)} must be auto, cpu or torch")
    if backend == "cpu" and device != "cpu":
        raise InvalidArgumentError(f"backend=cpu cannot run on {device}; set device=cpu")
    return backend if backend != "auto" else "cpu" if device == "cpu" else "torch"


def create(backend: str, device: str, worker: int = 0, threads: int | None = None) -> Backend:
    """The chosen backend for one worker. Each worker takes the next GPU."""
    from tensorops_server.backends.cpu import CpuBackend, pool

    if threads:
        pool.resize(threads)
    if backend == "cpu":
        return CpuBackend()
    from tensorops_server.backends.torch import TorchBackend

    if device != "cpu":
        device = f"cuda:{int(device.partition(':')[2] or 0) + worker}"
    return TorchBackend(device, threads)
