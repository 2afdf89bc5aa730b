"""`make stress`: the budget bounds resident memory, and no call waits behind a slow one."""

import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.request import Request, urlopen

import httpx
import numpy as np
import pyarrow as pa
import pytest

from tensorops import Client, InvalidTypeError, TensorOpsError
from tests.support import refusals
from tests.support.memory import (
    MIB,
    arrow_body,
    check_unique,
    growth,
    mixed_load,
    post,
    skewed,
    unary,
    unary_request,
)
from tests.support.pace import slow_link
from tests.support.server import Server, eventually
from tests.support.stalls import unread_reply

pytestmark = pytest.mark.stress


@pytest.fixture(scope="module")
def ten_million():
    return skewed(10**7)


@pytest.fixture(scope="module")
def of_512():
    with Server(memory_budget="512MiB") as server:
        yield server


@pytest.fixture(scope="module")
def of_1024():
    with Server(memory_budget="1GiB") as server:
        yield server


@pytest.fixture
def threads():
    with ThreadPoolExecutor(48) as pool:
        yield pool


def assert_within(grown, budget):
    print(f"\ngrew by {grown.peak / MIB:.0f} MiB, {grown.peak / budget:.2f} times the budget")
    assert grown.peak <= 1.25 * budget


def assert_prompt(server):
    ids, seconds = skewed(200_000), []
    with Client(server.http, retries=0) as rest, Client(server.grpc, retries=0) as grpc:
        for ops in [rest, grpc] * 5:
            start = time.perf_counter()
            check_unique(ops, ids)
            seconds.append(time.perf_counter() - start)
            time.sleep(0.1)
    print(f"\nthe slowest call of 200k ids took {max(seconds):.3f} s")
    assert max(seconds) <= 0.3


def test_mixed_load_stays_near_the_budget_and_is_given_back(of_512):
    with growth(of_512) as grown:
        mixed_load(of_512)
    assert_within(grown, 512 * MIB)
    time.sleep(40)
    print(f"40 s later it keeps {grown.now() / MIB:.0f} MiB")
    assert grown.now() <= 150 * MIB


def test_calls_that_use_less_than_the_budget_run_in_it(of_512, ten_million):
    rows = np.random.default_rng(0).integers(256, size=(3 * 10**6, 3), dtype=np.uint8)
    with growth(of_512) as grown, Client(of_512.http, retries=0) as ops:
        check_unique(ops, ten_million)
        found = ops.unique(rows, axis=0, return_inverse=True)
        assert np.array_equal(found.values[found.inverse], rows)
    assert_within(grown, 512 * MIB)


def test_a_json_reply_of_long_texts_takes_what_it_reserved(threads, tmp_path):
    texts = [f"{i:05}\N{GRINNING FACE}" + "x" * 10_000 for i in range(10_000)]
    body, waits = arrow_body(pa.table({"text": texts})), []

    def ask():
        """httpx would copy the body, and keep the probe waiting for this process's GIL."""
        request = Request(f"{server.http}/v1/unique", body, {"Accept": "application/json"})
        with urlopen(request) as reply, (tmp_path / "reply").open("wb") as file:
            shutil.copyfileobj(reply, file)

    # On a server of its own, whose heap has no free pages left by other calls.
    with Server(memory_budget="512MiB") as server, growth(server) as grown, httpx.Client() as probe:
        call = threads.submit(ask)
        while not call.done():
            waits.append(probe.get(f"{server.http}/health/ready").elapsed.total_seconds())
            time.sleep(0.02)
    call.result()
    assert json.loads((tmp_path / "reply").read_bytes())["values"]["data"] == texts
    assert_within(grown, 383 * MIB)
    assert max(waits) <= 0.3


def test_refused_bodies_do_not_pile_up(of_1024):
    floats = np.zeros(40_000_000)
    with growth(of_1024) as grown, Client(of_1024.http, retries=0) as ops:
        for _ in range(9):
            with pytest.raises(InvalidTypeError):
                ops.hash(floats)
        assert grown.now() <= 50 * MIB


def test_refused_tables_do_not_pile_up(tmp_path):
    with refusals.server_without_collector(tmp_path) as server:
        refusals.context_past_the_budget(server, "rest")
        with growth(server) as grown:
            for transport in ["rest", "grpc"] * 12:
                refusals.context_past_the_budget(server, transport)
                refusals.outputs_past_the_budget(server, transport, rows=1_000_000)
    assert_within(grown, refusals.BUDGET)


def test_four_calls_of_ten_million_ids_are_all_answered(threads, of_1024, ten_million):
    with growth(of_1024) as grown, Client(of_1024.http, retries=0) as ops:
        list(threads.map(check_unique, [ops] * 4, [ten_million] * 4))
    assert_within(grown, 1024 * MIB)


def test_beside_a_reader_that_pauses(of_1024, ten_million):
    with unread_reply(of_1024, "rest", "unique", ten_million, return_inverse=True) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        assert of_1024.metric("bytes_in_flight") <= 1.25 * ten_million.nbytes
        assert_prompt(of_1024)


def test_beside_a_slow_upload_and_a_large_call(threads, of_1024, ten_million, transport):
    def upload():
        with suppress(TensorOpsError), Client(slow.url(transport), retries=0) as ops:
            ops.unique(ten_million[:3_000_000])

    with slow_link(of_1024, transport, 256_000) as slow, Client(of_1024.http, retries=0) as ops:
        uploading = threads.submit(upload)
        eventually(lambda: of_1024.metric("bytes_in_flight") >= 24 * 10**6)
        large = threads.submit(ops.unique, ten_million, return_inverse=True, return_counts=True)
        assert_prompt(of_1024)
        assert large.result().counts.sum() == ten_million.size
        assert not uploading.done()


def test_beside_six_json_calls(threads, ten_million):
    body = json.dumps({"input": ten_million[:1_750_000].tolist()}).encode()
    assert len(body) >= 18 * 10**6
    with Server() as server:
        calls = [threads.submit(post, server, "/v1/unique", body) for _ in range(6)]
        eventually(lambda: server.metric("bytes_in_flight") > 32 * len(body))
        assert_prompt(server)
        assert {call.result().status_code for call in calls} == {200}


def test_beside_forty_slow_unary_callers(threads):
    request, started = unary_request(np.zeros(1_750_000, np.int64)), threading.Barrier(41)

    def call():
        started.wait()
        return str(unary(slow, request))

    with ExitStack() as stack:
        server = stack.enter_context(Server(memory_budget="256MiB"))
        slow = stack.enter_context(slow_link(server, "grpc", 1_000_000))
        with growth(server) as grown:
            calls = [threads.submit(call) for _ in range(40)]
            started.wait()
            eventually(lambda: server.metric("bytes_in_flight") > 16 * MIB)
            assert_prompt(server)
            outcomes = [each.result() for each in calls]
    assert_within(grown, 256 * MIB)
    print(f"{outcomes.count('[0]')} of 40 were answered")
    assert "[0]" in outcomes
    assert set(outcomes) <= {"[0]", "UNAVAILABLE"}
