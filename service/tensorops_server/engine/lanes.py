"""Where work runs. Each kind has threads of its own, so that none queues behind a longer kind."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple


class Lane(NamedTuple):
    most_effort: float
    """In bytes read and written, which is a measure of time."""
    threads: ThreadPoolExecutor | None
    """None for the event loop."""


class Lanes:
    def __init__(self, json_helpers: int, use_loop: bool) -> None:
        self.short = Lane(48 << 20, ThreadPoolExecutor(4, "short"))
        self.long = Lane(math.inf, ThreadPoolExecutor(3, "long"))
        self.json = Lane(math.inf, ThreadPoolExecutor(json_helpers + 1, "json"))
        """For calls that spend most of their time waiting for a helper process."""
        # So little work takes less time than handing it to a thread and back.
        loop = Lane(512 << 10 if use_loop else -1, None)
        self._by_effort = (loop, self.short)

    def for_effort(self, effort: int) -> Lane:
        for lane in self._by_effort:
            if effort <= lane.most_effort:
                return lane
        return self.long

    def close(self) -> None:
        for lane in (self.short, self.long, self.json):
            if lane.threads:
                lane.threads.shutdown(wait=False, cancel_futures=True)
