"""Criteo's recipe behind a server, which shares this machine's cores with its callers."""

import http.client
import multiprocessing
import os
import statistics
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import trustme

import tensorops_server
from benchmarks.criteo import data
from benchmarks.harness import check, compare, heading, milliseconds, row
from benchmarks.tables import in_turn
from benchmarks.wire import peer_server, requests_per_second, require_wrk
from tensorops import Client
from tests.support.server import Server

VERSION = "criteo/1"
PATH = f"/v1/transform?feature_set={VERSION}"
AS_JSON = {"Content-Type": "application/json"}


@contextmanager
def connected(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:

        def ask(path, body=None):
            connection.request("POST" if body else "GET", path, body, AS_JSON)
            reply = connection.getresponse()
            check([reply.status], [200])
            return reply.read()

        yield ask


def batches(rows):
    """None of them was fitted on, so some values are unknown."""
    return [data.rows(rows, number) for number in range(1, 1 + max(4, min(64, 20_000 // rows)))]


def as_json(table):
    return orjson.dumps({"rows": table.drop_columns("label").to_pylist()})


def check_same(dense, sparse, by_hand):
    expected = orjson.loads(by_hand)
    np.testing.assert_array_max_ulp(np.float32(dense), np.float32(expected["dense"]), 1)
    check([sparse], [expected["sparse"]])


def as_rows(server, peer):
    with connected(server.http_port) as ours, connected(peer) as theirs:
        for rows, work, within, faster in (
            (1, "one JSON row", 2.5, 1),
            (200, "200 JSON rows", 10, 2.5),
        ):
            bodies = list(map(as_json, batches(rows)))
            for body in bodies:
                reply = orjson.loads(ours(PATH, body))
                check_same(*(each["data"] for each in reply.values()), theirs("/", body))
            call, peers = in_turn(partial(ours, PATH), bodies), {}
            peers["a health check"] = partial(ours, "/health/ready")
            compare(work, call, peers, within=within, rounds=2001)
            urls = f"{server.http}{PATH}", f"http://127.0.0.1:{peer}/"
            rates = [[requests_per_second(at, body, AS_JSON) for at in urls] for _ in range(5)]
            rate, other = map(statistics.median, zip(*rates, strict=True))
            cells = f"{rate:,.0f}/s", f"FastAPI {other:,.0f}/s", f"{rate / other:.2f}x the rate"
            row(f"{work}, under wrk", *cells, f"{faster}x", rate >= faster * other)


def as_arrow(clients, peer):
    for rows in (200, 4096):
        tables, calls = batches(rows), {}
        bodies, work = list(map(as_json, tables)), f"{rows:,} rows as Arrow"
        with connected(peer) as theirs:
            for name, ops in clients.items():
                out = ops.transform(tables[0], VERSION)
                check_same(out["dense"], out["sparse"].values, theirs("/", bodies[0]))
                calls[name] = in_turn(partial(ops.transform, features=VERSION), tables)
            peers = {"FastAPI": in_turn(lambda body: orjson.loads(theirs("/", body)), bodies)}
            compare(f"{work}, by the SDK", calls["HTTP"], peers, faster=3, rounds=301)
        for name in ("HTTPS", "gRPC"):
            compare(f"{work}, {name}", calls[name], {"HTTP": calls["HTTP"]}, within=1.5, rounds=301)


def send_batches(url, seconds):
    end, table = time.monotonic() + seconds, data.rows(16_384, 1)
    with Client(url) as ops:
        ops.transform(table, VERSION)
        while time.monotonic() < end:
            ops.transform(table, VERSION)


def beside_batches(server):
    """Their sender stands for another machine, so it has a low priority."""
    spawn, idle, busy = multiprocessing.get_context("spawn"), [], []
    with (
        ProcessPoolExecutor(1, spawn, os.nice, (19,)) as sender,
        connected(server.http_port) as ours,
    ):
        call = in_turn(partial(ours, PATH), map(as_json, batches(1)))

        def sample():
            time.sleep(0.002)
            return timeit.timeit(call, number=1)

        sender.submit(send_batches, server.http, 0).result()
        for _ in range(3):
            idle += [sample() for _ in range(1000)]
            sending = sender.submit(send_batches, server.http, 4)
            while not sending.done():
                busy.append(sample())
            sending.result()
    p99, base = np.percentile(busy, 99), np.percentile(idle, 99)
    cells = milliseconds(p99), f"when idle {milliseconds(base)}", f"{p99 / base:.2f}x the time"
    row("one row's p99, beside batches of 16,384", *cells, "within 2x", p99 <= 2 * base)


def certificates(folder):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    return {"tls_cert": folder / "cert.pem", "tls_key": folder / "key.pem"}


def criteo_online():
    require_wrk()
    heading("Criteo's recipe, served by one worker")
    with tempfile.TemporaryDirectory() as name:
        folder, sets = Path(name), Path(name, "sets")
        data.write_parquet(folder / "rows", 1_000_000)
        tensorops_server.fit(folder / "rows", data.RECIPE, sets / "criteo", progress=False)
        with (
            Server(feature_sets=sets) as server,
            Server(feature_sets=sets, **certificates(folder)) as secure,
            peer_server(Path(__file__).with_name("by_hand.py"), sets / VERSION) as peer,
            Client(server.http) as plain,
            Client(server.grpc) as grpc,
            Client(secure.http, ca_file=folder / "ca.pem") as https,
        ):
            as_rows(server, peer)
            as_arrow({"HTTP": plain, "HTTPS": https, "gRPC": grpc}, peer)
            beside_batches(server)
