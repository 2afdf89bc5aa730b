"""Running other programs, and the snippets in the docs."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.server import ROOT, clean_environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def output(*command, cwd=ROOT, **env):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = clean_environment(**{"PATH": path} | env)
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


_RUNS_EACH_LINE = """
import json, sys
scope = {"__name__": "__main__"}
for line in sys.stdin:
    exec(json.loads(line), scope)
    print("ran", flush=True)
"""


@contextmanager
def interpreter(cwd):
    """Gives a function that runs source code, each time in the same Python process."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", _RUNS_EACH_LINE]
    with subprocess.Popen(command, cwd=cwd, env=clean_environment(), **pipes) as python:

        def run(source):
            print(json.dumps(source), file=python.stdin, flush=True)
            assert "ran\n" in python.stdout, source

        yield run
    assert python.returncode == 0


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class Snippet(NamedTuple):
    language: str
    name: str
    """Set, as in ```sh name=install, where a test of its own runs the snippet."""
    text: str


def snippets(page):
    fences = re.findall(r"^```(\w*)(?: name=(\S+))?\n(.*?)^```$", page.read_text(), re.M | re.S)
    return [Snippet(*fence) for fence in fences]


def snippet(name):
    (text,) = [each.text for page in PAGES for each in snippets(page) if each.name == name]
    return text
