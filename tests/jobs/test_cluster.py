"""fit and transform as whole processes: on Dask, and when they are interrupted."""

import json
import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
from pyarrow import parquet

from tensorops import Bucketize, Feature, FeatureSet, Lookup, OneHot, TensorOpsError
from tensorops_server import fit, transform
from tensorops_server.jobs.transforming import unstated_types
from tests.support.cluster import Cluster
from tests.support.data_sets import (
    BUDGET,
    COLUMNS,
    FEATURES,
    contents,
    encoded,
    write,
)
from tests.support.ranker import check_same_version, check_side_tables, ranker
from tests.support.server import COMMAND, clean_environment, eventually

pytestmark = pytest.mark.tools


@pytest.fixture
def long_fit(tmp_path):
    write({"x": np.arange(1 << 21)}, tmp_path / "in/0.parquet")
    for number in range(1, 200):
        (tmp_path / f"in/{number}.parquet").symlink_to("0.parquet")
    write({"value": [1]}, tmp_path / "vocab/x.parquet")
    flags = ["--columns=x", f"--output={tmp_path}/vocab", f"--memory-budget={BUDGET}"]
    return [*COMMAND, "fit", tmp_path / "in", *flags]


def interrupt(command, output, how):
    before = contents(output)
    with subprocess.Popen(
        command,
        env=clean_environment(),
        stderr=subprocess.PIPE,
        # A shell's background jobs ignore it, and so would their children.
        preexec_fn=lambda: signal.signal(how, signal.SIG_DFL),
    ) as process:
        try:
            eventually(lambda: len(list(output.glob(".*/*"))) > 2, 120)
            process.send_signal(how)
            assert (process.wait(120), process.stderr.read()) == (130, b"")
        finally:
            process.kill()
    assert contents(output) == before


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_fit_leaves_what_was_there(how, long_fit, tmp_path):
    interrupt(long_fit, tmp_path / "vocab", how)


def test_a_fit_that_cannot_write_leaves_what_was_there(long_fit, tmp_path):
    before = contents(tmp_path / "vocab")
    done = subprocess.run(
        long_fit,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
    )
    (message,) = done.stderr.splitlines()
    assert (done.returncode, "File too large" in message) == (1, True)
    assert contents(tmp_path / "vocab") == before


def die_in(module, function):
    """Makes a worker kill itself at the end of a function, with its task's files half done."""
    owner = __import__(f"tensorops_server.jobs.{module}", fromlist=[function])
    original = getattr(owner, function)

    def fatal(*arguments):
        original(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, function, fatal)


@pytest.mark.parametrize(
    "place", [("fitting.counted", "write"), ("fitting.ordering", "write_run")], ids=str
)
def test_a_fit_survives_a_killed_worker(place, cluster, alone, tmp_path):
    victim, survivor = cluster.workers
    cluster.client.run(die_in, *place, workers=[victim])
    fit(alone / "in", COLUMNS, tmp_path, cluster=cluster.address, memory_budget=BUDGET)
    assert cluster.workers == [survivor]
    assert contents(tmp_path) == contents(alone / "vocab")


@pytest.mark.parametrize(
    "place", [("fitting.counted", "write"), ("fitting.ordering", "write_run")], ids=str
)
def test_the_fit_of_a_feature_set_survives_a_killed_worker(place, cluster, set_alone, tmp_path):
    victim, survivor = cluster.workers
    cluster.client.run(die_in, *place, workers=[victim])
    fit(set_alone / "in", ranker(), "ranker", cluster=cluster.address, memory_budget=BUDGET)
    assert cluster.workers == [survivor]
    assert (os.listdir(tmp_path), {*os.listdir("ranker")}) == (["ranker"], {"1", ".claim-1"})
    check_same_version(contents(tmp_path / "ranker/1"), contents(set_alone / "ranker/1"))


def test_a_transform_survives_a_killed_worker(cluster, alone, tmp_path, capsys):
    victim, survivor = cluster.workers
    cluster.client.run(die_in, "transforming.task", "fresh", workers=[victim])
    where = {"cluster": cluster.address, "vocabularies": alone / "vocab"}
    transform(alone / "in", FEATURES, tmp_path, progress=True, **where)
    assert cluster.workers == [survivor]
    assert contents(tmp_path) == contents(alone / "encoded")
    assert "transform: 100%" in capsys.readouterr().err


def test_a_fit_with_its_transform_survives_a_killed_worker(cluster, set_alone, tmp_path):
    victim, survivor = cluster.workers
    cluster.client.run(die_in, "writing.feature_files", "write", workers=[victim])
    options = {"transform_to": tmp_path / "encoded", "cluster": cluster.address}
    fit(set_alone / "in", ranker(), tmp_path / "ranker", **options)
    assert cluster.workers == [survivor]
    check_same_version(contents(tmp_path / "ranker/1"), contents(set_alone / "ranker/1"))
    assert encoded(tmp_path / "encoded") == encoded(set_alone / "encoded")


