"""The state that all calls of one worker share."""

import asyncio
import logging
from collections.abc import Callable

from tensorops.errors import TensorOpsError
from tensorops.wire.calls import Info
from tensorops_server import machine
from tensorops_server.engine.backend import Backend
from tensorops_server.engine.programs.catalog import Catalog
from tensorops_server.server.admission import heap, tracing
from tensorops_server.server.admission.json_helpers import JsonHelpers
from tensorops_server.server.admission.ledger import Ledger
from tensorops_server.server.admission.metrics import Metrics
from tensorops_server.server.admission.tiers import Tiers
from tensorops_server.server.admission.tokens import Tokens
from tensorops_server.server.admission.waiting import Watchdog
from tensorops_server.settings import Settings

log = logging.getLogger(__name__)

_DEVICE_SHARE = 0.8
_METRICS_SECONDS = 0.1
# An idle helper is outside the budget, and must be slight beside it.
_BUDGET_PER_JSON_HELPER = 1 << 30


def budget_of(settings: Settings, backend: Backend) -> int:
    """The memory that the calls of one worker share."""
    assert settings.memory_budget
    budget = settings.memory_budget // settings.workers
    return min(budget, int(backend.memory * _DEVICE_SHARE)) if backend.memory else budget


class Runtime:
    """Made, and used, on the event loop."""

    def __init__(self, settings: Settings, backend: Backend, catalog: Catalog) -> None:
        self.settings = settings
        self.backend = backend
        self.catalog = catalog
        self.tokens = Tokens(settings)
        self.metrics = Metrics()
        exporter = tracing.exporter_name()
        self.tracing = tracing.Tracing(exporter) if exporter else None
        self.watchdog = Watchdog()

        budget = budget_of(settings, backend)
        self.ledger = Ledger(budget, settings.max_queue)
        self.heap = heap.Heap(self.ledger)
        self.metrics.budget.set(budget)
        self._metrics_due = False
        # The few messages that gRPC is reading are outside the budget, and must be slight too.
        self.max_message_bytes = min(settings.max_grpc_message_bytes, max(budget // 16, 4 << 20))

        cores = machine.cores() // settings.workers
        helpers = max(min(cores, budget // _BUDGET_PER_JSON_HELPER), 1)
        self.json = JsonHelpers(helpers)
        self.tiers = Tiers(helpers, use_loop=backend.quick_when_small)

        self.calls_in_flight = 0
        self.unread_calls = 0
        """Those that wait before they have an account: see `grpc/intake.py`."""
        self.live = True
        self.ready = True
        self.accepting = True
        self.health_listeners: list[Callable[[], None]] = []

    def info(self) -> Info:
        limits = {
            "max_call_memory_bytes": self.ledger.largest,
            "max_grpc_message_bytes": int(self.max_message_bytes),
            "max_json_bytes": int(self.settings.max_json_bytes),
            "max_reply_bytes": int(self.settings.max_reply_bytes),
            "max_request_bytes": int(self.settings.max_request_bytes),
        }
        return self.catalog.describe(limits)

    def schedule_metrics(self) -> None:
        if not self._metrics_due:
            self._metrics_due = True
            asyncio.get_running_loop().call_later(_METRICS_SECONDS, self.publish_metrics)

    def publish_metrics(self) -> None:
        self._metrics_due = False
        self.metrics.flush()
        for counted in self.catalog.new_counts():
            self.metrics.count(*counted)
        self.metrics.bytes_in_flight.set(self.ledger.used)
        self.metrics.queue_depth.set(self.ledger.waiting + self.unread_calls)
        if self.calls_in_flight:
            self.schedule_metrics()

    async def tidy(self) -> None:
        """Give back to the system what past calls have left."""
        self.json.retire_if_idle()
        await asyncio.to_thread(heap.trim)

    async def check_device(self) -> None:
        """A CUDA error can leave the process unable to use its GPU. Only a restart mends that."""
        try:
            await asyncio.to_thread(self.backend.check)
        except TensorOpsError:
            return  # Out of memory, which passes.
        except Exception as error:
            if self.live:
                facts = {"device": self.backend.device, "detail": str(error)}
                log.exception("the device is broken", extra=facts)
                self.live = self.accepting = False
                self._turn_unready()

    async def drain(self) -> bool:
        """Turn unready, stop taking calls, and tell whether those in flight finished in time."""
        self._turn_unready()
        await asyncio.sleep(self.settings.drain_delay)
        self.accepting = False
        deadline = asyncio.get_running_loop().time() + self.settings.drain_timeout
        while self.calls_in_flight and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.02)
        return not self.calls_in_flight

    def _turn_unready(self) -> None:
        self.ready = False
        for listener in self.health_listeners:
            listener()

    def close(self) -> None:
        self.tiers.close()
        self.json.close(wait=not self.calls_in_flight)
        if self.tracing:
            self.tracing.close()
