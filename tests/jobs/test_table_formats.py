"""Tables in which a log decides which files count, as their own libraries write them."""

import datetime as dt
import json
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import parquet
from pyiceberg.catalog.sql import SqlCatalog

from tensorops import Feature, HashBucket, TensorOpsError
from tensorops_server import transform
from tests.support.data_sets import fitted, read_rows, write

PEOPLE = pa.table({"x": ["ann", "bob", "bob"], "shop": pa.array([7, 7, None], pa.int32())})
BY_SHOP = {"b": Feature("shop", HashBucket(mod_by=1000, scheme="spark_hash"))}


@pytest.fixture
def table():
    write_deltalake("lake/people", PEOPLE, partition_by="shop")
    DeltaTable("lake/people").delete("x = 'ann'")
    return "lake/people"


def test_deleted_rows_are_neither_counted_nor_copied(table):
    assert fitted(table) == [("bob", 2)]
    assert transform(table, BY_SHOP, "out", keep="x") == 2
    # The log says that shop is an int32, and Spark gives that 7 the bucket 707.
    found = parquet.read_table("out").to_pydict()
    assert found == {"b": [707, 42], "x": ["bob", "bob"], "shop": [7, None]}


def test_a_table_is_as_its_own_library_reads_it(table):
    later = PEOPLE.append_column("new", pa.array([[1], None, [2, 3]]))
    write_deltalake(table, later, mode="append", schema_mode="merge")
    DeltaTable(table).update({"x": "'cy'"}, predicate="shop IS NULL")
    DeltaTable(table).create_checkpoint()
    DeltaTable(table).optimize.compact()
    expected = DeltaTable(table).to_pyarrow_table()
    found = pa.table(read_rows(table, *expected.column_names))
    assert sorted(found.to_pylist(), key=str) == sorted(expected.to_pylist(), key=str)
    assert len(found) == 5


def test_partitions_have_the_types_of_the_log():
    moment = dt.datetime(2025, 3, 9, 1, 2, 3, 4, dt.UTC)
    keys = {"s": ["a b/%é"], "n": ["007"], "d": [moment.date()], "t": [moment], "f": [True]}
    write_deltalake("a table", pa.table({"x": [1], **keys}), partition_by=list(keys))
    assert read_rows("a table", *keys) == keys


def rewrite_files(table, rows):
    for path in DeltaTable(table).file_uris():
        parquet.write_table(pa.table(rows), path)


def test_the_logs_partition_value_wins_over_the_files():
    write_deltalake("t", pa.table({"x": ["a", "b"], "day": [2, 2]}), partition_by="day")
    rewrite_files("t", {"x": ["a", "b"], "day": [1, None]})
    assert read_rows("t", "x", "day") == {"x": ["a", "b"], "day": [2, 2]}


def test_the_names_of_a_delta_table_ignore_case():
    write_deltalake("t", pa.table({"userId": [7], "user": [{"homeTown": "Oslo"}]}))
    rewrite_files("t", {"userid": [7], "USER": [{"hometown": "Oslo"}]})
    assert read_rows("t", "userId", "user.homeTown") == {"userId": [7], "user.homeTown": ["Oslo"]}


@pytest.mark.parametrize(
    ("setting", "says"),
    [
        ({"delta.enableDeletionVectors": "true"}, "deletion vectors"),
        ({"delta.columnMapping.mode": "name"}, "column mapping"),
    ],
)
def test_a_feature_that_would_be_misread_is_refused(setting, says):
    write_deltalake("table", PEOPLE, configuration=setting)
    with pytest.raises(TensorOpsError, match=f"table is a Delta table with {says}"):
        fitted("table")


def test_the_extra_is_named_when_it_is_missing(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(TensorOpsError, match=r"is a Delta table, and .*'\.\[delta\]'"):
        fitted(table)


def test_a_damaged_log_is_named(table):
    Path(table, "_delta_log", f"{1:020}.json").write_text("{oops")
    with pytest.raises(TensorOpsError, match="the Delta log cannot be read"):
        fitted(table)


def check_every_way_in_is_refused(root, says):
    files = [path for path in Path(root).rglob("*.parquet") if "_delta_log" not in path.parts]
    Path("link").symlink_to(files[0].parent.absolute())
    ways = ["lake", "lake/**/*.parquet", f"{root}/**/*.parquet", files[0].parent, "link", files]
    for source in [*ways, files[0], [root, write({"x": ["a"]}, Path("other.csv"))]]:
        with pytest.raises(TensorOpsError, match=f"{root} belongs to {says}"):
            fitted(source)


def test_a_part_of_a_delta_table_is_refused(table):
    check_every_way_in_is_refused(table, "a Delta table.*give that folder")


@pytest.mark.filterwarnings("ignore::UserWarning:pyiceberg")
def test_an_iceberg_table_is_refused(folder):
    catalog = SqlCatalog("test", uri="sqlite://", warehouse=f"file://{folder}/lake")
    catalog.create_namespace("shop")
    people = catalog.create_table("shop.people", PEOPLE.schema)
    people.append(PEOPLE)
    people.delete("x = 'ann'")
    root = people.location().removeprefix(f"file://{folder}/")
    check_every_way_in_is_refused(root, "an Iceberg table")


@pytest.mark.parametrize(
    ("log", "says"),
    [
        (".hoodie/hoodie.properties", "a Hudi table"),
        ("snapshot/snapshot-1", "a Paimon table"),
        ("_spark_metadata/0", "the output of Spark's Structured Streaming"),
    ],
)
def test_other_logs_are_refused(log, says):
    write(PEOPLE, Path("lake/t/day=1/part.parquet"))
    Path("lake/t", log).parent.mkdir()
    Path("lake/t", log).write_text("1")
    check_every_way_in_is_refused("lake/t", says)


@pytest.mark.parametrize(
    ("path", "says"),
    [
        ("t/delta_0000001_0000001_0000/000000_0.parquet", "Hive"),
        ("t/ducklake-0195a1b2-0000-7000-8000-000000000000.parquet", "DuckLake"),
    ],
)
def test_a_log_in_a_database_is_told_by_its_names(path, says):
    write(PEOPLE, Path(path))
    with pytest.raises(TensorOpsError, match=says):
        fitted("t")


def test_folders_that_only_have_such_names_are_data():
    for name in ("metadata", "snapshot", "base_20240101"):
        write({"x": ["a"]}, Path(f"in/{name}/a.parquet"))
    assert fitted("in") == [("a", 3)]


def test_the_markers_of_databricks_matter_when_they_rule_a_file_out():
    def commit(write_id, removed=()):
        Path(f"in/_committed_{write_id}").write_text(json.dumps({"removed": removed}))

    first = write({"x": ["a"]}, Path("in/part-0-tid-1-c000.parquet"))
    Path("in/_started_1").touch()
    with pytest.raises(TensorOpsError, match=r"tid-1-c000\.parquet belongs .*Databricks"):
        fitted("in")
    commit(1)
    assert fitted("in") == [("a", 1)]
    commit(2, [first.name])
    with pytest.raises(TensorOpsError, match="VACUUM"):
        fitted("in")
