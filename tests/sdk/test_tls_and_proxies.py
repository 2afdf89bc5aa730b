"""What the REST transport does by itself for TLS and for forward proxies."""

import pickle
import select
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from tensorops import (
    AsyncClient,
    Client,
    InvalidArgumentError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)
from tensorops.sdk.transports import certificates, connections
from tensorops.sdk.transports.base import Endpoint
from tensorops.sdk.transports.routes import Route
from tensorops.sdk.transports.waits import block, deadline_after
from tests.support.forks import check
from tests.support.peers import (
    FAR,
    Peer,
    answering,
    never_answer,
    proxy_to,
    read_head,
    relay,
    server_context,
)
from tests.support.programs import output
from tests.support.server import eventually

KINDS = pytest.mark.parametrize("kind", [Client, AsyncClient])
INFO = b'HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\n{"a":1}'


@pytest.fixture
def gateway(server, pems):
    """It ends TLS in front of the server."""
    with Peer(lambda connection: relay(connection, server.http), server_context(pems)) as peer:
        peer.url = f"https://{peer.address}"
        yield peer


@KINDS
def test_a_call_over_tls_starts_no_thread(gateway, pems, kind, monkeypatch):
    started, start = [], threading.Thread.start

    def counting(thread):
        started.append(threading.current_thread())
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", counting)
    ops = kind(gateway.url, ca_file=pems["ca"], retries=0)
    for n, size in enumerate((50, 600_000)):
        check(ops, n, size)
    assert threading.current_thread() not in started


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_bodies_of_any_size_come_back_whole(gateway, pems, version):
    gateway.tls.maximum_version = version
    with Client(gateway.url, ca_file=pems["ca"], retries=0, timeout=30) as ops:
        for edge in (16 << 10, 128 << 10, 1 << 20, 5 << 20):
            for size in (edge - 128, edge, edge + 1):
                x = np.random.default_rng(size).integers(0, 256, size, np.uint8)
                assert np.array_equal(ops.stack(x), x)
    assert len(gateway.accepted) == 1


def test_a_session_ticket_on_an_idle_connection_is_not_taken_for_data(pems):
    """A call would read the tickets with its reply, so this opens a connection and makes none."""

    def talk(connection):
        ticketed.set()  # A server sends them as its handshake ends.
        read_head(connection)
        connection.sendall(INFO)

    ticketed = threading.Event()
    with Peer(talk, server_context(pems)) as peer:
        route = Route(Endpoint(f"https://{peer.address}", ca_file=pems["ca"]))
        with closing(connections.Connection(route)) as connection:
            sock = block(connection._open(deadline_after(30)))
            connection._stream._flush()
            assert ticketed.wait(30)
            assert select.select([sock], [], [], 30)[0]
            assert connection.is_usable()
            assert block(connection.ask("/", {}, None, deadline_after(30))).status == 200
            eventually(lambda: not connection.is_usable())


def test_a_fork_and_a_pickle_leave_the_tls_of_the_original_alone(gateway, pems):
    program = ("-m", "tests.support.forks", "children_close", gateway.url)
    output(sys.executable, *program, SSL_CERT_FILE=str(pems["ca"]))
    assert len(gateway.accepted) == 3  # The parent's, and one for each child that calls.
    with Client(gateway.url, ca_file=pems["ca"], retries=0) as ops:
        check(ops, 1)
        twin = pickle.loads(pickle.dumps(ops))
    check(twin, 2)


