"""Where work runs. Each kind has threads of its own, so that none queues behind a longer kind."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple


class Tier(NamedTuple):
    most_effort: float
    """In bytes read and written, which is a measure of time."""
    threads: ThreadPoolExecutor | None
    """None for the event loop."""


class Tiers:
    def __init__(self, json_helpers: int, use_loop: bool) -> None:
        self.short = Tier(48 << 20, ThreadPoolExecutor(4, "short"))
        self.long = Tier(math.inf, ThreadPoolExecutor(3, "long"))
        self.json = Tier(math.inf, ThreadPoolExecutor(json_helpers + 1, "json"))
        """For calls that spend most of their time waiting for a helper process."""
        # So little work takes less time than handing it to a thread and back.
        loop = Tier(512 << 10 if use_loop else -1, None)
        self._by_effort = (loop, self.short)

    def for_effort(self, effort: int) -> Tier:
        for tier in self._by_effort:
            if effort <= tier.most_effort:
                return tier
        return self.long

    def close(self) -> None:
        for tier in (self.short, self.long, self.json):
            if tier.threads:
                tier.threads.shutdown(wait=False, cancel_futures=True)
