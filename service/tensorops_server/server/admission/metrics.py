"""Prometheus metrics. With several workers, any one of them reports the sum over all."""

import math
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    multiprocess,
)
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from tensorops_server.engine.series import InputSeries, Series

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
STAGES = ("queue", "decode", "compute", "encode")
_BUCKETS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)


class Usage(NamedTuple):
    seconds: float
    stages: Mapping[str, float]
    received: int
    sent: int


def worker_restarts(registry: CollectorRegistry | None = None) -> Counter:
    """With no registry it counts in the folder that the workers share."""
    return Counter(
        "tensorops_worker_restarts", "Workers that replaced a dead one.", registry=registry
    )


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        shared = FOLDER_VARIABLE in os.environ
        registry = None if shared else self.registry
        if shared:
            multiprocess.MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]
        else:
            ProcessCollector(registry=self.registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(
                f"tensorops_{name}", meaning, registry=registry, multiprocess_mode="livesum"
            )

        self.queue_depth = gauge("queue_depth", "Calls that wait for memory.")
        self.bytes_in_flight = gauge("bytes_in_flight", "Memory that calls have reserved.")
        self.budget = gauge("budget_bytes", "Memory that calls may reserve.")
        self._lookups = Counter(
            "tensorops_lookups",
            "Values that were looked up.",
            ["feature_set", "feature", "vocabulary", "result"],
            registry=registry,
        )
        self._input_values = Counter(
            "tensorops_input_values",
            "Values of a feature set's inputs.",
            ["feature_set", "input", "result"],
            registry=registry,
        )
        self._calls = Counter(
            "tensorops_calls", "Calls that ended.", ["op", "transport"], registry=registry
        )
        self._errors = Counter(
            "tensorops_errors", "Calls that failed.", ["op", "transport", "code"], registry=registry
        )
        self._received = Counter(
            "tensorops_received_bytes", "Bytes of requests.", ["op", "transport"], registry=registry
        )
        self._sent = Counter(
            "tensorops_sent_bytes", "Bytes of results.", ["op", "transport"], registry=registry
        )
        self._seconds = Histogram(
            "tensorops_call_seconds",
            "The time of a successful call, with its upload and its reply.",
            ["op", "transport"],
            registry=registry,
            buckets=_BUCKETS,
        )
        self._stages = Histogram(
            "tensorops_stage_seconds",
            "The time that a successful call spent in each stage.",
            ["op", "stage"],
            registry=registry,
            buckets=_BUCKETS,
        )
        self._pending: defaultdict[tuple[str, str, str], list[Usage]] = defaultdict(list)
        worker_restarts(registry)

    def record(self, op: str, transport: str, code: str, usage: Usage) -> None:
        """Only noted: updating the library's metrics call by call takes a fifth of a small call."""
        self._pending[op, transport, code].append(usage)

    def count(self, version: str, series: Series, result: str, amount: int) -> None:
        """Add what the engine has counted for a version or, with "", for plain ops."""
        if isinstance(series, InputSeries):
            self._input_values.labels(version, series.input, result).inc(amount)
        else:
            vocabulary = f"{version}/{series.vocabulary}" if version else series.vocabulary
            self._lookups.labels(version, series.feature, vocabulary, result).inc(amount)

    def flush(self) -> None:
        while self._pending:
            (op, transport, code), calls = self._pending.popitem()
            self._calls.labels(op, transport).inc(len(calls))
            self._received.labels(op, transport).inc(sum([call.received for call in calls]))
            self._sent.labels(op, transport).inc(sum([call.sent for call in calls]))
            if code != "ok":
                self._errors.labels(op, transport, code).inc(len(calls))
                continue
            _observe_all(self._seconds.labels(op, transport), [call.seconds for call in calls])
            for stage in STAGES:
                _observe_all(self._stages.labels(op, stage), [call.stages[stage] for call in calls])


class WithoutRemovedVersions(Collector):
    """Leaves out their series, which cannot be deleted from the files that workers share."""

    def __init__(self, registry: CollectorRegistry, loaded: Container[str]) -> None:
        self._registry, self._loaded = registry, loaded

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            family.samples = [each for each in family.samples if self._is_shown(each.labels)]
            yield family

    def _is_shown(self, labels: Mapping[str, str]) -> bool:
        version = labels.get("feature_set") or labels.get("op", "")  # KServe's op is a version.
        return "/" not in version or version in self._loaded


def _observe_all(histogram: Histogram, amounts: list[float]) -> None:
    """`observe` for many amounts at once, through private names: pyproject.toml pins them."""
    amounts.sort()
    below = 0
    for bound, bucket in zip((*_BUCKETS, math.inf), histogram._buckets, strict=True):
        if count := bisect_right(amounts, bound) - below:
            bucket.inc(count)
            below += count
    histogram._sum.inc(sum(amounts))
