"""OpenTelemetry traces: a span per call, if the standard variables name somewhere to send it."""

import os
import time
from collections.abc import Callable, Mapping

from tensorops import __version__
from tensorops.errors import InvalidArgumentError, quoted

Facts = dict[str, str | int | float | list[str]]

# What REST answers with a 5xx: OpenTelemetry's conventions keep a server span's error for those.
_SERVER_FAULTS = ("unavailable", "deadline_exceeded", "internal")


def _variable(*names: str) -> str:
    return next((value for name in names if (value := os.environ.get(f"OTEL_{name}"))), "").lower()


def exporter_name() -> str | None:
    """ "console", "grpc" or "http/protobuf"; None while tracing is off."""
    endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    name = _variable("TRACES_EXPORTER") or ("otlp" if endpoint else "none")
    if name == "none" or _variable("SDK_DISABLED") == "true":
        return None
    if name not in ("otlp", "console"):
        raise InvalidArgumentError(
            f"OTEL_TRACES_EXPORTER={quoted(name)}: use otlp, console or none"
        )
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")
    if protocol not in ("", "grpc", "http/protobuf"):
        raise InvalidArgumentError(f"OTLP protocol {quoted(protocol)}: use grpc or http/protobuf")
    return name if name == "console" else protocol or "http/protobuf"


class Tracing:
    def __init__(self, exporter: str) -> None:
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider, export

        exporters: dict[str, Callable[[], export.SpanExporter]] = {
            "console": export.ConsoleSpanExporter,
            "grpc": over_grpc.OTLPSpanExporter,
            "http/protobuf": over_http.OTLPSpanExporter,
        }
        ours = Resource.create({"service.name": "tensorops", "service.version": __version__})
        self._provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
        self._provider.add_span_processor(export.BatchSpanProcessor(exporters[exporter]()))
        self._tracer = self._provider.get_tracer("tensorops")

    def record(self, headers: Mapping[str, str], seconds: float, facts: Facts) -> None:
        """A call that has just ended, as a child of the span that its headers name."""
        from opentelemetry import propagate, trace

        span = self._tracer.start_span(
            f"tensorops.{facts['op']}",
            propagate.extract(headers),
            trace.SpanKind.SERVER,
            {f"tensorops.{name}": value for name, value in facts.items()},
            start_time=time.time_ns() - int(seconds * 1e9),
        )
        if facts["code"] in _SERVER_FAULTS:
            span.set_status(trace.StatusCode.ERROR, str(facts["code"]))
        span.end()

    def close(self) -> None:
        self._provider.shutdown()
