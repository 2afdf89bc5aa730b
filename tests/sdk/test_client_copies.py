"""A client in other processes and event loops, and its errors on their way back."""

import asyncio
import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop

from tensorops import AsyncClient, Client, InvalidArgumentError, TooLargeError, UnavailableError
from tensorops.errors import BY_CODE
from tensorops_server import embedded
from tests.support.forks import check
from tests.support.server import ROOT, eventually

COPIES = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)


def run(*arguments):
    command = [sys.executable, "-m", "tests.support.forks", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr


def test_dataloader_workers_get_their_own_answers_however_they_are_started(server):
    run("loaders", server.http, server.grpc)


def test_a_fork_that_closes_its_client_leaves_the_parents_alone(server):
    run("children_close", server.http, server.grpc)


def test_a_fork_has_kernel_threads_and_a_free_compiler():
    run("kernels")


def test_grpc_refuses_a_fork_that_was_made_during_a_call(server):
    run("during_a_call", server.http, server.grpc)


@COPIES
@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_a_copy_works_on_after_the_original_is_closed(server, transport, kind, duplicate):
    original = kind(server.url(transport), retries=0)
    check(original, 1)
    twin = duplicate(original)
    original.close() if kind is Client else asyncio.run(original.aclose())
    check(twin, 2)
    with pytest.raises(InvalidArgumentError, match="closed"):
        check(duplicate(original), 3)


@COPIES
def test_a_copy_of_an_embedded_client_keeps_its_arguments(duplicate):
    twin = duplicate(embedded(max_reply_bytes=1000))
    check(twin, 1)
    with pytest.raises(TooLargeError):
        twin.hash(list(range(1000)))


def test_an_async_client_serves_loops_in_turn_and_at_once(server, transport):
    ops = AsyncClient(server.url(transport), retries=0)

    async def many(start):
        wanted = list(range(start, start + 70))  # More than a loop has connections.
        results = await asyncio.gather(*(ops.unique([n, n]) for n in wanted))
        return [found.values.item() for found in results] == wanted

    assert asyncio.run(many(0))
    assert uvloop.run(many(100))
    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(lambda start: asyncio.run(many(start)), (200, 300)))
    asyncio.run(ops.aclose())


@COPIES
@pytest.mark.parametrize("kind", BY_CODE.values())
def test_an_error_survives_the_trip_between_processes(kind, duplicate):
    error = kind("no").within("hash")
    error.request_id = "a1"
    if kind is UnavailableError:
        error.retry_after = 2
    twin = duplicate(error)
    assert (type(twin), str(twin), vars(twin)) == (kind, "hash: no", vars(error))


def test_an_error_has_the_request_id_of_the_log(server, client):
    with pytest.raises(TooLargeError) as refused:
        client.hash(list(range(100_000)), num_hash=60_000)
    request_id = refused.value.request_id
    (line,) = eventually(
        lambda: [e for e in server.events("call") if e["request_id"] == request_id]
    )
    assert line["code"] == "too_large"
    with pytest.raises(InvalidArgumentError) as unsent:
        client.hash([1], 0)
    assert unsent.value.request_id is None
