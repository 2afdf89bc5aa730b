"""Calls that go through the caller's own httpx client."""

import asyncio
import pickle
import sys

import httpx
import numpy as np
import pytest
import torch

from tensorops import (
    AsyncClient,
    Client,
    DeadlineExceededError,
    InternalError,
    InvalidArgumentError,
    InvalidTypeError,
    TooLargeError,
    UnavailableError,
)
from tests.sdk.test_client_network import dripping
from tests.support.forks import check
from tests.support.peers import FAR, Peer, answering, never_answer
from tests.support.programs import output

KINDS = pytest.mark.parametrize(
    ("kind", "http_kind"), [(Client, httpx.Client), (AsyncClient, httpx.AsyncClient)]
)


class SecondTry(httpx.Auth):
    """It sends each request twice, as one does that finds its token expired."""

    def auth_flow(self, request):
        yield request
        request.headers["x-try"] = "2"
        yield request


@KINDS
def test_its_auth_headers_and_hooks_take_part(server, kind, http_kind):
    def note(response):
        seen.append((response.status_code, response.request.headers.get("x-try")))
        assert response.request.headers["x-team"] == "ranking"
        return asyncio.sleep(0) if kind is AsyncClient else None

    seen = []
    http = http_kind(
        auth=SecondTry(), headers={"x-team": "ranking"}, event_hooks={"response": [note]}
    )
    ops = kind(server.http, retries=0, http_client=http)
    with asyncio.Runner() as loop:
        for n, size in enumerate((50, 600_000)):
            check(ops, n, size, loop.run)
        ops.close() if kind is Client else loop.run(ops.aclose())
        assert not http.is_closed
        http.close() if kind is Client else loop.run(http.aclose())
    assert seen == [(200, None), (200, "2")] * 2


@KINDS
def test_its_transport_carries_the_call(http, kind, http_kind):
    def forward(request):
        reply = http.post(
            request.url.raw_path.decode(), content=request.content, headers=request.headers
        )
        return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)

    ops = kind(f"https://{FAR}", http_client=http_kind(transport=httpx.MockTransport(forward)))
    check(ops, 1, 600_000)


@pytest.mark.parametrize("hook", [httpx.Response.read, httpx.Response.raise_for_status])
def test_a_hook_may_read_the_reply_or_raise_for_its_status(server, hook):
    with httpx.Client(event_hooks={"response": [hook]}) as http:
        ops = Client(server.http, http_client=http)
        assert ops.unique([2, 2]).values.flags.writeable
        with pytest.raises(TooLargeError):
            ops.hash(np.arange(100_000), num_hash=60_000)


def test_a_redirect_is_still_not_followed():
    moved = b"HTTP/1.1 307 \r\nlocation: /b\r\ncontent-length: 0\r\n\r\n"
    with answering(moved) as peer, httpx.Client(follow_redirects=True) as http:
        with pytest.raises(InvalidArgumentError, match="redirect"):
            Client(f"http://{peer.address}", http_client=http).info()
        assert len(peer.accepted) == 1


@KINDS
@pytest.mark.parametrize(
    "talk",
    [never_answer, dripping(b"HTTP/1.1 200 OK\r\ncontent-length: 9999\r\n\r\n")],
    ids=["silent", "dripping"],
)
def test_the_timeout_is_the_sdks(kind, http_kind, talk):
    with Peer(talk) as peer, pytest.raises(DeadlineExceededError):
        check(kind(f"http://{peer.address}", timeout=0.2, http_client=http_kind(timeout=None)), 1)


@KINDS
@pytest.mark.parametrize(
    ("failure", "error"),
    [(httpx.ConnectError("no route"), UnavailableError), (KeyError("no route"), InternalError)],
)
def test_no_foreign_exception_escapes(kind, http_kind, failure, error):
    def fail(request):
        raise failure

    ops = kind(
        f"http://{FAR}", retries=0, http_client=http_kind(transport=httpx.MockTransport(fail))
    )
    with pytest.raises(error, match="no route") as raised:
        check(ops, 1)
    assert raised.value.request_id


def test_what_does_not_go_with_it(server, pems):
    with httpx.Client() as http:
        with pytest.raises(InvalidTypeError, match=r"httpx\.AsyncClient"):
            AsyncClient(server.http, http_client=http)
        with pytest.raises(InvalidArgumentError, match="REST url"):
            Client(server.grpc, http_client=http)
        with pytest.raises(InvalidArgumentError, match="ca_file does not go with"):
            Client(f"https://{FAR}", ca_file=pems["ca"], http_client=http)
        with pytest.raises(InvalidArgumentError, match="cannot be copied"):
            pickle.dumps(Client(server.http, http_client=http))


def test_a_fork_is_refused(server):
    output(sys.executable, "-m", "tests.support.forks", "with_http_client", server.http)


def test_backward_needs_a_blocking_one(server):
    async def main():
        async with httpx.AsyncClient() as http:
            ops = AsyncClient(server.http, http_client=http)
            return await ops.unfold(torch.ones(4, requires_grad=True), 0, 2)

    windows = asyncio.run(main())
    with pytest.raises(InvalidArgumentError, match="use a Client"):
        windows.sum().backward()
