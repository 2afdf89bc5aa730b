import os

import pytest

from tests.support.peers import FAR, server_context


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture(params=["plain", "proxy", "tls"])
def url_of(request, monkeypatch):
    """The URL at which REST meets a peer, on each kind of connection."""

    def url(peer):
        if request.param == "proxy":
            monkeypatch.setenv("http_proxy", peer.address)
            return f"http://{FAR}"
        if request.param == "tls":
            pems = request.getfixturevalue("pems")
            monkeypatch.setenv("SSL_CERT_FILE", str(pems["ca"]))
            peer.tls = server_context(pems)
        return f"{'https' if peer.tls else 'http'}://{peer.address}"

    return url
