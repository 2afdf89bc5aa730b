"""What the SDK takes and gives, beyond the table of cases."""

import asyncio
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tensorops
from tensorops import (
    AsyncClient,
    Client,
    Hash,
    InvalidArgumentError,
    InvalidTypeError,
    Ragged,
    UnavailableError,
    Unique,
)
from tests.support.formats import STREAM
from tests.support.values import BFLOAT16

IDS = [9, 4, 9, 6]
WORDS = ["b", "a\0", "", "b"]


@pytest.mark.parametrize(
    "x",
    [
        IDS,
        tuple(IDS),
        list(np.array(IDS)),
        np.array(IDS, ">i8"),
        np.array(IDS, object),
        np.repeat(IDS, 2)[::2],
        np.ma.array(IDS),
        pa.array([0, *IDS])[1:],
        pa.chunked_array([IDS[:1], IDS[1:]]),
        pa.table({"id": IDS}),
        pd.Series(IDS, index=[7, 5, 3, 1]),
        pd.Series(IDS, dtype="Int64"),
        pd.Series(IDS, dtype="category"),
        pd.Series(IDS, dtype=object),
        pd.Index(IDS),
        pd.DataFrame({"id": IDS}, index=[7, 5, 3, 1]),
        pa.Table.from_pandas(pd.DataFrame({"id": IDS}, index=[7, 5, 3, 1])),
        pa.record_batch({"id": IDS}),
        pl.DataFrame({"id": IDS}),
        pl.Series(IDS),
    ],
    ids=lambda x: type(x).__name__,
)
def test_what_passes_for_ids(client, x):
    values, inverse = client.unique(x, return_inverse=True)
    assert (values.tolist(), inverse.tolist(), values.dtype) == ([4, 6, 9], [2, 0, 2, 1], np.int64)
    assert values.flags.writeable
    assert inverse.flags.writeable


@pytest.mark.parametrize(
    "x",
    [
        WORDS,
        np.array(WORDS, np.dtypes.StringDType()),
        np.array(WORDS, object),
        pa.array(["skipped", *WORDS])[1:],
        pd.Series(WORDS),
        pd.Series(WORDS, dtype=object),
        pd.Series(WORDS, dtype="category"),
        pd.Series(WORDS).array,
        pl.Series(WORDS),
        pl.Series(WORDS, dtype=pl.Categorical),
    ],
    ids=lambda x: type(x).__name__,
)
def test_what_passes_for_strings(client, x):
    values, inverse = client.unique(x, return_inverse=True)
    assert (values.tolist(), values[inverse].tolist()) == (["", "a\0", "b"], WORDS)


@pytest.mark.parametrize("make", [pa.array, pd.Series, pl.Series])
def test_a_column_of_lists_is_ragged(client, make):
    windows = client.unfold(make([[0], [1, 2, 3], [], [4, 5]])[1:], 0, 2)
    assert (windows.values.tolist(), windows.lod) == ([[1, 2], [2, 3], [4, 5]], [[2, 0, 1]])


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        ([[2**63 + 1], [5]], np.uint64),
        ([np.array([1, 2], np.int32), np.array([]), np.array([3], np.int32)], np.int32),
        ([[np.nan], [], [1.0, 2]], np.float64),
    ],
)
def test_a_pandas_column_of_lists_keeps_its_elements(client, cells, dtype):
    windows = client.unfold(pd.Series(cells), 0, 1)
    assert (windows.values.dtype, windows.lod) == (dtype, [[len(cell) for cell in cells]])
    flat = np.array([element for cell in cells for element in cell], dtype)
    assert np.array_equal(windows.values[:, 0], flat, equal_nan=True)


def test_an_arrow_reply_can_be_passed_on(client, http):
    body = {"input": {"dtype": "bfloat16", "data": [1.5, -2, 1.5]}}
    reply = http.post("/v1/unique", json=body, headers={"accept": STREAM})
    values = client.unique(pa.ipc.open_stream(reply.content).read_all()).values
    assert (values.dtype, values.tolist()) == (BFLOAT16, [-2, 1.5])


@pytest.mark.parametrize("x", [[], [[], []], np.empty((0, 3), object), pd.Series([], dtype=object)])
def test_no_strings_at_all_have_no_buckets(each_client, x):
    buckets, signs = each_client.hash_bucket(x, 8, scheme="sklearn", return_signs=True)
    assert (buckets.shape, buckets.dtype) == (np.shape(x), np.int64)
    assert (signs.shape, signs.dtype) == (np.shape(x), np.int8)


