"""The constants that fit learns for aggregates such as `median(x) OVER ()`, against DuckDB."""

import math
import re
import statistics
from fractions import Fraction
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import Feature, FeatureSet, TensorOpsError
from tensorops.features.conversion.arrow_types import type_name
from tensorops_server import fit

OF_ANY = ["min({})", "max({})", "mode({})"]
OF_ANY += [f"quantile_disc({{}}, {fraction})" for fraction in (0, 0.1, 0.35, 0.5, 0.999, 1)]
OF_NUMBERS = ["avg({})", "stddev_pop({})", "median({})"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def constants(table, calls, files=1, **options):
    """What fit learns for each call from the table, which is cut into so many files."""
    Path("in").mkdir(exist_ok=True)
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        parquet.write_table(table.take(rows), f"in/{number}.parquet")
    described = FeatureSet(
        inputs={field.name: type_name(field.type) for field in table.schema},
        derived={call: f"{call} OVER ()" for call in calls},
        features={call: Feature(call) for call in calls},
    )
    fitted = fit(Path("in").absolute(), described, Path("sets/s").absolute(), **options)
    return {call: fitted.derived[call].constants[0].value for call in calls}


def by_duckdb(connection, call):
    """Its mode takes any value on a tie, so that is spelt out."""
    if call.startswith("mode("):
        column = call[5:-1]
        query = f"FROM t SELECT {column} WHERE {column} NOT NULL GROUP BY 1 ORDER BY -count(*), 1"
    else:
        query = f"FROM t SELECT {call}"
    found = connection.sql(f"{query} LIMIT 1").to_arrow_table().column(0)
    if pa.types.is_temporal(found.type):
        found = found.cast(f"int{found.type.bit_width}")
    return found[0].as_py()


def drawn(rows):
    draw = np.random.default_rng(rows)
    columns = {
        "small": (draw.integers(-5, 9, rows), pa.int8()),
        "wide": (draw.integers(-(2**50), 2**52, rows), pa.int64()),
        "real": (draw.lognormal(0, 3, rows), pa.float64()),
        "single": (draw.integers(-40, 90, rows).astype(np.float32) / 4, pa.float32()),
        "flag": (draw.random(rows) < 0.4, pa.bool_()),
        "word": (
            draw.choice(["a", "Z", "é", "北", "ab", "a b", "😀", "\uffee"], rows),
            pa.string(),
        ),
        "code": (draw.integers(0, rows, rows).astype(str), pa.string()),
        "born": (draw.integers(-900, 900, rows).astype(np.int32), pa.date32()),
        "seen": (draw.integers(-(10**15), 10**15, rows), pa.timestamp("us")),
    }
    return pa.table(
        {
            name: pa.array(values, kind, mask=(draw.random(rows) < 0.2) & (np.arange(rows) > 0))
            for name, (values, kind) in columns.items()
        }
    )


def check_against_duckdb(table, forms=OF_ANY, **options):
    numbers = [name for name in table.column_names if name in ("small", "wide", "real", "single")]
    calls = [form.format(name) for form in forms for name in table.column_names]
    calls += [form.format(name) for form in OF_NUMBERS for name in numbers]
    connection = duckdb.connect()
    connection.register("t", table)
    for call, found in constants(table, calls, **options).items():
        expected = by_duckdb(connection, call)
        if call.startswith(("avg", "stddev_pop")):
            expected = pytest.approx(expected, rel=1e-12, abs=0)
        assert found == expected, call


@pytest.mark.parametrize(("rows", "files"), [(1, 1), (21, 1), (1000, 7)])
def test_constants_are_those_of_duckdb(rows, files):
    check_against_duckdb(drawn(rows), files=files)


def test_counts_that_outgrow_the_memory_budget():
    table = drawn(600_000).select(["real", "code"])
    forms = ["mode({})", "quantile_disc({}, 0.3)"]
    check_against_duckdb(table, forms, files=3, memory_budget="64MiB")


@pytest.mark.parametrize("files", [1, 3])
@pytest.mark.parametrize(
    "values",
    [
        pa.array([1e16, 0.1, -1e16, 1e-300, 3e100, 0.2, -3e100]),
        pa.array([1e9 + 0.1, 1e9 + 0.2, 1e9 + 0.4]),
        pa.array([2**63 - 1, 2**63 - 2, 2**63 - 5, 2**63 - 1]),
        pa.array([-(2**63), 2**63 - 1, 7]),
        pa.array([2**64 - 1, 2**64 - 3, 2**64 - 4], pa.uint64()),
        pa.array([0.1] * 7),
    ],
)
def test_no_digits_are_lost_where_values_cancel_or_are_close(values, files):
    exact = [*map(Fraction, values.to_pylist())]
    calls = ["min(x)", "max(x)", "avg(x)", "median(x)", "stddev_pop(x)"]
    assert [*constants(pa.table({"x": values}), calls, files).values()] == [
        min(exact),
        max(exact),
        float(statistics.mean(exact)),
        float(statistics.median(exact)),
        pytest.approx(statistics.pstdev(exact), rel=1e-12, abs=0),
    ]


def test_nan_and_markers_are_nulls():
    table = pa.table({"x": [math.nan, 1, 2, math.nan], "word": ["", "", "b", "a"]})
    found = constants(table, ["max(x)", "avg(x)", "mode(word)", "min(word)"])
    assert [*found.values()] == [2, 1.5, "a", "a"]


@pytest.mark.parametrize(
    ("values", "call", "said"),
    [
        ([None, math.nan], "median(x)", "there is no value to fit median on"),
        ([1, math.inf], "max(x)", "max would be inf; leave such values out"),
        ([1, math.inf], "avg(x)", "avg cannot add up inf"),
        ([1, math.inf], "median(x)", "median would be inf"),
        ([1, 1e200], "stddev_pop(x)", "stddev_pop cannot square 1e+200"),
    ],
)
def test_a_constant_that_would_be_no_number_is_refused(values, call, said):
    with pytest.raises(
        TensorOpsError, match=re.escape(f"derived['{call}']") + ".*" + re.escape(said)
    ):
        constants(pa.table({"x": values}), [call])
