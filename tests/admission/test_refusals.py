"""A refused call leaves nothing behind: no memory, and none of its values in the log."""

import signal
from contextlib import contextmanager

import pytest

from tests.support import refusals
from tests.support.refusals import SECRET, SECRET_NUMBER
from tests.support.server import eventually


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with refusals.server_without_collector(tmp_path_factory.mktemp("refusals")) as server:
        yield server


def leftovers(server):
    before = len(server.events("leftovers"))
    server.process.send_signal(signal.SIGUSR1)
    (line,) = eventually(lambda: server.events("leftovers")[before:])
    return line["objects"]


@contextmanager
def leaving_nothing(server):
    calls = len(server.events("call"))
    yield
    eventually(lambda: server.events("call")[calls:])
    eventually(lambda: server.metric("bytes_in_flight") == 0)
    assert leftovers(server) == {}


@pytest.mark.parametrize("call", refusals.SDK_CALLS)
def test_a_refused_table(watched, transport, call):
    with leaving_nothing(watched):
        call(watched, transport)


@pytest.mark.parametrize("name", refusals.POSTS)
def test_a_refused_body(watched, name):
    with leaving_nothing(watched):
        refusals.post(watched, name)


@pytest.mark.parametrize(
    ("value", "context"),
    [(1, {"h": [*range(4096)]}), (-SECRET_NUMBER, {"h": []}), (1, {"h": SECRET}), (1, [SECRET])],
)
def test_a_refused_table_over_kserve_grpc(watched, value, context):
    with leaving_nothing(watched):
        refusals.over_kserve_grpc(watched, value, context)
