"""Round trips to a server on loopback, which shares this machine's cores with the caller."""

import json
import math
import multiprocessing
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import numpy as np

from benchmarks import inputs, triton
from benchmarks.harness import check, compare, heading, medians, milliseconds, row, speedup
from benchmarks.inputs import BOTH, torch_unique
from tensorops import Client, Hash, Unique
from tests.support import formats
from tests.support.programs import free_ports
from tests.support.server import ROOT, Server, eventually

WRK_SECONDS = 3
AS_NPY = {"Content-Type": formats.NPY, "Accept": formats.NPY}


@contextmanager
def clients():
    with Server() as server, Client(server.http) as rest, Client(server.grpc) as grpc:
        yield {"REST": rest, "gRPC": grpc}


def counts_of_halves(x):
    """NumPy's best: a histogram of the bit patterns, in chunks that stay in the cache."""
    bits = x.reshape(-1).view(np.uint16)
    chunks = (bits[at : at + 2**17] for at in range(0, bits.size, 2**17))
    totals = sum(np.bincount(chunk, minlength=2**16) for chunk in chunks)
    present = np.flatnonzero(totals)
    values, inverse = np.unique(present.astype(np.uint16).view(x.dtype), return_inverse=True)
    return values, np.bincount(inverse, totals[present]).astype(np.int64)


def round_trips():
    heading("Other round trips")
    skewed, halves = inputs.skewed(), inputs.halves()
    with clients() as each:
        for name, ops in each.items():
            ours, work = partial(ops.unique, halves, return_counts=True), "62M float16, counts only"
            check(ours(), counts_of_halves(halves))
            compare(f"{work}, {name}", ours, {"np.bincount": partial(counts_of_halves, halves)})
            if name == "REST":
                peers = {"torch": partial(torch_unique, halves, return_counts=True)}
                compare("the same, against torch's slow float16 path", ours, peers, faster=50)
        for name, ops in each.items():
            one = partial(ops.pipeline, skewed, Hash(mod_by=2**20), Unique(**BOTH))

            def two(ops=ops):
                return ops.unique(ops.hash(skewed, 2**20), **BOTH)

            check(one(), torch_unique(ops.hash(skewed, 2**20), **BOTH))
            compare(f"hash then unique of 10M, {name}", one, {"two calls": two}, faster=1.4)


@contextmanager
def peer_server(script, *arguments):
    """Gives the port, which the script takes as its first argument."""
    (port,) = free_ports(1)
    process = subprocess.Popen([sys.executable, script, str(port), *arguments])

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/")

    try:
        eventually(answers, 60)
        yield port
    finally:
        process.terminate()
        process.wait()


def requests_per_second(url, body, headers=AS_NPY):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "body").write_bytes(body)
        Path(folder, "post.lua").write_text(
            'wrk.method = "POST"; wrk.body = io.open("body", "rb"):read("*a")\n'
            + "".join(f'wrk.headers["{name}"] = "{value}"\n' for name, value in headers.items())
        )
        command = ["wrk", "-t1", "-c16", f"-d{WRK_SECONDS}s", "-s", "post.lua", url]
        report = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True
        ).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        raise AssertionError(report)
    return float(re.search(r"Requests/sec:\s*(\S+)", report)[1])


def require_wrk():
    if not shutil.which("wrk"):
        sys.exit("the small-call benchmarks need wrk (apt install wrk)")


def checked_url(server, x):
    """Where a .npy of `x` is to be posted for its unique, once that has given the right answer."""
    url = f"{server.http}/v1/unique?return_inverse=true&return_counts=true"
    reply = formats.read_numpy(httpx.post(url, content=formats.npy(x), headers=AS_NPY))
    check([each.array for each in reply.values()], torch_unique(x, **BOTH))
    return url


def small_calls():
    require_wrk()
    heading("Calls on 1,000 ids")
    x = inputs.skewed(1000)
    body, expected = formats.npy(x), torch_unique(x, **BOTH)
    with peer_server(Path(__file__).with_name("echo.py")) as port:
        echo = f"http://127.0.0.1:{port}/echo"
        with Server(workers=2) as server:
            url = checked_url(server, x)
            rates = [[requests_per_second(at, body) for at in (url, echo)] for _ in range(5)]
        ours, theirs = map(statistics.median, zip(*rates, strict=True))
        cells = (f"{ours:,.0f}/s", f"echo {theirs:,.0f}/s", f"{ours / theirs:.2f}x the rate")
        row("wrk, 16 connections, 2 workers", *cells, "1x", ours >= theirs)

        with clients() as each, httpx.Client() as http:
            peers = {"echo by httpx": lambda: http.post(echo, content=body)}
            for name, ops in each.items():
                check(ops.unique(x, **BOTH), expected)
                ours = partial(ops.unique, x, **BOTH)
                within = 1.3 if name == "REST" else None
                compare(f"one SDK caller, {name}", ours, peers, within=within, rounds=3000)


