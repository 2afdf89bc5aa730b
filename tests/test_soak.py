"""`make stress`: after 100,000 mixed calls, memory is flat and nothing is left in flight."""

import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from tensorops import Client
from tests.server.test_bad_input import BODIES, STATUS
from tests.support.load import mixed_calls
from tests.support.server import Server, eventually
from tests.support.stalls import stalled_upload, unread_reply

ROUNDS, THREADS, CALLS = 10, 4, 2500


@pytest.mark.stress
def test_memory_is_flat():
    small, large, ids = mixed_calls(200), mixed_calls(300_000), np.arange(20_000)

    def caller(seed):
        draw = random.Random(seed)
        for _ in range(CALLS):
            transport, kind = draw.choice(["rest", "grpc"]), draw.random()
            if kind < 0.1:
                body, code, _ = draw.choice(list(BODIES.values()))
                assert http.post("/v1/unique", content=body).status_code == STATUS[code]
                continue
            if kind < 0.11:
                abandoned = stalled_upload(server, transport, ids)
            elif kind < 0.12:
                abandoned = unread_reply(server, transport, "unfold", ids, axis=0, size=500)
            else:
                draw.choice(large if kind < 0.125 else small)(clients[transport])
                continue
            with abandoned:  # It stays open for as long as another call takes.
                small[0](clients[transport])

    with (
        Server() as server,
        httpx.Client(base_url=server.http) as http,
        Client(server.http, retries=0) as rest,
        Client(server.grpc, retries=0) as grpc,
        ThreadPoolExecutor(THREADS) as threads,
    ):
        clients, resident = {"rest": rest, "grpc": grpc}, []
        for turn in range(ROUNDS):
            list(threads.map(caller, range(turn * THREADS, (turn + 1) * THREADS)))
            eventually(
                lambda: server.metric("bytes_in_flight") == server.metric("queue_depth") == 0
            )
            resident.append(server.memory() >> 20)
        print(
            f"\n{server.metric('calls_total'):.0f} calls; resident MiB after each tenth: {resident}"
        )
        assert server.metric("calls_total") >= ROUNDS * THREADS * CALLS
        assert server.metric("errors_total", code="cancelled") > 0
        assert server.metric("errors_total", code="internal") == 0
        assert resident[-1] <= 1.1 * max(resident[:3])
