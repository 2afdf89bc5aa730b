"""A folder of vocabularies in a server: listed, refused if damaged, and held once."""

import copy
import hashlib
import multiprocessing
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest
from pyarrow import parquet

import tensorops_server
from tensorops import Client, InvalidArgumentError, TooLargeError
from tensorops_server import machine
from tensorops_server.engine.cpu.lookup import loading
from tests.support.server import COMMAND, VOCABULARIES, Server, clean_environment, eventually

STORED = {
    "item": {"size": 4, "digest": "6a6afc1aa0d69999", "dtype": "string"},
    "number": {"size": 4, "digest": "a7f6c9f39c653a25", "dtype": "int64"},
}


def test_the_stored_files_of_format_1_are_listed_with_their_digests(client):
    assert client.info()["vocabularies"] == STORED
    assert client.lookup(["cap"], f"item@{STORED['item']['digest']}").tolist() == [4]
    for name in STORED:
        about = parquet.read_metadata(VOCABULARIES / f"{name}.parquet").metadata
        assert about[b"tensorops.format"] == b"1"


def test_a_digest_is_as_the_docs_say():
    item = b"bytes\n" + np.array([0, 3, 7, 10, 14], "<i8").tobytes() + b"hatsockcapbelt"
    number = b"int64\n" + np.array([7, 30, 5, -2], "<i8").tobytes()
    digests = [hashlib.sha256(each).hexdigest()[:16] for each in (item, number)]
    assert digests == [each["digest"] for each in STORED.values()]


def test_a_name_that_spells_a_number_or_a_word_stays_a_name(client, http):
    for name in ("2024", "none", "true", '"', "[", "a b"):
        with pytest.raises(InvalidArgumentError) as refusal:
            client.lookup([1], name)
        assert f"there is no vocabulary {name!r}" in str(refusal.value)
    reply = http.post("/v1/lookup?vocabulary=2024", json={"input": [1]})
    assert "there is no vocabulary '2024'" in reply.json()["detail"]


def saved(table, metadata=None):
    sink = pa.BufferOutputStream()
    parquet.write_table(pa.table(table, metadata=metadata), sink)
    return sink.getvalue().to_pybytes()


ITEM = (VOCABULARIES / "item.parquet").read_bytes()
BAD = [
    ("v.parquet", ITEM[:-20], "it is damaged"),
    ("v.parquet", ITEM.replace(b"sock", b"sick"), "checksum"),
    ("v.parquet", b"", "it is damaged"),
    ("v.parquet", b"version https://git-lfs\n", "it is damaged"),
    ("v.parquet", saved({"value": [1]}, {"tensorops.format": "2"}), "it is of format '2'"),
    ("v.parquet", saved({"token": [1]}), "columns ['token'], but needs one named value"),
    ("v.parquet", saved({"value": [0.5]}), "its values are double"),
    ("v.parquet", saved({"value": [[1]]}), "its values are list"),
    ("v.parquet", saved({"value": ["a", None]}), "row 1 is null"),
    ("v.parquet", saved({"value": [0, 5, 0]}), "row 0 and row 2 hold the same value"),
    ("v.parquet", saved({"value": [*range(140_000), 9]}), "row 9 and row 140000"),
    ("v.txt", b"a\nb\r\nb\n", "line 2 and line 3 hold the same value, 'b'"),
    ("v.txt", b"[UNK]\r\na\n", "line 1 is [UNK], Keras's token"),
    ("v.txt", b"a\n\nb\n", "line 2 is blank"),
    ("v.txt", "é".encode("latin-1"), "it is not UTF-8"),
    ("v.txt", "a\n".encode("utf-16"), "it is not UTF-8"),
    ("good.txt", b"a", "good.parquet has the same name"),
]


@pytest.mark.parametrize(("name", "content", "says"), BAD, ids=[each[2] for each in BAD])
def test_a_bad_file_is_named_in_one_line(tmp_path, name, content, says):
    (tmp_path / "good.parquet").write_bytes(ITEM)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidArgumentError) as refusal:
        tensorops_server.embedded(vocabularies=tmp_path)
    (line,) = str(refusal.value).splitlines()
    assert line.startswith(f"{tmp_path / name}: ")
    assert says in line


def test_damage_to_any_byte_is_refused_or_changes_nothing(tmp_path):
    refused = 0
    for at in range(len(ITEM)):
        (tmp_path / "item.parquet").write_bytes(ITEM[:at] + bytes([ITEM[at] ^ 5]) + ITEM[at + 1 :])
        try:
            listed = loading.load(tmp_path).listings()["item"]
        except InvalidArgumentError:
            refused += 1
        else:
            assert listed["digest"] == STORED["item"]["digest"], at
    assert refused > 100


