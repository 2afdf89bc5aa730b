"""A real server in a process of its own, on free loopback ports."""

import json
import os
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
VOCABULARIES = ROOT / "tests/vocabularies"
COMMAND = (os.environ.get("SERVER_PYTHON", sys.executable), "-m", "tensorops_server")
_NO_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # httpx would load its roots for each request.


def clean_environment(**more):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TENSOROPS_", "OTEL_"))}
    return inherited | more


def eventually(condition, seconds=15.0):
    """The first true result of `condition`."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(pause := min(1.2 * pause, 0.1))
    return result


class Address:
    """Where a server listens, whoever started it."""

    def __init__(self, http, grpc):
        self.http, self.grpc = http, grpc

    @property
    def target(self):
        return self.grpc.partition("://")[2]

    @property
    def http_port(self):
        return int(self.http.rpartition(":")[2])

    def url(self, transport):
        return self.http if transport == "rest" else self.grpc

    def events(self, message):
        lines = [line for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [event for event in map(json.loads, lines) if event["message"] == message]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        page = httpx.get(f"{self.http}/metrics", verify=_NO_TRUST).raise_for_status().text
        return sum(
            sample.value
            for family in text_string_to_metric_families(page)
            for sample in family.samples
            if sample.name == f"tensorops_{name}" and labels.items() <= sample.labels.items()
        )


class Server(Address):
    """Keywords are flags of `tensorops serve`. Leaving the `with` block stops it."""

    def __init__(self, *, env=None, command=COMMAND, patience=600, **flags):
        flags = {"http_port": 0, "grpc_port": 0, "device": "cpu"} | flags
        arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "serve", *arguments],
                stderr=log,
                env=clean_environment(**env or {}),
                cwd=self._folder.name,
            )
        try:
            eventually(lambda: self.events("ready") or self.process.poll() is not None, patience)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.__exit__()
            raise
        (ready,) = self.events("ready")
        super().__init__(*(ready[key].replace("0.0.0.0", "127.0.0.1") for key in ("http", "grpc")))

    @property
    def log(self):
        return self._log.read_text()

    def memory(self):
        """Resident bytes, over the server's processes."""
        top = psutil.Process(self.process.pid)
        return sum(each.memory_info().rss for each in (top, *top.children(recursive=True)))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()
