"""The commands on several columns: transform of a data set, and cross of a file."""

import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import (
    Cross,
    Feature,
    HashBucket,
    Lookup,
    Pad,
    TensorOpsError,
    TooLargeError,
    Unfold,
    Unique,
)
from tensorops.ops import Transform
from tensorops_server import cli, machine, transform
from tests.support.data_sets import contents, write
from tests.support.server import ROOT

BUCKET = {"op": "hash_bucket", "mod_by": 1000, "scheme": "spark_hash"}
FEATURES = {"bucket": {"columns": ["x"], "steps": [BUCKET]}}
LOOKUP = {"op": "lookup", "vocabulary": "x"}
# Spark's own buckets.
CART, NULL = 116, 42


@pytest.fixture(autouse=True)
def features_file(folder):
    Path("features.json").write_text(json.dumps(FEATURES), "utf-8-sig")


def run(line):
    cli.main(line.split())


def read(path):
    return parquet.ParquetFile(path).read().to_pydict()


def test_a_file_for_each_file_with_its_rows_in_order(capsys):
    write({"x": ["cart", None], "label": ["1", "0"]}, Path("in/day=1/a.snappy.parquet"))
    write({"label": ["007"], "x": ["cart"]}, Path("in/day=2/b.csv.gz"))
    write({"x": pa.array([], pa.float64())}, Path("in/day=2/empty.parquet"))
    Path("in/day=2/nothing.csv").touch()
    Path("in/_SUCCESS").touch()
    for _ in range(2):
        run("transform in --features features.json --keep label,day -o out")
        assert capsys.readouterr().out == "3 rows\n"
    assert {name: read(f"out/{name}") for name, data in contents(Path("out")).items() if data} == {
        "day=1/a.snappy.parquet": {"bucket": [CART, NULL], "label": ["1", "0"]},
        "day=2/b.parquet": {"bucket": [CART], "label": ["007"]},
        "day=2/empty.parquet": {"bucket": [], "label": []},
        "day=2/nothing.parquet": {"bucket": [], "label": []},
    }
    assert parquet.read_table("out")["day"].to_pylist() == [1, 1, 2]


def test_one_file_gives_a_file_or_goes_into_a_folder():
    Path("day=3").mkdir()
    Path("day=3/in.csv").write_text("x\ncart\n\ncart\n")
    run("transform day=3/in.csv --features features.json -o out.parquet --keep day")
    assert read("out.parquet") == {"bucket": [CART, NULL, CART], "day": [3, 3, 3]}
    run("transform day=3/in.csv --features features.json -o out")
    assert read("out/in.parquet") == {"bucket": [CART, NULL, CART]}


def test_kept_columns_keep_their_types():
    table = pa.table(
        {
            "x": pa.array(["cart", "cart"]).dictionary_encode(),
            "about": [{"tags": ["a"], "price": 0.5}, None],
            "at": pa.array([1, None], pa.timestamp("us", "UTC")),
        }
    )
    transform(write(table, Path("in.feather")), FEATURES, "out.parquet", keep=table.column_names)
    assert parquet.read_table("out.parquet").drop_columns("bucket") == table


def test_features_may_be_ragged_or_have_several_outputs():
    write({"ids": [[3, 5, 3], None, [4]]}, Path("in.jsonl"))
    features = {
        "distinct": Feature("ids", Unique(per_sequence=True, return_counts=True)),
        "pairs": Feature("ids", Unfold(axis=0, size=2)),
        "last": Feature("ids", Pad(length=2, keep="last", return_lengths=True)),
    }
    assert transform("in.jsonl", features, "out.parquet") == 3
    assert read("out.parquet") == {
        "distinct": [[3, 5], [], [4]],
        "distinct.counts": [[2, 1], [], [1]],
        "pairs": [[[3, 5], [5, 3]], [], []],
        "last": [[5, 3], [0, 0], [4, 0]],
        "last.lengths": [2, 0, 1],
    }