def test_a_nan_in_a_column_stays_a_nan_and_a_null_is_refused(client):
    assert np.isnan(client.unique(pd.Series([1.0, np.nan])).values[1])
    for x in (pd.Series([1, None], dtype="Int64"), pl.Series(["a", None])):
        with pytest.raises(InvalidArgumentError, match="null at position 1"):
            client.unique(x)


def test_a_list_keeps_every_digit_and_numpy_elements_keep_their_width(client):
    values = client.unique([2**63 + 1, 2**63 + 2, 5]).values
    assert (values.dtype, values.tolist()) == (np.uint64, [5, 2**63 + 1, 2**63 + 2])
    assert client.hash([np.int32(7)], 1000, 2).ravel().tolist() == [38, 951]


@pytest.mark.parametrize(
    ("x", "params"),
    [
        *((x, {}) for x in (None, 5, "abc", {"a": 1}, {1}, [None], np.ones(2, np.float32))),
        (pd.DataFrame({"a": [1], "b": [2]}), {}),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}),
        (pa.table({"a": [1], "b": [2]}), {}),
        ([np.longdouble(1), 2.0], {}),
        (Ragged([1, 2], np.array(2)), {}),
        ([1], {"hash_size": 1024.5}),
        ([1], {"num_hash": 2.5}),
        ([1], {"num_hash": "2"}),
        ([1], {"num_hash": np.ones(2)}),
    ],
)
def test_type_errors(client, x, params):
    with pytest.raises(TypeError, match=r"^hash: ") as failure:
        client.hash(x, **params)
    assert type(failure.value) is InvalidTypeError
    copy, _ = pickle.loads(pickle.dumps((failure.value, failure.value.__context__)))  # As in Dask.
    assert str(copy) == str(failure.value)


def test_value_errors(client):
    with pytest.raises(ValueError, match="axis=1"):
        client.unstack(np.zeros(0), axis=1)
    with pytest.raises(InvalidArgumentError, match="same parameter"):
        client.unstack([1], 0, dim=0)
    with pytest.raises(InvalidArgumentError, match="unknown parameter 'return_count'"):
        client.unique([1], return_count=True)
    with pytest.raises(InvalidArgumentError, match="sums to 3"):
        client.hash(Ragged([1, 2], lod=[[1, 2]]))
    masked = np.ma.masked_equal(IDS, 4)
    for x in (masked, [masked], list(masked), pd.Series([masked, masked[:1]])):
        with pytest.raises(InvalidArgumentError, match="masked"):
            client.unique(x)
    for x in (pd.Series(["\ud800"], dtype=object), pa.array([b"\xff"]).view(pa.string())):
        with pytest.raises(InvalidArgumentError, match=r"UTF-?8"):
            client.unique(x)


def test_unfold_by_position_by_keyword_and_by_another_spelling(each_client):
    x = np.arange(100.0).reshape(10, 10)
    expected = x[:, np.arange(0, 8, 2)[:, None] + np.arange(3)]
    assert np.array_equal(each_client.unfold(x, 1, 3, 2), expected)
    assert np.array_equal(each_client.unfold(x, axis=1, size=3, step=2), expected)
    assert np.array_equal(each_client.unfold(x, dimension=np.int8(1), size=3, step=2), expected)


def test_unique_unpacks_to_what_was_asked_for(client):
    found = client.unique(IDS, return_index=True, return_counts=True, index_dtype=np.int32)
    assert [each.tolist() for each in found] == [[4, 6, 9], [1, 1, 2], [1, 3, 0]]
    assert found.counts.dtype == np.int32
    with pytest.raises(tensorops.TensorOpsError, match="return_inverse=True"):
        _ = found.inverse


def test_unstack_gives_a_list_of_arrays(each_client):
    assert [(p.shape, p.dtype) for p in each_client.unstack(np.zeros((0, 3), "i2"), 1)] == [
        ((0,), "i2")
    ] * 3
    assert each_client.unstack(np.zeros((0, 3))) == []
    pieces = each_client.unstack([4, 5])
    assert [(type(p), p.shape, p.item()) for p in pieces] == [
        (np.ndarray, (), 4),
        (np.ndarray, (), 5),
    ]


def test_stack_takes_none_for_zeros(each_client):
    assert each_client.stack([None, None, [4, 5]]).tolist() == [[0, 0], [0, 0], [4, 5]]
    assert each_client.stack([np.ones(2, "f2"), None], axis=1).tolist() == [[1, 0], [1, 0]]
    with pytest.raises(InvalidArgumentError, match="at least one"):
        each_client.stack([None])
    with pytest.raises(InvalidTypeError, match="dtypes"):
        each_client.stack([np.ones(2, "f2"), np.ones(2, "f4")])
    with pytest.raises(InvalidArgumentError, match="shapes"):
        each_client.stack([np.ones(2), np.ones(3)])


