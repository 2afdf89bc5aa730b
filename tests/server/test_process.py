"""Starting, refusing to start, and several workers."""

import json
import os
import signal
import subprocess

import httpx
import numpy as np
import psutil
import pytest
import torch

from tensorops import Client
from tests.support.server import COMMAND, Server, clean_environment, eventually


def refusal(*flags, **env):
    command = [*COMMAND, "serve", "--http-port=0", "--grpc-port=0", "--device=cpu", *flags]
    done = subprocess.run(
        command, env=clean_environment(**env), capture_output=True, text=True, timeout=60
    )
    assert done.returncode
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("flags", "env", "mentions"),
    [
        (["--workers=0"], {}, "--workers='0'"),
        ([], {"TENSOROPS_MAX_REPLY_BYTES": "lots"}, "TENSOROPS_MAX_REPLY_BYTES='lots'"),
        (["--device=tpu"], {}, "device='tpu'"),
        ([f"--device=cuda:{torch.cuda.device_count()}"], {}, "GPU"),
        (["--device=cuda"], {"CUDA_VISIBLE_DEVICES": ""}, "torch finds 0"),
        (["--http-port=9", "--grpc-port=9"], {}, "both 9"),
        (["--token-file=missing"], {}, "--token-file='missing'"),
        (["--token="], {}, "token"),
        ([f"--tls-cert={__file__}"], {}, "--tls-key"),
        ([f"--tls-cert={__file__}", f"--tls-key={__file__}"], {}, "PEM"),
        ([], {"OTEL_TRACES_EXPORTER": "zipkin"}, "zipkin"),
        (["--port=1"], {}, "--port"),
    ],
)
def test_a_bad_setting_stops_the_start_with_one_line(flags, env, mentions):
    assert mentions in refusal(*flags, **env)


@pytest.fixture(scope="module")
def workers():
    with Server(workers=2, env={"TENSOROPS_MEMORY_BUDGET": "2GiB"}, log_level="debug") as server:
        yield server


@pytest.mark.parametrize("flag", ["--http-port", "--grpc-port"])
def test_a_busy_port_stops_the_start(workers, transport, flag):
    port = workers.url(transport).rpartition(":")[2]
    assert f"{flag} {port}: Address already in use" in refusal(f"{flag}={port}")


def served_by(server, transport, calls=24):
    """The processes that answer calls, each on a connection of its own."""
    before = len(server.events("call"))
    for n in range(calls):
        with Client(server.url(transport)) as ops:
            assert ops.unique([n, n]).values.tolist() == [n]
    eventually(lambda: len(server.events("call")) == before + calls)
    return {event["pid"] for event in server.events("call")[before:]}


def test_workers_share_both_ports_and_their_metrics(workers, transport):
    assert len(served_by(workers, transport)) == 2
    eventually(lambda: workers.metric("calls_total", op="unique", transport=transport) == 24)
    assert {workers.metric("budget_bytes") for _ in range(8)} == {2**31}


def test_a_dead_worker_is_replaced(workers):
    victim, survivor = served_by(workers, "rest")
    assert workers.metric("worker_restarts_total") == 0
    counted = len(workers.events("call"))
    eventually(lambda: workers.metric("calls_total") == counted)
    os.kill(victim, signal.SIGKILL)
    eventually(lambda: workers.events("worker died"))
    assert served_by(workers, "rest", calls=2) == {survivor}
    eventually(lambda: len(served_by(workers, "grpc", calls=8) - {victim}) == 2, 60)
    assert workers.metric("budget_bytes") == 2**31
    assert workers.metric("calls_total") > counted
    assert {workers.metric("worker_restarts_total") for _ in range(8)} == {1}


def test_workers_do_not_outlive_a_killed_parent():
    with Server(workers=2) as server:
        children = psutil.Process(server.process.pid).children()
        server.process.kill()
        server.process.wait()

        def ended(child):
            try:
                return child.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        assert eventually(lambda: all(map(ended, children)))


def test_auto_logs_its_choice_and_a_dead_json_helper_is_replaced():
    x = np.arange(100_000)
    body = json.dumps({"input": x.tolist()})
    with Server(device="auto") as server:
        (start,) = server.events("starting")
        assert start["device"] == ("cuda" if torch.cuda.is_available() else "cpu")

        def call():
            return httpx.post(f"{server.http}/v1/stack", content=body, timeout=60)

        assert call().json()["output"]["data"] == x.tolist()
        (helper,) = [
            child
            for child in psutil.Process(server.process.pid).children()
            if "spawn_main" in " ".join(child.cmdline())
        ]
        helper.kill()
        assert [call().status_code for _ in range(2)] == [503, 200]
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0
        assert all(json.loads(line) for line in server.log.splitlines())
