"""Claiming the two ports.

Workers share a port with SO_REUSEPORT, which gRPC sets in any case. That option would also let
a second server take a busy port without a word, so each is first claimed without it.
"""

import socket

from tensorops.errors import InvalidArgumentError, quoted


def claim(host: str, port: int, flag: str) -> socket.socket:
    """A socket that keeps the port for our workers while it is open. It accepts nothing."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        holder = socket.socket(family)
        # On for the bind, past connections that linger from an earlier run; then off, so that
        # another server's claim fails even before our workers listen.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(address)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "not a host name"
        raise InvalidArgumentError(
            f"cannot listen on {quoted(host)} with {flag} {port}: {reason}"
        ) from None
    return holder


def listen(host: str, port: int) -> socket.socket:
    """One worker's socket on a claimed port. `host` is an IP address."""
    six = ":" in host
    family = socket.AF_INET6 if six else socket.AF_INET
    return socket.create_server(
        (host, port), family=family, backlog=2048, reuse_port=True, dualstack_ipv6=six
    )


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
