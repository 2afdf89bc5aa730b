"""NVIDIA's Triton Inference Server on this machine's CPU, serving `torch.unique`."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import torch
import tritonclient.grpc
import tritonclient.http

from tests.support.programs import free_ports, output
from tests.support.server import Address, eventually

# The package bundles the server, whose Python backend needs NumPy 1.
PACKAGES = ("nvidia-pytriton==0.7.0", "numpy==1.26.4")
PYTHON = sysconfig.get_python_version()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
FOLDER = CACHE / f"tensorops-triton-2.51-python{PYTHON}"
HOME = FOLDER / "pytriton/tritonserver"
STUB = "triton_python_backend_stub"


def install():
    if not (HOME / "backends/python" / STUB).exists():
        pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--upgrade")
        output(*pip, "--target", FOLDER, *PACKAGES)
        shutil.copy(HOME / "python_backend_stubs" / PYTHON / STUB, HOME / "backends/python")


@contextmanager
def serving():
    install()
    http, grpc = free_ports(2)
    address = Address(f"http://127.0.0.1:{http}", f"grpc://127.0.0.1:{grpc}")
    flags = {
        "model-repository": Path(__file__).parent / "models",
        "backend-directory": HOME / "backends",
        "http-address": "127.0.0.1",
        "http-port": http,
        "grpc-address": "127.0.0.1",
        "grpc-port": grpc,
        "allow-metrics": "false",
        "exit-timeout-secs": 5,
    }
    env = {
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
        "PYTHONHOME": sys.base_prefix,
        "NUMPY_1_FOLDER": str(FOLDER),
        "TORCH_FOLDER": str(Path(torch.__file__).parents[1]),
        "OMP_NUM_THREADS": "1",  # Its two instances share the cores.
    }
    command = [HOME / "bin/tritonserver", *(f"--{name}={value}" for name, value in flags.items())]

    def ready():
        if process.poll() is not None:
            log.seek(0)
            raise RuntimeError(f"Triton did not start:\n{log.read()}")
        with suppress(httpx.TransportError):
            return httpx.get(f"{address.http}/v2/models/unique/ready").is_success

    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log) as process,
    ):
        try:
            eventually(ready, 180)
            yield address
        finally:
            process.terminate()


@contextmanager
def callers():
    """By name, sorted unique with inverse and counts through each of Triton's own clients."""
    with (
        serving() as server,
        tritonclient.http.InferenceServerClient(server.http.removeprefix("http://")) as http,
        tritonclient.grpc.InferenceServerClient(server.target) as grpc,
    ):
        yield {
            "Triton, HTTP": partial(_unique, tritonclient.http, http),
            "Triton, gRPC": partial(_unique, tritonclient.grpc, grpc),
        }


def _unique(api, client, x):
    return _arrays(client.infer("unique", [_input(api, x)]))


def _input(api, x):
    return api.InferInput("input", x.shape, "INT64").set_data_from_numpy(x)


def binary_request(x):
    """The body and the headers of that call over HTTP."""
    api = tritonclient.http
    body, length = api.InferenceServerClient.generate_request_body([_input(api, x)])
    return body, {"Inference-Header-Content-Length": str(length)}


def read_reply(response):
    length = int(response.headers["Inference-Header-Content-Length"])
    result = tritonclient.http.InferResult.from_response_body(
        response.content, header_length=length
    )
    return _arrays(result)


def _arrays(result):
    return [result.as_numpy(name) for name in ("values", "inverse", "counts")]
