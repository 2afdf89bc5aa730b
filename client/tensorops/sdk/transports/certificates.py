"""The client's certificates, and telling a refused one from a lost connection."""

import socket
import ssl
from contextlib import suppress
from functools import partial

from tensorops.errors import InvalidArgumentError, UnauthenticatedError
from tensorops.sdk.transports.base import CONNECT_SECONDS, Endpoint
from tensorops.sdk.transports.waits import on_thread


def context(endpoint: Endpoint) -> ssl.SSLContext:
    try:
        tls = ssl.create_default_context(cafile=endpoint.ca_file)
        if endpoint.cert_file:
            tls.load_cert_chain(endpoint.cert_file, endpoint.key_file)
    except ssl.SSLError as error:
        raise InvalidArgumentError(f"the TLS files are not usable PEM: {error}") from None
    tls.set_alpn_protocols(["h2" if endpoint.is_grpc else "http/1.1"])
    return tls


def is_about_one(message: str) -> bool:
    """Whether a failure's message has one of OpenSSL's names for a certificate's faults."""
    return "CERTIFICATE" in message or "UNKNOWN_CA" in message


async def check(endpoint: Endpoint, deadline: float, blocking: bool) -> None:
    """Raise if the server turns this client's certificate down, or the lack of one.

    gRPC and asyncio refuse without an alert, which in TLS 1.3 looks like any lost connection.
    In TLS 1.2 a refusal breaks the handshake off, after the cipher has been agreed.
    """
    with suppress(OSError):
        if await on_thread(partial(_breaks_off_handshake, endpoint), deadline, blocking):
            advice = (
                "does not accept the client certificate in cert_file"
                if endpoint.cert_file
                else "wants a client certificate: give cert_file and key_file"
            )
            raise UnauthenticatedError(f"{endpoint} {advice}")


def _breaks_off_handshake(endpoint: Endpoint) -> bool:
    tls, host = context(endpoint), endpoint.parts.hostname
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    with (
        socket.create_connection((host, endpoint.parts.port or 443), CONNECT_SECONDS) as plain,
        tls.wrap_socket(plain, server_hostname=host, do_handshake_on_connect=False) as sock,
    ):
        with suppress(ConnectionError, ssl.SSLError):
            sock.do_handshake()
            return False
        return sock.cipher() is not None
