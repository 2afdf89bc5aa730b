"""Inputs that are large enough to take each kernel path at its real thresholds."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
import torch

import tensorops_server
from tensorops import Unique
from tensorops.data.tensor import Tensor
from tensorops_server.engine import devices
from tensorops_server.engine.cpu.grouping import histogram, key_sort, sorting, table
from tensorops_server.engine.torch import transfer
from tests.support import oracles
from tests.support.cases import ALL
from tests.support.jobs import prepared
from tests.support.values import STRING, Value, assert_same

N = 270_000


def wide(rng, n):
    return rng.integers(-(2**63), 2**63, n)


def with_specials(rng, dtype):
    x = rng.standard_normal(N).round(2)
    x[rng.integers(N, size=3000)] = rng.choice([np.nan, -np.nan, 0.0, -0.0, np.inf], 3000)
    return x.astype(dtype)


def urls(rng):
    hosts = ["https://a.example/items/", "https://b.example/items/archive/", ""]
    return np.array([f"{hosts[i % 3]}{i}" for i in rng.zipf(1.1, N // 2) % 10**6], STRING)


KINDS = {
    "distinct": lambda rng: wide(rng, N),
    "few": lambda rng: rng.choice(wide(rng, 1000), N),
    "skewed": lambda rng: wide(rng, N // 32)[rng.zipf(1.1, N) % (N // 32)],
    "reversed": lambda rng: np.arange(N, dtype=np.uint64)[::-1] // 2,
    "constant": lambda rng: np.full(N, -1, np.int32),
    "multiples": lambda rng: rng.integers(5000, size=N) << 32,
    "clusters": lambda rng: rng.choice([-(2**62), 0, 2**62], N) + rng.integers(2**20, size=N),
    "powers": lambda rng: rng.integers(2**62, size=N) >> rng.integers(62, size=N),
    "changing": lambda rng: np.concatenate([np.zeros(N // 2, np.int64), wide(rng, N // 2)]),
    "int8": lambda rng: wide(rng, 2 * N).astype(np.int8),
    "float16": lambda rng: np.tile(with_specials(rng, "float16"), 2),
    "bfloat16": lambda rng: with_specials(rng, "bfloat16"),
    "float32": lambda rng: with_specials(rng, "float32"),
    "rows": lambda rng: rng.integers(30, size=(N // 3, 4)),
    "wide-rows": lambda rng: rng.choice(wide(rng, 40), (N // 3, 3)),
    "nan-rows": lambda rng: with_specials(rng, "float64").round().reshape(-1, 3),
    "strings": urls,
}


@pytest.fixture(scope="module")
def answers():
    """The oracle's, which is slow, and the same for every backend."""
    return {}


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_unique(embedded, answers, kind, ordered):
    x = Value(KINDS[kind](np.random.default_rng(0)))
    params = {"sorted": ordered, "axis": 0 if x.array.ndim == 2 else None, **ALL}
    expected = answers.get((kind, ordered)) or oracles.unique(x, **params)
    answers[kind, ordered] = expected
    assert_same(embedded("unique", x, **params), expected)
    alone = embedded("unique", x, sorted=ordered, axis=params["axis"])
    assert_same(alone, {"values": expected["values"]})
    counted = embedded("unique", x, sorted=ordered, axis=params["axis"], return_counts=True)
    assert_same(counted, {name: expected[name] for name in ("values", "counts")})


@pytest.mark.parametrize("size", [1, 2, 999, 2**14, 2**18, N])
@pytest.mark.parametrize("dtype", ["int64", "uint64", "int32"])
@pytest.mark.parametrize("kind", ["distinct", "few", "skewed", "constant", "powers", "changing"])
def test_unique_with_counts_alone(kind, dtype, size):
    x = KINDS[kind](np.random.default_rng(0))[:size].astype(dtype)
    before, (values, counts) = x.copy(), np.unique(x, return_counts=True)
    for index_dtype in ("int32", "int64"):
        with mock.patch("tensorops_server.engine.cpu.pool._threads", 2):
            found = tensorops_server.embedded().unique(
                x, return_counts=True, index_dtype=index_dtype
            )
        np.testing.assert_array_equal(found.values, values, strict=True)
        np.testing.assert_array_equal(found.counts, counts.astype(index_dtype), strict=True)
    assert np.array_equal(x, before)


def test_kernels_can_call_the_sort_of_numpy_and_do_without_it(monkeypatch):
    assert key_sort.ADDRESS
    monkeypatch.setattr(key_sort, "ADDRESS", 0)
    found = tensorops_server.embedded().unique(np.array([9, -4, 9]), return_counts=True)
    assert [each.tolist() for each in found] == [[-4, 9], [1, 2]]


