"""The memory budget, by the resident size of a process that runs the command."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import parquet

from tensorops import Bucketize, Feature, FeatureSet, Lookup, Lower, Standardize
from tensorops_server import fit
from tests.support.data_sets import (
    BUCKET,
    BUDGET,
    growth,
    growth_between,
    sorted_counts,
    write,
)
from tests.support.server import COMMAND, clean_environment

pytestmark = pytest.mark.tools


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


@pytest.mark.parametrize(
    "end",
    ["parquet", *(pytest.param(f"{e}.gz", marks=pytest.mark.stress) for e in ("csv", "jsonl"))],
)
def test_a_fit_with_its_transform_keeps_only_the_rows_that_fit(end):
    """The files are small, so it tries to keep their rows, which take twice the budget."""
    budget, files = 5 * BUDGET, 16
    column = urls(1000).take(np.arange(2 * budget // 128 // files) % 1000)
    write({"x": column[:9]}, Path(f"small/0.{end}"))
    write({"x": column}, Path(f"large/0.{end}"))
    for number in range(1, files):
        shutil.copy(f"large/0.{end}", f"large/{number}.{end}")
    features = {"id": Feature("x", Lookup(vocabulary="x"))}
    FeatureSet(inputs={"x": "string"}, features=features).save("set.json")
    runs = [
        ["fit", name, "--feature-set=set.json", f"-o={name}_set", f"--transform-to={name}_out"]
        for name in ("small", "large")
    ]
    assert budget // 4 < growth_between(*runs, budget) < budget
    values = parquet.read_table("large_set/1/x.parquet")["value"]
    for number in range(files):
        ids = parquet.read_table(f"large_out/{number}.parquet")["id"].to_numpy()
        assert values.take(ids - 2) == pa.chunked_array([column])


@pytest.mark.stress
@pytest.mark.parametrize("command", ["fit", "transform"])
@pytest.mark.parametrize(
    ("kind", "name", "options"),
    [
        ("lists", "in.parquet", {"row_group_size": 1000}),
        ("lists", "in.parquet", {}),
        ("lists", "in.feather", {"compression": "uncompressed", "chunksize": 10**9}),
        ("lists", "in.arrow", {}),
        ("lists", "in.jsonl", {}),
        ("strings", "in.parquet", {}),
        ("strings", "in.parquet", {"use_dictionary": False, "write_batch_size": 16}),
        ("strings", "in.arrow", {}),
        ("strings", "in.csv.gz", {}),
        ("strings", "in.jsonl", {}),
    ],
    ids=str,
)
def test_long_rows_after_short_ones(command, kind, name, options):
    if kind == "lists":
        count = 20_000 if name == "in.jsonl" else 66_000
        offsets = np.append(np.zeros(2200, np.int32), np.arange(count + 1, dtype=np.int32) * 1000)
        column = pa.ListArray.from_arrays(offsets, np.tile(np.arange(1000), count))
    else:
        column = pa.array([None] * 200_000 + [f"{n % 9}" * 50_000 for n in range(6000)])
    table = pa.table({"other": np.arange(len(column)), "x": column})
    Path("f.json").write_text(json.dumps({"id": {"columns": ["x"], "steps": [BUCKET]}}))
    flags = ["--columns=x"] if command == "fit" else ["--features=f.json", "--keep=x"]
    flags += ["--types=x=string"] * (kind == "strings")
    grown = growth(table, Path(name), command, *flags, "-o=out", **options)
    print(f"{command} of {kind} from {name} {options}: {grown >> 20} MiB of {BUDGET >> 20}")
    assert grown < BUDGET
    found = parquet.read_table("out")
    if command == "fit":
        assert found.columns == sorted_counts(column.flatten() if kind == "lists" else column)
    else:
        assert found["x"].equals(table["x"])


@pytest.mark.stress
@pytest.mark.parametrize("command", ["fit", "transform"])
@pytest.mark.parametrize(
    ("name", "rows"), [("in.parquet", 150_000), ("in.csv", 36_000), ("in.jsonl", 20_000)]
)
def test_300_columns_keep_the_budget_or_name_one_that_they_keep(command, name, rows):
    draw = np.random.default_rng(0)
    table = pa.table({f"c{n}": (draw.random(rows) ** 3 * 10**6).astype(int) for n in range(300)})
    features = {f"f{each}": {"columns": each, "steps": [BUCKET]} for each in table.column_names}
    Path("f.json").write_text(json.dumps(features))
    flags = f"--columns={','.join(table.column_names)}" if command == "fit" else "--features=f.json"
    line = [
        *COMMAND,
        command,
        write(table, Path(name)),
        flags,
        "-o=first",
        f"--memory-budget={BUDGET}",
    ]
    done = subprocess.run(line, env=clean_environment(), capture_output=True, text=True)
    budget = BUDGET
    if done.returncode:
        budget = int(re.search(r"--memory-budget (\d+)MiB would do", done.stderr)[1]) << 20
        assert not os.path.exists("first")
    grown = growth(table, Path(name), command, flags, "-o=out", budget=budget)
    print(f"{command} of 300 columns from {name}: {grown >> 20} MiB of {budget >> 20}")
    assert grown < budget
    if command == "fit" and name != "in.csv":
        assert parquet.read_table("out/c299.parquet").columns == sorted_counts(table["c299"])


@pytest.mark.stress
def test_a_set_with_a_vocabulary_and_quantiles_of_four_times_the_budget():
    column = urls(4 * BUDGET // 120)
    numbers = np.random.default_rng(0).random(len(column))
    table = pa.table({"x": column, "n": numbers})
    features = {
        "x": Feature("x", Lower(), Lookup(vocabulary="x")),
        "n": Feature("n", Standardize()),
        "q": Feature("n", Bucketize(quantiles=4)),
    }
    FeatureSet(features=features).save("set.json")
    grown = growth(table, Path("in.parquet"), "fit", "--feature-set=set.json", "-o=set")
    print(f"fit of a set: {grown >> 20} MiB of {BUDGET >> 20}")
    assert grown < BUDGET
    version = max(Path("set").glob("[0-9]"))
    assert parquet.read_table(version / "x.parquet").columns == sorted_counts(column)
    expected = np.sort(numbers)[[(k * numbers.size + 1) // 4 for k in (1, 2, 3)]]  # All differ.
    assert list(FeatureSet.load(version).features["q"].steps[0].boundaries) == list(expected)


@pytest.mark.stress
@pytest.mark.parametrize("is_set", [False, True])
def test_extend_of_a_vocabulary_of_four_times_the_budget(is_set):
    column = urls(4 * BUDGET // 120)
    described = FeatureSet(features={"x": Feature("x", Lookup(vocabulary="x"))})
    for name, old in (("small", column[:9]), ("large", column)):
        source = write({"x": old}, Path(f"{name}.parquet"))
        fit(source, described if is_set else "x", name, progress=False)
    new = write({"x": [column[0].as_py(), "new"]}, Path("new.parquet"))
    version, flags = ("/1", []) if is_set else ("", ["--columns=x"])
    runs = [
        ["fit", str(new), *flags, f"--extend={name}{version}", f"-o={name}_out"]
        for name in ("small", "large")
    ]
    grown = growth_between(*runs)
    print(f"extend: {grown >> 20} MiB of {BUDGET >> 20}")
    assert grown < BUDGET
    values = parquet.read_table(f"large_out{version}/x.parquet")["value"]
    assert values[:-1] == sorted_counts(column)[0]
    assert values[-1].as_py() == "new"
