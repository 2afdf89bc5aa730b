"""The kernels, through `embedded()`, against what a caller has in the same process."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
import xxhash
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.feature_extraction import FeatureHasher

import tensorops_server
from benchmarks import inputs, tensorflow_peer
from benchmarks.harness import check, compare, heading
from benchmarks.inputs import BOTH, N, torch_unique
from tensorops import Ragged

ops = tensorops_server.embedded()


def against_torch(work, x, faster, **flags):
    check(ops.unique(x, **BOTH, **flags), torch_unique(x, **BOTH, **flags))
    peers = {"torch": lambda: torch_unique(x, **BOTH, **flags)}
    compare(work, lambda: ops.unique(x, **BOTH, **flags), peers, faster=faster)


def unique():
    heading("unique, embedded")
    x = inputs.halves()
    check(ops.unique(x, return_counts=True), np.unique(x.astype("f4"), return_counts=True))
    work = "62M float16, counts only"
    compare(work, lambda: ops.unique(x, return_counts=True), {"a copy": x.copy}, within=2.5)

    x = inputs.skewed()
    against_torch("10M skewed int64", x, 4)
    codes, values = pd.factorize(x)
    check(ops.unique(x, sorted=False, **BOTH), (values, codes, np.bincount(codes)))
    peers = {"pandas": lambda: pd.factorize(x), "Arrow": pa.array(x).dictionary_encode}
    compare(
        "the same, `sorted=False`", lambda: ops.unique(x, sorted=False, **BOTH), peers, faster=4
    )

    def factorized():
        codes, values = pd.factorize(x, sort=True)
        return values, codes, np.bincount(codes)

    x = inputs.rng().choice(inputs.all_distinct(1000), N)
    check(ops.unique(x, **BOTH), factorized())
    peers = {"pandas": factorized}
    compare("10M int64, 1,000 distinct", lambda: ops.unique(x, **BOTH), peers, faster=3)

    against_torch("10M int64, all distinct", inputs.all_distinct(), 2)
    floats = inputs.rng().permutation(np.unique(inputs.rng().standard_normal(2 * N, np.float32)))
    against_torch("10M float32, all distinct", floats[:N], 2)
    against_torch("500k rows of 4 int64", inputs.rng().integers(30, size=(500_000, 4)), 20, dim=0)


def cliffs():
    heading("unique of 10M awkward int64, embedded")
    draw, ascending = inputs.rng(), np.sort(inputs.all_distinct())
    prefixes = draw.choice(inputs.all_distinct(4) >> 26 << 26, N)
    few = draw.choice(inputs.all_distinct(1000), N // 2)
    for work, x in {
        "sorted": ascending,
        "reversed": ascending[::-1].copy(),
        "constant": np.full(N, 7),
        "multiples of 2**32": draw.integers(2**20, size=N) << 32,
        "long shared prefixes": prefixes + draw.integers(2**26, size=N),
        "few distinct, then all": np.concatenate([few, inputs.all_distinct(N // 2)]),
        "all distinct, then few": np.concatenate([inputs.all_distinct(N // 2), few]),
    }.items():
        against_torch(work, x, 1)


def hashing():
    heading("Hashes and strings, embedded")
    x = inputs.skewed()
    distinct, inverse = np.unique(x, return_inverse=True)
    known = [[xxhash.xxh64_intdigest(i.tobytes(), s) % 10**6 for s in (0, 1)] for i in distinct]
    check([ops.hash(x, 10**6, 2)[..., 0]], [np.array(known)[inverse]])
    peers = {"filling the output": lambda: np.full((N, 2, 1), 1)}
    compare("hash of 10M int64, 2 hashes", lambda: ops.hash(x, 10**6, 2), peers, within=5)

    words = inputs.words()
    listed = words.to_pylist()
    hasher = FeatureHasher(2**20, input_type="string")
    rows = hasher.transform([word] for word in listed)
    check(
        ops.hash_bucket(words, 2**20, scheme="sklearn", return_signs=True),
        (rows.indices, rows.data),
    )
    # In samples of 100, which is faster for it than one each or all in one.
    samples = [listed[i : i + 100] for i in range(0, len(listed), 100)]
    work = "hash_bucket of 5M short strings"
    ours = partial(ops.hash_bucket, words, 2**20, scheme="sklearn")
    compare(
        f"{work}, sklearn", ours, {"FeatureHasher": lambda: hasher.transform(samples)}, faster=5
    )
    with tensorflow_peer.hashing(listed, 2**20) as (buckets, again):
        ours = partial(ops.hash_bucket, words, 2**20, scheme="tensorflow")
        check([ours()], [buckets])
        compare(f"{work}, tensorflow", ours, {"TensorFlow": again})
    encoded = words.dictionary_encode()
    values, inverse = ops.unique(words, return_inverse=True)
    check(
        [values.tolist(), values[inverse].tolist()],
        [sorted(encoded.dictionary.to_pylist()), listed],
    )
    values, inverse = ops.unique(words, return_inverse=True, sorted=False)
    check([values.tolist(), inverse], [encoded.dictionary.to_pylist(), encoded.indices])
    for work, order in (
        ("unique of them, with inverse", True),
        ("the same, `sorted=False`", False),
    ):
        compare(
            work,
            lambda order=order: ops.unique(words, return_inverse=True, sorted=order),
            {"Arrow": words.dictionary_encode},
            faster=1,
        )


def layout():
    heading("Layout ops at about 64 MB, embedded")

    def case(work, ours, by_numpy, by_torch):
        check([ours(), by_numpy()], [by_torch(), by_torch()])
        compare(work, ours, {"NumPy": by_numpy, "torch": by_torch}, faster=1)

    def fresh(view):
        return view.clone(memory_format=torch.contiguous_format)

    cube = inputs.rng().random((256, 256, 256), np.float32)
    for work, axis in (("unstack, first axis", 0), ("unstack, last axis", -1)):
        case(
            work,
            lambda axis=axis: ops.unstack(cube, axis),
            lambda axis=axis: np.moveaxis(cube, axis, 0).copy(),
            lambda axis=axis: fresh(torch.from_numpy(cube).movedim(axis, 0)),
        )
    for shape, axis, size, step in (
        ((2**21,), 0, 8, 1),
        ((64, 65536), 1, 256, 64),
        ((16384, 256), 0, 4, 1),
    ):
        x = inputs.rng().random(shape, np.float32)
        about = f"{list(shape)}, axis {axis}, size {size}, step {step}"
        unfolding(case, fresh, about, x, axis, size, step)

    lengths = inputs.rng().integers(1, 21, 1_000_000)
    batch = Ragged(inputs.all_distinct(lengths.sum()), [lengths])
    windows = ops.unfold(batch, 0, 3).values
    sequence = np.repeat(np.arange(lengths.size), lengths)
    check([windows], [sliding_window_view(batch.values, 3)[sequence[:-2] == sequence[2:]]])
    dense = batch.values[: len(windows) + 2]
    peers = {"dense, same output": lambda: ops.unfold(dense, 0, 3)}
    compare("unfold of 1M sequences (200 MB)", lambda: ops.unfold(batch, 0, 3), peers, within=3)


def unfolding(case, fresh, about, x, axis, size, step):
    before = (slice(None),) * axis
    case(
        f"unfold {about}",
        lambda: ops.unfold(x, axis, size, step),
        lambda: sliding_window_view(x, size, axis)[(*before, slice(None, None, step))].copy(),
        lambda: fresh(torch.from_numpy(x).unfold(axis, size, step)),
    )
    windows = ops.unfold(np.round(x * 100), axis, size, step)  # Whole, so any order sums alike.

    def folded():
        out, span = np.zeros_like(x), (windows.shape[axis] - 1) * step + 1
        for k in range(size):
            out[(*before, slice(k, k + span, step))] += windows[..., k]
        return out

    case(
        "fold of those windows",
        lambda: ops.fold(windows, axis, x.shape[axis], step),
        folded,
        lambda: torch.ops.aten.unfold_backward(
            torch.from_numpy(windows), x.shape, axis, size, step
        ),
    )
