"""The image's health check. It runs as a script and imports little, so that it starts at once."""

import http.client
import os
import ssl
import sys


def is_ready() -> bool:
    host = os.environ.get("TENSOROPS_HOST") or "127.0.0.1"
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    port = int(os.environ.get("TENSOROPS_HTTP_PORT") or 8000)
    connection = http.client.HTTPConnection(host, port, timeout=3)
    if os.environ.get("TENSOROPS_TLS_CLIENT_CA"):
        connection.connect()  # With no client certificate, an open port is all that can be seen.
        return True
    if os.environ.get("TENSOROPS_TLS_CERT"):
        # The certificate is for the service's name, and this is the container's own server.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(host, port, timeout=3, context=context)
    connection.request("GET", "/health/ready")
    return connection.getresponse().status == 200


if __name__ == "__main__":
    sys.exit(not is_ready())