@KINDS
def test_an_upload_ends_when_it_is_refused(url_of, kind):
    def refuse(connection):
        read_head(connection)
        connection.sendall(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n")
        ended.wait(60)

    ended = threading.Event()
    with Peer(refuse) as peer:
        ops = kind(url_of(peer), retries=0, timeout=30)
        with pytest.raises(TooLargeError):
            check(ops, 1, 5_000_000)
        ended.set()


def test_a_silent_handshake_is_unavailable(monkeypatch):
    monkeypatch.setattr(connections, "CONNECT_SECONDS", 0.1)
    monkeypatch.setattr(certificates, "CONNECT_SECONDS", 0.1)
    with Peer(never_answer) as peer, pytest.raises(UnavailableError, match="TLS handshake"):
        Client(f"https://{peer.address}", retries=0).info()


@pytest.mark.parametrize("proxied", [False, True])
def test_closing_a_client_ends_a_handshake_and_the_wait_for_a_tunnel(proxied, monkeypatch):
    monkeypatch.setattr(connections, "CONNECT_SECONDS", 600)
    with Peer(never_answer) as peer, ThreadPoolExecutor(1) as threads:
        monkeypatch.setenv("https_proxy", peer.address)
        with Client(f"https://{FAR if proxied else peer.address}", timeout=60) as ops:
            call = threads.submit(ops.info)
            eventually(lambda: peer.open)
        with pytest.raises(InvalidArgumentError, match="closed"):
            call.result(30)


@KINDS
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_tunnel_shows_the_proxy_its_password_and_no_token(
    gateway, pems, monkeypatch, scheme, kind
):
    monkeypatch.setenv("SSL_CERT_FILE", str(pems["ca"]))
    with proxy_to(gateway.url) as proxy:
        proxy.tls = server_context(pems) if scheme == "https" else None
        monkeypatch.setenv("https_proxy", f"{scheme}://me:p%40ss@{proxy.address}")
        ops = kind(f"https://{FAR}", "the-token", retries=0, timeout=30)
        for n, size in enumerate((50, 600_000)):
            check(ops, n, size)
    (head,) = proxy.heads
    assert head.startswith(f"CONNECT {FAR} HTTP/1.1\r\n".encode())
    assert b"proxy-authorization: Basic bWU6cEBzcw==\r\n" in head
    assert b"user-agent: tensorops/" in head
    assert b"the-token" not in head


def test_a_tunnel_does_not_excuse_a_certificate_for_another_name(gateway, pems, monkeypatch):
    with proxy_to(gateway.url) as proxy:
        monkeypatch.setenv("https_proxy", proxy.address)
        with pytest.raises(UnauthenticatedError, match="mismatch"):
            Client("https://another.invalid", ca_file=pems["ca"]).info()


@pytest.mark.parametrize(("status", "kind"), [(407, UnauthenticatedError), (503, UnavailableError)])
def test_a_proxy_that_refuses_a_tunnel(monkeypatch, status, kind):
    with answering(b"HTTP/1.1 %d No\r\ncontent-length: 2\r\n\r\nno" % status) as proxy:
        monkeypatch.setenv("https_proxy", proxy.address)
        with pytest.raises(kind, match=f"CONNECT with HTTP {status}"):
            Client(f"https://{FAR}", retries=0).info()


@pytest.mark.parametrize("proxy", ["socks5://proxy.invalid:1080", "http://proxy..invalid"])
def test_a_proxy_that_cannot_be_used_is_refused_by_its_variable(monkeypatch, proxy):
    monkeypatch.setenv("https_proxy", proxy)
    with pytest.raises(InvalidArgumentError, match="https_proxy must be http://"):
        Client(f"https://{FAR}")


@pytest.mark.parametrize(
    ("url", "host", "target"),
    [
        ("https://ops.invalid/a", "ops.invalid", "ops.invalid:443"),
        ("https://[fd00::1]:8443/a/", "[fd00::1]:8443", "[fd00::1]:8443"),
        ("https://bücher.invalid/a", "xn--bcher-kva.invalid", "xn--bcher-kva.invalid:443"),
    ],
)
def test_how_a_host_is_written(monkeypatch, url, host, target):
    monkeypatch.setenv("https_proxy", "me:secret@proxy.invalid")
    route = Route(Endpoint(url))
    head = route.request_head("GET", "/b", {}).decode()
    assert head.startswith(f"GET /a/b HTTP/1.1\r\nhost: {host}\r\n")
    assert "proxy-authorization" not in head
    assert route.tunnel_head().startswith(f"CONNECT {target} ".encode())
