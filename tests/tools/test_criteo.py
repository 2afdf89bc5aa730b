"""The example that trains a DLRM with TorchRec, and the one in Go that serves it."""

import gzip
import math
import runpy
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from pyarrow import parquet

from tensorops import Client
from tests.support.programs import output
from tests.support.server import ROOT, Server, clean_environment

pytestmark = pytest.mark.tools

SCRIPT = "examples/criteo/train.py"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("criteo")


@pytest.fixture(scope="module")
def printed(folder):
    return output(sys.executable, SCRIPT, "--folder", folder, OMP_NUM_THREADS="1").splitlines()


@pytest.fixture(scope="module")
def lines(folder, printed):
    return (folder / "train.txt").read_text().splitlines(keepends=True)


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(ROOT / SCRIPT))


def model_inputs(example, encoded):
    """The numbers and the ids of each row, as TorchRec reads them."""
    dense, ids = [], []
    for numbers, sparse, _ in example["batches"](encoded):
        dense.append(numbers.numpy())
        ids.append(np.column_stack([sparse[f"C{n}"].values() for n in range(1, 27)]))
    return np.vstack(dense), np.vstack(ids)


@pytest.fixture(scope="module")
def trained_on(example, folder, printed):
    return model_inputs(example, folder / "encoded.parquet")


@pytest.fixture(scope="module")
def served(folder, printed):
    with Server(feature_sets=folder / "sets") as server:
        yield server


def check_same_bits(dense, ids, expected):
    assert dense.tobytes() == expected[0].tobytes()
    assert np.array_equal(ids, expected[1])


def test_the_model_learns_more_than_the_share_of_clicks(printed, lines):
    losses = [float(line.split()[-1]) for line in printed[1:]]
    share = np.mean([line[0] == "1" for line in lines])
    guessing = -share * math.log(share) - (1 - share) * math.log(1 - share)
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.8 * guessing


def test_it_is_trained_on_the_standard_recipe(trained_on, lines):
    columns = list(zip(*(line.rstrip("\n").split("\t") for line in lines), strict=True))
    numbers = [[max(int(text or 0), 0) for text in column] for column in columns[1:14]]
    np.testing.assert_array_max_ulp(trained_on[0], np.float32(np.log1p(numbers)).T)
    for ids, column in zip(trained_on[1].T, columns[14:], strict=True):
        counts = Counter(filter(None, column))
        ranked = sorted(((count, text) for text, count in counts.items() if count > 1))[::-1]
        known = {"": 0} | {text: number for number, (_, text) in enumerate(ranked, 2)}
        assert ids.tolist() == [known.get(text, 1) for text in column]
        assert {0, 1, 2} < set(ids)


def test_go_gets_the_bits_that_training_saw(served, trained_on, lines):
    done = subprocess.run(
        ["go", "run", "examples/go/main.go", served.http],
        input="".join(lines),
        cwd=ROOT,
        env=clean_environment(CGO_ENABLED="0"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    rows = np.loadtxt(done.stdout.replace("[", "").replace("]", "").splitlines())
    check_same_bits(np.float32(rows[:, :13]), rows[:, 13:], trained_on)


def test_so_does_a_trainer_that_calls_a_server(example, lines, served, transport, trained_on):
    rows = [dict(zip(example["COLUMNS"], line[:-1].split("\t"), strict=True)) for line in lines]
    with Client(served.url(transport)) as ops:
        out = ops.transform(rows, "criteo/1")
    values, offsets = map(torch.from_numpy, (out["sparse"].values, out["sparse"].offsets))
    sparse = example["KeyedJaggedTensor"].from_offsets_sync(example["IDS"], values, offsets)
    ids = np.column_stack([sparse[name].values() for name in example["IDS"]])
    check_same_bits(out["dense"], ids, trained_on)


def test_so_does_a_log_whose_numbers_pandas_wrote(example, folder, lines, trained_on, tmp_path):
    rows = [line.split("\t") for line in lines]
    for row in rows:
        row[1:14] = [text and f"{text}.0" for text in row[1:14]]
    (log := tmp_path / "train.txt").write_text("".join(map("\t".join, rows)))
    encoded = example["encode"](log, folder / "sets/criteo/1", tmp_path / "encoded.parquet")
    check_same_bits(*model_inputs(example, encoded), trained_on)


def test_it_takes_a_log_that_is_given(example, lines, tmp_path, capsys):
    (log := tmp_path / "day_0.gz").write_bytes(gzip.compress("".join(lines[:600]).encode()))
    example["main"](log, tmp_path / "work", epochs=1)
    assert capsys.readouterr().out.splitlines()[-1].startswith("epoch 0: loss 0.")
    counts = Counter(filter(None, (line.split("\t")[14] for line in lines[:600])))
    fitted = parquet.read_table(tmp_path / "work/sets/criteo/1/C1.parquet")
    assert set(fitted["value"].to_pylist()) == {text for text in counts if counts[text] > 1}
