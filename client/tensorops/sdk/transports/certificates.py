"""The client's side of TLS, and telling a refused certificate from a lost connection."""

import socket
import ssl
from contextlib import suppress
from functools import partial

from tensorops.core.errors import InvalidArgumentError, UnauthenticatedError
from tensorops.sdk.transports.base import CONNECT_SECONDS, Endpoint
from tensorops.sdk.transports.waits import Waits, on_thread

_REFUSAL_SECONDS = 1.0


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


def check(endpoint: Endpoint, deadline: float) -> Waits[None]:
    """Raise if the server turns this client's certificate down, or the lack of one.

    In TLS 1.3 that comes after the client's handshake has succeeded, and often with no alert.
    So it looks like any lost connection, except that it also befalls one that sends nothing.
    """
    with suppress(OSError):
        if (yield from on_thread(partial(_is_refused, endpoint), deadline)):
            advice = (
                "it does not accept the client certificate in cert_file"
                if endpoint.cert_file
                else "it wants a client certificate: give cert_file and key_file"
            )
            raise UnauthenticatedError(f"{endpoint.url} hung up after the handshake; {advice}")


def _is_refused(endpoint: Endpoint) -> bool:
    tls, host = context(endpoint), endpoint.parts.hostname
    with (
        socket.create_connection((host, endpoint.parts.port or 443), CONNECT_SECONDS) as plain,
        tls.wrap_socket(plain, server_hostname=host) as sock,
    ):
        sock.settimeout(_REFUSAL_SECONDS)
        with suppress(ConnectionError, ssl.SSLError):
            if sock.recv(1):
                return False
        return not (sock.session and sock.session.has_ticket)  # Only the accepted get one.
