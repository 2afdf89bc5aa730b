"""The compose file's Dask cluster, and what it mounts. `make test-compose` runs these."""

import json
import os
import shlex

import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import Client
from tensorops_server import fit
from tests.support.compose import Project, Stack, inspect
from tests.support.data_sets import clicks, sorted_counts, write
from tests.support.programs import snippet
from tests.support.ranker import ByHand, of_result, ranker, rows_of
from tests.support.server import ROOT, eventually

pytestmark = pytest.mark.stack


def test_the_documented_fit_runs_on_the_cluster(tmp_path):
    table = clicks(tmp_path / "clicks")
    program, plugin, *arguments = shlex.split(snippet("cluster").replace("\\\n", " "))
    assert (program, plugin) == ("docker", "compose")
    with Project(data=tmp_path, user=f"{os.getuid()}:{os.getgid()}") as project:
        project.compose(*arguments, all_profiles=False)
        workers = [inspect(each)["State"]["Running"] for each in project.containers("worker")]
        assert workers == [True, True]
        assert not inspect(*project.containers("scheduler"))["HostConfig"]["PortBindings"]
    assert sorted(os.listdir(tmp_path)) == ["clicks", "vocab"]
    for column in ("user_id", "item_id"):
        fitted = parquet.read_table(tmp_path / f"vocab/{column}.parquet")
        assert fitted.columns == sorted_counts(table[column])


def test_a_server_mounts_its_vocabularies_read_only(tmp_path):
    fit(write({"item": ["hat", "sock", "hat"]}, tmp_path / "in.csv"), "item", tmp_path / "vocab")
    with Stack(vocabularies=tmp_path / "vocab") as stack, Client(stack.http) as ops:
        assert ops.lookup(["sock", "hat", "shoe"], "item").tolist() == [3, 2, 1]
        mounts = inspect(*stack.containers("tensorops"))["Mounts"]
        assert [each["RW"] for each in mounts if each["Destination"] == "/vocabularies"] == [False]


def test_a_server_serves_the_feature_sets_that_it_mounts(tmp_path):
    rows, sets = rows_of(400), tmp_path / "sets"
    data = write(pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    fit(data, ranker(), sets / "ranker")
    expected = ByHand(rows).features(rows)
    with Stack(feature_sets=sets) as stack, Client(stack.http) as rest, Client(stack.grpc) as grpc:
        assert of_result(rest.transform(rows, "ranker/1")) == expected
        mounts = inspect(*stack.containers("tensorops"))["Mounts"]
        assert [each["RW"] for each in mounts if each["Destination"] == "/feature-sets"] == [False]

        fit(data, ranker(), sets / "ranker")
        eventually(lambda: "ranker/2" in grpc.info()["feature_sets"], 60)
        assert of_result(grpc.transform(rows, "ranker/2")) == expected


@pytest.mark.parametrize("folder", ["vocab", "vocab/", "./vocab"])
def test_a_folder_may_be_given_by_any_relative_path(folder):
    project = Project(vocabularies=folder, feature_sets=folder, data=folder)
    services = json.loads(project.compose("config", "--format=json"))["services"]
    targets = {"/vocabularies": "tensorops", "/feature-sets": "tensorops", "/data": "job"}
    for target, service in targets.items():
        (mount,) = (each for each in services[service]["volumes"] if each["target"] == target)
        assert (mount["type"], os.path.normpath(mount["source"])) == ("bind", str(ROOT / "vocab"))
