"""Load that takes memory, and what it does to a server's resident size."""

import io
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import httpx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tensorops import Client, InvalidTypeError
from tensorops.v1 import tensorops_pb2 as pb
from tests.support import formats
from tests.support.stalls import stalled_upload, unread_reply

MIB = 1 << 20


@contextmanager
def growth(server):
    """Gives `.peak` and `.now()`, in resident bytes over the server and its helpers."""
    before, ended = server.memory(), threading.Event()
    seen = SimpleNamespace(peak=0, now=lambda: server.memory() - before)

    def sample():
        while not ended.wait(0.02):
            seen.peak = max(seen.peak, seen.now())

    with ThreadPoolExecutor(1) as thread:
        sampling = thread.submit(sample)
        try:
            yield seen
        finally:
            ended.set()
        sampling.result()


def skewed(size):
    return np.random.default_rng(0).zipf(1.1, size) % (size // 4) * 2**20


def check_unique(ops, ids):
    values, inverse, counts = ops.unique(ids, return_inverse=True, return_counts=True)
    assert np.array_equal(values[inverse], ids)
    assert (np.all(values[1:] > values[:-1]), counts.sum()) == (True, ids.size)


def unary_request(x):
    tensor = {"dtype": x.dtype.name, "shape": x.shape, "data": x.tobytes()}
    return pb.UniqueRequest(input=tensor).SerializeToString()


def unary(address, request, path="/tensorops.v1.TensorOps/Unique"):
    """On a connection of its own. The int64 values of the reply, or the status of a failure."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(address.target, options) as channel:
        try:
            reply = channel.unary_unary(path)(request, timeout=120)
        except grpc.RpcError as error:
            return error.code().name
    return np.frombuffer(pb.UniqueResponse.FromString(reply).values.data, np.int64).tolist()


def arrow_body(table, *, file=False, **options):
    sink = pa.BufferOutputStream()
    opener = pa.ipc.new_file if file else pa.ipc.new_stream
    with opener(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def post(address, path, body, **headers):
    return httpx.post(address.http + path, content=body, headers=headers, timeout=120)


def mixed_load(address, calls=70, callers=3):
    """Calls of up to 300 MB in all formats, refused and abandoned ones too. Each is checked."""
    ids, numbers = skewed(5_000_000), skewed(1_000_000)
    urls = pc.binary_join_element_wise(
        "https://shop.example/catalogue/items", pa.array(numbers).cast(pa.string()), "/"
    )
    distinct = np.unique(numbers)
    tables = [
        arrow_body(pa.table({"url": urls})),
        arrow_body(pa.table({"url": urls.dictionary_encode()})),
        arrow_body(pa.table({"url": urls}), compression="zstd"),
    ]
    text, array = json.dumps({"input": numbers.tolist()}).encode(), formats.npy(numbers)
    message, floats = unary_request(numbers), np.zeros(20_000_000)

    def strings(draw, transport):
        reply = post(address, "/v1/unique", draw.choice(tables)).raise_for_status()
        assert len(pa.ipc.open_stream(reply.content).read_all()["values"][0]) == distinct.size

    def plain(draw, transport):
        reply = post(address, "/v1/unique", draw.choice([text, array]), accept="application/x-npy")
        assert np.array_equal(np.load(io.BytesIO(reply.raise_for_status().content)), distinct)

    def one_message(draw, transport):
        assert unary(address, message) == distinct.tolist()

    def large(draw, transport):
        with Client(address.url(transport), retries=0) as ops:
            check_unique(ops, ids)

    def refused(draw, transport):
        with Client(address.url(transport), retries=0) as ops, pytest.raises(InvalidTypeError):
            ops.hash(floats)

    def abandoned(draw, transport):
        with (
            stalled_upload(address, transport, ids),
            unread_reply(address, transport, "hash", numbers, num_hash=8),
        ):
            plain(draw, transport)

    def call(seed):
        kinds = [strings, plain, strings, large, one_message, refused, strings, plain, abandoned]
        draw = random.Random(seed)
        kinds[seed % len(kinds)](draw, draw.choice(["rest", "grpc"]))

    with ThreadPoolExecutor(callers) as threads:
        list(threads.map(call, range(calls)))
