"""Each way to install, in a new environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import output, snippet
from tests.support.server import ROOT, Server

pytestmark = pytest.mark.tools

LOCK = str(ROOT / "requirements.lock")
FOUR_OPS = """
import sys, tensorops
assert tensorops.__file__.startswith(sys.argv[1])
for url in sys.argv[2:]:
    with tensorops.Client(url) as ops:
        assert ops.unique([9, 4, 9]).values.tolist() == [4, 9]
        assert [piece.tolist() for piece in ops.unstack([[1, 2]], 1)] == [[1], [2]]
        assert ops.unfold([1, 2, 3], 0, 2).tolist() == [[1, 2], [2, 3]]
        assert ops.hash([7], 1000, 2).tolist() == [[[877], [264]]]
"""


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # Over a gigabyte, with torch.


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    built = tmp_path_factory.mktemp("wheel")
    output(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", built, ROOT)
    return next(built.iterdir())


def environment(folder, python=sys.executable):
    output(python, "-m", "venv", folder / "venv")
    return folder / "venv/bin"


def call_four_ops(scripts, server, folder):
    output(scripts / "python", "-c", FOUR_OPS, folder, server.http, server.grpc, cwd=folder)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_server_extra_serves(folder, wheel, source):
    scripts = environment(folder)
    url = wheel.as_uri() if source == "wheel" else f"git+file://localhost{ROOT}"
    output(scripts / "pip", "install", "-c", LOCK, f"tensorops[server] @ {url}", cwd=folder)
    with Server(command=[scripts / "tensorops"]) as server:
        call_four_ops(scripts, server, folder)


def test_the_embedded_extra_computes_and_is_named_when_missing(folder, wheel):
    def refusal(*command):
        done = subprocess.run(command, input="[7]", cwd=folder, capture_output=True, text=True)
        assert done.returncode == 1
        return done.stderr.splitlines()[-1]

    scripts = environment(folder)
    python = (scripts / "python", "-c")
    start = "import tensorops_server; ops = tensorops_server.embedded"
    output(scripts / "pip", "install", "-c", LOCK, wheel, cwd=folder)
    assert "pip install '.[embedded]'" in refusal(*python, f"{start}()")
    assert "pip install '.[embedded]'" in refusal(scripts / "tensorops", "unique", "-")

    output(scripts / "pip", "install", "-c", LOCK, f"{wheel}[embedded]", cwd=folder)
    assert not re.search("torch|fastapi|uvicorn|pandas", output(scripts / "pip", "freeze"))
    program = f"{start}('auto'); print(ops.hash([7], 1000, 2).tolist())"
    assert output(*python, program, cwd=folder) == "[[[877], [264]]]\n"
    assert "pip install '.[server]'" in refusal(*python, f"{start}('cuda')")


def test_make_serve_in_a_fresh_clone(folder):
    output("git", "clone", ROOT, folder)
    # The server's flags come as the arguments after "serve". make passes on SIGTERM.
    # A make that runs this test would hand its own ARGS down in MAKEFLAGS.
    script = f'unset MAKEFLAGS; shift; export ARGS="$*"; cd {folder}; exec {snippet("serve")}'
    with Server(command=["bash", "-c", script, "bash"], patience=900) as server:
        call_four_ops(folder / ".venv/bin", server, folder)


def newest_python():
    folders = [*os.get_exec_path(), *Path.home().glob(".pyenv/versions/*/bin")]
    found = [path for each in folders for path in Path(each).glob("python3.*")]
    named = [path for path in found if re.fullmatch(r"python3\.\d+", path.name)]
    newest_first = sorted(named, key=lambda path: -int(path.suffix[1:]))
    return next(
        p for p in newest_first if not subprocess.run([p, "-V"], capture_output=True).returncode
    )


def test_the_base_install_on_the_newest_python(folder, server):
    scripts = environment(folder, newest_python())
    output("bash", "-c", snippet("install"), PATH=f"{scripts}{os.pathsep}{os.environ['PATH']}")
    call_four_ops(scripts, server, folder)
    refused = subprocess.run([scripts / "tensorops", "serve"], capture_output=True, text=True)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "pip install '.[server]'" in refused.stderr

    for_tests = ["pytest", "hypothesis", "pandas", "polars", "psutil", "prometheus-client"]
    output(scripts / "pip", "install", ROOT, "tritonclient[grpc,http]", *for_tests)
    assert "No broken requirements" in output(scripts / "pip", "check")
    installed = dict(re.findall(r"(\S+)==(\S+)", output(scripts / "pip", "freeze")))
    assert not installed.keys() & {"torch", "numba", "fastapi", "duckdb"}
    assert int(installed["tritonclient"].split(".")[1]) >= 75
    tests = ["tests/sdk/test_sdk.py", "-k", "not embedded", "-p", "no:cacheprovider"]
    print(output(scripts / "pytest", *tests, SERVER_PYTHON=sys.executable))
