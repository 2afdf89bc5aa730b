"""The oldest release of each dependency that pyproject.toml allows, all at once, with no pandas."""

import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.programs import output
from tests.support.server import ROOT

pytestmark = pytest.mark.tools

# What PyPI's CUDA build of that torch brings.
TRITON = {"2.6": "3.2.0"}
FOR_TESTS = [
    "pytest",
    "hypothesis",
    "psutil",
    "scikit-learn",
    "mmh3",
    "pyfarmhash",
    "xxhash",
]


def floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, each in project["optional-dependencies"].items() if name != "dev"]
    declared = [each for group in (project["dependencies"], *extras) for each in group]
    found = {re.match(r"([^>~]+)[>~]=([\d.]+)", each).groups() for each in declared}
    assert len(found) == len(dict(found)), "a dependency has two floors"
    return {"python": project["requires-python"].removeprefix(">="), **dict(found)}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder, oldest = tmp_path_factory.mktemp("floors") / "env", floors()
    # PyPI has only CUDA builds of torch, of several gigabytes.
    torch = oldest.pop("torch")
    from_conda = [f"python={oldest.pop('python')}", f"pytorch={torch}.0=cpu_generic*", "pip"]
    output("micromamba", "create", "-q", "-y", "-p", folder, "-c", "conda-forge", *from_conda)
    pins = [f"{name}=={version}" for name, version in oldest.items()]
    pip = (folder / "bin/python", "-m", "pip", "install", "--no-compile")
    output(*pip, *pins, f"triton=={TRITON[torch]}", *FOR_TESTS, "--editable", ROOT)
    assert "pandas" not in output(folder / "bin/python", "-m", "pip", "freeze")
    yield str(folder / "bin/python")
    shutil.rmtree(folder)


def run_tests(python, *arguments, **env):
    print(output(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments, **env))


def test_the_cases_on_each_transport_and_backend(python):
    run_tests(
        python,
        "tests/test_cases.py",
        "-k",
        "not (triton or 62_million or async) and (cpu or sdk-rest or embedded)",
    )


def test_what_leans_on_the_web_stack_and_the_telemetry(python):
    files = [
        "tests/server/test_http.py",
        "tests/server/test_kserve.py",
        "tests/server/test_observability.py",
    ]
    run_tests(sys.executable, *files, SERVER_PYTHON=python)


def test_the_fused_kernel(python):
    run_tests(python, "-m", "tools", "tests/tools/test_triton_kernel.py", "-k", "interpreter")


def test_torchs_transforms(python):
    """This torch compiles around a call, but cannot take it into one graph."""
    chosen = "not (each_transport or one_graph or parameters_that_vary)"
    # A wheel from PyPI would first load the system's, which is too old for conda-forge's optree.
    library = str(Path(python).parents[1] / "lib/libstdc++.so.6")
    run_tests(python, "tests/sdk/test_torch_transforms.py", "-k", chosen, LD_PRELOAD=library)


def test_data_sets(python):
    run_tests(
        python,
        *(f"tests/jobs/test_{name}.py" for name in ("transform", "text", "json_lines", "columnar")),
    )
