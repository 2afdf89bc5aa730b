"""Serving on Unix sockets, and calling them."""

import os
import signal
import socket
import tempfile
from pathlib import Path

import httpx
import numpy as np
import pytest

from tensorops import AsyncClient, Client, InvalidArgumentError, UnauthenticatedError
from tensorops_server.server.process import unix_sockets
from tensorops_server.settings import Settings
from tests.support import formats
from tests.support.forks import check
from tests.support.server import Server, eventually
from tests.support.stalls import head


@pytest.fixture(scope="module")
def folder():
    with tempfile.TemporaryDirectory(prefix="a b", dir="/tmp") as name:  # A socket's path is short.
        yield Path(name)


@pytest.fixture(scope="module")
def sidecar(folder):
    paths = {"unix_socket": folder / "rest", "grpc_unix_socket": folder / "grpc"}
    for path in paths.values():
        with socket.socket(socket.AF_UNIX) as killed:
            killed.bind(str(path))
    with Server(token="secret", stall_timeout=2, **paths) as server:
        yield server


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize("name", ["http_unix", "grpc_unix"])
def test_the_sdk_calls_a_socket(sidecar, name, kind):
    ops = kind(sidecar.events("ready")[0][name], "secret", retries=0)
    check(ops, 1)
    check(ops, 2, 600_000)


@pytest.mark.parametrize(("scheme", "name"), [("http", "rest"), ("grpc", "grpc")])
def test_a_socket_needs_the_token(sidecar, folder, scheme, name):
    with pytest.raises(UnauthenticatedError):
        Client(f"{scheme}+unix://{folder / name}").info()


def test_a_stock_client_calls_a_socket(sidecar, folder):
    with httpx.Client(transport=httpx.HTTPTransport(uds=str(folder / "rest"))) as http:
        for path in ("health/ready", "openapi.json", "docs"):
            reply = http.get(f"http://localhost/{path}", headers={"authorization": "Bearer secret"})
            assert reply.status_code == 200
        check(Client(f"http+unix://{folder / 'rest'}", "secret", http_client=http), 1)


def test_a_reader_that_stops_is_hung_up_on(sidecar, folder):
    def hung_up():
        try:
            connection.send(b"")
        except BrokenPipeError:
            return True
        return False

    body, path = formats.npy(np.arange(4000)), "/v1/unfold?axis=0&size=2000"
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(folder / "rest"))
        connection.sendall(head(path, len(body), authorization="Bearer secret") + body)
        assert connection.recv(12) == b"HTTP/1.1 200"
        eventually(hung_up, 60)


def test_a_path_that_is_taken_is_left_alone(sidecar, folder):
    (folder / "notes").write_text("mine")
    for name in ("rest", "grpc", "notes", "missing/rest", "long" * 40):
        with pytest.raises(InvalidArgumentError, match="cannot listen on --unix-socket"):
            unix_sockets.check(folder / name, "--unix-socket")
    assert (folder / "notes").read_text() == "mine"
    check(Client(f"http+unix://{folder}/rest", "secret"), 1)


def test_workers_share_a_socket_which_goes_with_the_server(folder):
    def callers():
        with Client(f"http+unix://{folder}/shared") as ops:
            check(ops, 1)
        return {event["pid"] for event in server.events("call")}

    with Server(workers=2, unix_socket=folder / "shared", log_level="debug") as server:
        (pid, *_) = eventually(callers)
        os.kill(pid, signal.SIGSTOP)  # Which of the two accepts is up to the kernel.
        try:
            eventually(lambda: len(callers()) == 2)
        finally:
            os.kill(pid, signal.SIGCONT)
    assert not (folder / "shared").exists()


@pytest.mark.parametrize(
    ("flags", "mentions"),
    [
        ({"grpc_unix_socket": "a", "workers": "2"}, "--workers 1"),
        ({"unix_socket": "a", "tls_cert": __file__, "tls_key": __file__}, "no TLS"),
    ],
)
def test_settings_that_do_not_go_together(flags, mentions):
    with pytest.raises(InvalidArgumentError, match=mentions):
        Settings.load(flags)


@pytest.mark.parametrize(
    "url", ["http+unix://run/a", "grpc+unix:a", "unix:///a", "https+unix:///a"]
)
def test_a_mistyped_url_shows_the_form(url):
    with pytest.raises(InvalidArgumentError, match=r"http\+unix://.*absolute path"):
        Client(url)
