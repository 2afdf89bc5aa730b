"""A real Dask scheduler and workers, each a process of its own, on free loopback ports."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import distributed

from tests.support.server import ROOT, clean_environment, eventually

_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    def __init__(self, workers=2, memory_limit="2GiB", env=None):
        self._folder = tempfile.TemporaryDirectory()
        self._env = clean_environment(PYTHONPATH=str(ROOT), **env or {})
        self._memory_limit = memory_limit
        self._processes, self.client = [], None
        about = Path(self._folder.name, "scheduler.json")
        try:
            self._start("scheduler", "--port", "0", "--scheduler-file", about)
            eventually(lambda: about.exists() and about.read_text().endswith("}"), 120)
            self.address = json.loads(about.read_text())["address"]
            self.client = distributed.Client(self.address, set_as_default=False, timeout=120)
            self.grow_to(workers)
        except BaseException:
            self.__exit__()
            raise

    @property
    def workers(self):
        return sorted(self.client.nthreads())

    def grow_to(self, count):
        """A worker has no nanny, and so stays dead if it is killed."""
        for _ in range(count - len(self.workers)):
            limits = ("--nthreads", "1", "--memory-limit", self._memory_limit)
            self._start("worker", self.address, "--no-nanny", *limits)
        self.client.wait_for_workers(count, 120)

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *_LOOPBACK]
        self._processes.append(
            subprocess.Popen(
                command, env=self._env, cwd=self._folder.name, stderr=subprocess.DEVNULL
            )
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.client:
            self.client.close()
        for process in self._processes:
            process.kill()
            process.wait()
        self._folder.cleanup()
