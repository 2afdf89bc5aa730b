"""A program that knows only the release. `tests` is the release's here, whichever the SDK is."""

import sys
from contextlib import closing

import numpy as np
import pytest

import tensorops

# The release's `Sdk` finds the op models through a name that was never public.
try:
    import tensorops.core.ops

    sys.modules["tensorops.ops"] = tensorops.core.ops
except ModuleNotFoundError:
    pass

from tests.support.callers import Sdk
from tests.support.cases import CASES
from tests.support.values import assert_same


def cases(client, step):
    assert len(CASES) > 3
    with closing(Sdk(client)) as call:
        for group in CASES.values():
            for case in group[::step]:
                assert_same(call(case.op, case.x, **case.params), case.expected)


def large_calls_and_errors(ops):
    x = np.arange(400_001) % 1001
    found = ops.unique(x, return_inverse=True, return_counts=True)
    assert [each.dtype for each in found] == [np.int64] * 3
    assert np.array_equal(found.inverse, x)
    assert np.array_equal(found.counts, np.bincount(x))
    words = [f"word {n:03}" for n in range(1000)]
    assert ops.unique(words * 100).values.tolist() == words
    with pytest.raises(tensorops.TooLargeError, match=r"^hash: "):
        ops.hash(x, num_hash=60_000)
    assert {"unique", "hash"} <= set(ops.info()["ops"])


for url in sys.argv[1:]:
    cases(tensorops.Client(url), 1)
    cases(tensorops.AsyncClient(url), 10)  # It writes the same requests.
    with tensorops.Client(url) as ops:
        large_calls_and_errors(ops)
print(tensorops.__file__)
