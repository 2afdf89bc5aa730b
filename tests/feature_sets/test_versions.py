"""Versions come and go while a server runs."""

import os
import re
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pytest
from pyarrow import parquet

import tensorops_server
from tensorops import Client, Feature, FeatureSet, InvalidArgumentError, Lookup
from tests.support.server import VOCABULARIES, Server, eventually

FEATURES = {name: Feature("item", Lookup(vocabulary=name)) for name in "ab"}


@pytest.fixture
def fitting(tmp_path):
    """Fits the next version of `s` on these items, and gives it."""
    (tmp_path / "sets").mkdir()

    def fit(items, name="sets/s"):
        parquet.write_table(pa.table({"item": items}), tmp_path / "in.parquet")
        return tensorops_server.fit(
            tmp_path / "in.parquet", FeatureSet(features=FEATURES), tmp_path / name
        )

    return fit


def listed(server):
    return list(httpx.get(f"{server.http}/v1/info").json()["feature_sets"])


def mapped(server):
    """For each process, the inodes of its vocabularies."""
    top = psutil.Process(server.process.pid)
    maps = [Path(f"/proc/{each.pid}/maps").read_text() for each in (top, *top.children())]
    return [set(re.findall(r"(\d+) +/memfd:tensorops-vocabularies", each)) for each in maps]


@pytest.mark.parametrize("workers", [1, 2])
def test_no_call_fails_or_mixes_two_while_versions_come_and_go(fitting, tmp_path, workers):
    fitting([7])
    seen, ended = {1}, threading.Event()

    def call():
        """New connections, so that both workers are met. In version n, item 7 has id n + 1."""
        while not ended.is_set():
            for number in (1, max(seen), max(seen) + 1):
                was_seen = number in seen
                body = {"feature_set": f"s/{number}", "rows": [{"item": 7}]}
                reply = httpx.post(f"{server.http}/v1/transform", json=body, verify=False)
                if reply.status_code == 200 or was_seen:
                    assert [each["data"] for each in reply.json().values()] == [[number + 1]] * 2
                    seen.add(number)

    with (
        Server(feature_sets=tmp_path / "sets", workers=workers) as server,
        ThreadPoolExecutor(2) as threads,
    ):
        callers = [threads.submit(call) for _ in range(2)]
        try:
            for number in (2, 3, 4):
                fitting(list(range(7, 7 + number)))
                eventually(lambda n=number: n in seen or any(each.done() for each in callers), 60)
            shutil.rmtree(tmp_path / "sets/s/2")
            eventually(lambda: listed(server) == ["s/1", "s/3", "s/4"])
        finally:
            ended.set()
        for each in callers:
            each.result()
        # Equal vocabularies are one, all processes map the same, and the removed one is gone.
        eventually(lambda: {len(each) for each in mapped(server)} - {0} == {3})
        assert len(set().union(*mapped(server))) == 3
        if workers > 1:
            os.kill(server.events("worker started")[0]["worker_pid"], signal.SIGKILL)
            fitting([7, 8, 9, 10, 11])
            with Client(server.http) as ops:
                eventually(lambda: "s/5" in ops.info()["feature_sets"], 60)
            eventually(lambda: sum(len(each) == 4 for each in mapped(server)) == 3, 60)


def test_a_damaged_version_is_logged_and_the_others_go_on(fitting, tmp_path):
    fitting([7])
    whole = Path(fitting([8], "elsewhere/s").folder)
    copy = shutil.copytree(whole, tmp_path / "sets/s/2")
    (copy / "b.parquet").write_bytes(b"PAR1")
    with Server(feature_sets=tmp_path / "sets", vocabularies=VOCABULARIES) as server:
        (event,) = server.events("feature set not loaded")
        assert (event["feature_set"], "b.parquet" in event["detail"]) == ("s/2", True)
        assert listed(server) == ["s/1"]
        shutil.copy(whole / "b.parquet", copy)
        eventually(lambda: listed(server) == ["s/1", "s/2"])
        with Client(server.http) as ops:
            ops.transform({"item": [7, 7, 8, None]}, "s/1")
            ops.lookup(["hat", "shoe", "tie"], "item")
            counts = [
                server.metric("lookups_total", vocabulary=name, result=result)
                for name in ("s/1/a", "item")
                for result in ("known", "unknown", "null")
            ]
            assert counts == [2, 1, 1, 1, 2, 0]
            shutil.rmtree(tmp_path / "sets/s")
            digest = fitting([9]).digest
            eventually(lambda: ops.info()["feature_sets"].get("s/1", {}).get("digest") == digest)
            with pytest.raises(InvalidArgumentError, match="has the digest"):
                ops.transform({"item": [7]}, "s/1")


def test_a_version_that_does_not_fit_is_logged_and_not_served(fitting, tmp_path):
    fitting([7])
    memory = psutil.virtual_memory().total
    with Server(feature_sets=tmp_path / "sets", memory_budget=memory) as server:
        (event,) = server.events("feature set not loaded")
        assert "beside the memory budget" in event["detail"]
        assert listed(server) == []


def test_an_embedded_client_finds_a_new_version_when_it_is_first_named(fitting, tmp_path):
    ops = tensorops_server.embedded(feature_sets=tmp_path / "sets")
    with pytest.raises(InvalidArgumentError, match="no feature set"):
        ops.transform({"item": np.array([7])}, "s/1")
    fitting([7])
    assert ops.transform({"item": np.array([7])}, "s/1")["a"].tolist() == [2]
