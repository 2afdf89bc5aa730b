"""Which proxy the environment asks for. Every transport follows this one reading of it."""

from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from tensorops.errors import InvalidArgumentError
from tensorops.sdk.transports.base import Endpoint

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


def proxy_for(endpoint: Endpoint) -> str | None:
    host, variables = endpoint.parts.hostname or "", getproxies()
    name = "https" if endpoint.is_secure else "http"
    if endpoint.is_grpc and "grpc" in variables:
        name = "grpc"
    elif not endpoint.is_grpc and name not in variables:
        name = "all"
    if name not in variables or endpoint.socket_path or _is_direct(host, variables.get("no", "")):
        return None
    if proxy_bypass(endpoint.authority):
        return None
    given = variables[name] if "://" in variables[name] else f"http://{variables[name]}"
    schemes = ("http",) if endpoint.is_grpc else _DEFAULT_PORTS
    with suppress(ValueError):
        proxy = urlsplit(given)
        if proxy.scheme in schemes and (proxy.hostname or "").encode("idna") and proxy.port != 0:
            port = "" if proxy.port else f":{_DEFAULT_PORTS[proxy.scheme]}"
            return f"{proxy.scheme}://{proxy.netloc}{port}"
    # Its value is not shown, since it may hold a password.
    forms = " or ".join(f"{scheme}://" for scheme in schemes)
    raise InvalidArgumentError(
        f"{name}_proxy must be {forms}, then host:port; or no_proxy name {host}"
    )


def as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _is_direct(host: str, no_proxy: str) -> bool:
    """What urllib does not know: loopback, and ranges of addresses."""
    if (address := as_address(host)) is None:
        return f".{host}".rstrip(".").endswith(".localhost")
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if address in ip_network(entry.strip(), strict=False):
                return True
    return address.is_loopback or address.is_unspecified
