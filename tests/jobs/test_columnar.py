"""Parquet and Arrow: their timestamps, their nested columns, and the size of their batches."""

import datetime as dt
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import Feature, HashBucket, TensorOpsError
from tensorops_server import transform
from tensorops_server.jobs.reading import sizes
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.dialect import read_dialect
from tensorops_server.jobs.reading.formats.base import Reading
from tensorops_server.jobs.reading.listing import list_files
from tests.support.data_sets import fitted, read_rows, write

AS_SPARK = {"use_deprecated_int96_timestamps": True, "store_schema": False}


def test_int96_keeps_its_year():
    times = [
        dt.datetime(9999, 12, 31),
        dt.datetime(2300, 1, 1, 0, 0, 0, 1),
        dt.datetime(1, 1, 1),
        None,
    ]
    write({"x": times, "l": [times, [], None, []]}, Path("in.parquet"), **AS_SPARK)
    assert read_rows("in.parquet", "x", "l") == {"x": times, "l": [times, [], None, []]}
    features = {"b": Feature("x", HashBucket(mod_by=1000, scheme="spark_hash"))}
    transform("in.parquet", features, "out.parquet", keep="x")
    found = parquet.read_table("out.parquet")
    assert (found["b"][0].as_py(), found["x"].to_pylist()) == (849, times)


def test_int96_is_an_instant_where_its_type_has_a_zone():
    moment = dt.datetime(2024, 3, 5, 10, tzinfo=dt.UTC)
    write({"x": [moment]}, Path("in.parquet"), **AS_SPARK)
    assert read_rows("in.parquet", "x", types={"x": "timestamp[us,UTC]"}) == {"x": [moment]}


def test_int96_does_not_lose_nanoseconds_in_silence():
    write({"x": pa.array([1000, 1001], pa.timestamp("ns"))}, Path("in.parquet"), **AS_SPARK)
    with pytest.raises(TensorOpsError, match="'x' is INT96 with nanoseconds"):
        fitted("in.parquet")


@pytest.mark.parametrize("extension", ["parquet", "feather", "jsonl"])
def test_a_field_of_a_list_of_structs_is_a_list(extension):
    first = {"tags": [{"k": "a"}, {"k": None}], "id": 5}
    events = [[first, None, {"tags": None, "id": 8}], None, []]
    path = write({"before": [{"p": 1, "q": [2]}] * 3, "e": events}, Path(f"in.{extension}"))
    assert read_rows(path, "e.id", "e.tags.k") == {
        "e.id": [[5, None, 8], None, []],
        "e.tags.k": [[["a", None], None, None], None, []],
    }
    assert fitted(path, "e.id") == [(8, 1), (5, 1)]


@pytest.mark.parametrize("extension", ["parquet", "feather", "jsonl", "csv"])
def test_a_column_that_older_files_lack_is_null_there(extension):
    write({"id": ["1", "2"]}, Path(f"in/a.{extension}"))
    write({"id": ["3"], "new": ["hat"]}, Path(f"in/b.{extension}"))
    assert read_rows("in", "new", "id") == {"new": [None, None, "hat"], "id": ["1", "2", "3"]}
    assert fitted("in", "new") == [("hat", 1)]
    with pytest.raises(TensorOpsError, match="no column 'newer'"):
        fitted("in", "newer")
    misspelt = "n_e_w" if extension == "csv" else "NEW"  # A CSV's header may have any case.
    write({"id": ["4"], misspelt: ["cap"]}, Path(f"in/c.{extension}"))
    with pytest.raises(
        TensorOpsError, match=rf"c\.{extension} has no column 'new'.*is '{misspelt}'"
    ):
        fitted("in", "new")


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_a_file_of_another_table_is_no_older_file(extension):
    write({"id": ["1"], "x": ["hat"]}, Path(f"in/a.{extension}"))
    write({"2": ["3"], "cap": ["sock"]}, Path(f"in/b.{extension}"))
    with pytest.raises(TensorOpsError, match=rf"b\.{extension} has no column 'x'"):
        fitted("in")


@pytest.mark.parametrize("other", [{"ID": 2}, "text"], ids=str)
def test_a_field_that_is_spelt_or_typed_otherwise_is_not_merely_new(other):
    write({"a": [{"id": 1}]}, Path("in/a.parquet"))
    write({"a": [other]}, Path("in/b.parquet"))
    with pytest.raises(TensorOpsError, match=r"b\.parquet has no column 'a\.id'"):
        fitted("in", "a.id")


@pytest.mark.parametrize("view", [pa.list_view, pa.large_list_view])
def test_list_views_are_converted_whole(view):
    path = write({"x": pa.array([["1", "NA"], None, ["5"]], view(pa.string()))}, Path("in.feather"))
    found = read_rows(path, "x", types={"x": "list<int32>"}, null_values="NA")
    assert found == {"x": [[1, None], None, [5]]}


def test_null_values_apply_in_any_format_and_layout():
    words = pa.array(["NA", "hat", None])
    table = {"d": words.dictionary_encode(), "l": [["NA", "hat"], None, []], "n": [1, 2, 3]}
    assert read_rows(write(table, Path("in.feather")), *table, null_values=["NA", "1"]) == {
        "d": [None, "hat", None],
        "l": [[None, "hat"], None, []],
        "n": [1, 2, 3],
    }


def short_then_long(kind):
    if kind == "lists":
        offsets = np.append(np.zeros(30_000, np.int32), np.arange(0, 600_001, 2000, np.int32))
        return pa.ListArray.from_arrays(offsets, np.zeros(600_000, np.int64))
    words = pa.array([None] * 30_000 + ["x" * 16_000] * 300)
    return words.dictionary_encode() if kind == "categories" else words


@pytest.mark.parametrize("kind", ["lists", "strings", "categories"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("in.parquet", {}),
        ("in.parquet", {"use_dictionary": False}),
        ("in.parquet", {"row_group_size": 1000}),
        ("in.feather", {"compression": "uncompressed"}),
        ("in.arrow", {}),
    ],
    ids=str,
)
def test_long_rows_after_short_ones_come_in_small_batches(kind, name, options, monkeypatch):
    column, reading = short_then_long(kind), Reading(share=8 << 20, batch_bytes=256 << 10)
    held, cut = [], sizes.cut
    monkeypatch.setattr(sizes, "cut", lambda *given: held.append(given[0].nbytes) or cut(*given))
    data = DataSet.open(
        list_files(write({"x": column}, Path(name), **options)), "x", read_dialect()
    )
    batches = [rows.columns["x"] for rows in data.whole(*data.files).batches(reading, float)]
    decoded = [each.dictionary_decode() if kind == "categories" else each for each in batches]
    assert max(each.nbytes for each in decoded) <= reading.batch_bytes
    assert pa.chunked_array(decoded).to_pylist() == column.to_pylist()
    assert max(held) <= reading.most_bytes or name != "in.parquet"


@pytest.mark.parametrize("name", ["in.feather", "in.arrow"])
@pytest.mark.parametrize("size", [4, 20, -20])
def test_a_cut_arrow_file_is_named(name, size):
    path = write({"x": range(100)}, Path(name))
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(TensorOpsError, match=name):
        fitted(path)
