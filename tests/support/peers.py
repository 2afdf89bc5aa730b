"""What a client may meet in place of a server, on loopback ports."""

import re
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress

FAR = "tensorops.invalid:8000"
"""Only ever given to a proxy of the tests."""


def server_context(pems):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pems["server"], pems["server_key"])
    return context


class Peer(socketserver.ThreadingTCPServer):
    """Runs `talk(connection)` for each connection, inside `tls` if given, and counts them."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, talk, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self._talk, self.tls, self.open, self.accepted = talk, tls, set(), []
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request, client_address):
        self.accepted.append(client_address)
        self.open.add(request)
        try:
            with suppress(OSError):
                if self.tls:  # On a copy, since TLS takes away the socket that `hang_up` needs.
                    with self.tls.wrap_socket(request.dup(), server_side=True) as inside:
                        self._talk(inside)
                else:
                    self._talk(request)
        finally:
            self.open.discard(request)

    def __exit__(self, *exception):
        self.shutdown()
        self.hang_up()
        self.server_close()

    def hang_up(self):
        for connection in self.open.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := connection.recv(1)):
            raise ConnectionError
        head += byte
    return head


def answering(reply):
    """A peer that sends these bytes to any request without a body, and then closes."""
    return Peer(lambda connection: read_head(connection) and connection.sendall(reply))


def never_answer(connection):
    while connection.recv(1 << 16):
        pass


def relay(connection, url, *, up=bytes, down=bytes, first=b""):
    """Pass bytes both ways between `connection` and the port of `url`, through `up` and `down`."""
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as upstream:
        upstream.sendall(up(first))
        ways = {connection: (upstream, up), upstream: (connection, down)}
        poll, by_number = select.poll(), {each.fileno(): each for each in ways}
        for each in ways:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poll.register(each, select.POLLIN)
        while True:
            for number, _ in poll.poll():
                if not (data := by_number[number].recv(1 << 16)):
                    return
                to, change = ways[by_number[number]]
                to.sendall(change(data))


def relative(data):
    """A request to a proxy, as the proxy passes it on."""
    return re.sub(rb"^(GET|POST) http://[^/]+", rb"\1 ", data)


@contextmanager
def proxy_to(url):
    """A forward proxy that takes every host to be `url`. `heads` has what it was first asked."""

    def talk(connection):
        proxy.heads.append(head := read_head(connection))
        if head.startswith(b"CONNECT"):
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            relay(connection, url)
        else:
            relay(connection, url, up=relative, first=head)

    with Peer(talk) as proxy:
        proxy.heads = []
        yield proxy


@contextmanager
def socks_to(url, user, password):
    """A SOCKS5 proxy that takes every name to be `url`. `hosts` has the names it was asked for."""

    def talk(connection):
        def take(count):
            return connection.recv(count, socket.MSG_WAITALL)

        if 2 not in take(take(2)[1]):  # The method of user and password.
            return connection.sendall(b"\x05\xff")
        connection.sendall(b"\x05\x02")
        if (take(take(2)[1]), take(take(1)[0])) != (user, password):
            return connection.sendall(b"\x01\x01")
        connection.sendall(b"\x01\x00")
        proxy.hosts.append(take(take(5)[4] + 2)[:-2])
        connection.sendall(b"\x05\x00\x00\x01" + bytes(6))
        return relay(connection, url)

    with Peer(talk) as proxy:
        proxy.hosts = []
        yield proxy
