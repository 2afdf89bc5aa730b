"""The server's memory, how cost grows with size, and the time to start. Memory needs Linux."""

import re
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil
import xxhash

from benchmarks import inputs
from benchmarks.harness import check, heading, medians, milliseconds, row
from benchmarks.inputs import BOTH, N, torch_unique
from tensorops import Client
from tests.support import formats
from tests.support.server import Server


def peak_growth(task):
    """Bytes by which a fresh server's resident memory peaks above its start during `task`."""
    with Server() as server:
        process = Path(f"/proc/{server.process.pid}")

        def read(field):
            return 1024 * int(re.search(rf"{field}:\s*(\d+)", (process / "status").read_text())[1])

        (process / "clear_refs").write_text("5")
        before = read("VmRSS")
        task(server)
        return read("VmHWM") - before


def proportional_bytes(server):
    """Of a server's processes, without their libraries. A page that several map counts once."""
    top = psutil.Process(server.process.pid)
    processes = (top, *top.children(recursive=True))
    rollups = "".join(Path(f"/proc/{each.pid}/smaps_rollup").read_text() for each in processes)
    return 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", rollups)))


def unique_over_rest(x, expected, server):
    """Not by the SDK, which would halve the reply by asking for int32."""
    url, headers = f"{server.http}/v1/unique", {"accept": formats.NPY}
    body = formats.npy(x)
    chunks = (body[at : at + 2**20] for at in range(0, len(body), 2**20))
    headers["content-length"] = str(len(body))
    reply = httpx.post(url, params=BOTH, content=chunks, headers=headers, timeout=120)
    check([each.array for each in formats.read_numpy(reply).values()], expected)


def long_unfold(x, size, server):
    """Checks the reply as it streams by: a hash of all its bytes."""
    got, expected, header = xxhash.xxh3_64(), xxhash.xxh3_64(), 128
    url = f"{server.http}/v1/unfold?axis=0&size={size}"
    with httpx.stream("POST", url, content=formats.npy(x), timeout=120) as reply:
        for chunk in reply.iter_raw():
            got.update(chunk[header:])
            header = max(header - len(chunk), 0)
    windows = np.lib.stride_tricks.sliding_window_view(x, size)
    for at in range(0, len(windows), 10_000):
        expected.update(windows[at : at + 10_000].tobytes())
    check([got.digest()], [expected.digest()])


def megabytes(count):
    return f"{count / 1e6:,.0f} MB"


def memory():
    heading("The server's peak memory growth")
    for work, x, most in (("skewed", inputs.skewed(), 1.5), ("distinct", inputs.all_distinct(), 3)):
        expected = torch_unique(x, **BOTH)
        growth = peak_growth(partial(unique_over_rest, x, expected))
        floor = x.nbytes + sum(each.nbytes for each in expected)
        cells = (
            megabytes(growth),
            f"input plus output {megabytes(floor)}",
            f"{growth / floor:.2f}x",
        )
        row(f"unique of 10M {work} int64", *cells, f"within {most}x", growth <= most * floor)
    growth = peak_growth(partial(long_unfold, inputs.rng().random(2_500_000, np.float32), 200))
    cells = (megabytes(growth), "the reply 2,000 MB", f"{growth / 2e9:.3f}x")
    row("unfold of 10 MB into 2 GB", *cells, "under 200 MB", growth < 200e6)


def scaling():
    heading("Ten times the input: 50M ids against 5M, over REST")
    for work, make in (("skewed", inputs.skewed), ("distinct", inputs.all_distinct)):
        small, large = make(N // 2), make(5 * N)
        more, less = (
            peak_growth(partial(unique_over_rest, x, torch_unique(x, **BOTH)))
            for x in (large, small)
        )
        with Server() as server, Client(server.http) as ops:
            calls = {x.size: partial(ops.unique, x, **BOTH) for x in (large, small)}
            slow, fast = medians(calls, rounds=5).values()
        row(f"{work}, time", milliseconds(slow), f"5M {milliseconds(fast)}", f"{slow / fast:.1f}x")
        row(f"{work}, memory", megabytes(more), f"5M {megabytes(less)}", f"{more / less:.1f}x")


def startup():
    heading("From start to ready, with `--device auto`")
    with tempfile.TemporaryDirectory() as cache:
        for work, most in (("cold", 30), ("with a warm kernel cache", 5)):
            start = time.perf_counter()
            with Server(device="auto", env={"NUMBA_CACHE_DIR": cache}):
                seconds = time.perf_counter() - start
            row(work, f"{seconds:.1f} s", "", "", f"under {most} s", seconds < most)
