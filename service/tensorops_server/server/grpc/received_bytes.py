"""How much has come in on a gRPC connection. gRPC does not tell, but Linux does."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import unquote

Peer = tuple[IPv4Address | IPv6Address, int]

# `struct tcp_info`, as far as `tcpi_bytes_received`.
_BYTES_RECEIVED = struct.Struct("128xQ")


def peer_of(name: str) -> Peer | None:
    """From gRPC's name for it, such as `ipv4:10.0.0.7:4321`."""
    scheme, _, address = unquote(name).partition(":")
    host, _, port = address.rpartition(":")
    return _peer(host.strip("[]"), int(port)) if scheme in ("ipv4", "ipv6") else None


def descriptors() -> dict[Peer, int]:
    """This process's TCP connections."""
    found = {}
    for descriptor in map(int, os.listdir("/dev/fd") if hasattr(socket, "TCP_INFO") else ()):
        with suppress(OSError), _borrowed(descriptor) as connection:
            if connection.family in (socket.AF_INET, socket.AF_INET6):
                found[_peer(*connection.getpeername()[:2])] = descriptor
    return found


def bytes_received(descriptor: int) -> int | None:
    """None if it has been closed."""
    with suppress(OSError, struct.error), _borrowed(descriptor) as connection:
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
        return int(_BYTES_RECEIVED.unpack(info)[0])
    return None


def _peer(host: str, port: int) -> Peer:
    address = ip_address(host.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address, port


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    connection = socket.socket(fileno=descriptor)
    try:
        yield connection
    finally:
        connection.detach()
