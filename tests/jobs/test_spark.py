"""What the real Spark writes gets Spark's own buckets, and Spark reads what we write."""

import os
import sys

import pytest
from pyarrow import parquet

from tensorops import Cross, Feature, HashBucket, Pad, TensorOpsError
from tensorops_server import transform
from tests.support.data_sets import fitted, read_rows, write_extreme_integers

pytestmark = pytest.mark.tools

TITLES = ['tv 55"', 'a\\b, "c"', "two\nlines", "back\\", None, "é"]
HASHED = ["id", "title", "at", "day", "shop"]
SPARK = HashBucket(mod_by=1000, scheme="spark_hash")
FEATURES = {f"our_{name}": Feature(name, SPARK) for name in HASHED}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
        with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
            yield session


@pytest.fixture(scope="module")
def frame(spark):
    rows = spark.createDataFrame(list(enumerate(TITLES)), "id int, title string")
    return rows.selectExpr(
        "*",
        "IF(id = 0, TIMESTAMP '9999-12-31', timestamp_millis(id * 123456789012)) AS at",
        "date_add(DATE '2025-03-09', id) AS day",
        "7 + id % 2 AS shop",
        "array(named_struct('id', id), named_struct('id', 9)) AS e",
    ).selectExpr("*", *(f"pmod(hash({name}), 1000) AS its_{name}" for name in HASHED))


def check_buckets(folder):
    found = parquet.read_table(folder).to_pydict()
    assert len(found["our_id"]) == len(TITLES)
    for name in HASHED:
        assert found[f"our_{name}"] == list(map(int, found[f"its_{name}"])), name


def test_parquet(spark, frame, folder):
    frame.write.partitionBy("shop").parquet(f"{folder}/in")
    with pytest.raises(TensorOpsError, match=r"'shop' has values such as '7'.*--types"):
        transform("in", FEATURES, "out")
    features = FEATURES | {
        "pair": Feature(["id", "title"], Cross(mod_by=1000, scheme="spark_xxhash64")),
        "ids": Feature("e.id", Pad(length=3)),
    }
    keep = ["id", "at", "title", *(f"its_{name}" for name in HASHED)]
    transform("in", features, "out", types={"shop": "int32"}, keep=keep)
    check_buckets("out")

    same = ["id", "shop", "title", "CAST(at AS STRING)"]
    ours = spark.read.parquet(f"{folder}/out").selectExpr(*same, "pair", "ids")
    its = frame.selectExpr(*same, "pmod(xxhash64(id, title), 1000)", "array(id, 9, 0)")
    assert sorted(map(tuple, ours.collect())) == sorted(map(tuple, its.collect()))


def test_spark_gets_the_same_integers_however_far_apart_they_are(spark, folder):
    table = write_extreme_integers(folder / "out.parquet")
    rows = spark.read.parquet(f"{folder}/out.parquet").collect()
    assert {name: [row[name] for row in rows] for name in table} == table


@pytest.mark.parametrize("compression", ["none", "gzip", "bzip2"])
def test_csv(frame, compression, folder):
    frame.drop("e").write.csv(f"{folder}/in", header=True, compression=compression, nullValue="\\N")
    with pytest.raises(TensorOpsError, match=r"line \d has a quote .*--escape"):
        fitted("in", "title")
    how = {"escape": "\\", "null_values": "\\N"}
    assert read_rows("in", "title", **how) == {"title": TITLES}
    types = {"id": "int32", "shop": "int32", "day": "date32", "at": "timestamp[us,UTC]"}
    transform("in", FEATURES, "out", types=types, keep=[f"its_{name}" for name in HASHED], **how)
    check_buckets("out")


def test_json(frame, folder):
    frame.write.json(f"{folder}/in")
    expected = {"title": TITLES, "e.id": [[n, 9] for n in range(len(TITLES))]}
    assert read_rows("in", "title", "e.id") == expected


def test_the_output_of_a_stream_is_refused(spark, frame, folder):
    frame.write.parquet(f"{folder}/source")
    stream = spark.readStream.schema(frame.schema).parquet(f"{folder}/source").writeStream
    running = stream.trigger(availableNow=True).start(
        os.path.abspath("sink"), checkpointLocation=os.path.abspath("checkpoint")
    )
    assert running.awaitTermination(120)
    with pytest.raises(TensorOpsError, match="Structured Streaming"):
        fitted("sink", "title")
