"""Metrics, timings, request ids, logs and traces."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tensorops.v1 import tensorops_pb2 as pb
from tensorops.v1.tensorops_pb2_grpc import TensorOpsStub
from tests.support.server import Server, eventually

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def call(server, transport, dtype="int64", **headers):
    """The headers, or the trailers, of a call of hash."""
    if transport == "rest":
        body = {"input": {"dtype": dtype, "data": [31415926]}}
        return httpx.post(f"{server.http}/v1/hash", json=body, headers=headers).headers
    request = pb.HashRequest(input={"dtype": dtype, "shape": [1], "data": bytes(8)})
    with grpc.insecure_channel(server.target) as channel:
        future = TensorOpsStub(channel).Hash.future(request, metadata=tuple(headers.items()))
        return dict(future.trailing_metadata())


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_replies_carry_timings_and_a_request_id(server, transport, dtype):
    reply = call(server, transport, dtype, **{"x-request-id": "ranker-7"})
    assert reply["x-request-id"] == "ranker-7"
    timings = dict(re.findall(r"(\w+);dur=([\d.]+)", reply["server-timing"]))
    assert list(timings) == ["queue", "decode", "compute", "encode"]
    assert (float(timings["compute"]) > 0) == (dtype == "int64")
    replaced = call(server, transport, dtype, **{"x-request-id": '"<odd id>"'})["x-request-id"]
    assert re.fullmatch("[0-9a-f]{16}", replaced)


def test_metrics_count_calls_errors_and_stages(server, transport):
    def counts():
        return [
            server.metric("calls_total", op="hash", transport=transport),
            server.metric("errors_total", op="hash", transport=transport, code="invalid_type"),
            server.metric("stage_seconds_count", op="hash", stage="compute"),
            server.metric("stage_seconds_bucket", op="hash", stage="decode", le="30.0"),
            server.metric("stage_seconds_sum", op="hash", stage="compute"),
        ]

    before = counts()
    for dtype in ("int64", "int64", "float64"):
        call(server, transport, dtype)
    *growth, seconds = [now - then for now, then in zip(counts(), before, strict=True)]
    assert growth == [3, 1, 2, 2]
    assert seconds > 0
    assert server.metric("bytes_in_flight") == server.metric("queue_depth") == 0


def test_logs_are_json_and_traces_follow_the_standard_variables():
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                assert "ranker-ops" in str(resource.resource)
                spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
            "OTEL_SERVICE_NAME": "ranker-ops",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }
        with Server(env=env) as server:
            parent = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
            call(server, "grpc", **parent)
            failed = call(server, "rest", "int8", **parent)
            httpx.post(f"{server.http}/v1/hash?%0A%7B%22level%22%3A1%7D=1", json={"input": [1]})
            eventually(lambda: len(spans) == 3)
            lines = [json.loads(line) for line in server.log.splitlines()]
        collector.shutdown()

    assert [(span.name, span.trace_id.hex()) for span in spans[:2]] == [
        ("tensorops.hash", TRACE)
    ] * 2
    assert [span.status.code for span in spans] == [0, 0, 0]
    assert [line["message"] for line in lines] == ["starting", "ready", "call", "call"]
    assert (lines[2]["request_id"], lines[2]["code"]) == (
        failed["x-request-id"],
        "invalid_argument",
    )
    assert "31415926" not in str(lines) + str(spans)
