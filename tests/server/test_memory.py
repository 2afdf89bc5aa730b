"""What each phase of a call holds, and who waits for whom. `make stress` has them at full size."""

import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import numpy as np
import psutil
import pyarrow as pa
import pytest

from tensorops import Client, HashBucket, InvalidTypeError, Lower, Pad, Split, TooLargeError, Unique
from tensorops.data.tensor import Tensor
from tests.support import formats, oracles
from tests.support.jobs import prepared
from tests.support.memory import (
    MIB,
    arrow_body,
    check_unique,
    growth,
    post,
    skewed,
    unary,
    unary_request,
)
from tests.support.pace import slow_link
from tests.support.server import Server, eventually
from tests.support.stalls import head, raw_http, stalled_upload, unread_reply
from tests.support.values import Value

BUDGET = 128 * MIB
IDS = skewed(1_000_000)
WHOLE_BUDGET = 13  # As `num_hash` for those.


@pytest.fixture(scope="module")
def one_for_all():
    with Server(memory_budget=BUDGET, stall_timeout=120, queue_timeout=60) as server:
        yield server


@pytest.fixture
def tight(one_for_all):
    yield one_for_all
    eventually(lambda: one_for_all.metric("bytes_in_flight") == 0, 60)


@pytest.fixture
def ops(tight, transport):
    with Client(tight.url(transport), retries=0) as client:
        yield client


@pytest.fixture
def threads():
    with ThreadPoolExecutor(16) as pool:
        yield pool


def test_a_refused_body_is_freed_at_once(tight, ops):
    floats = np.zeros(5_000_000)
    with growth(tight) as grown:
        for _ in range(5):
            with pytest.raises(InvalidTypeError):
                ops.hash(floats)
        assert grown.now() < floats.nbytes


def test_an_abandoned_reply_is_freed_at_once(tight, transport):
    with growth(tight) as grown:
        with unread_reply(tight, transport, "hash", IDS[:100_000], num_hash=120):
            eventually(lambda: grown.now() > 60 * MIB, 60)
        eventually(lambda: grown.now() < 40 * MIB, 10)


def test_calls_that_fit_only_one_at_a_time_all_wait(threads, ops):
    list(threads.map(check_unique, [ops] * 4, [skewed(2_000_000)] * 4))


def test_unary_calls_wait_too(threads, tight):
    request = unary_request(IDS)
    with unread_reply(tight, "rest", "hash", IDS, num_hash=WHOLE_BUDGET):
        eventually(lambda: tight.metric("bytes_in_flight") > BUDGET * 3 / 4)
        calls = [threads.submit(unary, tight, request) for _ in range(4)]
        eventually(lambda: tight.metric("queue_depth") == len(calls), 30)
    assert [call.result() for call in calls] == [np.unique(IDS).tolist()] * len(calls)


def test_two_bodies_that_each_need_all_the_rest_are_both_answered(tight):
    def reply(connection, x):
        response = HTTPResponse(connection)
        response.begin()
        last = np.frombuffer(response.read()[-8 * 9 * WHOLE_BUDGET :], np.int64)
        expected = oracles.hash(Value(x[-9:]), num_hash=WHOLE_BUDGET)["buckets"].array
        return response.status == 200 and np.array_equal(last, expected.reshape(-1))

    bodies = [formats.npy(IDS), formats.npy(IDS + 1)]
    start = head(f"/v1/hash?num_hash={WHOLE_BUDGET}", len(bodies[0]))
    with (
        raw_http(tight, start + bodies[0][:-1]) as first,
        raw_http(tight, start + bodies[1][:-1]) as second,
    ):
        eventually(lambda: tight.metric("bytes_in_flight") > 2 * IDS.nbytes)
        first.sendall(bodies[0][-1:])
        eventually(lambda: tight.metric("queue_depth") == 1)
        second.sendall(bodies[1][-1:])
        assert reply(first, IDS)
        assert reply(second, IDS + 1)


def test_a_reader_that_pauses_holds_only_its_reply(tight, transport):
    ids = skewed(1_000_000).astype(np.int32)
    reply = 8 * ids.size + 4 * np.unique(ids).size
    with unread_reply(tight, transport, "unique", ids, return_inverse=True):
        eventually(lambda: reply < tight.metric("bytes_in_flight") < reply + 4 * MIB)


def test_a_reply_that_views_its_body_keeps_paying_for_it(tight):
    with unread_reply(tight, "rest", "unfold", IDS, axis=0, size=100) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        assert tight.metric("bytes_in_flight") > IDS.nbytes


def test_a_slow_upload_lends_the_memory_that_it_has_not_filled(tight, transport, ops):
    with stalled_upload(tight, transport, np.zeros(13_000_000)):
        eventually(lambda: tight.metric("bytes_in_flight") > BUDGET * 3 / 4)
        check_unique(ops, IDS)


