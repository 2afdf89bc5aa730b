"""A caller with no token holds little memory and few descriptors, and not for long."""

import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import grpc
import httpx
import numpy as np
import psutil
import pytest

from tensorops import Client
from tensorops.v1 import tensorops_pb2 as pb
from tensorops_server.server.rest.connection_limits import Connections
from tests.server.test_faults import grpc_health
from tests.support import formats
from tests.support.memory import MIB, growth, unary, unary_request
from tests.support.pace import slow_link
from tests.support.server import COMMAND, Server, eventually
from tests.support.stalls import head, raw_http

TOKEN = "known"
BEARER = {"authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def guarded():
    command = ("sh", "-c", 'ulimit -Sn 128; ulimit -Hn 256; exec "$@"', "sh", *COMMAND)
    with Server(command=command, token=TOKEN, stall_timeout=2, memory_budget="4GiB") as server:
        yield server


def connected(stack, port, count):
    return [
        stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))
        for _ in range(count)
    ]


def is_closed(connection):
    try:
        connection.setblocking(False)
        while connection.recv(4096):
            pass
    except BlockingIOError:
        return False
    except OSError:
        pass
    return True


def test_the_soft_limit_on_descriptors_is_raised(guarded):
    assert psutil.Process(guarded.process.pid).rlimit(resource.RLIMIT_NOFILE) == (256, 256)


def test_idle_sockets_shut_out_nobody(guarded, transport):
    with Client(guarded.http, TOKEN, retries=0) as ops, ExitStack() as stack:
        assert ops.unique([2, 2]).values.tolist() == [2]
        connected(stack, int(guarded.url(transport).rpartition(":")[2]), 300)
        assert httpx.get(f"{guarded.http}/health/ready").status_code == 200
        assert httpx.get(f"{guarded.http}/metrics", headers=BEARER).status_code == 200
        assert ops.unique([2, 2]).values.tolist() == [2]
        with Client(guarded.grpc, TOKEN, retries=20) as over_grpc:  # Its port drops them in 3 s.
            assert over_grpc.unique([2, 2]).values.tolist() == [2]


def test_running_out_of_descriptors_is_unavailable(guarded):
    body, replies = formats.npy([1]), []
    with ExitStack() as stack:
        for _ in range(100):
            request = head("/v1/hash", len(body), **BEARER) + body
            replies.append(stack.enter_context(raw_http(guarded, request)).recv(12))
        assert set(replies) == {b"HTTP/1.1 200", b"HTTP/1.1 503"}
        assert httpx.get(f"{guarded.http}/health/ready").status_code == 200


def test_a_dripped_head_is_cut_off(guarded):
    with raw_http(guarded, b"GET /health/ready HTTP/1.1\r\nx: ") as connection:

        def drip():
            time.sleep(0.1)
            return is_closed(connection) or not connection.send(b"x")

        eventually(drip)


def test_unfinished_heads_share_a_little_memory():
    connections, transports = Connections(1000), [mock.Mock() for _ in range(100)]
    for transport in transports:
        connections.weigh_head(connections.add(transport, None), MIB // 2)
    connections.weigh_head(connections.add(ordinary := mock.Mock(), None), 300)
    assert sum(not transport.abort.called for transport in transports) == 31
    assert not ordinary.abort.called


def test_large_messages_to_the_health_service_take_little_memory(guarded):
    message = bytes(250 * MIB)
    with growth(guarded) as grown, ThreadPoolExecutor(4) as threads:
        path = "/grpc.health.v1.Health/Check"
        statuses = set(threads.map(lambda _: unary(guarded, message, path), range(4)))
    assert statuses <= {"UNAVAILABLE", "RESOURCE_EXHAUSTED"}
    assert grown.peak < 150 * MIB
    assert grpc_health(guarded)


def test_a_steady_unary_upload_has_not_stalled_but_one_that_stops_has(guarded):
    def call(rate):
        with slow_link(guarded, "grpc", rate) as slow, grpc.insecure_channel(slow.target) as link:
            unique = link.unary_unary("/tensorops.v1.TensorOps/Unique")
            return unique(request, metadata=tuple(BEARER.items()), timeout=60)

    request = unary_request(np.zeros(1_000_000, np.int64))
    assert pb.UniqueResponse.FromString(call(2_000_000)).values.data == bytes(8)
    with pytest.raises(grpc.RpcError, match="upload stalled"):
        call(5000)
