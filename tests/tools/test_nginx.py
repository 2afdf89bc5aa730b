"""The SDK behind a real nginx, which ends TLS, compresses, and serves it under a prefix."""

import asyncio
import socket
import subprocess
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psutil
import pytest

from tensorops import (
    AsyncClient,
    Client,
    InvalidArgumentError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
    __version__,
)
from tests.support.forks import check
from tests.support.programs import free_ports
from tests.support.server import eventually

pytestmark = pytest.mark.tools

KINDS = pytest.mark.parametrize("kind", [Client, AsyncClient])
CONFIGURATION = """
daemon off;
master_process off;
# Only root looks this up. The default, nobody, is no group on Debian.
user root;
pid {folder}/pid;
events {{}}
http {{
    client_body_temp_path {folder}/body;
    proxy_temp_path {folder}/proxy;
    fastcgi_temp_path {folder}/fastcgi;
    scgi_temp_path {folder}/scgi;
    uwsgi_temp_path {folder}/uwsgi;
    log_format calls '$uri $connection $gzip_ratio $http_user_agent';
    access_log {folder}/log calls;

    client_max_body_size 8m;
    gzip on;
    gzip_types *;
    gzip_min_length 0;
    proxy_http_version 1.1;
    ssl_certificate {pems[server]};
    ssl_certificate_key {pems[server_key]};

    upstream tensorops {{
        server 127.0.0.1:{upstream};
        keepalive 4;
    }}
    server {{
        listen 127.0.0.1:{plain};
        return 308 https://127.0.0.1:{secure}$request_uri;
    }}
    server {{
        listen 127.0.0.1:{secure} ssl;
        if ($http_user_agent = "") {{
            return 403;
        }}
        proxy_set_header Connection "";
        location /ops/ {{
            proxy_pass http://tensorops/;
        }}
        location /three/ {{
            keepalive_requests 3;
            proxy_pass http://tensorops/;
        }}
        location /brief/ {{
            keepalive_timeout 100ms;
            proxy_pass http://tensorops/;
        }}
        location /unframed/ {{
            chunked_transfer_encoding off;
            proxy_set_header Accept-Encoding gzip;
            proxy_pass http://127.0.0.1:{inner}/;
        }}
        # nginx obeys Accept-Encoding, so it takes two hops to compress against the caller's wish.
        location /gzip/ {{
            proxy_set_header Accept-Encoding gzip;
            proxy_pass http://127.0.0.1:{inner}/;
        }}
        location /down/ {{
            proxy_pass http://unix:{folder}/absent:/;
        }}
    }}
    server {{
        listen 127.0.0.1:{inner};
        location / {{
            proxy_pass http://tensorops;
        }}
    }}
}}
"""


class Logged(NamedTuple):
    path: str
    connection: str
    gzip_ratio: str
    user_agent: str


class Nginx:
    def __init__(self, folder, pems, server):
        self._log, self._ca_file = folder / "log", pems["ca"]
        self.ports = dict(zip(("plain", "secure", "inner"), free_ports(3), strict=True))
        self.url = f"https://127.0.0.1:{self.ports['secure']}"
        text = CONFIGURATION.format(
            folder=folder, pems=pems, upstream=server.http_port, **self.ports
        )
        (folder / "nginx.conf").write_text(text)
        self.process = subprocess.Popen(["nginx", "-e", "stderr", "-c", folder / "nginx.conf"])

    def listens(self):
        assert self.process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.ports["inner"])):
            return True
        return False

    def client(self, prefix, kind=Client):
        return kind(self.url + prefix, ca_file=self._ca_file, retries=0, timeout=60)

    def logged(self, prefix, count):
        """nginx logs a request only after it has answered."""

        def lines():
            found = [Logged(*line.split()) for line in self._log.read_text().split("\n")[:-1]]
            found = [line for line in found if line.path.startswith(prefix)]
            return len(found) == count and found

        return eventually(lines)


@pytest.fixture
def nginx(tmp_path, pems, server):
    nginx = Nginx(tmp_path, pems, server)
    try:
        eventually(nginx.listens)
        yield nginx
    finally:
        nginx.process.kill()
        nginx.process.wait()


def make_four_calls(ops):
    def done(result):
        return loop.run(result) if isinstance(ops, AsyncClient) else result

    x = np.random.default_rng(0).integers(0, 2**40, 600_000)
    with asyncio.Runner() as loop:
        assert done(ops.info())["version"] == __version__
        assert done(ops.unique(["b", "a", "b"])).values.tolist() == ["a", "b"]
        assert np.array_equal(done(ops.stack(x)), x)
        with pytest.raises(TooLargeError, match="reply"):
            done(ops.hash(np.arange(100_000), num_hash=60_000))


@KINDS
def test_calls_under_a_prefix_share_a_connection_and_are_not_compressed(nginx, kind):
    make_four_calls(nginx.client("/ops", kind))
    ((_, gzip_ratio, user_agent),) = {line[1:] for line in nginx.logged("/ops/", 4)}
    assert (gzip_ratio, user_agent) == ("-", f"tensorops/{__version__}")


@KINDS
@pytest.mark.parametrize("prefix", ["/gzip", "/unframed"])
def test_replies_that_are_compressed_anyway(nginx, kind, prefix):
    make_four_calls(nginx.client(prefix, kind))
    assert sum(line.gzip_ratio != "-" for line in nginx.logged("/v1/", 4)) == 3  # Not the error.
    connections = {line.connection for line in nginx.logged(prefix, 4)}
    assert len(connections) == (1 if prefix == "/gzip" else 4)


@KINDS
@pytest.mark.parametrize("size", [50, 600_000])
def test_the_redirect_to_https_is_named(nginx, kind, size):
    ops = kind(f"http://127.0.0.1:{nginx.ports['plain']}/ops")
    with pytest.raises(InvalidArgumentError, match=f"HTTP 308.*{nginx.url}/ops/v1/unique"):
        check(ops, 1, size)


@KINDS
def test_a_body_past_the_gateways_limit_is_too_large(nginx, kind):
    ops = nginx.client("/ops", kind)
    for n in range(5):
        with pytest.raises(TooLargeError, match="HTTP 413"):
            check(ops, n, 5_000_000)
        check(ops, n)


def test_a_connection_that_has_served_its_last_request_is_replaced(nginx):
    with nginx.client("/three") as ops:
        for n in range(9):
            check(ops, n)
    assert len({line.connection for line in nginx.logged("/three/", 9)}) == 3


def test_a_connection_that_was_closed_while_idle_is_replaced(nginx):
    def callers():
        held = psutil.Process(nginx.process.pid).net_connections()
        return [each for each in held if each.raddr and each.laddr.port == nginx.ports["secure"]]

    with nginx.client("/brief") as ops:
        for n in range(3):
            check(ops, n)
            eventually(lambda: not callers())


def test_a_server_that_is_down_is_unavailable(nginx):
    with pytest.raises(UnavailableError, match="HTTP 502"):
        nginx.client("/down").info()


def test_the_gateways_certificate_is_checked(nginx, pems):
    with pytest.raises(UnauthenticatedError, match="CERTIFICATE_VERIFY_FAILED"):
        Client(f"{nginx.url}/ops", ca_file=pems["other_ca"]).info()