@pytest.mark.parametrize("kind", KINDS)
def test_unique_allocates_no_more_than_was_reserved_for_it(kind):
    backend = devices.create("cpu", "cpu")
    backend.warm()
    x = Tensor.from_numpy(KINDS[kind](np.random.default_rng(0)))
    x = x.with_lod([np.array([9, x.shape[0] - 9])])
    forms = ({}, {"sorted": False}, {"consecutive": True}, {"per_sequence": True})
    for form in ({}, {"return_counts": True}, *(ALL | each for each in forms)):
        op = Unique(axis=0 if len(x.shape) == 2 else None, **form)
        with (
            mock.patch("tensorops_server.engine.cpu.pool._threads", 2),
            mock.patch("tensorops.data.buffers._MOST_BYTES", 0),  # tracemalloc misses Arrow's pool.
        ):
            prepared(op, x).run()  # A workspace that is kept is not a call's.
            job = prepared(op, x)
            tracemalloc.start()
            job.run()
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        assert peak <= job.cost.memory, form


@pytest.mark.parametrize(
    ("kind", "module", "function"),
    [
        ("distinct", key_sort, "_deal"),
        ("distinct", sorting, "_dealt"),
        ("skewed", table, "group"),
        ("few", table, "_merge"),
        ("float16", histogram, "group"),
    ],
)
def test_those_inputs_reach_the_paths_that_they_stand_for(kind, module, function):
    with (
        mock.patch("tensorops_server.engine.cpu.pool._threads", 2),
        mock.patch.object(module, function, wraps=getattr(module, function)) as spy,
    ):
        x = KINDS[kind](np.random.default_rng(0))
        tensorops_server.embedded().unique(x, return_index=module is not key_sort)
    assert spy.called


@pytest.mark.parametrize("kind", ["skewed", "distinct"])
def test_a_table_that_was_guessed_too_small_grows_or_gives_way_to_the_sort(kind):
    x = KINDS[kind](np.random.default_rng(1))
    with mock.patch("tensorops_server.engine.cpu.grouping.scalars._estimate", return_value=1):
        found = tensorops_server.embedded().unique(x, **ALL)
    values, indices, inverse, counts = np.unique(x, True, True, True)
    for got, want in zip(found, (values, inverse, counts, indices), strict=True):
        assert np.array_equal(got, want)


@pytest.mark.parametrize("shape", [(300_001,), (3, 100_003), (70_001, 5), (67, 71, 73)])
def test_layout_ops_against_torch(embedded, shape):
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    for axis, length in enumerate(shape):
        assert np.array_equal(embedded.client.stack(x, axis), np.moveaxis(x, 0, axis))
        for size, step in ((3, 1), (min(length, 40), 7)):
            windows = torch.from_numpy(x).unfold(axis, size, step)
            assert np.array_equal(embedded.client.unfold(x, axis, size, step), windows)
            sums = torch.ops.aten.unfold_backward(windows, shape, axis, size, step)
            assert np.array_equal(embedded.client.fold(windows.numpy(), axis, length, step), sums)


def test_hash(embedded):
    x = Value(wide(np.random.default_rng(0), N // 2))
    assert_same(embedded("hash", x, num_hash=2), oracles.hash(x, num_hash=2))
    params = {"mod_by": 1000, "scheme": "tensorflow"}
    assert_same(embedded("hash_bucket", x, **params), oracles.hash_bucket(x, **params))


@pytest.mark.parametrize("width", [8192, 1_000_001])
def test_hash_of_long_rows(embedded, width):
    x = Value(np.arange(2 * width).reshape(2, width))
    assert_same(embedded("hash", x, num_hash=2), oracles.hash(x, num_hash=2))


def test_far_apart_windows_do_not_pay_for_all_the_padding(embedded):
    pads = {"pad_before": 2**31 - 1, "pad_after": 2**31 - 1, "pad_value": -1}
    windows = embedded.client.unfold(np.arange(3), 0, 2, 2**31 - 1, **pads)
    assert windows.tolist() == [[-1, -1], [0, 1], [-1, -1]]


@pytest.mark.parametrize("size", [0, 1, 8, 9, 100])
def test_staged_copies_keep_every_element(backend, size):
    device = "cuda" if backend == "cuda" else "cpu"
    source = torch.arange(size)
    there = torch.empty_like(source, device=device)
    with mock.patch.object(transfer, "STAGE_BYTES", 64):
        transfer.copy_in_stages(source, there, to_device=True)
        assert transfer.download_in_stages(there).tolist() == source.tolist()
        windows = there.unfold(0, size // 2, 2)
        assert transfer.download_in_stages(windows).tolist() == windows.tolist()
