"""What a gateway in front of the server may want from a request, or do to a reply."""

import gzip
import re
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import grpc
import numpy as np
import pytest

from tensorops import (
    Client,
    InternalError,
    InvalidArgumentError,
    TensorOpsError,
    TooLargeError,
    UnavailableError,
    UnsupportedFormatError,
    __version__,
)
from tests.support.forks import check
from tests.support.peers import Peer, answering, read_head, relative, relay


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_an_error_that_says_where_to(url_of, status):
    location = f"https://elsewhere.invalid/{'long/' * 20}v1/info"
    reply = f"HTTP/1.1 {status} Moved\r\nLocation: {location}\r\ncontent-length: 0\r\n\r\n"
    with answering(reply.encode()) as peer:
        with pytest.raises(InvalidArgumentError, match=f"HTTP {status}.*{location}"):
            Client(url_of(peer)).info()
        assert len(peer.accepted) == 1


def test_a_request_timeout_is_retried(server, url_of):
    def talk(connection):
        if len(peer.accepted) > 2:
            return relay(connection, server.http, up=relative)
        read_head(connection)
        return connection.sendall(b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\n\r\n")

    with Peer(talk) as peer:
        with pytest.raises(UnavailableError, match="HTTP 408"):
            Client(url_of(peer), retries=0).info()
        assert "limits" in Client(url_of(peer), retries=1).info()


def test_every_request_names_the_sdk_and_asks_for_no_compression(server, url_of):
    def note(data):
        sent.extend(data)
        return relative(data)

    sent = bytearray()
    with Peer(lambda connection: relay(connection, server.http, up=note)) as peer:
        ops = Client(url_of(peer))
        ops.info()
        check(ops, 1)
        check(ops, 2, 600_000)
    assert sent.count(f"\r\nuser-agent: tensorops/{__version__}\r\n".encode()) == 3
    assert sent.count(b"\r\naccept-encoding: identity\r\n") == 3


CALLS = {
    "npy": lambda ops: ops.unique([9, 4, 9]).values.tolist() == [4, 9],
    "arrow": lambda ops: ops.unique(["b", "a", "b"]).values.tolist() == ["a", "b"],
    "json": lambda ops: "limits" in ops.info(),
}
EACH_FORMAT = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def rewriting(http, change, framing="length", headers="", retype=str):
    """A gateway that passes one request on to the server, and the reply's body through `change`."""

    def talk(connection):
        start, *lines = read_head(connection).decode().strip().split("\r\n")
        asked = dict(line.split(": ", 1) for line in lines)
        content = connection.makefile("rb").read(int(asked.get("content-length", 0)))
        reply = http.request(*start.split()[:2], headers=asked, content=content)
        body = change(reply.content)
        media_type = retype(reply.headers["content-type"])
        head = f"HTTP/1.1 {reply.status_code} \r\ncontent-type: {media_type}\r\n"
        if framing == "length":
            head += f"content-length: {len(body)}\r\n"
        elif framing == "chunks":
            head += "transfer-encoding: chunked\r\n"
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        connection.sendall(f"{head}{headers}connection: close\r\n\r\n".encode() + body)

    return Peer(talk)


@EACH_FORMAT
def test_a_reply_without_a_length_that_is_cut_anywhere_is_unavailable(http, call):
    def cut(body):
        sizes.append(len(body))
        return body[:kept]

    sizes, kept = [], None
    with rewriting(http, cut, "close") as peer, Client(f"http://{peer.address}", retries=0) as ops:
        assert call(ops)
        for kept in (*range(0, sizes[0], 8), -1):  # noqa: B007
            with pytest.raises(UnavailableError, match="cut short"):
                call(ops)


@EACH_FORMAT
@pytest.mark.parametrize("framing", ["length", "chunks"])
@pytest.mark.parametrize(
    "damage",
    [lambda body: body[:-9], lambda body: body[::-1], lambda body: b"7"],
    ids=["short", "reversed", "number"],
)
def test_a_whole_reply_that_cannot_be_read_is_not_the_callers_fault(http, call, framing, damage):
    with rewriting(http, damage, framing) as peer:
        with pytest.raises(InternalError, match=re.escape(peer.address)) as failure:
            call(Client(f"http://{peer.address}"))
        assert failure.value.request_id


GZIP = "Content-Encoding: gzip\r\n"


@pytest.mark.parametrize("framing", ["length", "chunks", "close"])
def test_a_gzipped_reply_is_read(http, framing):
    with rewriting(http, gzip.compress, framing, GZIP) as peer:
        ops = Client(f"http://{peer.address}", retries=0)
        assert all(call(ops) for call in CALLS.values())
        assert ops.unique([9, 4, 9]).values.flags.writeable
        with pytest.raises(TooLargeError, match="reply"):
            ops.hash(np.arange(100_000), num_hash=60_000)


@pytest.mark.parametrize(
    ("framing", "kind"), [("length", InternalError), ("close", UnavailableError)]
)
@pytest.mark.parametrize(
    "damage",
    [lambda body: gzip.compress(body)[:-9], lambda body: gzip.compress(body)[:10] + b"\xff", bytes],
    ids=["short", "corrupt", "not-gzip"],
)
def test_a_damaged_gzipped_reply(http, framing, kind, damage):
    with rewriting(http, damage, framing, GZIP) as peer, pytest.raises(kind):
        Client(f"http://{peer.address}", retries=0).unique([1])


@pytest.mark.parametrize("framing", ["length", "close"])
def test_another_coding_is_refused_by_name(http, framing):
    with rewriting(http, bytes, framing, "content-encoding: br\r\n") as peer:
        with pytest.raises(UnsupportedFormatError, match="Content-Encoding 'br'"):
            Client(f"http://{peer.address}").unique([1])
        assert len(peer.accepted) == 1


@EACH_FORMAT
@pytest.mark.parametrize("retype", [str.upper, "{}; charset=utf-8".format, '{} ;a="b;c"'.format])
def test_a_media_type_may_have_parameters_and_any_case(http, call, retype):
    with rewriting(http, bytes, retype=retype) as peer:
        assert call(Client(f"http://{peer.address}"))


def retry_after_of(headers):
    reply = f"HTTP/1.1 503 \r\n{headers}\r\ncontent-length: 0\r\n\r\n"
    with answering(reply.encode()) as peer, pytest.raises(UnavailableError) as failure:
        Client(f"http://{peer.address}", retries=0).info()
    return failure.value.retry_after


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("7", 7),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 37),
        ("Sunday, 06-Nov-94 08:49:37 GMT", 37),
        ("Sun Nov  6 08:49:37 1994", 37),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        ("Sun, 06 Nov 99999999999 08:00:00 GMT", 0),
        ("9" * 400, 1e8),
        *[(malformed, 0) for malformed in ("-1", "1.5", "1_0", "nan", "soon", "")],
    ],
    ids=lambda each: str(each)[:30],
)
def test_each_form_of_retry_after(text, seconds):
    assert retry_after_of(f"Date: Sun, 06 Nov 1994 08:49:00 GMT\r\nRetry-After: {text}") == seconds


