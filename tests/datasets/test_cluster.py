"""fit and transform as whole processes: their memory, interruptions, Dask, and S3."""

import json
import os
import resource
import secrets
import signal
import subprocess
import sys

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import fs, parquet

from tensorops import TensorOpsError
from tensorops_server import fit, transform
from tests.support.cluster import Cluster
from tests.support.data_sets import clicks, contents, sorted_counts, write
from tests.support.programs import free_ports
from tests.support.server import COMMAND, clean_environment, eventually

pytestmark = pytest.mark.tools

BUDGET = 64 << 20
COLUMNS = ["user_id", "item_id", "history"]
BUCKET = {"op": "hash_bucket", "mod_by": 1000, "scheme": "tensorflow", "mask": True}
LOOKUP = {"op": "lookup", "vocabulary": "item_id"}
FEATURES = {
    "user": {"columns": ["user_id"], "steps": [BUCKET]},
    "history": {"columns": ["history"], "steps": [LOOKUP, {"op": "pad", "length": 3}]},
}

_MEASURED = """
import re, sys, pathlib
from tensorops_server import cli

def status(field):
    text = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search(field + r":\\s*(\\d+)", text)[1])

small, large, *flags = sys.argv[1:]
cli.main([flags[0], small, *flags[1:]])  # Python, the libraries and the kernels are not the data's.
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = status("VmRSS")
cli.main([flags[0], large, *flags[1:]])
print(status("VmHWM") - before)
"""


def growth(table, path, *flags, **options):
    """By how many bytes the command's peak memory on `table` exceeds that on a few of its rows."""
    files = [
        write(table[:999], path.with_name(f"small-{path.name}")),
        write(table, path, **options),
    ]
    command = [sys.executable, "-c", _MEASURED, *files, *flags, f"--memory-budget={BUDGET}"]
    return int(subprocess.check_output(command, env=clean_environment()).split()[-1])


def urls(count):
    numbers = pa.array(np.random.default_rng(0).permutation(count) + 10**9).cast(pa.string())
    return pc.binary_join_element_wise(f"https://shop.test/{'catalog/' * 12}", numbers, "")


def test_fit_of_integers_four_times_the_budget_and_one_in_half_of_the_rows(tmp_path):
    distinct = 4 * BUDGET // 8
    ids = np.zeros(2 * distinct, np.int64)
    ids[::2] = (np.arange(distinct) * 1_000_003) % distinct + 1
    flags = ("fit", "--columns=x", f"--output={tmp_path}/vocab")
    one_group = {"row_group_size": ids.size}
    assert growth(pa.table({"x": ids}), tmp_path / "in.parquet", *flags, **one_group) < BUDGET
    values, counts = parquet.read_table(tmp_path / "vocab/x.parquet").columns
    assert np.array_equal(values, np.append(0, np.arange(distinct, 0, -1)))
    assert np.array_equal(counts, np.append(distinct, np.ones(distinct)))


