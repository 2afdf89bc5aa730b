"""The fused hash kernel without a GPU: its bits in Triton's interpreter, and its compilation."""

import sys

import pytest
import torch

from tests.support.programs import output

pytestmark = pytest.mark.tools

# In a process of its own, since Triton chooses the interpreter when it is imported.
INTERPRETED = """
import numpy as np, torch
from tensorops_server.engine.torch import fused_hash, fusion
from tests.support import cases, oracles
from tests.support.values import Value

assert fusion.launched(torch.device("cpu")) is fused_hash.hash_rows
checks = [case for case in cases.CASES["vectors"] if case.op == "hash"]
for dtype in ("int32", "int64"):
    for width in (0, 1, 7, 8, 9, 21):
        x = np.random.default_rng(width).integers(2**63, size=(130, width)).astype(dtype)
        checks.append(cases.by_oracle("hash", Value(-x), mod_by=2**63 - 1 - width, num_hash=3))
for case in checks:
    buckets = fused_hash.hash_rows(torch.from_numpy(case.x.array), **case.params)
    assert np.array_equal(buckets[..., None], case.expected["buckets"].array), case
print(len(checks))
"""


def test_its_bits_in_the_interpreter():
    assert output(sys.executable, "-c", INTERPRETED, TRITON_INTERPRET="1") == "44\n"


def test_it_compiles_for_sm_90(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import make_backend
    from triton.runtime.jit import create_function_from_signature

    from tensorops_server.engine.torch.fused_hash import BLOCK, hash_kernel

    # The types that a launch would give its arguments. Triton makes a constant of a 1 if it may.
    target = GPUTarget("cuda", 90, 32)
    bind = create_function_from_signature(
        hash_kernel.signature, hash_kernel.params, make_backend(target)
    )
    tensors = (torch.zeros(1, dtype=dtype) for dtype in (torch.int32, torch.int64))
    names, kinds, _ = bind(*tensors, 1, 1, 1, 16, block=BLOCK)
    signature = {name: kind for name, (kind, _) in zip(names, kinds, strict=True)}
    assert list(signature.values()) == ["*i32", "*i64", *["i64"] * 4, "constexpr"]
    source = triton.compiler.ASTSource(hash_kernel, signature, {"block": BLOCK})
    compiled = triton.compile(source, target=target)
    assert ".target sm_90" in compiled.asm["ptx"]
    assert "rem.u64" in compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