def test_batches_are_cut_to_fit_their_outputs(server):
    write({"x": [[n] for n in range(3000)]}, Path("in.parquet"))
    before = server.metric("calls_total", op="transform")
    features = {"x": Feature("x", Pad(length=1000))}
    transform("in.parquet", features, "out.parquet", url=server.http, memory_budget="64MiB")
    padded = parquet.read_table("out.parquet")["x"].combine_chunks().to_numpy_ndarray()
    assert (padded[:, 0].tolist(), padded[:, 1:].any()) == (list(range(3000)), False)
    assert server.metric("calls_total", op="transform") - before >= padded.nbytes / (4 << 20)


@pytest.mark.parametrize(
    "step",
    [
        {"op": "unique"},
        {"op": "unique", "per_sequence": True, "return_inverse": True},
        {"op": "unfold", "axis": 0, "size": 3, "pad_before": 2},
        {"op": "unstack", "axis": 1},
    ],
    ids=str,
)
def test_a_feature_must_give_a_row_per_row(step):
    write({"x": [[1], [2]] if "per_sequence" in step else [1, 2]}, Path("in.parquet"))
    features = {"f": {"columns": ["x"], "steps": [{"op": "hash"}, step]}}
    with pytest.raises(TensorOpsError, match=r"features\['f'\]: steps\[1\].*a row for each row"):
        transform("in.parquet", features, "out")


def test_an_error_in_a_late_row_names_it_and_leaves_the_old_output(folder):
    write({"x": [1, 2]}, Path("in/a.parquet"))
    write({"x": [1] * 999}, Path("in/b.parquet"))
    features = {"f": Feature("x", HashBucket(mod_by=8, scheme="tensorflow"))}
    transform("in", features, "out")
    write({"x": [3, 4]}, Path("in/a.parquet"))
    write({"x": [1] * 99_999 + [None]}, Path("in/b.parquet"))
    before = contents(folder)
    with pytest.raises(
        TensorOpsError, match=r"b.parquet, from row \d+: transform: features\['f'\].*mask="
    ):
        transform("in", features, "out")
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("line", "mentions"),
    [
        ("in -o in", "is an input"),
        ("in -o in/out", "part of the data set"),
        ("in/a.parquet -o in/a.parquet", "is an input"),
        ("in/a.parquet -o out.csv", "must end in .parquet"),
        ("in -o twins", "a.csv is in the output folder"),
        ("twins -o out", "would both become a.parquet"),
        ("in -o out --keep bucket", "two columns 'bucket'"),
        ("parted -o out", "two columns 'bucket'"),
        ("in -o out --keep label", "no column 'label'"),
        ("in -o out --types x=uint64", r"features\['bucket'\]: steps\[0\].*uint64"),
        ("in -o out --features missing.json", "missing.json"),
        ("in -o out --features twins/a.csv", "a.csv: malformed JSON"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(line, mentions, folder):
    for name in ("in/a.parquet", "twins/a.csv", "twins/a.tsv", "parted/bucket=1/a.csv"):
        write({"x": [1], "bucket": [2]}, Path(name))
    before = contents(folder)
    with pytest.raises(SystemExit, match=mentions) as stop:
        run(f"transform --features features.json {line}")
    assert "\n" not in stop.value.code
    assert contents(folder) == before


def test_a_data_set_is_encoded_as_a_server_encodes_its_rows(server, client, transport):
    draw = np.random.default_rng(0)
    words = pa.array(["hat", "sock", "cap", "belt", "shoe", "tie", None])
    offsets = np.append(0, draw.integers(0, 5, 3000).cumsum())
    table = pa.table(
        {
            "user": pa.array(draw.integers(-9, 40, 3000), mask=draw.random(3000) < 0.1),
            "item": words.take(draw.integers(0, 7, 3000)),
            "seen": pa.ListArray.from_arrays(offsets, words.take(draw.integers(0, 7, offsets[-1]))),
        }
    )
    for at, extension in enumerate(["parquet", "feather", "jsonl"]):
        write(table.slice(1000 * at, 1000), Path(f"in/{at}.{extension}"))
    features = {
        "user": Feature("user", Lookup(vocabulary="number", oov_buckets=3)),
        "pair": Feature(["user", "item"], Cross(mod_by=10**6, scheme="tensorflow", mask=True)),
        "seen": Feature("seen", Lookup(vocabulary="item"), Pad(length=3, side="left")),
    }
    served = {name: ids.tolist() for name, ids in client.transform(table, features).items()}
    Path("features.json").write_text(json.dumps(Transform(features=features).given()["features"]))
    for where in (f"--vocabularies {ROOT}/tests/vocabularies", f"--url {server.url(transport)}"):
        run(f"transform in --features features.json -o out {where}")
        assert parquet.read_table("out").to_pydict() == served


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["hat", "sock", "hat", None]),
        pa.array([b"\xff", b"a", b"\xff", None]),
        pa.array([2**64 - 1, 0, 2**64 - 1, None], pa.uint64()),
        pa.array([False, True, False, None]),
        pa.array([bytes(16), b"u" * 16, bytes(16), None], pa.uuid()),
        pa.array([5, 6, 5, None], pa.timestamp("s", "UTC")),
        pa.array([0, 86_400_000, 0, None], pa.date64()),
    ],
    ids=lambda column: str(column.type),
)
def test_what_is_fitted_is_found(column):
    write({"x": column}, Path("in.feather"))
    Path("features.json").write_text(json.dumps({"id": {"columns": "x", "steps": [LOOKUP]}}))
    run("fit in.feather --columns x -o vocab")
    run("lookup in.feather --vocabulary x --vocabularies vocab -o ids.npy")
    Path("vocab/unused.parquet").write_text("damaged")
    run("transform in.feather --features features.json --vocabularies vocab -o out.parquet")
    assert read("out.parquet")["id"] == np.load("ids.npy").tolist() == [2, 3, 2, 0]