@pytest.mark.parametrize(
    "name",
    [
        "in.parquet",
        *(pytest.param(f"in.{end}", marks=pytest.mark.stress) for end in ("arrow", "csv", "jsonl")),
    ],
)
def test_fit_of_strings_four_times_the_budget(name, tmp_path):
    column = urls(4 * BUDGET // 120)
    flags = ("fit", "--columns=x", f"--output={tmp_path}/vocab")
    assert growth(pa.table({"x": column}), tmp_path / name, *flags) < BUDGET
    assert parquet.read_table(tmp_path / "vocab/x.parquet").columns == sorted_counts(column)


def test_fit_of_long_strings_that_parquet_stores_once(tmp_path):
    column = pa.array(["a" * 20_000, "b" * 20_000] * 10_000)
    flags = ("fit", "--columns=x", f"--output={tmp_path}/vocab")
    assert growth(pa.table({"x": column}), tmp_path / "in.parquet", *flags) < BUDGET


def test_transform_of_a_file_four_times_the_budget(tmp_path):
    table = pa.table({"x": urls(4 * BUDGET // 120)})
    (tmp_path / "f.json").write_text(json.dumps({"id": {"columns": ["x"], "steps": [BUCKET]}}))
    flags = ("transform", f"--features={tmp_path}/f.json", "--keep=x", f"-o={tmp_path}/out.parquet")
    assert growth(table, tmp_path / "in.parquet", *flags, row_group_size=len(table)) < BUDGET
    assert parquet.read_table(tmp_path / "out.parquet")["x"] == table["x"]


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
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            eventually(lambda: len(list(output.glob(".*/*"))) > 2, 120)
            process.send_signal(how)
            assert (process.wait(120), process.stderr.read()) == (130, b"")
        finally:
            process.kill()
    assert contents(output) == before


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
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


@pytest.fixture(scope="module")
def dask():
    # No test's S3 client is to look for an instance's credentials.
    with Cluster(env={"AWS_EC2_METADATA_DISABLED": "true"}) as cluster:
        yield cluster


@pytest.fixture
def cluster(dask):
    dask.grow_to(2)
    return dask


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """A data set, with what one machine makes of it."""
    folder = tmp_path_factory.mktemp("alone")
    clicks(folder / "in", 600_000)
    fit(folder / "in", COLUMNS, folder / "vocab")
    transform(folder / "in", FEATURES, folder / "encoded", vocabularies=folder / "vocab")
    return folder


def die_in(module, function):
    """Makes a worker kill itself at the end of a function, with its task's files half done."""
    owner = __import__(f"tensorops_server.datasets.{module}", fromlist=[function])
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


def test_a_transform_survives_a_killed_worker(cluster, alone, tmp_path, capsys):
    victim, survivor = cluster.workers
    cluster.client.run(die_in, "transforming.encoding", "fresh", workers=[victim])
    where = {"cluster": cluster.address, "vocabularies": alone / "vocab"}
    transform(alone / "in", FEATURES, tmp_path, progress=True, **where)
    assert cluster.workers == [survivor]
    assert contents(tmp_path) == contents(alone / "encoded")
    assert "transform: 100%" in capsys.readouterr().err


def test_a_workers_error_is_the_callers(cluster, tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n1,2\n3\n")
    with pytest.raises(TensorOpsError, match=r"in\.csv: .*Row #3"):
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


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    folder, (port,) = tmp_path_factory.mktemp("minio"), free_ports(1)
    user, password, endpoint = "tester", secrets.token_hex(), f"127.0.0.1:{port}"
    env = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "HOME": str(folder)}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}

    def is_ready():
        try:
            return httpx.get(f"http://{endpoint}/minio/health/cluster").is_success
        except httpx.TransportError:
            return False

    command = ["minio", "server", "--quiet", "--address", endpoint, folder / "data"]
    with subprocess.Popen(command, env=clean_environment(**env)) as process:
        try:
            eventually(is_ready, 120)
            yield user, password, endpoint
        finally:
            process.kill()


@pytest.fixture
def bucket(minio, alone, monkeypatch):
    """Holds the data set under `in/`. Gives its file system, and the URL of a path in it."""
    user, password, endpoint = minio
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    name = f"bucket-{secrets.token_hex(4)}"
    query = f"endpoint_override={endpoint}&scheme=http&region=us-east-1"

    def url(path):
        return f"s3://{user}:{password}@{name}/{path}?{query}"

    system, _ = fs.FileSystem.from_uri(f"{url('')}&allow_bucket_creation=true")
    system.create_dir(name)
    system = fs.SubTreeFileSystem(name, system)
    fs.copy_files(str(alone / "in"), "in", destination_filesystem=system)
    system.open_output_stream("in/_SUCCESS").close()
    return system, url


def objects(system, folder):
    found = system.get_file_info(fs.FileSelector(folder, recursive=True))
    return {
        each.path.removeprefix(f"{folder}/"): each.is_file
        and system.open_input_file(each.path).read()
        for each in found
    }


@pytest.mark.parametrize("on_dask", [False, True])
def test_a_data_set_in_s3(on_dask, bucket, alone, request):
    system, url = bucket
    where = {"cluster": request.getfixturevalue("cluster").address} if on_dask else {}
    fit(url("in/"), COLUMNS, url("vocab"), **where)
    transform(
        url("in/day=*/*.parquet"), FEATURES, url("encoded/"), vocabularies=url("vocab"), **where
    )
    assert objects(system, "vocab") == contents(alone / "vocab")
    assert objects(system, "encoded") == contents(alone / "encoded")


def test_a_failure_in_s3_leaves_no_file(bucket):
    system, url = bucket
    with system.open_output_stream("text/a.csv.gz") as file:
        file.write(b"x,y\n1,2\n3\n")
    with pytest.raises(TensorOpsError, match=r"^s3://bucket-\w+/text/a.csv.gz: .*Row #3"):
        fit(url("text"), "x", url("vocab"))
    found = objects(system, "")
    assert {path for path in found if not path.startswith(("in", "text"))} <= {"vocab"}
    assert not found.get("vocab")  # pyarrow marks the parent of a folder that it deletes.


def test_s3_is_reached_by_the_usual_variables(minio, bucket, alone, tmp_path):
    user, password, endpoint = minio
    env = {"AWS_ENDPOINT_URL": f"http://{endpoint}", "AWS_REGION": "us-east-1"}
    env |= {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": password}
    source = f"s3://{bucket[0].base_path}in?region=us-east-1"
    command = [*COMMAND, "fit", source, "--columns", ",".join(COLUMNS), "-o", tmp_path]
    subprocess.run(command, env=clean_environment(**env), check=True)
    assert contents(tmp_path) == contents(alone / "vocab")
    env["AWS_SECRET_ACCESS_KEY"] = "mistyped"
    done = subprocess.run(command, env=clean_environment(**env), capture_output=True, text=True)
    (message,) = done.stderr.splitlines()
    assert "ACCESS_DENIED" in message
