"""The examples in other languages, against a live server."""

import base64
import json
import shutil

import pytest

from tests.support.programs import output
from tests.support.server import ROOT

pytestmark = pytest.mark.tools


def test_curl(server):
    replies = map(json.loads, output("examples/curl.sh", server.http).splitlines())
    assert [{name: tensor["data"] for name, tensor in reply.items()} for reply in replies] == [
        {"values": [4, 6, 9], "counts": [1, 1, 2]},
        {"pieces": [[1, 3], [2, 4]]},
        {"windows": [[1, 2], [2, 3]]},
        {"buckets": [[[38], [951]]]},
    ]


def test_curl_mangles_a_npy_unless_told_that_it_is_binary(server, tmp_path):
    output("python", "-c", "import numpy; numpy.save('x.npy', [7, 7])", cwd=tmp_path)
    call = ("curl", "-sS", "-H", "Accept: application/json", f"{server.http}/v1/unique")
    assert json.loads(output(*call, "--data-binary", "@x.npy", cwd=tmp_path))["values"]["data"] == [
        7
    ]
    assert "--data-binary" in json.loads(output(*call, "-d", "@x.npy", cwd=tmp_path))["detail"]


def test_grpcurl(server):
    values = json.loads(output("examples/grpcurl.sh", server.target))["values"]
    assert list(base64.b64decode(values["data"])) == [9, 4, 6]


def test_node(server, tmp_path):
    shutil.copytree(ROOT / "examples/node", tmp_path, dirs_exist_ok=True)
    output("npm", "install", "--no-audit", "--no-fund", cwd=tmp_path)
    assert output("node", "main.js", server.http, cwd=tmp_path) == "hat,socks 1,2\n877,264\n"


def test_java(server):
    """The buckets are those in TensorFlow's documentation of `to_hash_bucket_fast`."""
    assert output("java", "examples/java/Main.java", server.http) == "[0, 2, 2]\n"


def test_curl_offers_http_2(server):
    call = ("curl", "-sS", "--http2", "-d", '{"input": [7, 7]}', f"{server.http}/v1/unique")
    assert json.loads(output(*call))["values"]["data"] == [7]


def test_the_proto_passes_buf_lint():
    assert output("buf", "lint", "proto") == ""
