"""A slow link to a server that a test has started."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

from tests.support.server import Address


@contextmanager
def slow_link(server, transport, rate):
    """An address that leads to the server. Each connection uploads `rate` bytes a second."""
    port, sockets = int(server.url(transport).rpartition(":")[2]), []

    def carry(source, sink, rate):
        with suppress(OSError):
            while data := source.recv(64 << 10):
                sink.sendall(data)
                time.sleep(len(data) / rate)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                sockets.extend([near, far])
                for arguments in ((near, far, rate), (far, near, 1e12)):
                    threading.Thread(target=carry, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        threading.Thread(target=accept, daemon=True).start()
        target = f"127.0.0.1:{listener.getsockname()[1]}"
        try:
            yield Address(f"http://{target}", f"grpc://{target}")
        finally:
            for each in (listener, *sockets):
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
                each.close()