def test_embedded_results_share_no_memory_with_the_input(embedded):
    ops = embedded.client
    for x in (np.arange(6).reshape(2, 3), np.arange(2**18).reshape(2, -1)):
        results = [*ops.unstack(x), ops.stack(x), ops.unfold(x, 0, 1), *ops.unique(x, axis=0)]
        results.append(ops.fold(x, 0, x.size, x.shape[1]))
        for result in results:
            assert result.flags.writeable
            assert result.flags.c_contiguous
            assert not np.shares_memory(result, x)
    lengths = np.array([1, 1])
    buckets = ops.hash(Ragged([5, 6], [lengths]))
    lengths[:] = 0
    assert buckets.lod == [[1, 1]]


def test_large_calls_give_the_dtypes_that_were_asked_for(each_client):
    x = np.arange(400_001) % 1001
    for found in (
        each_client.unique(x, return_inverse=True, return_counts=True),
        each_client.pipeline(x, Unique(return_inverse=True, return_counts=True)),
    ):
        assert [each.dtype for each in found] == [np.int64] * 3
        assert np.array_equal(found.inverse, x)
        assert np.array_equal(found.counts, np.bincount(x))


def test_one_client_serves_many_threads(each_client):
    def call(n):
        return np.array_equal(each_client.unique(np.arange(n * 9000) % n).values, np.arange(n))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(call, range(1, 41)))


def test_one_async_client_serves_many_tasks(server, transport):
    async def main():
        async with AsyncClient(server.url(transport)) as ops:
            calls = [ops.unique([n] * (200_000 if n % 50 == 0 else 2)) for n in range(200)]
            return await asyncio.gather(*calls), await ops.info()

    results, info = asyncio.run(main())
    assert [found.values.item() for found in results] == list(range(200))
    assert info["version"] == tensorops.__version__


def test_info_is_the_same_over_both_transports(server):
    with Client(server.http) as rest, Client(server.grpc) as grpc:
        info = rest.info()
        assert info == grpc.info()
    limits = [info["limits"][f"max_{name}_bytes"] for name in ("request", "json", "reply")]
    assert (info["device"], info["backend"], limits) == ("cpu", "cpu", [2**31, 2**26, 2**32])


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_an_unreachable_server(scheme):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"{scheme}://127.0.0.1:{unused.getsockname()[1]}"
        with Client(url, retries=1) as ops, pytest.raises(UnavailableError, match=url):
            ops.hash([1])
    with pytest.raises(InvalidArgumentError, match="closed"):
        ops.hash([1])


@pytest.mark.parametrize(
    "arguments",
    [
        {"url": "localhost:8000"},
        {"url": "http://host:port"},
        {"url": "http://host", "timeout": 0},
        {"url": "http://host", "retries": -1},
        {"url": "http://host", "token": "a\nb"},
        {"url": "http://host", "ca_file": __file__},
        {"url": "grpcs://host", "ca_file": "missing.pem"},
    ],
)
@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_bad_client_arguments(kind, arguments):
    with pytest.raises(InvalidArgumentError, match=list(arguments)[-1]):
        kind(**arguments)


def test_op_models_are_frozen_and_checked():
    assert Hash(hash_size=8) == Hash(mod_by=8)
    with pytest.raises(InvalidArgumentError, match="hash: mod_by=0"):
        Hash(mod_by=0)
    with pytest.raises(ValueError, match="frozen"):
        Hash().mod_by = 3


def test_the_sdk_leaves_the_heavy_libraries_alone(server):
    program = f"""
import sys, tensorops
for url in {[server.http, server.grpc]}:
    assert tensorops.Client(url).unique([2, 1, 2]).values.tolist() == [1, 2]
assert not {{"torch", "numba", "fastapi", "httpx", "tensorops_server"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("size", [1, 10**6])
def test_closing_a_client_ends_its_calls_with_an_error_of_ours(size):
    async def main():
        ops = AsyncClient(f"grpc://127.0.0.1:{silent.getsockname()[1]}")
        call = asyncio.create_task(ops.unique(np.zeros(size)))
        await asyncio.sleep(0.1)
        await ops.aclose()
        with pytest.raises(InvalidArgumentError, match="closed"):
            await call

    with socket.create_server(("127.0.0.1", 0)) as silent:
        asyncio.run(main())