def test_side_tables_on_a_cluster(cluster, tmp_path):
    check_side_tables(lambda name: tmp_path / name, cluster=cluster.address)


def test_a_frame_travels_to_the_workers(cluster, set_alone, tmp_path):
    frame = parquet.read_table(set_alone / "in")
    fitted = fit(frame, ranker(), tmp_path / "ranker", cluster=cluster.address)
    check_same_version(contents(tmp_path / "ranker/1"), contents(set_alone / "ranker/1"))
    assert transform(frame, fitted, tmp_path / "encoded", cluster=cluster.address) == len(frame)


def test_derived_columns_and_their_constants(cluster, set_alone, tmp_path):
    derived = {
        "known": "coalesce(price, median(price) OVER ()) - avg(price) OVER ()",
        "band": Feature("known", Bucketize(quantiles=5)),
        "top": "item = mode(item) OVER () OR genres IS NULL OR genres > min(genres) OVER ()",
    }
    features = {"band": Feature("band"), "top": Feature("top", Lookup(vocabulary="top"))}
    inputs = {"price": "float32", "item": "int64", "genres": "string"}
    described = FeatureSet(inputs=inputs, derived=derived, features=features)
    for name, where in (("alone", {}), ("together", {"cluster": cluster.address})):
        fitted = fit(set_alone / "in", described, tmp_path / name, **where)
        transform(set_alone / "in", fitted, tmp_path / f"{name}_encoded", **where)
    versions = [contents(tmp_path / name / "1") for name in ("together", "alone")]
    for files in versions:
        files["record.json"] = json.loads(files["record.json"]) | {"time": None}
    assert versions[0] == versions[1]
    assert contents(tmp_path / "together_encoded") == contents(tmp_path / "alone_encoded")


def test_a_workers_error_is_the_callers(cluster, tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n1,2\n3\n")
    with pytest.raises(TensorOpsError, match=r"in\.csv: line 3"):
        fit(tmp_path / "in.csv", "x", tmp_path / "vocab", cluster=cluster.address)
    assert os.listdir(tmp_path) == ["in.csv"]


def test_a_worker_must_see_the_output(cluster, alone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TensorOpsError, match="a worker does not see"):
        fit(alone / "in", COLUMNS, "/proc/self/cwd/vocab", cluster=cluster.address)
    assert os.listdir(tmp_path) == []


def test_an_interrupted_fit_stops_its_workers(cluster, long_fit, tmp_path):
    interrupt([*long_fit, f"--cluster={cluster.address}"], tmp_path / "vocab", signal.SIGINT)
    assert not any(cluster.client.run(lambda dask_worker: len(dask_worker.active_keys)).values())


def hide_tensorops():
    sys.modules["tensorops"] = None


def test_the_scheduler_needs_tensorops_too(alone):
    with Cluster(workers=1) as bare:
        bare.client.run_on_scheduler(hide_tensorops)
        with pytest.raises(
            TensorOpsError, match=r"the scheduler needs tensorops \S+, but has none"
        ):
            fit(alone / "in", COLUMNS, "vocab", cluster=bare.address)


def test_a_worker_refuses_a_vocabulary_that_was_replaced(cluster, alone, monkeypatch):
    fit(alone / "in", "item_id", "vocab")
    check = unstated_types.check

    def refit(*arguments):
        monkeypatch.setattr(unstated_types, "check", check)  # fit calls it too.
        fit(alone / "in/day=1", "item_id", "vocab", overwrite=True)
        check(*arguments)

    monkeypatch.setattr(unstated_types, "check", refit)
    with pytest.raises(TensorOpsError, match=r"item_id\.parquet: it is damaged or was replaced"):
        transform(alone / "in", FEATURES, "out", vocabularies="vocab", cluster=cluster.address)
    assert not os.path.exists("out")


def test_one_hots_labels_and_chosen_outputs_on_a_cluster(cluster, tmp_path):
    for number, colours in enumerate([["red", "blue"], ["red"]]):
        write({"colour": colours, "y": [True] * len(colours)}, tmp_path / f"in/{number}.parquet")
    described = FeatureSet(
        features={"colour": Feature("colour", Lookup(vocabulary="colour"), OneHot())},
        labels={"y": Feature("y")},
        groups={"dense": {"layout": "matrix", "features": ["colour"], "dtype": "int8"}},
    )
    fitted = fit("in", described, "colours", cluster=cluster.address)
    transform("in", fitted, "out", outputs=["dense", "y"], cluster=cluster.address)
    red, blue = [0, 0, 1, 0], [0, 0, 0, 1]
    assert parquet.read_table("out").to_pydict() == {"y": [True] * 3, "dense": [red, blue, red]}
