"""Settings and output as operators really meet them."""

import subprocess

import pytest

from tensorops import Client
from tensorops_server.settings import Settings
from tests.support.peers import Peer, relay
from tests.support.server import COMMAND, Server, clean_environment, eventually


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [("1Gi", 2**30), ("512Mi ", 2**29), ("1.5 gi", 3 * 2**29), ("1GiB", 2**30), ("2G", 2 * 10**9)],
)
def test_sizes_as_kubernetes_writes_them(text, nbytes):
    settings = Settings.load({"memory_budget": text, "max_grpc_message_bytes": text})
    assert settings.memory_budget == settings.max_grpc_message_bytes == nbytes


def test_a_variable_that_is_no_setting_gets_a_warning_without_its_value():
    env = {
        "TENSOROPS_MEMORY_BUGDET": "1GiB",
        "TENSOROPS_TOKN": "s3cret",
        "TENSOROPS_\udcff": "1",
        "tensorops_workers": "2",
        "TENSOROPS_URL": "http://127.0.0.1:1",
        "TENSOROPS_MAX_QUEUE": "8",
    }
    with Server(env=env) as server:
        warnings = server.events("this variable is not a setting, and is ignored")
        assert {each["variable"]: each["nearest"] for each in warnings} == {
            "TENSOROPS_MEMORY_BUGDET": "TENSOROPS_MEMORY_BUDGET",
            "TENSOROPS_TOKN": "TENSOROPS_TOKEN",
            "TENSOROPS_\\udcff": None,
            "tensorops_workers": "TENSOROPS_WORKERS",
        }
        assert "s3cret" not in server.log


def test_an_ascii_terminal_gets_escapes(server):
    done = subprocess.run(
        [*COMMAND, "unique", "-", "--url", server.http],
        input='["用"]'.encode(),
        env=clean_environment(PYTHONIOENCODING="ascii"),
        capture_output=True,
    )
    assert (done.stdout, done.stderr) == (b"values: string [1]\n  ['\\u7528']\n", b"")


@pytest.fixture(scope="module")
def impatient():
    with Server(idle_timeout=0.5) as server:
        yield server


def test_the_idle_timeout_closes_a_connection_between_calls(impatient, transport):
    url = impatient.url(transport)
    with (
        Peer(lambda connection: relay(connection, url)) as balancer,
        Client(f"{url.partition('://')[0]}://{balancer.address}") as ops,
    ):
        ops.info()
        used = balancer.open.copy()  # gRPC opens another as soon as one is closed.
        eventually(lambda: not used & balancer.open)
        assert ops.unique([2, 2]).values.tolist() == [2]
