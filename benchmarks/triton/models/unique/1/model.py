"""`torch.unique` as a user of Triton's Python backend would serve it."""

import os
import sys

# Triton's Python does not heed PYTHONPATH. With NumPy 2, its outputs come back empty.
sys.path.insert(0, os.environ["TORCH_FOLDER"])
sys.path.insert(0, os.environ["NUMPY_1_FOLDER"])

import torch
import triton_python_backend_utils as backend


class TritonPythonModel:
    def execute(self, requests):
        return [backend.InferenceResponse(_unique(request)) for request in requests]


def _unique(request):
    x = torch.from_numpy(backend.get_input_tensor_by_name(request, "input").as_numpy())
    found = torch.unique(x, return_inverse=True, return_counts=True)
    names = ("values", "inverse", "counts")
    return [backend.Tensor(name, each.numpy()) for name, each in zip(names, found, strict=True)]