def test_what_is_no_folder_of_files(tmp_path):
    for folder, says in (
        (tmp_path / "none", "No such file"),
        (VOCABULARIES / "item.parquet", "Not a dir"),
    ):
        with pytest.raises(InvalidArgumentError, match=f"{folder.name}: {says}"):
            tensorops_server.embedded(vocabularies=folder)
    assert tensorops_server.embedded(vocabularies=tmp_path).info()["vocabularies"] == {}
    (tmp_path / "parts.parquet").mkdir()
    with pytest.raises(InvalidArgumentError, match=r"parts\.parquet: it is a folder"):
        tensorops_server.embedded(vocabularies=tmp_path)


def test_a_bad_file_stops_the_start(tmp_path):
    (tmp_path / "later.parquet").write_bytes(saved({"value": [1]}, {"tensorops.format": "2"}))
    flags = ["--http-port=0", "--grpc-port=0", "--device=cpu", "--workers=2"]
    environment = clean_environment(TENSOROPS_VOCABULARIES=str(tmp_path))
    done = subprocess.run(
        [*COMMAND, "serve", *flags], env=environment, capture_output=True, text=True, timeout=120
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "later.parquet: it is of format '2'" in line


ENTRIES = 500_000


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabularies")
    (folder / "ids.parquet").write_bytes(saved({"value": np.arange(ENTRIES) * 3}))
    return folder


def test_one_that_cannot_fit_is_refused_before_it_is_built(large, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 10 << 20)
    with pytest.raises(TooLargeError, match=r"ids\.parquet: .* only 10 MiB"):
        tensorops_server.embedded(vocabularies=large)


def mappings(pid):
    """By the inode of each file of vocabularies that a process has mapped, its bytes."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    fields = [line.split() for line in lines if "tensorops-vocabularies" in line]
    spans = {each[4]: [int(edge, 16) for edge in each[0].split("-")] for each in fields}
    return {inode: stop - start for inode, (start, stop) in spans.items()}


def test_workers_share_one_copy_which_the_budget_counts(large, tmp_path):
    (tmp_path / "ids.parquet").write_bytes((large / "ids.parquet").read_bytes())
    with Server(vocabularies=tmp_path, workers=2) as server:
        first, second = (each["worker_pid"] for each in server.events("worker started"))
        held = mappings(server.process.pid)
        assert mappings(first) == mappings(second) == held
        (nbytes,) = held.values()
        assert 8 * ENTRIES < nbytes <= 32 * ENTRIES
        assert abs(server.metric("budget_bytes") - (machine.memory() - nbytes) / 2) < 10_000
        with Client(server.http) as ops:
            assert ops.lookup([3, 4], "ids").tolist() == [3, 1]

        (tmp_path / "ids.parquet").unlink()  # A worker that replaces another has no need of it.
        psutil.Process(first).kill()
        (third,) = eventually(lambda: server.events("worker started")[2:], 60)
        eventually(lambda: mappings(third["worker_pid"]) == held, 120)


def look_up(ops, replies):
    replies.send((ops.lookup([3, 4], "ids").tolist(), mappings(os.getpid())))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_loader_s_workers_share_an_embedded_client_s_copy(large, method):
    before = mappings(os.getpid())
    ops = tensorops_server.embedded(vocabularies=large)
    (added,) = mappings(os.getpid()).keys() - before.keys()
    context = multiprocessing.get_context(method)
    replies, sender = context.Pipe(duplex=False)
    worker = context.Process(target=look_up, args=(ops, sender))
    worker.start()
    sender.close()
    ids, mapped = replies.recv()
    worker.join()
    assert ids == [3, 1]
    assert added in mapped
    assert mapped.keys() <= {added, *before}


def test_a_copy_of_an_embedded_client_has_its_vocabularies(monkeypatch):
    monkeypatch.chdir(VOCABULARIES)
    ops = tensorops_server.embedded(vocabularies=".")
    monkeypatch.undo()
    for other in (pickle.loads(pickle.dumps(ops)), copy.deepcopy(ops)):
        assert other.info()["vocabularies"] == STORED


def first_id(ops):
    return ops.lookup(["hat"], "v").tolist()


def test_a_copy_refuses_a_vocabulary_that_has_changed(tmp_path):
    (tmp_path / "v.txt").write_text("hat\ncap\n")
    ops = tensorops_server.embedded(vocabularies=tmp_path)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        (tmp_path / "later.parquet").write_text("damaged")
        assert pool.apply_async(first_id, [ops]).get(120) == [2]
        (tmp_path / "v.txt").write_text("cap\nhat\n")
        with pytest.raises(InvalidArgumentError, match=r"the vocabulary 'v' in \S+ has changed"):
            pool.apply_async(first_id, [ops]).get(120)
    assert first_id(ops) == [2]
