"""A small reply in one write. uvicorn would send its head in a packet of its own.

This stands in for `RequestResponseCycle.send`, whose version pyproject.toml pins.
"""

from starlette.types import Send

from tensorops_server.server.rest.problems import Headers


def answered(send: Send, headers: Headers, body: bytes) -> bool:
    """Send a 200, unless the connection or a header needs uvicorn's care."""
    cycle = getattr(send, "__self__", None)
    if cycle is None or cycle.disconnected or cycle.flow.write_paused or not cycle.keep_alive:
        return False
    lines = list(map(": ".join, headers))
    if not "".join(lines).isprintable():
        return False
    call_headers = "\r\n".join([*lines, f"content-length: {len(body)}", "", ""]).encode()
    head = b"\r\n".join([b"HTTP/1.1 200 OK", *map(b": ".join, cycle.default_headers), call_headers])
    cycle.response_started = cycle.response_complete = True
    cycle.transport.write(head + body)
    cycle.on_response()
    return True
