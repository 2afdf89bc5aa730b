"""A refused call leaves nothing behind: no memory, and none of its values in the log."""

import json
import signal
import subprocess
import sys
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
    assert SECRET not in server.log
    assert str(SECRET_NUMBER) not in server.log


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
    [(1, {"h": [*range(8192)]}), (-SECRET_NUMBER, {"h": []}), (1, {"h": SECRET}), (1, [SECRET])],
)
def test_a_refused_table_over_kserve_grpc(watched, value, context):
    with leaving_nothing(watched):
        refusals.over_kserve_grpc(watched, value, context)


def test_the_log_tells_which_rule_refused_a_call(watched):
    reply = refusals.post(watched, "a value in a header")
    (line,) = [
        e for e in watched.events("call") if e["request_id"] == reply.headers["x-request-id"]
    ]
    assert SECRET in reply.json()["detail"]
    assert "Content-Type {quoted(media_type)} is not one of" in line["detail"]
    assert "formats.py:" in line["raised_at"]


CARELESS_LIBRARY = """
import asyncio, logging, sys, warnings
from tensorops_server.server.process import logs

async def fail():
    raise KeyError(sys.argv[1])

async def main():
    asyncio.create_task(fail())
    await asyncio.sleep(0)
    try:
        await fail()
    except KeyError:
        logging.getLogger("library").exception("it failed")
    warnings.warn(sys.argv[1])

logs.configure("info")
asyncio.run(main())
"""


def test_exceptions_and_warnings_are_logged_without_their_messages():
    command = [sys.executable, "-c", CARELESS_LIBRARY, SECRET]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    lines = {line["logger"]: line for line in map(json.loads, log.splitlines())}
    assert SECRET not in log
    assert lines["library"]["exc_info"].endswith("in fail\nKeyError")
    assert lines["asyncio"]["message"] == "Task exception was never retrieved"
    assert lines["py.warnings"]["message"] == "UserWarning"
