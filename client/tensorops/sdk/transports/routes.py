"""How HTTP requests reach an endpoint: straight or through a proxy, with or without TLS."""

import ssl
from base64 import b64encode
from urllib.parse import SplitResult, quote, unquote, urlsplit

from tensorops import __version__
from tensorops.sdk.transports import certificates, proxies
from tensorops.sdk.transports.base import Endpoint
from tensorops.sdk.transports.dialing import port_of

# Some firewalls block a request without a User-Agent. Without Accept-Encoding, any coding may come.
_ALWAYS = f"user-agent: tensorops/{__version__}\r\naccept-encoding: identity\r\n"


class Route:
    """What all connections of a client have in common."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, url = endpoint, endpoint.parts
        self.tls = certificates.context(endpoint) if endpoint.is_secure else None
        self.proxy = urlsplit(given) if (given := proxies.proxy_for(endpoint)) else None
        self.proxy_tls: ssl.SSLContext | None = None
        if self.proxy and self.proxy.scheme == "https":
            self.proxy_tls = ssl.create_default_context()
        self._prefix, self._headers = "", {"host": "localhost"}
        if not endpoint.socket_path:
            self._prefix = quote(url.path.rstrip("/"), "/%:@!$&'()*+,;=")
            self._headers["host"] = _host(url) + (f":{url.port}" if url.port else "")
        if self.proxy and not self.tls:
            self._prefix = f"http://{self._headers['host']}{self._prefix}"
            self._headers |= _credentials(self.proxy)

    def request_head(self, method: str, path: str, headers: dict[str, str]) -> bytes:
        return _head(method, self._prefix + path, self._headers | headers)

    def tunnel_head(self) -> bytes:
        """It has none of a call's headers, since the token is not for the proxy to see."""
        assert self.proxy
        target = f"{_host(self.endpoint.parts)}:{port_of(self.endpoint.parts)}"
        return _head("CONNECT", target, {"host": target} | _credentials(self.proxy))


def _head(method: str, target: str, headers: dict[str, str]) -> bytes:
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    return f"{method} {target} HTTP/1.1\r\n{lines}{_ALWAYS}\r\n".encode()


def _host(url: SplitResult) -> str:
    host = (url.hostname or "").encode("idna").decode()
    return f"[{host}]" if ":" in host else host


def _credentials(proxy: SplitResult) -> dict[str, str]:
    if not (proxy.username or proxy.password):
        return {}
    pair = unquote(f"{proxy.username or ''}:{proxy.password or ''}")
    return {"proxy-authorization": f"Basic {b64encode(pair.encode()).decode()}"}
