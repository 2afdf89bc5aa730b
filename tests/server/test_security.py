"""Tokens, TLS and mutual TLS."""

import asyncio

import grpc
import httpx
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from tritonclient.utils import InferenceServerException

from tensorops import AsyncClient, Client, UnauthenticatedError, UnavailableError
from tests.server.test_faults import grpc_health
from tests.support.forks import check
from tests.support.peers import proxy_to
from tests.support.server import Server, eventually
from tests.support.stalls import head, raw_http, raw_stream


@pytest.fixture(scope="module")
def token_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("secrets") / "tokens"
    path.write_bytes(b"\xef\xbb\xbffirst-secret\r\n# the ranker's\r\n\r\n second-secret \r\n")
    return path


@pytest.fixture(scope="module")
def guarded(token_file):
    env = {"TENSOROPS_TOKEN": "fixed-secret"}
    with Server(token_file=token_file, env=env, log_level="debug") as server:
        yield server
        assert "-secret" not in server.log


def accepts(server, transport, token):
    with Client(server.url(transport), token) as ops:
        try:
            return ops.unique([2, 2]).values.tolist() == [2] and "limits" in ops.info()
        except UnauthenticatedError as error:
            assert "secret" not in str(error)  # noqa: PT017
            return False


def test_only_a_known_token_is_accepted(guarded, transport):
    known = ["fixed-secret", "first-secret", "second-secret"]
    offered = [*known, None, "", "wrong-secret", "first-secre", "first-secret2"]
    assert [token for token in offered if accepts(guarded, transport, token)] == known
    with Client(guarded.url(transport)) as ops:
        for call in (ops.info, lambda: ops.unique(np.zeros(10**6))):
            with pytest.raises(UnauthenticatedError):
                call()


def test_the_token_is_checked_before_the_body_is_read(guarded):
    with raw_http(guarded, head("/v1/hash", 2**30)) as connection:
        reply = connection.recv(4096)
    assert reply.startswith(b"HTTP/1.1 401")
    assert b"www-authenticate: Bearer" in reply
    with raw_stream(guarded, {"hash": {}}, np.arange(9), complete=False) as call:
        assert call.code() == grpc.StatusCode.UNAUTHENTICATED


def test_everything_but_health_needs_the_token(guarded):
    for path in (
        "",
        "docs",
        "openapi.json",
        "metrics",
        "v1/info",
        "v2",
        "v2/models/hash/stats",
        "x",
    ):
        assert httpx.get(f"{guarded.http}/{path}").status_code == 401
    for path in ("health/live", "health/ready", "v2/health/ready", "v2/models/hash/ready"):
        assert httpx.get(f"{guarded.http}/{path}").status_code == 200
    assert grpc_health(guarded)
    with grpc.insecure_channel(guarded.target) as channel, pytest.raises(grpc.RpcError) as failure:
        ProtoReflectionDescriptorDatabase(channel).get_services()
    assert failure.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_inference_clients_need_the_token_too(guarded, transport):
    api = tritonclient.http if transport == "rest" else tritonclient.grpc
    ids = api.InferInput("input", [1], "INT64").set_data_from_numpy(np.array([7]))
    with api.InferenceServerClient(guarded.url(transport).partition("://")[2]) as triton:
        assert triton.is_server_ready()
        for call in (lambda: triton.infer("unique", [ids]), triton.get_server_metadata):
            with pytest.raises(InferenceServerException, match="token"):
                call()
        found = triton.infer("unique", [ids], headers={"authorization": "bearer fixed-secret"})
        assert found.as_numpy("values").tolist() == [7]


def test_tokens_rotate_without_a_restart(guarded, token_file):
    before = token_file.read_bytes()
    token_file.write_text("second-secret\nthird-secret\n")
    eventually(lambda: accepts(guarded, "rest", "third-secret"))
    assert not accepts(guarded, "grpc", "first-secret")
    token_file.unlink()
    eventually(
        lambda: (
            accepts(guarded, "rest", "third-secret")
            and guarded.events("keeping the earlier tokens")
        )
    )
    token_file.write_bytes(before)
    eventually(lambda: accepts(guarded, "rest", "first-secret"))


def test_a_warning_for_an_open_server_beyond_loopback(guarded):
    with Server(host="0.0.0.0") as server:
        assert "beyond loopback with no token" in server.log
    assert "beyond loopback" not in guarded.log


def works(url, **tls):
    async def awaited():
        async with AsyncClient(url, retries=0, **tls) as ops:
            return await ops.unique([2, 2])

    x = np.arange(500_000)
    with Client(url, retries=0, **tls) as ops:
        return np.array_equal(ops.stack(x), x) and asyncio.run(awaited()).values.tolist() == [2]


def test_tls(pems, monkeypatch):
    with Server(tls_cert=pems["server"], tls_key=pems["server_key"]) as server:
        for url in (server.http, server.grpc):
            assert works(url, ca_file=pems["ca"])
            with pytest.raises(UnauthenticatedError):
                works(url, ca_file=pems["other_ca"])
            with pytest.raises(UnavailableError):
                works(url.replace("s://", "://"))
            with proxy_to(url) as proxy, monkeypatch.context() as environment:
                environment.setenv("https_proxy", proxy.address)
                assert works(url.replace("127.0.0.1", "tensorops.invalid"), ca_file=pems["ca"])
                assert proxy.heads[0].startswith(b"CONNECT tensorops.invalid:")


def test_mutual_tls(pems):
    with Server(
        tls_cert=pems["server"], tls_key=pems["server_key"], tls_client_ca=pems["ca"]
    ) as server:
        for url in (server.http, server.grpc):
            assert works(
                url, ca_file=pems["ca"], cert_file=pems["client"], key_file=pems["client_key"]
            )
            for identity in ({}, {"cert_file": pems["stranger"], "key_file": pems["stranger_key"]}):
                with pytest.raises(UnauthenticatedError, match=r"(?i)certificate|unknown.ca"):
                    works(url, ca_file=pems["ca"], **identity)
                ops = AsyncClient(url, ca_file=pems["ca"], **identity)
                with pytest.raises(UnauthenticatedError, match=r"(?i)certificate|unknown.ca"):
                    asyncio.run(ops.info())


def test_an_early_refusal_of_a_large_async_upload_keeps_its_class(guarded, transport):
    async def main():
        async with AsyncClient(guarded.url(transport), retries=0) as ops:
            for _ in range(20):
                with pytest.raises(UnauthenticatedError):
                    await ops.unique(np.zeros(2_000_000))

    asyncio.run(main())


def test_an_early_refusal_of_a_large_upload_over_tls_keeps_its_class(pems):
    """httpx reads no reply while it sends, so the server must take in the rest of the upload."""
    with Server(token="secret", tls_cert=pems["server"], tls_key=pems["server_key"]) as server:
        for kind in (Client, AsyncClient):
            ops = kind(server.http, ca_file=pems["ca"], retries=0, timeout=60)
            for size in (200_000, 2_000_000, 10_000_000):
                with pytest.raises(UnauthenticatedError, match="token"):
                    check(ops, 1, size)
