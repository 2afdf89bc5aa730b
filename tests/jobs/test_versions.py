"""A run sees one version of its inputs and vocabularies, and changes no id unasked."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import Feature, Lookup, TensorOpsError
from tensorops.features import vocabulary_files
from tensorops_server import cli, embedded, fit, transform
from tensorops_server.jobs.fitting import counted
from tensorops_server.jobs.transforming import task
from tensorops_server.jobs.writing import staging
from tests.support.data_sets import contents, rows, write
from tests.support.server import Server

FEATURES = {"id": Feature("x", Lookup(vocabulary="x"))}


@pytest.fixture
def days():
    write({"x": ["hat", "hat", "cap"]}, Path("monday.csv"))
    write({"x": ["hat", "cap", "cap"]}, Path("tuesday.csv"))
    fit("monday.csv", "x", "vocab")


def test_fit_changes_ids_only_when_it_is_told_to(days, folder):
    write({"x": ["hat"] * 5 + ["cap"], "y": range(6)}, Path("same.csv"))
    before = contents(folder)
    with pytest.raises(SystemExit, match=r"vocab/x\.parquet exists.*--overwrite"):
        cli.main(["fit", "tuesday.csv", "--columns=x", "-o=vocab"])
    with pytest.raises(TensorOpsError, match="--overwrite"):
        fit("same.csv", ["y", "x"], "vocab", top_k=1)
    assert contents(folder) == before
    fit("same.csv", "x", "vocab")
    assert rows("vocab/x.parquet") == [("hat", 5), ("cap", 1)]
    cli.main(["fit", "tuesday.csv", "--columns=x", "-o=vocab", "--overwrite"])
    assert rows("vocab/x.parquet") == [("cap", 2), ("hat", 1)]
    Path("vocab/x.parquet").write_text("no vocabulary")
    with pytest.raises(TensorOpsError, match="--overwrite"):
        fit("monday.csv", "x", "vocab")


@pytest.mark.parametrize("twin", ["x.txt", "x.PARQUET"])
def test_fit_makes_no_folder_that_a_server_would_refuse(days, twin):
    Path("other").mkdir()
    Path("other", twin).write_text("hat")
    with pytest.raises(TensorOpsError, match=f"{twin} is a vocabulary of the same name"):
        fit("monday.csv", "x", "other", overwrite=True)
    assert os.listdir("other") == [twin]


@pytest.mark.parametrize("column", ["x", "y"])
def test_two_runs_into_one_new_folder(days, column, monkeypatch):
    write({column: ["sock"]}, Path("other.csv"))
    both, rename = threading.Barrier(2), os.rename

    def together(*paths):
        both.wait(60)
        rename(*paths)

    monkeypatch.setattr(staging.os, "rename", together)
    with ThreadPoolExecutor(2) as threads:
        runs = [
            threads.submit(fit, *each, "new")
            for each in [("monday.csv", "x"), ("other.csv", column)]
        ]
    refusals = [str(run.exception()) for run in runs if run.exception()]
    assert ["--overwrite" in each for each in refusals] == [True] * (column == "x")
    assert set(os.listdir("new")) == {"x.parquet", f"{column}.parquet"}


def test_transform_keeps_the_vocabulary_of_its_start_and_records_it(days, monkeypatch):
    digest = embedded(vocabularies="vocab").info()["vocabularies"]["x"]["digest"]
    for at in range(8):
        write({"x": ["hat"]}, Path(f"in/{at}.csv"))
    fresh = task.fresh

    def refit(folder):
        write({"value": ["cap", "hat"]}, Path("vocab/x.parquet"))
        return fresh(folder)

    monkeypatch.setattr(task, "fresh", refit)
    transform("in", FEATURES, "out", vocabularies="vocab", memory_budget="65MiB")
    assert parquet.read_table("out")["id"].to_pylist() == [2] * 8
    about = parquet.read_metadata("out/7.parquet").metadata
    assert json.loads(about[b"tensorops.vocabularies"]) == {"x": digest}
    steps = [{"op": "lookup", "vocabulary": "x"}]
    assert json.loads(about[b"tensorops.features"]) == {"id": {"columns": ["x"], "steps": steps}}


def test_transform_refuses_a_replica_with_another_vocabulary(days, monkeypatch):
    fit("tuesday.csv", "x", "newer")
    with Server(vocabularies=Path("newer").absolute()) as server:
        transform("monday.csv", FEATURES, "out.parquet", url=server.http)
        recorded = parquet.read_metadata("out.parquet").metadata[b"tensorops.vocabularies"]
        assert json.loads(recorded) == {"x": vocabulary_files.digest(Path("newer/x.parquet"))}

        older = embedded(vocabularies="vocab").info()  # As the replica that was asked first has.
        monkeypatch.setattr("tensorops.sdk.transports.BlockingTransport.info", lambda *_: older)
        with pytest.raises(TensorOpsError, match="the vocabulary 'x' is here in version"):
            transform("monday.csv", FEATURES, "out.parquet", url=server.http)


@pytest.mark.parametrize(
    "values",
    [
        pa.array(np.arange(300_000, dtype=np.int32)),
        pa.array(map(str, range(300_000))),
        pa.array([], "string"),
    ],
    ids=["int32", "string", "empty"],
)
def test_a_files_digest_is_the_one_that_is_served(values):
    path = write({"value": values}, Path("vocab/x.parquet"), row_group_size=70_000)
    served = embedded(vocabularies="vocab").info()["vocabularies"]["x"]["digest"]
    assert vocabulary_files.digest(path) == served


@pytest.mark.parametrize("change", ["replaced", "truncated", "removed"])
@pytest.mark.parametrize("name", ["in.parquet", "in.arrow", "in.feather", "in.csv", "in.jsonl"])
def test_an_input_that_changes_during_a_run_is_named(name, change, monkeypatch):
    options = {"compression": "uncompressed", "chunksize": 10**9} if name == "in.feather" else {}
    path = write({"x": [f"{n % 9}" * 100 for n in range(100_000)]}, Path(name), **options)
    keys_of, first = counted.keys_of, iter([True])

    def meddle(*arguments):
        if next(first, False):
            if change == "truncated":
                os.truncate(path, path.stat().st_size // 2)
            elif change == "replaced":
                Path("new").write_bytes(path.read_bytes().replace(b"1", b"2"))
                os.replace("new", path)
            else:
                path.unlink()
        return keys_of(*arguments)

    monkeypatch.setattr(counted, "keys_of", meddle)
    with pytest.raises(
        TensorOpsError, match=f"^\\S+/{name}: it was changed or removed during the run"
    ):
        fit(path, "x", "vocab", memory_budget="64MiB")
    assert not os.path.exists("vocab")