def test_vocabularies_must_be_there_and_fit_the_budget():
    write({"x": [1]}, Path("in.parquet"))
    write({"value": np.arange(200_000)}, Path("vocab/x.parquet"))
    features = {"id": {"columns": "x", "steps": [LOOKUP]}}
    with pytest.raises(TooLargeError, match=r"the vocabularies take \d+ MiB.*--url"):
        transform("in.parquet", features, "out", vocabularies="vocab", memory_budget="64MiB")
    with pytest.raises(TensorOpsError, match="has no vocabulary 'x'"):
        transform("in.parquet", features, "out", vocabularies=".")
    with pytest.raises(TensorOpsError, match="--vocabularies"):
        transform("in.parquet", features, "out")
    with pytest.raises(TensorOpsError, match="is an input"):
        transform("in.parquet", features, "vocab/x.parquet", vocabularies="vocab")


def test_a_server_has_its_own_vocabularies(server):
    with pytest.raises(TensorOpsError, match="does not go with --url"):
        transform(
            write({"x": [1]}, Path("in.csv")), FEATURES, "out", url=server.http, vocabularies="."
        )


@pytest.mark.parametrize("name", ["in.parquet", "in.feather", "in.npz", "in.json", "call.json"])
def test_cross_takes_columns_of_a_file_in_the_order_given(name):
    table = {"item": [7, -1], "other": [0.5, 1.5], "user": ["a", "b"]}
    write(table, Path("in.parquet"))
    write(table, Path("in.feather"))
    np.savez("in.npz", **table)
    Path("in.json").write_text(json.dumps(table))
    Path("call.json").write_text(json.dumps({"input": table, "mod_by": 1000}))
    mod_by = "" if name == "call.json" else "--mod-by 1000"
    run(f"cross {name} --columns user,item {mod_by} --scheme tensorflow -o out.npy")
    assert np.load("out.npy").tolist() == [856, 203]  # As Keras gives.
    with pytest.raises(SystemExit, match="column 'nobody': the table has no such column"):
        run(f"cross {name} --columns user,nobody {mod_by} --scheme tensorflow")


