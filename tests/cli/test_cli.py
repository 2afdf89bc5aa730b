"""The command line."""

import json
import os
import pty
import resource
import signal
import socket
import subprocess
import sys
import termios
import threading
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from tensorops.ops import OPS
from tensorops_server import cli
from tests.support import formats
from tests.support.server import COMMAND, clean_environment

IDS = [9, 4, 9, 6]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TENSOROPS_URL", raising=False)
    np.save("ids.npy", IDS)
    handler = signal.getsignal(signal.SIGTERM)
    yield tmp_path
    signal.signal(signal.SIGTERM, handler)


def run(line):
    cli.main(line.split())


def test_every_input_format(folder):
    np.savez_compressed("ids.npz", IDS)
    feather.write_feather(pa.table({"id": IDS}), "ids.feather")
    pd.DataFrame({"id": IDS, "n": 1}).to_parquet("ids.parquet", row_group_size=3)
    (folder / "ids.arrows").write_bytes(formats.ipc(pa.table({"id": IDS})))
    for name, document in (("list", IDS), ("tensor", {"data": IDS}), ("request", {"input": IDS})):
        (folder / f"{name}.json").write_text(json.dumps(document), "utf-8-sig")
    names = ["ids.npy", "ids.npz", "ids.feather", "ids.arrows", "ids.parquet --column id"]
    for name in [*names, "list.json", "tensor.json", "request.json"]:
        run(f"unique {name} --return-counts -o out.npz")
        with np.load("out.npz") as out:
            assert {key: out[key].tolist() for key in out} == {
                "values": [4, 6, 9],
                "counts": [1, 1, 2],
            }


@pytest.mark.parametrize(
    "extension", ["npy", "npz", "arrow", "feather", "arrows", "parquet", "json"]
)
def test_every_output_format_can_be_read_again(extension):
    run(f"unique ids.npy --no-sorted -o found.{extension}")
    run(f"unfold found.{extension} --dim 0 --size 2 --pad-before 1 --pad-value -1 -o w.{extension}")
    run(f"unstack w.{extension} --axis -1 -o out.npy")
    assert np.load("out.npy").tolist() == [[-1, 9, 4], [9, 4, 6]]


def test_a_ragged_parquet_column_stays_ragged():
    parquet.write_table(pa.table({"clicks": [["a", "b"], [], ["c"]]}), "in.parquet")
    run("hash_bucket in.parquet --mod-by 1 --scheme tensorflow -o out.parquet")
    assert parquet.read_table("out.parquet").to_pydict() == {"buckets": [[0, 0], [], [0]]}


def test_the_summary_is_short(capsys):
    run("unique ids.npy --return-counts")
    assert capsys.readouterr().out == "values: int64 [3]\n  [4 6 9]\ncounts: int64 [3]\n  [1 1 2]\n"
    for x in (
        np.arange(10**6),
        np.ones((9,) * 6),
        np.array(["x" * 999 + str(n) for n in range(99)]),
    ):
        np.save("large.npy", x)
        run("stack large.npy" if x.ndim > 1 else "unique large.npy")
        assert len(capsys.readouterr().out) < 1500


def test_a_server_is_called_if_one_is_named(server, transport, monkeypatch, capsys):
    before = server.metric("calls_total", op="pipeline", transport=transport)
    line = 'pipeline ids.npy --steps [{"op":"hash","mod_by":1},{"op":"unique"}] -o out.npy'
    run(f"{line} --url {server.url(transport)}")
    monkeypatch.setenv("TENSOROPS_URL", server.url(transport))
    run(line)
    assert np.load("out.npy").tolist() == [0]
    assert server.metric("calls_total", op="pipeline", transport=transport) == before + 2
    run("info")
    assert json.loads(capsys.readouterr().out)["ops"] == list(OPS)


@pytest.mark.parametrize(
    ("line", "mentions"),
    [
        ("unique missing.npy", "missing.npy: No such file"),
        (f"unique {__file__}", "this is not .npy"),
        ("unique ids.npy -o out.csv", ".parquet"),
        ("unique ids.npy -o nowhere/out.npy", "cannot write"),
        ("unique ids.npy --return-counts -o out.npy", "use .npz"),
        ("unique ids.npy --axis 3", "axis=3"),
        ("unique ids.npy --axis 0 --dim 0", "same parameter"),
        ("unfold ids.npy --axis 0", "size is required"),
        ("hash ids.npy --mod-by 1.5", "mod_by=1.5"),
        ("hash ids.npy --url localhost", "url="),
        ("hash ids.npy --url ann:secret@localhost", "url='...@localhost'"),
        ("hash ids.npy --modby 3", "--modby"),
        ("sort ids.npy", "sort"),
    ],
)
def test_an_error_is_one_line(line, mentions, capsys, folder):
    with pytest.raises(SystemExit) as stop:
        run(line)
    assert stop.value.code
    (message,) = (capsys.readouterr().err or stop.value.code).splitlines()
    assert mentions in message
    assert os.listdir(folder) == ["ids.npy"]


def test_a_write_that_fails_leaves_the_old_file(server, folder):
    (folder / "out.npy").write_text("earlier")
    done = subprocess.run(
        [*COMMAND, *f"hash ids.npy --num-hash 99999 -o out.npy --url {server.http}".split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (1, "tensorops: out.npy: File too large\n")
    assert (sorted(os.listdir()), (folder / "out.npy").read_text()) == (
        ["ids.npy", "out.npy"],
        "earlier",
    )


def test_help_imports_nothing_heavy():
    for command in ([], ["serve"], ["unique"]):
        line = [sys.executable, "-X", "importtime", *COMMAND[1:], *command, "--help"]
        done = subprocess.run(line, capture_output=True, text=True, check=True)
        imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
        assert "numpy" in imported
        assert not imported & {"torch", "numba", "fastapi"}
    assert "--return-counts" in done.stdout


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_transfer_shows_a_bar_only_on_a_terminal(terminal):
    body = formats.ipc(pa.table({"values": np.zeros(3000, np.int64)}))
    head = f"HTTP/1.1 200 OK\r\ncontent-type: {formats.STREAM}\r\ncontent-length: {len(body)}\r\n"
    head += "tensorops-outputs: values\r\ntensorops-dtypes: int64\r\n\r\n"

    def answer_slowly():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            for piece in (head.encode() + body[:999], body[999:9999], body[9999:]):
                connection.sendall(piece)
                time.sleep(0.6)

    ours, theirs = pty.openpty() if terminal else os.pipe()
    if terminal:
        termios.tcsetwinsize(theirs, (24, 80))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer_slowly, daemon=True).start()
        env = clean_environment(TENSOROPS_URL=f"http://127.0.0.1:{listener.getsockname()[1]}")
        subprocess.run(
            [*COMMAND, "unique", "ids.npy", "-o", "out.npy"], stderr=theirs, env=env, check=True
        )
    os.write(theirs, b".")
    assert (b"receive:" in os.read(ours, 65536)) == terminal
    os.close(ours)
    os.close(theirs)
