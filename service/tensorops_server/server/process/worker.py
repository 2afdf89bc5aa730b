"""One server process: warm up, serve both ports from one runtime, drain."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable

import uvloop

from tensorops_server import machine
from tensorops_server.engine import devices
from tensorops_server.engine.backend import Backend
from tensorops_server.engine.programs.catalog import Catalog
from tensorops_server.engine.vocabularies import Vocabularies
from tensorops_server.server.admission import heap
from tensorops_server.server.admission.runtime import Runtime
from tensorops_server.server.grpc import server as grpc_server
from tensorops_server.server.kserve import grpc as kserve_grpc
from tensorops_server.server.kserve import rest as kserve_rest
from tensorops_server.server.process import ports
from tensorops_server.server.rest.app import App
from tensorops_server.server.rest.server import HttpServer
from tensorops_server.settings import Settings

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_UPKEEP_SECONDS = 5
_RESERVED_DESCRIPTORS = 64


def run(
    settings: Settings,
    vocabularies: Vocabularies,
    follow: Callable[[Catalog], None],
    unix: socket.socket | None,
    index: int,
    ready: Callable[[], None],
) -> None:
    """`settings` has its host, ports, device, backend and budget resolved.

    `follow` puts the feature sets in the catalog, and keeps them up to date.
    """
    for number in STOP_SIGNALS:  # Until the ports are open there is nothing to drain.
        signal.signal(number, lambda *_: os._exit(0))
    heap.unite()
    descriptors = machine.raise_descriptor_limit()
    threads = max((machine.cores() + settings.workers - 1 - index) // settings.workers, 1)
    backend = devices.create(settings.backend, settings.device, index, threads, vocabularies)
    backend.warm()
    # The event loop must not wait long for the GIL, nor for a collection of all that torch and
    # numba have imported.
    sys.setswitchinterval(0.001)
    gc.freeze()
    follow(catalog := Catalog(backend, counts_values=True))
    heap.trim()
    if not uvloop.run(_serve(settings, backend, catalog, unix, descriptors, ready)):
        os._exit(0)  # A normal exit would wait for the kernels of the calls that were cut off.


async def _serve(
    settings: Settings,
    backend: Backend,
    catalog: Catalog,
    unix: socket.socket | None,
    descriptors: int,
    ready: Callable[[], None],
) -> bool:
    # Each port gets its own share, so that a flood on one leaves the other, and files, their own.
    connections = max((descriptors - _RESERVED_DESCRIPTORS) * 2 // 5, 16)
    stop = asyncio.Event()
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    runtime = Runtime(settings, backend, catalog)
    app = App(runtime)
    kserve_rest.add_routes(app)
    listener = ports.listen(settings.host, settings.http_port)
    http = HttpServer(app, settings, listener, connections)
    serving = asyncio.create_task(http.serve([listener, unix] if unix else [listener]))
    address = ports.address(settings.host, settings.grpc_port)
    grpc = await grpc_server.start(runtime, address, kserve_grpc.services, connections)
    ready()

    watching = asyncio.create_task(_keep_up(runtime))
    await asyncio.wait([asyncio.create_task(stop.wait()), serving], return_when="FIRST_COMPLETED")
    watching.cancel()
    log.info("draining", extra={"calls": runtime.calls_in_flight})
    finished = await runtime.drain()
    if not finished:
        log.warning("the drain timed out", extra={"calls": runtime.calls_in_flight})
    http.should_exit = True
    await asyncio.gather(serving, grpc.stop(grace=2))
    runtime.close()
    log.info("stopped")
    return finished


async def _keep_up(runtime: Runtime) -> None:
    while runtime.live:
        await asyncio.sleep(_UPKEEP_SECONDS)
        await runtime.check_device()
        await runtime.tidy()