def against_triton():
    require_wrk()
    heading("Against Triton Inference Server, serving torch.unique")
    with clients() as each, triton.callers() as theirs:
        for size in (1000, 10_000):
            x = inputs.skewed(size)
            peers = {name: partial(call, x) for name, call in theirs.items()}
            # One peer, so that each side follows a call of the other, and neither is warmer.
            times = medians(peers, rounds=301)
            best = {(name := min(times, key=times.get)): peers[name]}
            for name, ops in each.items():
                ours, faster = partial(ops.unique, x, **BOTH), 2 if name == "REST" else None
                for call in (ours, *peers.values()):
                    check(call(), torch_unique(x, **BOTH))
                compare(f"one caller, {size:,} ids, {name}", ours, best, faster=faster, rounds=1001)

    x = inputs.skewed(1000)
    with Server(workers=2) as server, triton.serving() as peer:
        url, (body, headers) = f"{peer.http}/v2/models/unique/infer", triton.binary_request(x)
        reply = httpx.post(url, content=body, headers=headers)
        check(triton.read_reply(reply), torch_unique(x, **BOTH))
        loads = [(checked_url(server, x), formats.npy(x)), (url, body, headers)]
        rates = [[requests_per_second(*load) for load in loads] for _ in range(5)]
    ours, theirs = map(statistics.median, zip(*rates, strict=True))
    cells = (f"{ours:,.0f}/s", f"Triton, HTTP {theirs:,.0f}/s", f"{ours / theirs:.2f}x the rate")
    row("1,000 ids, wrk, 16 connections, 2 workers", *cells, "2x", ours >= 2 * theirs)


def health():
    heading("Health checks while eight callers keep the server busy")
    x = inputs.all_distinct(5_000_000)
    document = json.dumps({"input": (x[:2_000_000] % 10**9).tolist()})
    # In other processes and at a low priority, as they stand for other machines: the probe here
    # is not to wait for their GIL, nor for their turn on a core.
    with (
        Server() as server,
        ProcessPoolExecutor(8, multiprocessing.get_context("spawn"), os.nice, (19,)) as callers,
    ):
        jobs = [(server.http, x), (server.grpc, x)] * 3 + [(server.http, document)] * 2
        list(callers.map(keep_busy, *zip(*jobs, strict=True), [0] * 8))
        busy = [callers.submit(keep_busy, *job, 12) for job in jobs]
        with httpx.Client() as http, Client(server.http) as ops:
            probes = {
                "/health/ready": lambda: http.get(f"{server.http}/health/ready").raise_for_status(),
                "unique of 1,000 ids": lambda: ops.unique(x[:1000]),
            }
            times = {name: [] for name in probes}
            while not any(each.done() for each in busy):
                for name, probe in probes.items():
                    times[name].append(timeit.timeit(probe, number=1))
                time.sleep(0.02)
        for each in busy:
            each.result()
    for (name, waits), limit in zip(times.items(), (0.1, None), strict=True):
        cells = f"median {milliseconds(statistics.median(waits))}, worst {milliseconds(max(waits))}"
        row(name, cells, "", "", "within 100 ms" if limit else "", max(waits) < (limit or math.inf))


def keep_busy(url, payload, seconds):
    end = time.monotonic() + seconds
    with Client(url) as ops:
        while True:
            if isinstance(payload, str):
                httpx.post(f"{url}/v1/unique", content=payload, timeout=120).raise_for_status()
            else:
                values, inverse = ops.unique(payload, return_inverse=True)
                check([values[inverse[:1000]]], [payload[:1000]])
            if time.monotonic() > end:
                return


def plot():
    """Writes docs/round-trip.png."""
    from matplotlib import pyplot

    heading("Round trips by size: skewed int64")
    sizes, times = [*(n * 10**power for power in range(3, 7) for n in (1, 3)), 10**7], []
    with clients() as each, triton.callers() as theirs:
        for size in sizes:
            x = inputs.skewed(size)
            calls = {
                f"tensorops, {name}": partial(ops.unique, x, **BOTH) for name, ops in each.items()
            }
            calls |= {name: partial(call, x) for name, call in theirs.items()}
            for call in calls.values():
                check(call(), torch_unique(x, **BOTH))
            local = {"torch.unique in process": partial(torch_unique, x, **BOTH)}
            found = medians(calls | local, rounds=41 if size <= 10**6 else 7)
            served = min(found.pop(name) for name in theirs)
            times.append(found | {"Triton, its faster transport": served})
            rest, grpc, at_home = found.values()
            ours = f"REST {milliseconds(rest)}, gRPC {milliseconds(grpc)}"
            peer = f"torch {milliseconds(at_home)}, Triton {milliseconds(served)}"
            row(f"{size:,}", ours, peer, speedup(min(at_home, served) / min(rest, grpc)))
    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    for name in times[0]:
        style = "k--" if name.startswith("torch") else "o-"
        axes.loglog(sizes, 1000 * np.array([each[name] for each in times]), style, label=name)
    axes.set(xlabel="skewed int64 ids", ylabel="median time (ms)")
    axes.set_title("Sorted unique with inverse and counts")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(ROOT / "docs/round-trip.png", dpi=110, metadata={"Software": None})
