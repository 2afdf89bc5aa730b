"""Data sets in S3, which is a MinIO on loopback, at times slow or strict."""

import json
import re
import secrets
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import fs, parquet

from tensorops import TensorOpsError
from tensorops_server import cli, fit, transform
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.writing import staging
from tests.support.data_sets import (
    BUCKET,
    BUDGET,
    COLUMNS,
    FEATURES,
    contents,
    growth,
    read_rows,
)
from tests.support.programs import free_ports
from tests.support.ranker import check_same_version, check_side_tables, ranker
from tests.support.relay import Relay
from tests.support.server import COMMAND, clean_environment, eventually

pytestmark = pytest.mark.tools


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

    def url(path, via=None):
        query = f"endpoint_override={via or endpoint}&scheme=http&region=us-east-1"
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


def test_a_question_mark_before_the_options_is_a_wildcard(bucket):
    system, url = bucket
    for day in ("1", "10", "11"):
        with system.open_output_stream(f"g/day={day}/a.csv") as file:
            file.write(f"x\n{day}\n".encode())
    for glob in ("day=1?", "day=1?/a.csv"):
        assert read_rows(url(f"g/{glob}"), "x") == {"x": ["10", "11"]}


@pytest.mark.parametrize("is_allowed", [True, False])
def test_transform_stages_beside_its_output_if_it_may(bucket, alone, relay, is_allowed):
    system, url = bucket
    copies = []

    def watch(head):
        copies.extend(re.findall(rb"x-amz-copy-source: [\w-]+/(\S*)\.tensorops-", head))
        return not is_allowed and re.match(rb"(PUT|POST) /[\w-]+/\.tensorops-", head)

    relay.before = watch
    transform(alone / "in", FEATURES, url("encoded", relay.address), vocabularies=alone / "vocab")
    assert set(copies) == {b"" if is_allowed else b"encoded/"}
    assert objects(system, "encoded") == contents(alone / "encoded")


def test_a_failure_in_s3_leaves_no_file(bucket):
    system, url = bucket
    with system.open_output_stream("text/a.csv.gz") as file:
        file.write(b"x,y\n1,2\n3\n")
    with pytest.raises(TensorOpsError, match=r"^s3://bucket-\w+/text/a.csv.gz: line 3"):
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


@pytest.fixture
def relay(minio):
    with Relay(minio[2]) as running:
        yield running


def test_a_slow_copy_is_waited_for(bucket, relay, alone):
    system, url = bucket
    relay.before = lambda head: time.sleep(8 * (b"x-amz-copy-source" in head.lower()))
    fit(alone / "in", "item_id", url("vocab", relay.address))
    assert objects(system, "vocab") == {
        "item_id.parquet": contents(alone / "vocab")["item_id.parquet"]
    }


def test_a_folder_that_cannot_be_removed_is_told_of(bucket, relay, alone):
    system, url = bucket
    relay.before = lambda head: head.startswith(b"DELETE") or b"?delete" in head
    with pytest.warns(UserWarning, match=r"vocab/\.tensorops-\w+ holds copies .*; delete it"):
        fit(
            alone / "in",
            "item_id",
            url("vocab", relay.address),
            scratch=url("vocab", relay.address),
        )
    assert "item_id.parquet" in objects(system, "vocab")


def test_few_rows_on_dask_take_few_requests(bucket, relay, cluster):
    system, url = bucket
    for at in range(2):
        with system.open_output_stream(f"few/{at}.parquet") as file:
            parquet.write_table(pa.table({"x": range(1000 * at, 1000 * at + 1000)}), file)
    heads = []
    relay.before = heads.append
    sizes = fit(url("few", relay.address), "x", url("v", relay.address), cluster=cluster.address)
    assert sizes == {"x": 2000}
    assert 0 < sum(head.startswith(b"GET") for head in heads) < 40


def test_a_vocabulary_in_s3_keeps_its_ids(bucket, alone):
    system, url = bucket
    for _ in range(2):
        fit(url("in"), "item_id", url("vocab"))
    before = objects(system, "vocab")
    with pytest.raises(TensorOpsError, match="--overwrite"):
        fit(url("in/day=1"), "item_id", url("vocab"))
    assert objects(system, "vocab") == before


def test_an_object_that_is_replaced_during_a_run_is_named(bucket, relay):
    system, url = bucket

    def put(text):
        with system.open_output_stream("text/a.csv") as file:
            file.write(text)

    put(b"x\nhat\n")
    relay.before = lambda head: put(b"x\ncap\n") if b".tensorops-" in head else None
    with pytest.raises(TensorOpsError, match=r"text/a\.csv: it was changed"):
        fit(url("text", relay.address), "x", url("vocab", relay.address))


@pytest.fixture
def set_bucket(bucket, set_alone, monkeypatch):
    """Also holds a feature set's data, under `monday/` and `tuesday/`."""
    for source, day in (("in", "monday"), ("later", "tuesday")):
        fs.copy_files(str(set_alone / source), day, destination_filesystem=bucket[0])
    original = Location.of

    def only_on_loopback(given):
        assert "://" not in str(given) or "endpoint_override=127.0.0.1" in given
        return original(given)

    monkeypatch.setattr(Location, "of", only_on_loopback)
    return bucket


def version_in(system, folder):
    return {name: each for name, each in objects(system, folder).items() if name[0] != "."}


@pytest.mark.parametrize("on_dask", [False, True])
def test_a_feature_set_in_s3(on_dask, set_bucket, set_alone, request):
    system, url = set_bucket
    where = {"cluster": request.getfixturevalue("cluster").address} if on_dask else {}
    fit(url("monday"), ranker(), url("ranker"), **where)
    fit(url("tuesday"), output=url("ranker"), extend=url("ranker/1"), **where)
    transform(url("monday"), url("ranker/1"), url("encoded"), **where)
    for version in ("ranker/1", "ranker/2"):
        check_same_version(version_in(system, version), contents(set_alone / version))
    assert {name.partition("/")[0] for name in version_in(system, "ranker")} == {"1", "2"}
    assert objects(system, "encoded") == contents(set_alone / "encoded")