def test_an_upload_that_has_lent_its_memory_gets_it_back(tight):
    body = formats.npy(np.arange(5, dtype=np.uint8).repeat(8_000_000))
    with raw_http(tight, head("/v1/unique", len(body), accept="application/json")) as connection:
        connection.sendall(body[:MIB])
        with Client(tight.http, retries=0) as ops:
            assert ops.hash(IDS, num_hash=WHOLE_BUDGET).shape[0] == IDS.size
        connection.sendall(body[MIB:])
        response = HTTPResponse(connection)
        response.begin()
        assert json.loads(response.read())["values"]["data"] == [0, 1, 2, 3, 4]


def test_nobody_waits_with_a_call_that_waits_for_a_slow_reader(threads, tight, ops):
    with unread_reply(tight, "rest", "hash", IDS, num_hash=4) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        largest = threads.submit(ops.hash, IDS, num_hash=WHOLE_BUDGET)
        eventually(lambda: tight.metric("queue_depth") == 1)
        check_unique(ops, IDS)
        assert not largest.done()
    assert largest.result().shape[0] == IDS.size


def test_nobody_waits_behind_json(threads, tight):
    body = json.dumps({"input": [1234567] * 70_000}).encode()
    assert post(tight, "/v1/unique", body).status_code == 200
    helpers = psutil.Process(tight.process.pid).children()
    try:
        for helper in helpers:
            helper.suspend()
        calls = [threads.submit(post, tight, "/v1/unique", body) for _ in range(6)]
        eventually(lambda: tight.metric("bytes_in_flight") > 64 * len(body))
        for transport in ("rest", "grpc"):
            with Client(tight.url(transport), retries=0) as ops:
                check_unique(ops, IDS[:200_000])
                check_unique(ops, IDS)
        assert not any(call.done() for call in calls)
    finally:
        for helper in helpers:
            helper.resume()
    assert {call.result().status_code for call in calls} == {200}


def test_what_grpc_buffers_for_slow_callers_is_paid_for(threads, tight):
    request = unary_request(IDS)
    with slow_link(tight, "grpc", 500_000) as slow:
        for _ in range(4):
            threads.submit(unary, slow, request)
        eventually(lambda: tight.metric("bytes_in_flight") > 4 * MIB)
        assert unary(tight, unary_request(np.array([2, 2]))) == [2]


def test_one_column_of_a_wide_compressed_file_needs_room_only_for_itself(tight):
    column = pa.array(np.arange(500_000) % 7)
    table = pa.table({f"c{i}": column for i in range(60)})
    assert table.nbytes > BUDGET
    body = arrow_body(table, file=True, compression="zstd")
    reply = post(tight, "/v1/unique?column=c31", body, accept="application/json")
    assert reply.json()["values"]["data"] == list(range(7))


def test_a_stream_of_dictionary_deltas_needs_room_only_for_what_it_holds(tight):
    words = pa.array([f"{i:04}" * 50 for i in range(2000)])
    batches = [pa.DictionaryArray.from_arrays([i], words[: i + 1]) for i in range(len(words))]
    body = arrow_body(pa.table({"word": pa.chunked_array(batches)}), emit_dictionary_deltas=True)
    reply = post(tight, "/v1/unique", body, accept="application/json")
    assert reply.json()["values"]["data"] == words.to_pylist()


@pytest.mark.parametrize(
    ("x", "op"),
    [
        (np.empty(10**7, np.int64), Unique(return_inverse=True, return_counts=True)),
        (np.empty((3 * 10**6, 3), np.uint8), Unique(axis=0, return_inverse=True)),
    ],
    ids=["10M ids", "3M RGB rows"],
)
def test_reservations_are_near_the_truth(x, op):
    memory = prepared(op, Tensor.from_numpy(x)).cost.memory
    assert x.nbytes + memory < 512 * MIB * 7 / 8


def test_split_takes_ordinary_text_and_refuses_what_would_pass_the_budget(tight):
    """Its bound, a piece for every two bytes, would refuse both."""
    steps = Lower(), Split(), HashBucket(mod_by=2**20, scheme="tensorflow"), Pad(length=2)
    ordinary, worst = (pa.array([text] * 40_000) for text in ("Ordinary words " * 30, "a " * 300))
    with Client(tight.http, retries=0) as ops, growth(tight) as seen:
        assert (ops.pipeline(ordinary, *steps) == ops.pipeline(["ordinary words"], *steps)).all()
        with pytest.raises(TooLargeError, match="budget"):
            ops.pipeline(worst, *steps)
    assert seen.peak < BUDGET
