"""What a gateway in front of the server may want from a request, or do to a reply."""

import pytest

from tensorops import Client, InvalidArgumentError, UnavailableError, __version__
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
