"""Triton's statistics, read off the Prometheus metrics so that they too cover all workers."""

import asyncio
from collections import Counter
from typing import Any

from tensorops_server.server.admission.runtime import Runtime
from tensorops_server.server.kserve import models

_STAGES = {
    "queue": "queue",
    "compute_input": "decode",
    "compute_infer": "compute",
    "compute_output": "encode",
}


async def statistics(runtime: Runtime, name: str = "", version: str = "") -> dict[str, Any]:
    """Those of one model or, with no name, of all."""
    snapshot = runtime.catalog.snapshot
    chosen = [models.find(snapshot, name, version)] if name else models.every(snapshot)
    totals: Counter[tuple[str, str, str]] = Counter()
    runtime.publish_metrics()
    for family in await asyncio.to_thread(lambda: list(runtime.metrics.registry.collect())):
        for sample in family.samples:
            scale = 1e9 if sample.name.endswith("_sum") else 1
            key = (sample.labels.get("op", ""), sample.name, sample.labels.get("stage", ""))
            totals[key] += round(sample.value * scale)
    return {"model_stats": [_of_model(each, totals) for each in chosen]}


def _of_model(model: models.Model, totals: Counter[tuple[str, str, str]]) -> dict[str, Any]:
    name = model.label
    count = totals[name, "tensorops_stage_seconds_count", "compute"]
    stages = {
        theirs: {"count": count, "ns": totals[name, "tensorops_stage_seconds_sum", ours]}
        for theirs, ours in _STAGES.items()
    }
    outcomes = {
        "success": {"count": count, "ns": sum(stage["ns"] for stage in stages.values())},
        "fail": {"count": totals[name, "tensorops_errors_total", ""], "ns": 0},
        "cache_hit": {"count": 0, "ns": 0},
        "cache_miss": {"count": 0, "ns": 0},
    }
    return {
        "name": model.name,
        "version": model.version,
        "last_inference": 0,
        "inference_count": count,
        "execution_count": count,
        "inference_stats": outcomes | stages,
        "batch_stats": [],
    }