def test_a_date_to_retry_goes_by_our_clock_if_the_reply_has_none():
    assert (
        3000 < retry_after_of(f"Retry-After: {formatdate(time.time() + 3600, usegmt=True)}") <= 3600
    )


USER = "ann:s%40cret"
BASIC = "Basic YW5uOnNAY3JldA=="


def test_credentials_in_a_rest_url_are_sent(url_of):
    def talk(connection):
        heads.append(read_head(connection).decode())
        connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\n<html>")

    heads = []
    with Peer(talk) as peer, pytest.raises(InternalError) as failure:
        Client(url_of(peer).replace("://", f"://{USER}@")).info()
    assert f"\r\nauthorization: {BASIC}\r\n" in heads[0]
    assert "cret" not in heads[0] + str(failure.value)


def test_credentials_in_a_grpc_url_are_sent():
    class Gateway(grpc.GenericRpcHandler):
        def service(self, call):
            seen.update(call.invocation_metadata)

    seen, gateway = {}, grpc.server(ThreadPoolExecutor(1), [Gateway()])
    port = gateway.add_insecure_port("127.0.0.1:0")
    gateway.start()
    with pytest.raises(InternalError, match=f"^grpc://127.0.0.1:{port}: "):
        Client(f"grpc://{USER}@127.0.0.1:{port}").info()
    gateway.stop(0).wait()
    assert seen["authorization"] == BASIC


@pytest.mark.parametrize("token", [None, "a-token"])
@pytest.mark.parametrize(
    "start",
    [
        *(f"{scheme}://{USER}@" for scheme in ("http", "https", "grpc", "grpcs", "htp")),
        *("ann:secret@", "http://ann:se/cret@", "http://ann:s@cret@", "http://ann:[cret@"),
    ],
)
def test_no_error_shows_the_credentials(start, token):
    with Peer(lambda connection: None) as peer, pytest.raises(TensorOpsError) as failure:
        Client(start + peer.address, token, retries=0).info()
    assert not re.search("ann:|cret", "".join(traceback.format_exception(failure.value)))
    assert not (token and peer.accepted)
