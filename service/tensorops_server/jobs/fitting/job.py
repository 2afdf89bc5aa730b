"""What every task of one pass of a fit knows, and how it divides its memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from tensorops.features.feature_set import Limits
from tensorops_server.jobs.engine import Engine
from tensorops_server.jobs.fitting.feeds import Feed
from tensorops_server.jobs.fitting.profiles import Profile
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading.formats.base import Reading

# The least that pyarrow's readers and its allocator hold.
_READING_BYTES = 48 << 20


class Target(NamedTuple):
    """Something whose values are counted: a vocabulary, or the input of a step with quantiles."""

    kind: pa.DataType
    limits: Limits | None
    """None for quantiles, whose counts are then ordered by value alone."""
    known: Location | None = None
    """The vocabulary that is extended."""


@dataclass(frozen=True, slots=True)
class FitJob:
    scratch: Location
    share: int
    """What is left of a thread's memory once its file is open."""
    threads: int
    """How many tasks a process runs at once."""
    engine: Engine
    """It has the vocabularies of earlier passes that the feeds look values up in."""
    feeds: Sequence[Feed] = ()
    targets: Mapping[str, Target] = field(default_factory=dict)
    profiles: Mapping[str, Profile] = field(default_factory=dict)
    keeps_rows: bool = False
    """Whether the pass keeps what it decodes for a transform, which needs whole rows."""

    @property
    def columns(self) -> list[str]:
        fed = [name for feed in self.feeds for name in feed.columns]
        return list(dict.fromkeys([*fed, *self.profiles]))

    def top_k(self, target: str) -> int | None:
        limits = self.targets[target].limits
        return limits.top_k if limits else None

    @property
    def counter_bytes(self) -> int:
        """Growing, draining or sorting takes as much again. The rest is for reading."""
        return min(self.share * 3 // 10, max((self.share - _READING_BYTES) // 2, self.share // 10))

    @property
    def batch_bytes(self) -> int:
        return self.share // 32

    def reading(self, cores: int) -> Reading:
        scratch = self.scratch.path if self.scratch.is_local else None
        together = self.keeps_rows or any(len(feed.columns) > 1 for feed in self.feeds)
        return Reading(self.share, self.batch_bytes, cores, together=together, scratch=scratch)

    @property
    def fan_in(self) -> int:
        """How many runs are merged at once. A process may often open only 1,024 files."""
        return max(min(self.share >> 20, 128, 768 // self.threads), 2)

    @property
    def block_bytes(self) -> int:
        """A merge holds up to two blocks of each run, and sorting them takes five times that."""
        return min(self.share // (16 * self.fan_in), 4 << 20)
