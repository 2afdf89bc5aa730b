"""The torch backend on a GPU, against `torch.unique` there and against the copies alone."""

import sys

import torch

import tensorops_server
from benchmarks import inputs
from benchmarks.harness import check, compare, heading
from benchmarks.inputs import BOTH


def gpu(device="cuda"):
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("the GPU benchmarks need a GPU, and torch finds none")
    ops, cpu = tensorops_server.embedded(device, backend="torch"), tensorops_server.embedded()
    heading(f"On {torch.cuda.get_device_name() if device == 'cuda' else device}, host to host")

    def case(work, x, ours, theirs=None):
        expected = list(ours(cpu))
        check(ours(ops), expected)
        outputs = [torch.from_numpy(each).to(device) for each in expected]

        def copies():
            return torch.from_numpy(x).to(device), [each.cpu() for each in outputs]

        def by_torch():
            return [each.cpu() for each in theirs(torch.from_numpy(x).to(device))]

        if theirs:
            compare(work, lambda: ours(ops), {"torch.unique": by_torch})
        compare(work, lambda: ours(ops), {"the copies alone": copies})

    for work, x, flags in (
        ("62M float16, counts only", inputs.halves(), {"return_counts": True}),
        ("10M skewed int64", inputs.skewed(), BOTH),
        ("10M int64, all distinct", inputs.all_distinct(), BOTH),
    ):
        case(
            work,
            x,
            lambda client, x=x, flags=flags: client.unique(x, **flags),
            lambda tensor, flags=flags: torch.unique(tensor, **flags),
        )
    ids = inputs.skewed()
    case("hash of 10M int64, 2 hashes", ids, lambda client: [client.hash(ids, 10**6, 2)])
