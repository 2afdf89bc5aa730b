"""REST over TLS and through forward proxies, both of which httpx carries."""

import pickle
import socket
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorops import (
    AsyncClient,
    Client,
    DeadlineExceededError,
    InvalidArgumentError,
    TensorOpsError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)
from tensorops.sdk.transports import certificates, httpx_connections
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
    socks_to,
)
from tests.support.programs import output
from tests.support.server import eventually

KINDS = pytest.mark.parametrize("kind", [Client, AsyncClient])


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


@KINDS
@pytest.mark.parametrize("scheme", ["https", "grpcs"])
@pytest.mark.parametrize("least", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("mutual", [False, True])
def test_a_balancer_that_hangs_up_is_unavailable(pems, kind, scheme, least, mutual):
    tls, identity = server_context(pems), {}
    tls.num_tickets, tls.minimum_version = 0, least
    tls.options |= ssl.OP_NO_TICKET
    tls.set_alpn_protocols(["h2", "http/1.1"])
    if mutual:
        tls.verify_mode = ssl.CERT_REQUIRED
        tls.load_verify_locations(pems["ca"])
        identity = {"cert_file": pems["client"], "key_file": pems["client_key"]}
    with Peer(lambda connection: None, tls) as peer, pytest.raises(UnavailableError):
        check(kind(f"{scheme}://{peer.address}", retries=0, ca_file=pems["ca"], **identity), 1)


def test_a_call_outlasts_a_balancer_with_no_back_end(server, pems):
    tls = server_context(pems)
    tls.num_tickets = 0
    with Peer(lambda each: len(peer.accepted) > 3 and relay(each, server.http), tls) as peer:
        check(Client(f"https://{peer.address}", ca_file=pems["ca"]), 1)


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
        # httpx reads the reply only once the peer has taken the upload, as servers do.
        ended.wait(60) if url == f"http://{peer.address}" else never_answer(connection)

    ended = threading.Event()
    with Peer(refuse) as peer:
        ops = kind(url := url_of(peer), retries=0, timeout=30)
        with pytest.raises(TooLargeError):
            check(ops, 1, 5_000_000)
        ended.set()


def test_a_silent_handshake_is_unavailable(monkeypatch):
    monkeypatch.setattr(httpx_connections, "CONNECT_SECONDS", 0.1)
    monkeypatch.setattr(certificates, "CONNECT_SECONDS", 0.1)
    with Peer(never_answer) as peer, pytest.raises(UnavailableError, match="did not answer"):
        Client(f"https://{peer.address}", retries=0).info()


@pytest.mark.parametrize("proxied", [False, True])
def test_closing_a_client_ends_a_handshake_and_the_wait_for_a_tunnel(proxied, monkeypatch):
    monkeypatch.setattr(httpx_connections, "CONNECT_SECONDS", 600)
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
    (head,) = set(proxy.heads)
    assert head.startswith(f"CONNECT {FAR} HTTP/1.1\r\n".encode())
    assert b"Proxy-Authorization: Basic bWU6cEBzcw==\r\n" in head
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
        with pytest.raises(kind, match=f"proxy refused the connection: {status}"):
            Client(f"https://{FAR}", retries=0).info()


@pytest.mark.parametrize("proxy", ["socks4://proxy.invalid:1080", "http://proxy..invalid"])
def test_a_proxy_that_cannot_be_used_is_refused_by_its_variable(monkeypatch, proxy):
    monkeypatch.setenv("https_proxy", proxy)
    with pytest.raises(InvalidArgumentError, match="https_proxy must be http://"):
        Client(f"https://{FAR}")


@KINDS
@pytest.mark.parametrize("variable", ["http_proxy", "https_proxy", "ALL_PROXY"])
def test_a_socks_proxy(server, gateway, pems, monkeypatch, kind, variable):
    scheme, behind = ("http", server.http) if variable == "http_proxy" else ("https", gateway.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(pems["ca"]))
    with socks_to(behind, b"me", b"p@ss") as proxy:
        monkeypatch.setenv(variable, f"socks5://me:p%40ss@{proxy.address}")
        check(kind(f"{scheme}://{FAR}", retries=0, timeout=30), 1, 600_000)
        assert proxy.hosts == [b"tensorops.invalid"]
        for credentials in ("me:wrong@", ""):
            monkeypatch.setenv(variable, f"socks5h://{credentials}{proxy.address}")
            with pytest.raises(UnauthenticatedError, match="proxy refused"):
                check(kind(f"{scheme}://{FAR}"), 2)


@KINDS
@pytest.mark.parametrize(
    ("talk", "error"),
    [
        (never_answer, DeadlineExceededError),
        (lambda connection: connection.recv(9) and connection.sendall(b"no"), UnavailableError),
    ],
    ids=["silent", "garbled"],
)
def test_a_socks_proxy_that_does_not_work(monkeypatch, kind, talk, error):
    with Peer(talk) as proxy, pytest.raises(error):  # noqa: PT012
        monkeypatch.setenv("https_proxy", f"socks5://{proxy.address}")
        check(kind(f"https://{FAR}", retries=0, timeout=0.2 if talk is never_answer else 30), 1)


def test_the_timeout_covers_the_lookup_of_a_name(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: time.sleep(2) or [])
    with pytest.raises(DeadlineExceededError):
        Client("https://localhost:1", timeout=0.05, retries=0).info()


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("http://ops.invalid/a", "ops.invalid"),
        ("http://ops.invalid:8443/a/", "ops.invalid:8443"),
        ("http://bücher.invalid/a", "xn--bcher-kva.invalid"),
    ],
)
def test_how_a_host_is_written(server, monkeypatch, url, host):
    with proxy_to(server.http) as proxy:
        monkeypatch.setenv("http_proxy", proxy.address)
        with pytest.raises(TensorOpsError):  # The server has no such prefix.
            Client(url, retries=0).info()
    assert f"/a/v1/info HTTP/1.1\r\nhost: {host}\r\n".encode() in proxy.heads[0]
    assert proxy.heads[0].startswith(f"GET http://{host}/a/".encode())


def test_an_ipv6_address_is_refused_for_an_http_proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.invalid")
    with pytest.raises(InvalidArgumentError, match=r"https://\[fd00::1\]:8443 .* no_proxy"):
        Client("https://[fd00::1]:8443")
