"""A client on a bad network: slow and wrong replies, restarts and proxies."""

import asyncio
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uvloop

from tensorops import (
    AsyncClient,
    Client,
    DeadlineExceededError,
    InternalError,
    InvalidArgumentError,
    TooLargeError,
    UnavailableError,
)
from tensorops.sdk import retries
from tensorops.sdk.transports.base import Endpoint
from tensorops.sdk.transports.proxies import proxy_for
from tests.support.forks import check
from tests.support.peers import (
    FAR,
    Peer,
    answering,
    never_answer,
    proxy_to,
    read_head,
    relative,
    relay,
)
from tests.support.server import Server, eventually

KINDS = pytest.mark.parametrize("kind", [Client, AsyncClient])
SCHEMES = {"rest": "http", "grpc": "grpc"}
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


def done(result):
    return asyncio.run(result) if asyncio.iscoroutine(result) else result


def relaying(server, **changes):
    return Peer(lambda connection: relay(connection, server.http, up=relative, **changes))


@KINDS
def test_calls_share_a_connection_and_replace_one_that_was_closed(server, url_of, kind):
    with relaying(server) as peer, asyncio.Runner() as loop:
        ops = kind(url_of(peer), retries=0)
        for n, size in enumerate((50, 600_000, 50)):
            check(ops, n, size, loop.run)
        assert len(peer.accepted) == 1
        peer.hang_up()
        eventually(lambda: not peer.open)
        check(ops, 4, run=loop.run)
        done(ops.close() if kind is Client else ops.aclose())
        eventually(lambda: not peer.open)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_loops_in_turn_leave_no_connection_behind(server, url_of, run):
    with relaying(server) as peer:
        ops = AsyncClient(url := url_of(peer), retries=0)
        for n in range(3):
            check(ops, n, run=run)
        # A direct connection belongs to no loop. One of httpx ends with its loop.
        direct = url == f"http://{peer.address}"
        assert len(peer.accepted) == (1 if direct else 3)
        eventually(lambda: len(peer.open) == direct)


def test_a_reply_with_another_tag_is_never_taken(server, url_of):
    wrong = [b"tensorops-tag: another"] * 2

    def swap(data):
        return re.sub(rb"tensorops-tag: \w+", lambda tag: wrong.pop() if wrong else tag[0], data)

    with relaying(server, down=swap) as peer:
        with pytest.raises(UnavailableError, match="another call"):
            check(Client(url_of(peer), retries=0), 1)
        check(Client(url_of(peer)), 2)
        assert len(peer.accepted) == 3


def test_an_older_server_behind_a_proxy_with_request_ids_of_its_own(server, url_of):
    def rewrite(data):
        data = re.sub(rb"tensorops-tag: \w+\r\n", b"", data)
        return re.sub(rb"x-request-id: \w+", b"X-Request-Id: theirs", data)

    with relaying(server, down=rewrite) as peer, Client(url_of(peer), retries=0) as ops:
        check(ops, 1)
        with pytest.raises(TooLargeError) as refused:
            ops.hash(np.arange(100_000), num_hash=60_000)
        assert refused.value.request_id == "theirs"


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (CHUNKED + b'3\r\n{"a\r\n4\r\n":1}\r\n0\r\n\r\n', None),
        (b'HTTP/1.0 200 OK\r\n\r\n{"a":1}', None),
        (b'HTTP/1.1 103 \r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n{"a":1}', None),
        (b'HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{"a":1}', UnavailableError),
        (CHUNKED + b'7\r\n{"a":1}\r\n', UnavailableError),
        (b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n", UnavailableError),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\n<html>", InternalError),
        (b"SSH-2.0-OpenSSH\r\n", UnavailableError),
        (b"", UnavailableError),
    ],
)
def test_each_framing_of_a_reply(url_of, reply, outcome):
    with answering(reply) as peer:
        ops = Client(url_of(peer), retries=0)
        if outcome is None:
            assert ops.info() == {"a": 1}
        else:
            with pytest.raises(outcome):
                ops.info()


def dripping(start):
    def talk(connection):
        read_head(connection)
        connection.sendall(start)
        for _ in range(1200):
            connection.sendall(b"1")
            time.sleep(0.05)

    return talk


def sipping(connection):
    while connection.recv(1 << 16):
        time.sleep(0.01)


@KINDS
@pytest.mark.parametrize(
    ("talk", "size"),
    [
        (dripping(b"HTTP/1.1 200 OK\r\nslow: "), 1),
        (dripping(b"HTTP/1.1 200 OK\r\ncontent-length: 9999\r\n\r\n"), 1),
        (sipping, 10**7),
    ],
    ids=["head", "body", "upload"],
)
def test_the_timeout_ends_a_call_that_keeps_moving(url_of, kind, talk, size):
    with Peer(talk) as peer:
        ops, start = kind(url_of(peer), timeout=0.2), time.monotonic()
        with pytest.raises(DeadlineExceededError) as late:
            done(ops.unique(np.zeros(size)))
        assert time.monotonic() - start < 10  # The peer would go on for a minute.
        assert late.value.request_id
        eventually(lambda: not peer.open)


