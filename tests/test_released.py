"""The released SDK against today's server, and today's SDK against the released server."""

import subprocess
import sys

import httpx
import pytest

from tests.support.programs import output
from tests.support.server import ROOT, Server

RELEASE = "504d025"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder with the files of that commit."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.fail(
            f"this test reads the release out of git, and needs a clone that has commit {RELEASE} "
            f"(for a shallow one: git fetch --unshallow). git said: {archive.stderr.decode()}",
            pytrace=False,
        )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def run(sdk, release, server):
    """The release's own cases, through the SDK of the checkout `sdk`."""
    program = (sys.executable, ROOT / "tests/support/released_program.py", server.http, server.grpc)
    printed = output(*program, PYTHONPATH=f"{sdk / 'client'}:{release}", PYTHONSAFEPATH="1")
    assert printed.strip() == str(sdk / "client/tensorops/__init__.py")


def test_the_released_sdk_works_with_this_server(release, server):
    run(release, release, server)


@pytest.mark.tools  # That server's kernels have to be compiled.
def test_this_sdk_works_with_the_released_server(release):
    env = {"PYTHONPATH": f"{release / 'client'}:{release / 'service'}"}
    with Server(env=env, patience=600) as server:
        assert "tensorops-tag" not in httpx.get(server.http, headers={"tensorops-tag": "a"}).headers
        run(ROOT, release, server)
