"""Callers that stop half way, on either transport."""

import socket
import threading
from contextlib import contextmanager

import grpc

from tensorops.v1 import tensorops_pb2 as pb
from tensorops.v1.tensorops_pb2_grpc import TensorOpsStub
from tests.support import formats


def head(path, length, **headers):
    lines = [f"POST {path} HTTP/1.1", "host: test", f"content-length: {length}"]
    return "\r\n".join([*lines, *(f"{k}: {v}" for k, v in headers.items()), "", ""]).encode()


@contextmanager
def raw_http(server, data):
    with socket.create_connection(("127.0.0.1", server.http_port), timeout=30) as connection:
        connection.sendall(data)
        yield connection


@contextmanager
def raw_stream(server, op, x, *, complete, **options):
    """A call of Run that sends all of `x`, or only the header. Its reply is left unread."""
    about = {"name": "input", "dtype": x.dtype.name, "shape": x.shape, "byte_size": x.nbytes}
    ended = threading.Event()

    def parts():
        yield pb.RunRequest(header={"op": op, "tensors": [about]})
        if complete:
            yield pb.RunRequest(chunk=x.tobytes())
        else:
            ended.wait(60)

    with grpc.insecure_channel(server.target, [("grpc.http2.bdp_probe", 0)]) as channel:
        call = TensorOpsStub(channel).Run(parts(), **options)  # It is cancelled when dropped.
        try:
            yield call
        finally:
            ended.set()


def stalled_upload(server, transport, x):
    if transport == "rest":
        return raw_http(server, head("/v1/hash", x.nbytes) + formats.npy(x[:8]))
    return raw_stream(server, {"hash": {}}, x, complete=False)


def unread_reply(server, transport, op, x, **params):
    if transport == "rest":
        body, query = formats.npy(x), "&".join(f"{k}={v}" for k, v in params.items())
        return raw_http(server, head(f"/v1/{op}?{query}", len(body)) + body)
    return raw_stream(server, {op: params}, x, complete=True)
