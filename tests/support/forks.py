"""Programs that start processes. Each runs in a new interpreter: `python -m`, name, URLs."""

import asyncio
import faulthandler
import gc
import multiprocessing
import signal
import sys
import threading
import time

import httpx
import numpy as np
import pytest

from tensorops import AsyncClient, Client, InvalidArgumentError
from tensorops_server import embedded
from tests.support.peers import Peer, never_answer
from tests.support.server import eventually


def check(ops, n, size=50, run=asyncio.run):
    """Make a call whose answer is that of no other `n`."""
    found = ops.unique(np.arange(size) % 7 + 7 * n, return_counts=True)
    found = run(found) if isinstance(ops, AsyncClient) else found
    assert found.values.tolist() == list(range(7 * n, 7 * n + 7))
    assert found.counts.sum() == size


class Batches:
    def __init__(self, clients, count):
        self.clients, self.count = clients, count

    def __len__(self):
        return self.count

    def __getitem__(self, n):
        for ops in self.clients:
            check(ops, n, 600_000 if n < 4 else 50)
        return n


def loaders(*urls):
    from torch.utils.data import DataLoader

    multiprocessing.set_forkserver_preload(["torch", "tensorops"])
    clients = [kind(url, retries=0) for url in urls for kind in (Client, AsyncClient)]
    clients += [embedded(), embedded(backend="torch")]
    for method, workers, count in (("fork", 4, 300), ("spawn", 1, 8), ("forkserver", 2, 8)):
        batches = Batches(clients, count)
        batches[0]
        loader = DataLoader(
            batches, None, num_workers=workers, multiprocessing_context=method, timeout=120
        )
        for n, got in enumerate(loader):
            assert got == n
            if n % 10 == 0:
                batches[1000 + n]
        assert n == count - 1
    batches[1]


def exit_code_of(task):
    child = multiprocessing.get_context("fork").Process(target=task, daemon=True)
    child.start()
    child.join(60)
    return child.exitcode


def in_a_fork(task):
    assert exit_code_of(task) == 0


def children_close(*urls):
    """Whatever a child does with its copy, the parent's connection serves on."""
    clients = [*(Client(url, retries=0) for url in urls), embedded()]

    def child():
        while clients:
            ops = clients.pop()
            check(ops, 2, 600_000)
            ops.close()
        gc.collect()

    for _ in range(2):
        for ops in clients:
            check(ops, 1, 600_000)
        in_a_fork(child)
    in_a_fork(lambda: [ops.close() for ops in clients])
    for ops in clients:
        check(ops, 3)


def with_http_client(url):
    def child():
        with pytest.raises(InvalidArgumentError, match="cannot be used in a fork"):
            ops.info()

    ops = Client(url, http_client=httpx.Client())
    check(ops, 1)
    in_a_fork(child)
    check(ops, 2)


def kernels():
    from tensorops_server.engine.cpu import jit, pool

    def meet():
        both = threading.Barrier(2)
        pool.run(both.wait, [(30,), (30,)])

    def compiling():
        with jit._compiling:
            began.set()
            time.sleep(0.2)

    pool.resize(2)
    meet()
    in_a_fork(meet)
    began = threading.Event()
    threading.Thread(target=compiling).start()
    began.wait()
    in_a_fork(lambda: check(embedded(), 1))


def during_a_call(http, grpc):
    def child():
        check(Client(http), 1)
        with pytest.raises(InvalidArgumentError, match=r"gRPC cannot survive a fork.*spawn"):
            ops.info()

    def wait():
        with pytest.raises(InvalidArgumentError, match="closed"):
            waiting.info()

    ops = Client(grpc, retries=0)
    check(ops, 1)
    with Peer(never_answer) as silent, Client(f"grpc://{silent.address}") as waiting:
        threading.Thread(target=wait).start()
        eventually(lambda: silent.open)
        # Now and then gRPC's own threads crash such a child, before any code of ours runs.
        codes = (exit_code_of(child) for _ in range(20))
        assert next(code for code in codes if code not in (-signal.SIGABRT, -signal.SIGSEGV)) == 0
    check(ops, 2)


if __name__ == "__main__":
    faulthandler.dump_traceback_later(280, exit=True)
    globals()[sys.argv[1]](*sys.argv[2:])