@KINDS
@pytest.mark.parametrize("scheme", ["https", "grpc", "grpcs"])
def test_the_timeout_covers_a_handshake(scheme, kind):
    with Peer(never_answer) as peer, pytest.raises(DeadlineExceededError):
        done(kind(f"{scheme}://{peer.address}", timeout=0.2).info())


def test_the_timeout_covers_the_lookup_of_a_name(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: time.sleep(2) or [])
    with pytest.raises(DeadlineExceededError):
        Client("http://localhost:1", timeout=0.05, retries=0).info()


def test_bursts_of_timeouts_and_cancellations_leak_no_connection(server, url_of, caplog):
    def talk(connection):
        return relay(connection, server.http, up=relative) if well else never_answer(connection)

    async def burst(ops):
        calls = [asyncio.wait_for(ops.unique([n]), n / 2000) for n in range(200)]
        for failure in await asyncio.gather(*calls, return_exceptions=True):
            assert isinstance(failure, TimeoutError)

    async def main(peer):
        nonlocal well
        ops = AsyncClient(url_of(peer), timeout=0.07, retries=0)
        for _ in range(5):
            await burst(ops)
        await asyncio.to_thread(eventually, lambda: peer.accepted and not peer.open)
        well, ops._patience.timeout = True, 60
        results = await asyncio.gather(*(ops.unique([n]) for n in range(70)))
        assert [found.values.item() for found in results] == list(range(70))

    well = False
    with Peer(talk) as peer:
        asyncio.run(main(peer))
    assert not caplog.records


def test_a_cancelled_call_leaves_no_reply_for_the_next(server, transport):
    async def main():
        async with AsyncClient(server.url(transport)) as ops:
            for turns in range(40):
                call = asyncio.create_task(ops.unique(np.full(200_000 if turns % 2 else 1, -1)))
                for _ in range(turns):
                    await asyncio.sleep(0)
                call.cancel()
                assert (await ops.unique([turns])).values.item() == turns

    asyncio.run(main())


def test_closing_a_client_ends_the_rest_calls_of_other_threads(url_of):
    with Peer(never_answer) as peer, ThreadPoolExecutor(1) as threads:
        with Client(url_of(peer), timeout=None) as ops:
            call = threads.submit(ops.info)
            eventually(lambda: peer.open)
        with pytest.raises(InvalidArgumentError, match="closed"):
            call.result(30)


def test_by_default_a_call_outlasts_a_restart():
    with Server() as first:
        clients = [kind(url) for kind in (Client, AsyncClient) for url in (first.http, first.grpc)]
        for ops in clients:
            check(ops, 1)
    ports = {"http_port": first.http_port, "grpc_port": first.target.rpartition(":")[2]}
    with ThreadPoolExecutor(4) as threads:
        calls = [threads.submit(check, ops, 2) for ops in clients]
        time.sleep(1.5)  # With the start that follows, longer than four retries take.
        with Server(**ports):
            for call in calls:
                call.result()


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(
    ("timeout", "answered", "least", "most"),
    [(120, False, 8, 8.1), (120, True, 30, 30.1), (None, True, 30, 30.1), (5, True, 4.7, 5)],
)
def test_how_long_an_absent_server_is_waited_for(monkeypatch, timeout, answered, least, most):
    def absent(time_left):
        raise UnavailableError("cannot reach it")

    monkeypatch.setattr(retries, "time", clock := Clock())
    patience = retries.Patience(timeout, None)
    if answered:
        patience.run(lambda time_left: None)
    with pytest.raises(UnavailableError) as failure:
        patience.run(absent)
    assert least - 1e-6 <= clock.now <= most
    assert ("address" in str(getattr(failure.value, "__notes__", ""))) != answered


@KINDS
def test_a_proxy_carries_all_but_loopback(server, transport, monkeypatch, kind):
    with proxy_to(server.url(transport)) as proxy:
        monkeypatch.setenv("http_proxy", f"http://me:secret@{proxy.address}")
        for host in ("127.0.0.1", "localhost"):
            check(kind(server.url(transport).replace("127.0.0.1", host), retries=0), 1)
        assert not proxy.accepted
        check(kind(f"{SCHEMES[transport]}://{FAR}", retries=0), 2, 600_000)
        assert FAR.encode() in proxy.heads[0]
        assert b"Basic bWU6c2VjcmV0" in proxy.heads[0]


@pytest.mark.parametrize("secure", ["", "s"])
@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("10.1.2.3", "example.org, 10.0.0.0/8", True),
        ("11.1.2.3", "10.0.0.0/8", False),
        ("[fd00::1]", "fd00::/8", True),
        ("[::1]", "", True),
        ("127.8.8.8", "", True),
        ("ops.example.org", ".example.org", True),
        ("ops.example.org", "ops.example.org:80", True),
        ("badexample.org", "example.org", False),
        ("example.org", "*", True),
    ],
)
def test_proxy_variables_mean_the_same_on_both_transports(
    monkeypatch, transport, secure, host, no_proxy, direct
):
    monkeypatch.setenv("http_proxy", "proxy:3128")
    monkeypatch.setenv("HTTPS_PROXY", "http://proxys:3128/")
    monkeypatch.setenv("no_proxy", no_proxy)
    chosen = proxy_for(Endpoint(f"{SCHEMES[transport]}{secure}://{host}:80"))
    assert chosen == (None if direct else f"http://proxy{secure}:3128")
