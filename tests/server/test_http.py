"""What RFC 9110 and 9112 promise to any HTTP client."""

import io
import json
import re
import socket
import ssl
import time
from contextlib import suppress
from functools import partial
from http.client import HTTPResponse
from urllib.parse import urljoin

import httpx
import numpy as np
import pyarrow as pa
import pytest

from tensorops.wire.codecs import ARROW_STREAM, JSON, NPY, NPZ
from tests.support import formats
from tests.support.proxy import under_prefix
from tests.support.server import Server, eventually
from tests.support.stalls import head, raw_http

BODY = b'{"input": [9, 4, 9]}'
H2C = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMAAABk"}


def reply(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def values(connection):
    status, body = reply(connection)
    assert status == 200, body
    return json.loads(body)["values"]["data"]


def until_closed(server, request):
    with raw_http(server, request) as connection:
        return connection.makefile("rb").read()


@pytest.mark.parametrize("cut", [0, 30, -len(BODY), -5])
def test_an_offer_to_upgrade_is_declined_and_its_body_kept(server, cut):
    request = head("/v1/unique", len(BODY), **H2C) + BODY
    with raw_http(server, b"") as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            connection.sendall(request[:cut])
            time.sleep(0.01)
            connection.sendall(request[cut:])
            assert values(connection) == [4, 9]


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("protocol", ["h2c", "websocket"])
def test_a_large_body_follows_an_offer_to_upgrade(http, chunked, protocol):
    body = formats.npy(np.arange(300_000) % 3)
    headers = {**H2C, "upgrade": protocol, "accept": JSON}
    response = http.post("/v1/unique", content=iter([body]) if chunked else body, headers=headers)
    assert response.json()["values"]["data"] == [0, 1, 2]


def test_pipelined_offers_to_upgrade_are_each_answered(server):
    offer = head("/v1/unique", len(BODY), **H2C) + BODY
    last = head("/v1/unique", len(BODY), **H2C | {"connection": "upgrade, close"}) + BODY
    assert until_closed(server, offer * 3 + last).count(b'"data":[4,9]') == 4


def test_an_offer_to_upgrade_may_wait_for_100_continue(server):
    with raw_http(server, head("/v1/unique", len(BODY), expect="100-continue", **H2C)) as waiting:
        assert waiting.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        waiting.sendall(BODY)
        assert values(waiting) == [4, 9]


def test_connect_is_refused(server):
    target = f"127.0.0.1:{server.http_port}"
    request = f"CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n\r\n".encode()
    assert until_closed(server, request).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("count", [3, 100_000])
@pytest.mark.parametrize("accept", [JSON, NPY, ARROW_STREAM])
def test_http_1_0_gets_no_chunks_and_no_interim_reply(server, accept, count):
    body = formats.npy(np.arange(count))
    request = head("/v1/unique", len(body), accept=accept, expect="100-continue")
    received = until_closed(server, request.replace(b"HTTP/1.1", b"HTTP/1.0") + body)
    headers, _, content = received.partition(b"\r\n\r\n")
    assert headers.startswith(b"HTTP/1.1 200")
    assert b"transfer-encoding" not in headers
    read = {
        JSON: lambda: json.loads(content)["values"]["data"],
        NPY: lambda: np.load(io.BytesIO(content)).tolist(),
        ARROW_STREAM: lambda: pa.ipc.open_stream(content).read_all()["values"][0].as_py(),
    }
    assert read[accept]() == list(range(count))


@pytest.mark.parametrize(
    "path",
    ["/health/ready", "/health/live", "/v1/info", "/docs", "/v2/models/hash", "/v1/hash", "/none"],
)
def test_head_is_get_without_the_body(server, http, path):
    got, headed = http.get(path), http.head(path)
    assert headed.status_code == got.status_code
    for name in ("content-type", "content-length"):
        assert headed.headers[name] == got.headers[name]
    request = f"HEAD {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n".encode()
    assert until_closed(server, request).endswith(b"\r\n\r\n")


def test_a_405_lists_head_beside_get(http):
    response = http.post("/health/ready")
    assert (response.status_code, response.headers["allow"]) == (405, "GET, HEAD")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([NPY, "text/csv"], NPY),
        (["text/csv", NPY], NPY),
        ([NPZ, f"{NPY};q=0.5"], NPZ),
        ([f"{JSON};q=0", "*/*"], NPY),
    ],
)
def test_accept_headers_are_one_list(http, lines, expected):
    response = http.post("/v1/unique", content=BODY, headers=[("accept", each) for each in lines])
    assert (response.status_code, response.headers["content-type"]) == (200, expected)


