"""Choosing a device and a backend. torch is imported only if the choice needs it."""

import importlib.metadata
import importlib.util
import logging
import os
import re
import warnings
from collections.abc import Collection

from tensorops.errors import InvalidArgumentError, quoted
from tensorops_server.engine.backend import Backend
from tensorops_server.engine.vocabularies import NONE, Vocabularies

log = logging.getLogger(__name__)


def choose_device(device: str, workers: int = 1) -> str:
    """What `device` comes to on this machine: "cpu", "cuda" or "cuda:N"."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", device):
        raise InvalidArgumentError(f"device={quoted(device)} must be auto, cpu, cuda or cuda:N")
    if device == "cpu" or (device == "auto" and not _may_find_a_gpu()):
        return "cpu"
    gpus, obstacle = _gpus()
    if device == "auto" and not gpus:
        if obstacle:
            log.warning("computing on the CPU, since torch cannot use the GPU: %s", obstacle)
        return "cpu"
    needed = int(device.partition(":")[2] or 0) + workers
    if needed > gpus:
        each = " (one for each worker)" if workers > 1 else ""
        raise InvalidArgumentError(
            f"device={device} needs {needed} GPU{'s' * (needed > 1)}{each}, but torch finds {gpus}"
            + (f": {obstacle}" if obstacle else "")
        )
    return "cuda" if device == "auto" else device


def _may_find_a_gpu() -> bool:
    """torch takes seconds to import, and its build for the CPU alone says so in its version."""
    versions = [each.version for each in importlib.metadata.distributions(name="torch")]
    is_for_cpu = bool(versions) and versions[0].endswith("+cpu")
    return importlib.util.find_spec("torch") is not None and not is_for_cpu


def _gpus() -> tuple[int, str]:
    """How many GPUs torch can use, and what is in the way of those that it cannot."""
    import torch

    # Of a driver that is too old for its CUDA, torch tells only in a warning.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return torch.cuda.device_count(), ""
        seen = torch.cuda.device_count()  # By NVML, which works with any driver.
    if not seen:
        return 0, ""
    return 0, str(caught[0].message) if caught else f"its CUDA {torch.version.cuda} does not start"


def choose_backend(backend: str, device: str) -> str:
    if backend not in ("auto", "cpu", "torch"):
        raise InvalidArgumentError(f"backend={quoted(backend)} must be auto, cpu or torch")
    if backend == "cpu" and device != "cpu":
        raise InvalidArgumentError(f"backend=cpu cannot run on {device}; set device=cpu")
    return backend if backend != "auto" else "cpu" if device == "cpu" else "torch"


def load_vocabularies(
    folder: str | os.PathLike[str] | None, names: Collection[str] | None = None
) -> Vocabularies:
    if folder is None:
        return NONE
    from tensorops_server.engine.cpu.lookup import loading

    return loading.load(folder, names)


def create(
    backend: str,
    device: str,
    worker: int = 0,
    threads: int | None = None,
    vocabularies: Vocabularies = NONE,
) -> Backend:
    """The chosen backend for one worker. Each worker takes the next GPU."""
    from tensorops_server.engine.cpu import CpuBackend, pool

    if threads:
        pool.resize(threads)
    if backend == "cpu":
        return CpuBackend(vocabularies)
    from tensorops_server.engine.torch import TorchBackend

    if device != "cpu":
        device = f"cuda:{int(device.partition(':')[2] or 0) + worker}"
    return TorchBackend(device, threads, vocabularies)
