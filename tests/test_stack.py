"""The image and the compose stack, under faults and overload. `make test-compose` runs these."""

import json
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import httpx
import numpy as np
import pytest

from tensorops import Client, UnavailableError
from tensorops.v1 import tensorops_pb2 as pb
from tests.support.compose import Stack, docker, inspect
from tests.support.load import mixed_calls
from tests.support.memory import mixed_load
from tests.support.programs import snippet
from tests.support.server import eventually

pytestmark = pytest.mark.stack


def test_the_container_is_confined_and_healthy(server):
    (container,) = server.containers("tensorops")
    about = inspect(container)
    assert (about["State"]["Health"]["Status"], about["HostConfig"]["ReadonlyRootfs"]) == (
        "healthy",
        True,
    )
    assert docker("exec", container, "id", "-u").strip() == "10001"
    ports = about["NetworkSettings"]["Ports"].values()
    assert [binding["HostIp"] for bindings in ports for binding in bindings] == ["127.0.0.1"] * 2


def test_the_documented_command_starts_the_one_server(server):
    program, plugin, *arguments = snippet("compose").split()
    assert (program, plugin) == ("docker", "compose")
    server.compose(*arguments, all_profiles=False)
    assert server.compose("ps", "--services").split() == ["tensorops"]


def test_the_gpu_profile_reserves_a_device(server):
    gpu = json.loads(server.compose("config", "--format", "json"))["services"]["gpu"]
    (device,) = gpu["deploy"]["resources"]["reservations"]["devices"]
    assert (device["capabilities"], gpu["build"]["args"]["TORCH"]) == (["gpu"], "cuda")


def test_the_image_starts_with_nothing_writable():
    options = ["--read-only", "--network=none", "--user=4321", "--env=NUMBA_CACHE_DIR="]
    container = docker("run", "--detach", *options, "tensorops").strip()
    try:
        eventually(lambda: inspect(container)["State"]["Health"]["Status"] == "healthy", 180)
        docker("stop", container)
        assert inspect(container)["State"]["ExitCode"] == 0
    finally:
        docker("rm", "--force", "--volumes", container)


def calls_served(container, transport):
    return docker("logs", container, stream="stderr").count(
        f'"transport":"{transport}","code":"ok"'
    )


def all_serve(replicas):
    """There is one gRPC connection, so only balancing by call can reach them all."""
    before = {(r, t): calls_served(r, t) for r in replicas for t in ("rest", "grpc")}
    eventually(lambda: all(calls_served(*key) > count for key, count in before.items()), 90)


def test_no_call_fails_when_one_replica_stops_and_one_is_killed():
    calls, done, finished = [*mixed_calls(100), *mixed_calls(200_000)], Counter(), threading.Event()

    def keep_calling(index, ops):
        draw = random.Random(index)
        while done[index] < 20_000 and not finished.is_set():
            draw.choice(calls)(ops)
            done[index] += 1

    def carry_on():
        goals = [done[index] + 25 for index in range(len(callers))]
        eventually(lambda: all(c.done() or done[i] >= goals[i] for i, c in enumerate(callers)), 90)

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"{stack.http}/health/ready").is_success

    with Stack("proxy", replicas=3, log_level="debug") as stack, ThreadPoolExecutor(4) as threads:
        replicas = stack.containers("replica")
        eventually(answers, 60)
        with Client(stack.http) as rest, Client(stack.grpc) as over_grpc:
            callers = [
                threads.submit(keep_calling, *each) for each in enumerate([rest, over_grpc] * 2)
            ]
            try:
                all_serve(replicas)
                docker("stop", replicas[0])
                assert inspect(replicas[0])["State"]["ExitCode"] == 0
                all_serve(replicas[1:])  # By now each has been through its health checks.
                carry_on()
                docker("kill", replicas[1])
                carry_on()
            finally:
                finished.set()
                for caller in callers:
                    caller.result()
    print(f"{done.total()} calls, none failed")


def test_ten_times_the_budget_is_answered_or_cleanly_refused():
    x = np.random.default_rng(0).permutation(6_000_000)
    request = pb.UniqueRequest(
        input={"dtype": "int64", "shape": x.shape, "data": x.tobytes()},
        params={"return_inverse": True},
    ).SerializeToString()

    def call(kind):
        """True for a right answer, False for a clean refusal."""
        try:
            if kind != "unary":
                with Client(stack.url(kind), retries=0) as ops:
                    inverse = ops.unique(x, return_inverse=True).inverse
            else:
                with grpc.insecure_channel(
                    stack.target, [("grpc.max_receive_message_length", -1)]
                ) as channel:
                    reply = channel.unary_unary("/tensorops.v1.TensorOps/Unique")(
                        request, timeout=120
                    )
                inverse = np.frombuffer(pb.UniqueResponse.FromString(reply).inverse.data, np.int64)
        except (UnavailableError, grpc.RpcError) as error:
            assert "overloaded" in str(error)  # noqa: PT017
            return False
        assert np.array_equal(inverse, x)
        return True

    with Stack(memory_limit="2g") as stack:
        budget = stack.metric("budget_bytes")
        assert budget == 2**30
        # By their inputs and outputs alone, without the scratch space that they also need.
        kinds = ["rest", "rest", "grpc", "grpc", "unary"] * 18
        assert len(kinds) * 2.5 * x.nbytes >= 10 * budget
        with ThreadPoolExecutor(len(kinds)) as threads:
            answered = Counter(threads.map(call, kinds))
        assert answered[True]
        assert answered[False]
        eventually(lambda: stack.metric("bytes_in_flight") == 0)
        (container,) = stack.containers("tensorops")
        about = inspect(container)
        assert (about["State"]["OOMKilled"], about["RestartCount"]) == (False, 0)
        peak = docker("exec", container, "grep", "VmHWM", "/proc/1/status")
        print(f"{answered[True]} answered, {answered[False]} refused; {peak}")


def test_a_container_of_one_gib_survives_mixed_load():
    with Stack(memory_limit="1g") as stack:
        assert stack.metric("budget_bytes") == 2**29
        mixed_load(stack)
        eventually(lambda: stack.metric("bytes_in_flight") == 0)
        (container,) = stack.containers("tensorops")
        about = inspect(container)
        assert (about["State"]["OOMKilled"], about["RestartCount"]) == (False, 0)
        assert stack.metric("errors_total", code="unavailable") == 0
