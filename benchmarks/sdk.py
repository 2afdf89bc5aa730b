"""What the SDK adds to a small call, and what a Unix socket saves, and what TLS costs."""

import http.client
import io
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx
import numpy as np

from benchmarks import inputs
from benchmarks.criteo.online import certificates
from benchmarks.harness import check, compare, heading
from benchmarks.inputs import BOTH, torch_unique
from benchmarks.sizes import rounds_for
from tensorops import Client
from tests.support.server import Server

PATH = "/v1/unique?return_inverse=true&return_counts=true"
HEADERS = {"content-type": "application/x-npy", "accept": "application/x-npy"}


def by_hand(post, x):
    """The same call with NumPy's own writer and reader."""
    np.save(request := io.BytesIO(), x)
    reply = io.BytesIO(post(request.getvalue()))
    return [np.load(reply) for _ in range(3)]


def connections(sizes=(1_000, 100_000, 10_000_000)):
    heading("The SDK's connections")
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(unix_socket=f"{folder}/rest", grpc_unix_socket=f"{folder}/grpc") as server,
        closing(http.client.HTTPConnection("127.0.0.1", server.http_port)) as bare,
        httpx.Client(base_url=server.http, headers=HEADERS) as stock,
    ):

        def post(body):
            bare.request("POST", PATH, body, HEADERS)
            return bare.getresponse().read()

        x = inputs.skewed(1_000)
        ours = partial(Client(server.http).unique, x, **BOTH)
        peers = {
            "http.client": partial(by_hand, post, x),
            "httpx": partial(by_hand, lambda body: stock.post(PATH, content=body).content, x),
        }
        for peer in peers.values():
            check(ours(), peer())
        compare("unique of 1,000 ids, REST, against a call by hand", ours, peers, rounds=501)

        for name, port, path in (
            ("REST", server.http, f"http+unix://{folder}/rest"),
            ("gRPC", server.grpc, f"grpc+unix://{folder}/grpc"),
        ):
            with Client(port) as tcp, Client(path) as unix:
                for size in sizes:
                    x = inputs.skewed(size)
                    ours, peer = (partial(ops.unique, x, **BOTH) for ops in (unix, tcp))
                    for call in (ours, peer):
                        check(call(), torch_unique(x, **BOTH))
                    work = f"unique of {size:,} ids, {name} on a Unix socket"
                    compare(work, ours, {"TCP": peer}, rounds=rounds_for(size))

        with Server(**certificates(Path(folder))) as secure:
            x = inputs.skewed(sizes[-1])
            ours = partial(Client(secure.http, ca_file=f"{folder}/ca.pem").unique, x, **BOTH)
            check(ours(), torch_unique(x, **BOTH))
            peers = {"HTTP": partial(Client(server.http).unique, x, **BOTH)}
            compare(f"unique of {x.size:,} ids, HTTPS", ours, peers, rounds=rounds_for(x.size))
