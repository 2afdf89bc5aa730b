"""Overload, deadlines, callers that go away, device faults and the drain, on both transports."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tensorops import Client, DeadlineExceededError, InternalError, TooLargeError, UnavailableError
from tests.support import faulty, formats, oracles
from tests.support.faulty import BREAK_DEVICE, BUG, HOLD, OUT_OF_MEMORY
from tests.support.server import Server, eventually
from tests.support.stalls import head, raw_http, stalled_upload, unread_reply
from tests.support.values import Value

# Hashing these on the torch backend takes over half of the budget below: one runs at a time.
LARGE = np.arange(300_000)
LIMITS = {"memory_budget": "96MiB", "max_queue": 1}


class Faulty(Server):
    def __init__(self, gate, **flags):
        self.gate = gate
        (gate / "entered").write_text("")
        command = (sys.executable, faulty.__file__)
        super().__init__(command=command, env={"GATE": str(gate)}, backend="torch", **flags)

    @property
    def entered(self):
        """How many held calls have reached the backend."""
        return len((self.gate / "entered").read_text())

    def release(self):
        (self.gate / "open").touch()

    def settles(self):
        return eventually(lambda: self.metric("bytes_in_flight") == self.metric("queue_depth") == 0)


@pytest.fixture(scope="module")
def one_for_all(tmp_path_factory):
    with Faulty(tmp_path_factory.mktemp("gate"), stall_timeout=1.5, **LIMITS) as server:
        yield server


@pytest.fixture
def tight(one_for_all):
    (one_for_all.gate / "open").unlink(missing_ok=True)
    (one_for_all.gate / "entered").write_text("")
    yield one_for_all
    one_for_all.release()
    one_for_all.settles()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def hashed(server, transport, x=LARGE, mod_by=HOLD, **options):
    """Whether a call gives the right answer."""
    with Client(server.url(transport), **{"retries": 0} | options) as ops:
        buckets = ops.hash(x, mod_by)
    return np.array_equal(buckets[-9:], oracles.hash(Value(x[-9:]), mod_by)["buckets"].array)


def grpc_health(server):
    with grpc.insecure_channel(server.target) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return reply.status == reply.SERVING


def test_overload(threads, tight, transport):
    running = threads.submit(hashed, tight, transport)
    eventually(lambda: tight.entered)
    queued = threads.submit(hashed, tight, transport)
    eventually(lambda: tight.metric("queue_depth") == 1)
    with pytest.raises(UnavailableError, match="overloaded") as refusal:
        hashed(tight, transport)
    assert refusal.value.retry_after == 1
    assert hashed(tight, transport, LARGE[:1000], mod_by=7)
    assert httpx.get(f"{tight.http}/health/ready").status_code == 200
    assert grpc_health(tight)

    refused = tight.metric("errors_total", code="unavailable")
    retrying = threads.submit(hashed, tight, transport, retries=9)
    eventually(lambda: tight.metric("errors_total", code="unavailable") > refused)
    assert tight.entered == 1
    tight.release()
    assert [each.result() for each in (running, queued, retrying)] == [True] * 3


def test_a_call_past_the_whole_budget_is_too_large(tight, transport):
    with pytest.raises(TooLargeError, match="budget"):
        hashed(tight, transport, np.arange(10**6))


def test_a_deadline_drops_queued_work(threads, tight, transport):
    running = threads.submit(hashed, tight, transport)
    eventually(lambda: tight.entered)
    with pytest.raises(DeadlineExceededError):
        hashed(tight, transport, timeout=0.5)
    eventually(lambda: tight.metric("queue_depth") == 0)
    tight.release()
    assert running.result()
    tight.settles()
    assert tight.entered == 1


def test_a_deadline_in_a_header_gives_504(tight):
    url, headers = f"{tight.http}/v1/hash?mod_by={HOLD}", {"tensorops-timeout": "0.2"}
    response = httpx.post(url, json={"input": [1]}, headers=headers)
    assert (response.status_code, response.json()["code"]) == (504, "deadline_exceeded")


def test_a_caller_that_leaves_the_queue_is_never_served(threads, tight, transport):
    running = threads.submit(hashed, tight, transport)
    eventually(lambda: tight.entered)
    with unread_reply(tight, transport, "hash", LARGE[:100], mod_by=HOLD, num_hash=3000):
        eventually(lambda: tight.metric("queue_depth") == 1)
    eventually(lambda: tight.metric("queue_depth") == 0)
    tight.release()
    assert running.result()
    assert tight.entered == 1


def test_a_running_kernel_keeps_its_share_until_it_ends(tight, transport):
    cancelled = tight.metric("errors_total", code="cancelled")
    with unread_reply(tight, transport, "hash", LARGE[:100], mod_by=HOLD):
        eventually(lambda: tight.entered)
    eventually(lambda: tight.metric("errors_total", code="cancelled") > cancelled)
    assert tight.metric("bytes_in_flight") > 0
    tight.release()
    tight.settles()


@pytest.mark.parametrize("leaves", [False, True])
def test_an_upload_that_stops_frees_its_share(tight, transport, leaves):
    cause = {} if leaves else {"code": "deadline_exceeded"}
    before = tight.metric("errors_total", **cause)
    with stalled_upload(tight, transport, LARGE):
        eventually(lambda: tight.metric("bytes_in_flight") >= LARGE.nbytes)
        if not leaves:
            tight.settles()
    tight.settles()
    assert tight.metric("errors_total", **cause) == before + 1


def test_a_reader_that_stops_frees_its_share(tight, transport):
    before = tight.metric("errors_total", code="deadline_exceeded")
    with unread_reply(tight, transport, "unfold", LARGE[:20_000], axis=0, size=10_000):
        eventually(lambda: tight.metric("bytes_in_flight") > 0)
        tight.settles()
        assert tight.metric("errors_total", code="deadline_exceeded") == before + 1


def test_memory_is_reserved_before_a_body_is_asked_for(threads, tight):
    threads.submit(hashed, tight, "rest")
    eventually(lambda: tight.entered)
    with raw_http(tight, head("/v1/hash", 50 << 20, expect="100-continue")) as connection:
        eventually(lambda: tight.metric("queue_depth") == 1)
        connection.setblocking(False)
        with pytest.raises(BlockingIOError):
            connection.recv(1)
        connection.settimeout(30)
        tight.release()
        assert connection.recv(4096).startswith(b"HTTP/1.1 100")


def test_a_device_out_of_memory_harms_no_later_call(tight, transport):
    with pytest.raises(UnavailableError, match="out of memory"):
        hashed(tight, transport, mod_by=OUT_OF_MEMORY)
    assert hashed(tight, transport, mod_by=7)


def test_a_bug_shows_neither_values_nor_a_traceback(tight, transport):
    with pytest.raises(InternalError) as failure:
        hashed(tight, transport, np.array([424242424242]), mod_by=BUG)
    logged = tight.events("call")[-1]
    assert (
        str(failure.value)
        == f"hash: the server failed; its log has request id {logged['request_id']}"
    )
    assert (logged["exception"], logged["level"]) == ("KeyError", "ERROR")
    assert "faulty.py" in logged["traceback"]
    assert "424242424242" not in tight.log


def test_a_broken_device_fails_the_health_checks(tmp_path):
    with Faulty(tmp_path) as server:
        with pytest.raises(InternalError):
            hashed(server, "grpc", mod_by=BREAK_DEVICE)
        for path in ("health/live", "health/ready", "v2/health/live"):
            assert httpx.get(f"{server.http}/{path}").status_code == 503
        assert not grpc_health(server)
        with pytest.raises(UnavailableError, match="broken"):
            hashed(server, "rest", mod_by=7)


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_the_calls_in_flight(threads, tmp_path, workers):
    with Faulty(tmp_path, drain_delay=2, workers=workers) as server:
        calls = [threads.submit(hashed, server, transport) for transport in ("rest", "grpc")]
        eventually(lambda: server.entered == 2)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: len(server.events("draining")) == workers)
        assert httpx.get(f"{server.http}/health/ready").status_code == 503
        assert not grpc_health(server)
        assert hashed(server, "rest", LARGE[:9], mod_by=7)

        def refuses():
            try:
                reply = httpx.post(f"{server.http}/v1/hash", content=formats.npy([1]))
            except httpx.TransportError:  # A worker with nothing in flight has just left.
                return False
            return reply.status_code == 503

        eventually(refuses)
        server.release()
        assert [call.result() for call in calls] == [True, True]
        assert server.process.wait(30) == 0


def test_the_drain_has_a_limit(threads, tmp_path):
    with Faulty(tmp_path, drain_timeout=0.2) as server:
        call = threads.submit(hashed, server, "grpc")
        eventually(lambda: server.entered)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0
        assert server.events("the drain timed out")
        assert isinstance(call.exception(), UnavailableError)


def test_an_upload_that_leaves_the_queue_gives_up_its_place(threads, tight, transport):
    threads.submit(hashed, tight, transport)
    eventually(lambda: tight.entered)
    with stalled_upload(tight, transport, np.arange(7_000_000)):
        eventually(lambda: tight.metric("queue_depth") == 1)
    eventually(lambda: tight.metric("queue_depth") == 0)
    tight.release()


def test_grpc_calls_that_send_nothing_do_not_shut_out_others(tight):
    ended = threading.Event()

    def nothing():
        ended.wait(60)
        yield from ()

    with grpc.insecure_channel(tight.target) as channel:
        run = channel.stream_stream("/tensorops.v1.TensorOps/Run")
        silent = [run(nothing()) for _ in range(100)]
        eventually(lambda: tight.metric("queue_depth") > 50)
        assert hashed(tight, "grpc", LARGE[:9], mod_by=7)
        assert grpc_health(tight)
        assert tight.metric("queue_depth") > 0  # So that call went ahead of them.
        ended.set()
        assert {call.code().name for call in silent} <= {"INVALID_ARGUMENT", "DEADLINE_EXCEEDED"}
