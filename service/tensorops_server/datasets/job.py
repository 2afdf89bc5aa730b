"""What every task of a fit knows, and how it divides its memory."""

from dataclasses import dataclass

from tensorops_server.datasets.locations import Location


@dataclass(frozen=True, slots=True)
class Job:
    scratch: Location
    share: int
    min_count: int
    top_k: int | None

    @property
    def counter_bytes(self) -> int:
        """Growing, draining or sorting takes as much again. The rest is for reading."""
        return self.share * 3 // 10

    @property
    def batch_bytes(self) -> int:
        return self.share // 32

    @property
    def fan_in(self) -> int:
        """How many runs are merged at once."""
        return min(self.share >> 20, 128)

    @property
    def block_bytes(self) -> int:
        """A merge holds up to two blocks of each run, and sorting them takes five times that."""
        return min(self.share // (16 * self.fan_in), 4 << 20)
