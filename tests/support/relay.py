"""A TCP relay to one of our own HTTP servers, which can delay or forbid requests."""

import re
import socket
import socketserver
import threading
import time
from contextlib import suppress

_HEAD = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /")
_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied.</Message></Error>"
_FORBIDDEN = b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s"


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Connection)
        host, port = target.split(":")
        self.target, self.address = (host, int(port)), f"127.0.0.1:{self.server_address[1]}"
        self.before = lambda head: None
        """Sees the start of each request, and forbids it by returning true."""
        self.seconds_a_byte = 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as upstream, suppress(OSError):
            threading.Thread(target=self._replies, args=(upstream,), daemon=True).start()
            while data := self.request.recv(1 << 16):
                if _HEAD.match(data) and self.server.before(data[:2000]):
                    self.request.sendall(_FORBIDDEN % (len(_DENIED), _DENIED))
                    while self.request.recv(1 << 16):
                        pass
                    return
                time.sleep(len(data) * self.server.seconds_a_byte)
                upstream.sendall(data)

    def _replies(self, upstream):
        with suppress(OSError):
            while data := upstream.recv(1 << 16):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_WR)
