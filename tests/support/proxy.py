"""A reverse proxy that serves a server under a prefix, and tells it nothing of that."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@contextmanager
def under_prefix(server, prefix):
    """Gives the proxy's URL of the server's root, which ends in a slash."""

    class Forward(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            path = self.path.removeprefix(prefix)
            reply = upstream.request(self.command, path, content=body, headers=headers)
            self.send_response_only(reply.status_code)
            for name, value in reply.headers.items():
                if name != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(reply.content)

        do_GET = do_POST = forward  # noqa: N815

    with (
        httpx.Client(base_url=server.http, timeout=60) as upstream,
        ThreadingHTTPServer(("127.0.0.1", 0), Forward) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}{prefix}/"
        finally:
            proxy.shutdown()
