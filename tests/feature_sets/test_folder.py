"""A folder of feature sets that is partly unreadable, very wide, or named at the wrong level."""

import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pyarrow as pa
import pytest
from pyarrow import parquet

import tensorops_server
from tensorops import Feature, FeatureSet, InvalidArgumentError, Lookup
from tensorops.features.calls import Version
from tensorops_server.engine.programs.program import Program
from tensorops_server.engine.versions.folder import Folder
from tensorops_server.engine.vocabularies import Vocabulary
from tests.support.server import COMMAND, Server, eventually

# Root reads any file, unless it gives up the capabilities for that.
AS_A_USER = ("setpriv", "--bounding-set=-dac_override,-dac_read_search") * (os.getuid() == 0)


def fit(columns, output):
    parquet.write_table(pa.table(columns), "in.parquet")
    features = {name: Feature(name, Lookup(vocabulary=name)) for name in columns}
    return Path(tensorops_server.fit("in.parquet", FeatureSet(features=features), output).folder)


@pytest.fixture(autouse=True)
def first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return fit({"a": [7]}, "sets/s")


def test_what_cannot_be_read_is_logged_and_loads_when_it_can(first, tmp_path):
    sets, away = tmp_path / "sets", tmp_path / "away"
    for copy in ("s/2", "s/3", "s/4", "s/5", "s/6", "s/7", "t/1"):
        shutil.copytree(first, sets / copy)
    modes = {"s/2": 0, "s/3": 0o444, "s/4/a.parquet": 0, "s/5/feature-set.json": 0, "t": 0}
    for name, mode in modes.items():
        (sets / name).chmod(mode)
    (sets / "s/6/a.parquet").unlink()
    links = {"s/6/a.parquet": "1/a.parquet", "s/7/notes": "nothing", "s/8": "1", "u": ""}
    for name, target in links.items():
        (sets / name).symlink_to(away / target)

    def listed():
        return list(httpx.get(f"{server.http}/v1/info", verify=False).json()["feature_sets"])

    def causes():
        return [(e["feature_set"], e["detail"]) for e in server.events("feature set not loaded")]

    with Server(command=(*AS_A_USER, *COMMAND), feature_sets=sets) as server:
        assert listed() == ["s/1", "s/7"]
        denied, dangling = ["s/2", "s/3", "s/4", "s/5", "t"], ["s/6", "s/8", "u"]
        assert sorted(name for name, cause in causes() if "Permission denied" in cause) == denied
        assert sorted(name for name, cause in causes() if "No such file" in cause) == dangling
        for name in modes:
            (sets / name).chmod(0o755)
        shutil.copytree(first, tmp_path / "coming/1")
        (tmp_path / "coming").rename(away)
        everything = [*(f"s/{number}" for number in range(1, 9)), "t/1", "u/1"]
        eventually(lambda: listed() == everything)
        (sets / "t").chmod(0)
        eventually(lambda: [name for name, _ in causes()].count("t") == 2)
        assert listed() == everything
        (sets / "t").chmod(0o755)


def test_a_removed_version_is_freed_without_the_garbage_collector():
    def alive():
        return sum(type(each) in (Program, Version, Vocabulary) for each in gc.get_objects())

    ops = tensorops_server.embedded(feature_sets="sets")
    ops.transform([{"a": 7}], "s/1")  # What compiling a kernel leaves is no part of a version.
    gc.collect()
    gc.disable()
    try:
        before = alive()
        second = fit({"a": [8], "b": ["x"]}, "sets/s")
        gc.collect()
        ops.transform([{"a": 8}], "s/2", context={"b": "x"})
        ops.transform(pa.table({"a": ["8"]}), "s/2", outputs=["a"])
        with pytest.raises(InvalidArgumentError, match="cannot be read"):
            ops.transform(pa.table({"a": ["x"], "b": ["x"]}), "s/2")
        assert alive() > before
        shutil.rmtree(second)
        assert list(ops.info()["feature_sets"]) == ["s/1"]
        assert alive() == before
    finally:
        gc.enable()


def test_versions_stay_while_the_whole_folder_is_away(caplog):
    folder = Folder("sets", 1 << 30)
    assert folder.scan()
    os.rename("sets", "away")
    assert (folder.scan(), folder.scan(), list(folder.versions)) == (False, False, ["s/1"])
    (record,) = [each for each in caplog.records if each.levelname == "ERROR"]
    assert "No such file" in record.detail


def test_embedded_loads_a_version_only_when_it_is_called_for(first, caplog):
    (fit({"a": [8]}, "sets/s") / "a.parquet").write_bytes(b"PAR1")
    (fit({"a": [9]}, "sets/s") / "feature-set.json").write_text("{")
    ops = tensorops_server.embedded(feature_sets="sets")
    assert list(ops.info()["feature_sets"]) == ["s/1", "s/2"]
    assert ops.transform({"a": [7]}, "s/1")["a"].tolist() == [2]
    (warning,) = caplog.messages
    assert "s/3/feature-set.json: malformed JSON" in warning
    with pytest.raises(InvalidArgumentError, match=r"s/2/a\.parquet: it is damaged"):
        ops.transform({"a": [8]}, "s/2")


WITH_FEW_DESCRIPTORS = """
import resource
import tensorops_server
from tensorops_server.engine.versions.folder import Folder

resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
ops = tensorops_server.embedded(feature_sets="sets")
for number in (4, 3, 2, 1):
    out = ops.transform([{f"c{n}": 100 * number + n for n in range(40)}], f"wide/{number}")
    assert [each.tolist() for each in out.values()] == [[2]] * 40
del ops
as_a_server = Folder("sets", 1 << 30)
as_a_server.scan()
print(*as_a_server.versions)
"""


def test_many_vocabularies_take_few_descriptors():
    for number in (1, 2, 3, 4):
        fit({f"c{n}": [100 * number + n] for n in range(40)}, "sets/wide")
    command = [sys.executable, "-c", WITH_FEW_DESCRIPTORS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "s/1 wide/1 wide/2 wide/3 wide/4\n", done.stderr


@pytest.mark.parametrize("given", ["sets/s", "sets/s/1"])
def test_a_folder_too_deep_is_refused_naming_the_right_one(given, tmp_path):
    with pytest.raises(
        InvalidArgumentError, match=f"give the folder of all sets, {tmp_path}/sets$"
    ):
        tensorops_server.embedded(feature_sets=given)


def test_a_server_does_not_start_on_the_folder_of_one_set(tmp_path):
    flags = ["--feature-sets=sets/s", "--http-port=0", "--grpc-port=0", "--device=cpu"]
    done = subprocess.run([*COMMAND, "serve", *flags], capture_output=True, text=True, timeout=60)
    assert done.returncode
    assert done.stderr.endswith(f"give the folder of all sets, {tmp_path}/sets\n")