def test_a_fit_with_its_transform_in_s3(set_bucket, set_alone):
    system, url = set_bucket
    fit(url("monday"), ranker(), url("ranker"), transform_to=url("encoded"))
    check_same_version(version_in(system, "ranker/1"), contents(set_alone / "ranker/1"))
    assert objects(system, "encoded") == contents(set_alone / "encoded")


def test_side_tables_in_s3(set_bucket):
    check_side_tables(set_bucket[1])


def test_two_runs_into_one_set_in_s3_get_a_version_each(set_bucket, set_alone, relay):
    system, url = set_bucket
    both, claims = threading.Barrier(2), []

    def claim_together(head):
        if head.startswith(b"PUT") and b"/.claim-1-" in head:
            claims.append(head)
            both.wait(120)

    relay.before = claim_together
    with ThreadPoolExecutor(2) as threads:
        runs = {
            source: threads.submit(fit, url(day), ranker(), url("ranker", relay.address))
            for source, day in (("in", "monday"), ("later", "tuesday"))
        }
    assert len(claims) == 2
    whole = [name for name in objects(system, "ranker") if name.endswith("/feature-set.json")]
    assert len(whole) == 2
    for source, run in runs.items():
        version = Path(urlsplit(run.result().folder).path).name
        expected = Path(fit(set_alone / source, ranker(), "ranker").folder)
        check_same_version(version_in(system, f"ranker/{version}"), contents(expected))


def test_the_number_of_a_version_deleted_from_s3_is_not_given_again(set_bucket):
    system, url = set_bucket
    fit(url("tuesday"), ranker(), url("ranker"))
    system.delete_dir("ranker/1")
    assert urlsplit(fit(url("tuesday"), ranker(), url("ranker")).folder).path == "/ranker/2"


def test_what_is_too_large_for_one_copy_is_uploaded(set_bucket, set_alone, relay, monkeypatch):
    system, url = set_bucket
    monkeypatch.setattr(staging, "_MOST_COPIED_BY_S3", 0)
    monkeypatch.setattr(staging, "_PIECE_BYTES", 1000)
    relay.before = lambda head: b"x-amz-copy-source" in head.lower()
    fit(set_alone / "in", ranker(), url("ranker", relay.address))
    check_same_version(version_in(system, "ranker/1"), contents(set_alone / "ranker/1"))


def test_what_fit_returns_finds_its_files_in_s3(set_bucket, set_alone):
    system, url = set_bucket
    fitted = fit(set_alone / "in", ranker(), url("ranker/"))
    transform(set_alone / "in", fitted, "encoded")
    assert contents(Path("encoded")) == contents(set_alone / "encoded")
    fit(set_alone / "later", output=url("ranker"), extend=fitted.folder)
    check_same_version(version_in(system, "ranker/2"), contents(set_alone / "ranker/2"))


def test_the_command_finds_a_version_in_s3(set_bucket, set_alone):
    _, url = set_bucket
    fit(set_alone / "in", ranker(), url("ranker"))
    cli.main(["transform", url("monday"), "--feature-set", url("ranker/1"), "-o", "encoded"])
    assert contents(Path("encoded")) == contents(set_alone / "encoded")


def test_the_command_names_a_new_version_without_the_keys(set_bucket, capsys):
    system, url = set_bucket
    ranker().save("ranker.json")
    cli.main(["fit", url("monday"), "--feature-set", "ranker.json", "-o", url("ranker")])
    assert capsys.readouterr().out.splitlines()[-1] == f"wrote s3://{system.base_path}ranker/1"


def test_a_delta_table_in_s3(bucket):
    system, url = bucket
    write_deltalake(
        "table", pa.table({"x": ["ann", "bob", "bob"], "p": [1, 1, 2]}), partition_by="p"
    )
    DeltaTable("table").delete("x = 'ann'")
    fs.copy_files("table", "table", destination_filesystem=system)
    assert fit(url("table"), "x", "vocab") == {"x": 1}
    assert parquet.read_table("vocab").to_pylist() == [{"value": "bob", "count": 2}]
    with pytest.raises(TensorOpsError, match="belongs to a Delta table"):
        fit(url("table/p=1/*.parquet"), "x", "other")


@pytest.mark.stress
def test_a_slow_store_does_not_fill_the_memory(bucket, relay):
    system, url = bucket
    relay.seconds_a_byte = 1 / 20e6
    table = pa.table({"x": np.random.default_rng(0).integers(0, 2**63, 40_000_000)})
    Path("f.json").write_text(json.dumps({"id": {"columns": ["x"], "steps": [BUCKET]}}))
    flags = ("transform", "--features=f.json", "--keep=x", f"-o={url('out', relay.address)}")
    grown = growth(table, Path("in.parquet"), *flags)
    print(f"transform to a slow S3: {grown >> 20} MiB of {BUDGET >> 20}")
    assert grown < BUDGET
    assert parquet.read_metadata("out/in.parquet", filesystem=system).num_rows == len(table)

    slow = url("vocab", relay.address)
    flags = ("fit", "--columns=x", f"-o={slow}", f"--scratch={slow}")
    grown = growth(table[:6_000_000], Path("part.parquet"), *flags)
    print(f"fit to a slow S3: {grown >> 20} MiB of {BUDGET >> 20}")
    assert grown < BUDGET
    assert parquet.read_metadata("vocab/x.parquet", filesystem=system).num_rows == 6_000_000
