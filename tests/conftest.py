import functools
import gc
import importlib.util
import os

import httpx
import pytest
from hypothesis import HealthCheck, settings

import tensorops
import tensorops_server
from tests.support.callers import Sdk
from tests.support.compose import Stack
from tests.support.server import VOCABULARIES, Server

# Idle OpenMP threads would spin on the cores that the other tests need. Servers inherit this.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

BACKENDS = {"cpu": {"backend": "cpu"}, "torch": {"backend": "torch"}}
# The SDK's tests also run where there is no torch, against a server from another environment.
if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
    BACKENDS["cuda"] = {"backend": "torch", "device": "cuda"}


def pytest_addoption(parser):
    parser.addoption(
        "--compose",
        action="store_true",
        help="run the tests that use a shared server against the compose stack instead",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--compose"):
        for item in items:
            apart = item.get_closest_marker("tools") or item.get_closest_marker("stress")
            if "shared" in item.fixturenames and not apart:
                item.add_marker("stack")


def pytest_configure():
    gc.set_threshold(100_000)  # Imports and oracles make millions of objects, and little garbage.


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _share_out_the_compiling():
    """With a cold kernel cache, xdist's workers then compile different kernels."""
    if os.environ.get("PYTEST_XDIST_WORKER"):
        importlib.import_module("tensorops_server.engine.cpu.sql")
        importlib.import_module("tensorops_server.engine.cpu").jit.compile_all()


@pytest.fixture(scope="session")
def shared(request):
    """Gives the one server with a backend that all tests share. It starts when first asked for."""

    @functools.cache
    def start(backend):
        flags = BACKENDS[backend] | {"vocabularies": VOCABULARIES}
        server = Stack(**flags) if request.config.getoption("--compose") else Server(**flags)
        request.addfinalizer(server.__exit__)
        return server

    return start


@pytest.fixture(scope="session", params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def each_server(shared, backend):
    return shared(backend)


@pytest.fixture(scope="session")
def server(shared):
    """For what does not depend on the backend."""
    return shared("cpu")


@pytest.fixture(scope="session")
def http(server):
    with httpx.Client(base_url=server.http, timeout=60) as client:
        yield client


@pytest.fixture(scope="session")
def pems(tmp_path_factory):
    import trustme  # Not at the top, since some tests run where it is not installed.

    folder, ours, other = tmp_path_factory.mktemp("tls"), trustme.CA(), trustme.CA()
    blobs = {"ca": ours.cert_pem, "other_ca": other.cert_pem}
    for name, issuer in (("server", ours), ("client", ours), ("stranger", other)):
        leaf = issuer.issue_cert("127.0.0.1", "tensorops.invalid")
        blobs |= {name: leaf.cert_chain_pems[0], f"{name}_key": leaf.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(folder / name)
    return {name: folder / name for name in blobs}


@pytest.fixture(params=["rest", "grpc"])
def transport(request):
    return request.param


@pytest.fixture
def each_client(each_server, transport):
    with tensorops.Client(each_server.url(transport)) as client:
        yield client


@pytest.fixture
def client(server, transport):
    with tensorops.Client(server.url(transport)) as client:
        yield client


@pytest.fixture(scope="session")
def embedded(backend):
    """Called like those in `callers`."""
    return Sdk(tensorops_server.embedded(**BACKENDS[backend], vocabularies=VOCABULARIES))
