"""What the log, the metrics and the spans tell whoever is on call."""

import json
import time

import httpx
import numpy as np
import pytest
from opentelemetry.sdk.trace import export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tensorops import Client, Feature, Hash, Pad, Ragged, TooLargeError, Unique
from tensorops.errors import BY_CODE
from tensorops_server.server.admission.tracing import Tracing
from tensorops_server.server.rest.problems import STATUS
from tests.support import formats
from tests.support.server import Server, eventually

SECRET = 31415926535


@pytest.fixture(scope="module")
def logging():
    with Server(log_level="debug", max_reply_bytes="8MiB") as server:
        yield server


@pytest.fixture
def ops(logging, transport):
    with Client(logging.url(transport)) as client:
        yield client


def line_of(server, call):
    before = len(server.events("call"))
    call()
    (line,) = eventually(lambda: server.events("call")[before:])
    return line


@pytest.mark.parametrize("count", [1000, 400_000])
def test_a_line_has_shapes_bytes_and_steps(logging, ops, count):
    x = SECRET + np.arange(count).reshape(-1, 2) % 4
    line = line_of(logging, lambda: ops.pipeline(x, Hash(mod_by=2**40), Unique()))
    assert line["inputs"] == [f"input: int64 [{count // 2}, 2]"]
    assert (line["steps"], line["outputs"]) == (["hash | unique"], ["values: int64 [2]"])
    assert x.nbytes < line["received_bytes"] + 1 < x.nbytes + 1000
    assert 16 <= line["sent_bytes"] < 1000
    assert line["reserved_bytes"] > x.nbytes


def test_a_line_has_no_values_and_no_parameters(logging, ops):
    x = Ragged(np.full(3, SECRET), [[2, 1]])
    line = line_of(logging, lambda: ops.pipeline(x, Pad(length=2, pad_value=SECRET)))
    assert line["inputs"] == ["input: int64 [3] in 2 sequences"]
    assert str(SECRET) not in logging.log


def test_a_refused_call_still_shows_what_it_asked_for(logging, ops):
    def call():
        with pytest.raises(TooLargeError):
            ops.hash(np.arange(2000), num_hash=1000)

    line = line_of(logging, call)
    assert (line["inputs"], line["steps"]) == (["input: int64 [2000]"], ["hash"])
    assert "outputs" not in line


def test_a_line_stays_short_and_names_stay_text(logging, ops):
    odd = 'a\n{"level": "ERROR"}\u2028' + "x" * 500
    table = {name: np.arange(2) for name in (odd, *map(str, range(999)))}
    features = {f"f{n}": Feature(name, Hash()) for n, name in enumerate(table)}
    line = line_of(logging, lambda: ops.transform(table, features))
    assert line["inputs"][0].startswith(r"""'a\n{"level": "ERROR"}\u""")
    assert line["steps"] == [*(f"f{n}: hash" for n in range(8)), "and 992 more"]
    assert len(json.dumps(line)) < 1500
    assert all(json.loads(each)["level"] != "ERROR" for each in logging.log.splitlines())


@pytest.mark.parametrize("accept", [formats.NPY, formats.JSON])
@pytest.mark.parametrize("count", [3, 100_000])
def test_metrics_count_the_bytes_of_bodies(logging, count, accept):
    def counts():
        names = ("received_bytes_total", "sent_bytes_total", "call_seconds_count")
        return np.array([logging.metric(name, op="stack", transport="rest") for name in names])

    body, before = formats.npy(np.arange(count)), counts()
    reply = httpx.post(f"{logging.http}/v1/stack", content=body, headers={"accept": accept})
    eventually(lambda: counts()[-1] > before[-1])
    assert (counts() - before).tolist() == [len(body), len(reply.content), 1]


def test_a_calls_time_includes_its_upload(logging):
    def slowly():
        yield b'{"input": '
        eventually(lambda: logging.metric("bytes_in_flight"))
        time.sleep(0.2)
        yield b"[[1]]}"

    httpx.post(f"{logging.http}/v1/unstack", content=slowly()).raise_for_status()
    assert eventually(lambda: logging.metric("call_seconds_sum", op="unstack")) > 0.2
    assert logging.metric("call_seconds_bucket", op="unstack", le="0.1") == 0


def test_only_the_servers_faults_mark_a_span(monkeypatch):
    exporter = InMemorySpanExporter()
    monkeypatch.setattr(export, "ConsoleSpanExporter", lambda: exporter)
    tracing = Tracing("console")
    for code in ("ok", "cancelled", *BY_CODE):
        tracing.record({}, 0.1, {"op": "hash", "code": code, "steps": ["hash"]})
    tracing.close()
    failed = [span for span in exporter.get_finished_spans() if not span.status.is_ok]
    assert {span.attributes["tensorops.code"] for span in failed} == {
        code for code, status in STATUS.items() if status >= 500
    }
