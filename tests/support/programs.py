"""Running other programs, and the snippets in the docs."""

import os
import re
import socket
import subprocess
import sys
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
