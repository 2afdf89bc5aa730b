"""Prometheus metrics. With several workers, any one of them reports the sum over all."""

import os
from collections.abc import Mapping
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    multiprocess,
)

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
STAGES = ("queue", "decode", "compute", "encode")
_BUCKETS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        shared = FOLDER_VARIABLE in os.environ
        own = None if shared else self.registry
        if shared:
            multiprocess.MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]
        else:
            ProcessCollector(registry=self.registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"tensorops_{name}", meaning, registry=own, multiprocess_mode="livesum")

        self.queue_depth = gauge("queue_depth", "Calls that wait for memory.")
        self.bytes_in_flight = gauge("bytes_in_flight", "Memory that calls have reserved.")
        self.budget = gauge("budget_bytes", "Memory that calls may reserve.")
        calls = Counter("tensorops_calls", "Calls that ended.", ["op", "transport"], registry=own)
        self._errors = Counter(
            "tensorops_errors", "Calls that failed.", ["op", "transport", "code"], registry=own
        )
        stages = Histogram(
            "tensorops_stage_seconds",
            "The time that a successful call spent in each stage.",
            ["op", "stage"],
            registry=own,
            buckets=_BUCKETS,
        )
        # Looking up labels costs more than the update does.
        self._calls = cache(calls.labels)
        self._stage = cache(stages.labels)

    def record(self, op: str, transport: str, code: str, seconds: Mapping[str, float]) -> None:
        self._calls(op, transport).inc()
        if code != "ok":
            self._errors.labels(op, transport, code).inc()
            return
        for stage, spent in seconds.items():
            self._stage(op, stage).observe(spent)