def test_a_kept_column_is_whole_or_refused():
    Path("a.jsonl").write_text('{"x": "cart", "m": {"a": 1}}\n')
    with pytest.raises(TensorOpsError, match=r"'m' holds objects.*'m\.key'"):
        transform("a.jsonl", FEATURES, "out.parquet", keep="m")
    transform("a.jsonl", FEATURES, "out.parquet", keep="m.a")
    assert read("out.parquet") == {"bucket": [CART], "m.a": [1]}
    write({"x": ["cart"], "m": pa.array([{}], pa.struct([]))}, Path("b.arrow"))
    with pytest.raises(TensorOpsError, match=r"b\.arrow: a kept column cannot be written"):
        transform("b.arrow", FEATURES, "out.parquet", keep="m")


CROSS = {"c": Feature(["a", "b"], Cross(mod_by=1000, scheme="tensorflow"))}
SPARK = HashBucket(mod_by=1000, scheme="spark_hash")
TENSORFLOW = HashBucket(mod_by=1000, scheme="tensorflow", mask=True)


def test_numbers_in_text_need_a_type_where_the_result_depends_on_it():
    Path("shop=7").mkdir()
    Path("shop=7/in.csv").write_text("a,b\n196,242\n")
    by_shop = {"s": Feature("shop", SPARK)}
    for features, says in ((CROSS, "'a' has values such as '196'"), (by_shop, "'shop' has")):
        with pytest.raises(TensorOpsError, match=f"{says}.*--types"):
            transform("shop=7/in.csv", features, "out.parquet")
    types = {"a": "int64", "b": "int64", "shop": "int32"}
    transform("shop=7/in.csv", CROSS | by_shop, "out.parquet", types=types)
    assert read("out.parquet") == {"c": [367], "s": [707]}  # As from JSON, and from Spark.
    transform("shop=7/in.csv", CROSS, "out.parquet", types={"a": "string", "b": "string"})
    assert read("out.parquet") == {"c": [565]}


@pytest.mark.parametrize(
    ("values", "step", "is_refused"),
    [
        (["2025-03-09"], SPARK, True),
        (["2025-03-09 01:02:03"], SPARK, True),
        (["1.5", "NULL", "-2", "1.0E10", ".5", "Infinity"], SPARK, True),
        ([None] * 300_000 + ["7"], SPARK, True),
        (["104.0"], TENSORFLOW, True),
        (["104"], TENSORFLOW, False),
        (["104"], HashBucket(mod_by=8, scheme="sklearn"), False),
        (["12345678", "68fd1e64"], SPARK, False),
        (["007"], SPARK, False),
        ([None], SPARK, False),
    ],
    ids=range(10),
)
def test_which_texts_need_a_type(values, step, is_refused):
    write({"x": pa.array(values, pa.string()), "other": ["padding"] * len(values)}, Path("in.csv"))
    with pytest.raises(TensorOpsError, match="--types") if is_refused else nullcontext():
        assert transform("in.csv", {"f": Feature("x", step)}, "out.parquet") == len(values)


def test_neither_padded_folders_nor_null_keys_state_a_type():
    write({"x": [196], "long": ["x" * 2_500_000]}, Path("in/month=01/a.csv"))
    write({"x": [None]}, Path("in/month=12/b.jsonl"))
    for column in ("month", "x"):
        with pytest.raises(TensorOpsError, match=f"'{column}' has values such as"):
            transform("in", {"f": Feature(column, SPARK)}, "out", memory_budget="2GiB")


def test_one_file_on_several_cores_keeps_its_order(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 3)
    words = [f"word {n}" for n in range(400_000)]
    transform(
        write({"x": words}, Path("in.csv")), FEATURES, "out", keep="x", memory_budget="192MiB"
    )
    assert read("out/in.parquet")["x"] == words
