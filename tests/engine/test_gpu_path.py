"""What the server does about a GPU's faults, on a CPU, with torch's side of them injected."""

import importlib.metadata
import warnings
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tensorops
import tensorops_server
from tensorops_server.engine import devices
from tensorops_server.engine.torch import TorchBackend, fusion

TOO_OLD = "The NVIDIA driver on your system is too old (found version 12040)"


def with_torch_version(monkeypatch, version):
    found = [SimpleNamespace(version=version)]
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: found)


@pytest.mark.parametrize(
    ("version", "device"), [("2.13.0+cpu", "cpu"), ("2.13.0+cu130", "cuda"), ("2.13.0", "cuda")]
)
def test_only_a_torch_that_may_have_cuda_is_asked_for_a_gpu(version, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with_torch_version(monkeypatch, version)
    assert devices.choose_device("auto") == device


@pytest.fixture
def ops():
    return tensorops_server.embedded(backend="torch")


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_gpu_that_cannot_be_used_is_not_passed_over_in_silence(monkeypatch, caplog, gpus):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn(TOO_OLD, stacklevel=1))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    with_torch_version(monkeypatch, "2.13.0+cu130")
    assert devices.choose_device("auto") == "cpu"
    assert [TOO_OLD in message for message in caplog.messages] == [True] * gpus
    with pytest.raises(tensorops.InvalidArgumentError, match="torch finds 0") as refusal:
        devices.choose_device("cuda")
    assert (TOO_OLD in str(refusal.value)) == bool(gpus)


def test_a_triton_that_cannot_start_gives_way_with_one_warning(monkeypatch, caplog, ops):
    """It really cannot: either it is not installed, or it refuses a tensor on the CPU."""
    monkeypatch.setattr(fusion, "hash_rows_on", fusion.launched)
    fusion.launched.cache_clear()
    for _ in range(2):
        assert ops.hash([7], 1000, 2).tolist() == [[[877], [264]]]
    (warning,) = caplog.messages
    assert "Triton cannot start" in warning


def test_a_failed_calls_tensors_are_freed_before_the_cache_is_emptied(monkeypatch, ops):
    apply, tensors, alive = TorchBackend.apply, [], []

    def second_step_fails(self, stage, x):
        if stage.step.name == "hash":
            return apply(self, stage, x)
        scratch = torch.empty(8)
        tensors.extend(map(weakref.ref, (x.data, scratch)))
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(TorchBackend, "apply", second_step_fails)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: alive.extend(each() for each in tensors))
    with pytest.raises(tensorops.UnavailableError, match="out of memory"):
        ops.pipeline([7], tensorops.Hash(), tensorops.Unique())
    assert alive == [None, None]


def test_only_small_calls_run_on_the_stream_for_them(monkeypatch):
    create, apply, current, used = devices.create, TorchBackend.apply, ["default"], []

    def with_a_stream(*arguments):
        backend = create(*arguments)
        backend._small_stream = "small"
        return backend

    @contextmanager
    def stream(chosen):
        current.append(chosen)
        yield
        current.pop()

    def noting(*arguments):
        used.append(current[-1])
        return apply(*arguments)

    monkeypatch.setattr(devices, "create", with_a_stream)
    monkeypatch.setattr(torch.cuda, "stream", stream)
    monkeypatch.setattr(TorchBackend, "apply", noting)
    ops = tensorops_server.embedded(backend="torch")
    for count in (10, 3_000_000, 10):
        ops.unstack(np.zeros((1, count)))
    assert used == ["small", "default", "small"]


@pytest.mark.parametrize("is_worker", [True, False])
def test_cuda_is_touched_only_with_the_own_gpu_selected(monkeypatch, is_worker):
    current, touched = [0], []

    @contextmanager
    def device(chosen):
        current.append(chosen.index)
        yield
        current.pop()

    def touch(*arguments, **keywords):
        touched.append(current[-1])
        return SimpleNamespace(total_memory=1)

    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "set_device", lambda gpu: current.__setitem__(0, gpu.index))
    monkeypatch.setattr(
        torch.cuda, "stream", lambda stream: contextmanager(lambda: (yield touch()))()
    )
    for name in ("Stream", "get_device_properties"):
        monkeypatch.setattr(torch.cuda, name, touch)
    backend = devices.create("torch", "cuda:0", 1, 4) if is_worker else TorchBackend("cuda:1")
    assert current == [int(is_worker)]
    current[0] = 0  # As on one of the engine's threads.
    backend.run(touch, ())
    assert touched == [1] * 4
