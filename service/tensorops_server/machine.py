"""The cores, memory and descriptors that this process may use, inside a container or not."""

import math
import os
import resource
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_MOST_DESCRIPTORS = 1 << 16


def cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    counts = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    quotas = [
        *_read("", "cpu.max"),
        *_read("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    counts += [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return min(counts)


def memory() -> int:
    limits = [*_read("", "memory.max"), *_read("memory", "memory.limit_in_bytes")]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for (limit,) in limits if limit.isdigit())])


def raise_descriptor_limit() -> int:
    """Raise the soft limit as far as the hard one allows, and give it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (wanted := min(hard, _MOST_DESCRIPTORS)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return wanted


def nameless_file(purpose: str) -> IO[bytes]:
    """On Linux it is plain memory, so no small /dev/shm or read-only disk is in the way."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create(f"tensorops-{purpose}"), "r+b")
    return tempfile.TemporaryFile()


def _read(controller: str, *names: str) -> Iterator[list[str]]:
    """The words in these files, for our cgroup and each one above it. v2 has no controller name."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError):
                    files = [_CGROUPS / controller / folder / name for name in names]
                    yield " ".join(file.read_text() for file in files).split()