@pytest.mark.parametrize(
    ("name", "lines", "status"),
    [
        ("content-type", [JSON, JSON], 200),
        ("content-type", [NPY, JSON], 415),
        ("content-encoding", ["gzip", "identity"], 415),
        ("tensorops-timeout", ["60", "60"], 200),
        ("tensorops-timeout", ["0", "60"], 400),
    ],
)
def test_a_repeated_header_must_not_contradict_itself(http, name, lines, status):
    response = http.post("/v1/unique", content=BODY, headers=[(name, each) for each in lines])
    assert response.status_code == status


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        (f"{NPY}, {JSON};q=0.1", JSON),
        (f"{NPY}, {NPZ};q=0.9, {JSON};q=0.1, {ARROW_STREAM};q=0.2", ARROW_STREAM),
        (f"{NPZ}, */*", JSON),
    ],
)
def test_a_choice_that_cannot_hold_the_reply_gives_way_to_the_next(http, accept, expected):
    response = http.post("/v1/unique", json={"input": ["a\0"]}, headers={"accept": accept})
    assert (response.status_code, response.headers["content-type"]) == (200, expected)


def test_a_choice_that_makes_the_reply_too_large_gives_way_to_the_next(http):
    texts = ["x" * 100_000, *map(str, range(20_000))]
    headers = {"accept": f"{NPY}, {JSON};q=0.5"}
    response = http.post("/v1/unique", json={"input": texts}, headers=headers)
    assert response.json()["values"]["data"] == sorted(texts)


def test_no_choice_that_holds_the_reply_is_a_406(http):
    headers = {"accept": f"{NPY}, {NPZ};q=0.5"}
    assert http.post("/v1/unique", json={"input": ["a\0"]}, headers=headers).status_code == 406


@pytest.mark.parametrize("start", ["", "docs", "docs/"])
def test_the_docs_page_works_behind_a_prefix(server, start):
    with under_prefix(server, "/tensorops") as root:
        page = httpx.get(root + start, follow_redirects=True)
        assert str(page.url) == f"{root}docs"
        links = re.findall(r"""(?:href=|src=|url: )["']([^"']+)""", page.text)
        assert len(links) == 4
        fetched = [httpx.get(urljoin(str(page.url), link)).raise_for_status() for link in links]
        (base,) = fetched[-1].json()["servers"]
        assert urljoin(str(fetched[-1].url), base["url"]) == root


LARGE = formats.npy(np.arange(400_000) % 3)


def in_pieces(connection, *pieces):
    for piece in pieces:
        connection.sendall(piece)
        time.sleep(0.05)


@pytest.fixture(scope="module")
def secure(pems):
    with Server(tls_cert=pems["server"], tls_key=pems["server_key"]) as server:
        yield server


def over_tls(server, pems, data):
    plain = socket.create_connection(("127.0.0.1", server.http_port), timeout=30)
    context = ssl.create_default_context(cafile=pems["ca"])
    connection = context.wrap_socket(plain, server_hostname="127.0.0.1")
    connection.sendall(data)
    return connection


@pytest.fixture(params=["plain", "tls"])
def connect(request, server, pems):
    """Opens a connection, and sends its first bytes."""
    if request.param == "plain":
        return partial(raw_http, server)
    return partial(over_tls, request.getfixturevalue("secure"), pems)


@pytest.mark.parametrize("cut", [1, 1000, 300_000, -1])
def test_requests_follow_a_large_body_at_once(connect, cut):
    large = head("/v1/unique?return_counts=true", len(LARGE), accept=JSON)
    last = head("/v1/unique", len(BODY), connection="close") + BODY
    with connect(large) as connection:
        in_pieces(connection, LARGE[:cut], LARGE[cut:] + large + LARGE + last)
        replies = connection.makefile("rb").read()
    assert (replies.count(b"[133334,133333,133333]"), replies.count(b"[4,9]")) == (2, 1)


def test_the_rest_of_a_large_body_is_dropped_when_its_call_has_ended(connect):
    late = head("/v1/unique", len(LARGE), **{"tensorops-timeout": 0.3})
    with connect(late) as connection:
        in_pieces(connection, LARGE[:1000], LARGE[1000:500_000])
        assert reply(connection)[0] == 504
        connection.sendall(LARGE[500_000:] + head("/v1/unique", len(BODY)) + BODY)
        assert values(connection) == [4, 9]


def test_what_follows_the_last_request_is_ignored(connect):
    with connect(head("/v1/unique", len(LARGE), accept=JSON, connection="close")) as last:
        in_pieces(last, LARGE[:1000], LARGE[1000:] + b"junk\r\n")
        assert values(last) == [0, 1, 2]


@pytest.mark.parametrize("notifies", [False, True])
def test_a_caller_that_leaves_a_large_body_under_tls_ends_its_call(secure, pems, notifies):
    request_id = f"leaves-{notifies}"
    with over_tls(
        secure, pems, head("/v1/unique", len(LARGE), **{"x-request-id": request_id})
    ) as leaving:
        in_pieces(leaving, LARGE[:1000], LARGE[1000:500_000])
        if notifies:
            with suppress(OSError):
                leaving.unwrap()
    (line,) = eventually(
        lambda: [e for e in secure.events("call") if e["request_id"] == request_id]
    )
    assert line["code"] == "cancelled"
