"""Derived columns: how they are checked, fitted and stored. `test_drawn_sets` has every path."""

import json
import re
import tracemalloc
import warnings
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import (
    Bucketize,
    Clip,
    Cross,
    Feature,
    FeatureSet,
    FillNull,
    HashBucket,
    Log,
    Lookup,
    Lower,
    Pad,
    Split,
    Standardize,
    TensorOpsError,
    Unique,
)
from tensorops.features import checks, stored
from tensorops_server import embedded, fit, transform
from tests.support.data_sets import write

LOOKUP = Lookup(vocabulary="v")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted_on(columns, derived, features, file="in.parquet", **description):
    described = FeatureSet(derived=derived, features=features, **description)
    return fit(write(columns, Path(file)), described, "sets/s")


def results(columns, fitted):
    """Those of a file, which must also be those of a table and of rows."""
    transform(write(columns, Path("later.parquet")), fitted, "out.parquet")
    found = parquet.read_table("out.parquet").to_pydict()
    engine, table = embedded(feature_sets="sets"), pa.table(columns)
    for given in (table, table.to_pylist()):
        reply = engine.transform(given, f"s/{Path(fitted.folder).name}")
        assert {name: x.tolist() for name, x in reply.items()} == found
    return found


def test_they_come_in_any_order_are_fitted_and_are_not_returned():
    derived = {
        "band": Feature("known", Bucketize(quantiles=2)),
        "known": Feature("age", FillNull(value=9)),
        "town": Feature("city", Lower()),
    }
    features = {
        "band": Feature("band", Standardize()),
        "pair": Feature(["band", "town"], Cross(mod_by=1000, scheme="tensorflow")),
        "town": Feature("town", LOOKUP),
    }
    columns = {"age": [1, None, 2, 8], "city": ["A", "a", "B", "a"]}
    fitted = fitted_on(columns, derived, features)
    pairs = embedded().cross({"a": [0, 1, 0, 1], "b": [*"aaba"]}, 1000, scheme="tensorflow")
    assert results(columns, fitted) == {
        "band": [-1, 1, -1, 1],
        "pair": pairs.tolist(),
        "town": [2, 2, 3, 2],
    }
    assert fitted.derived["band"] == Feature("known", Bucketize(boundaries=[8]))
    assert list(fitted.inputs) == ["age", "city"]
    assert len([*checks.passes(FeatureSet(derived=derived, features=features).chains)]) == 2
    assert json.loads(Path(fitted.folder, "feature-set.json").read_text())["format"] == 2


@pytest.mark.parametrize("steps", [(), (Split(), Split())], ids=["compiled", "as tensors"])
def test_markers_apply_to_inputs_only(steps):
    derived = {"low": Feature("x", Lower())}
    features = {"f": Feature("low", LOOKUP), "other": Feature("low", *steps, LOOKUP)}
    fitted = fitted_on({"x": ["NA", "na", None]}, derived, features, null_values=["na"])
    reply = embedded(feature_sets="sets").transform([{"x": "NA"}, {"x": "na"}], "s/1")
    assert reply["f"].tolist() == [2, 0]
    assert fitted.decode("f", [2]).to_pylist() == ["na"]


@pytest.mark.parametrize("steps", [(), (Split(), Split())], ids=["compiled", "as tensors"])
def test_a_derived_column_is_computed_once(steps):
    derived = {"id": Feature("x", *steps, LOOKUP)}
    features = {"a": Feature("id"), "b": Feature("id", Clip(max=2))}
    fitted, counts = fitted_on({"x": ["a", "b", "a"]}, derived, features), {}
    transform("in.parquet", fitted, "out.parquet", on_lookups=counts.update)
    assert counts["v"].known == 3


def test_ids_are_counted_and_decoded_through_them():
    derived = {"ids": Feature("words", LOOKUP), "words": Feature("x", Split())}
    fitted = fitted_on({"x": ["a b", "b"]}, derived, {"f": Feature("ids", Pad(length=2))})
    assert fitted.num_embeddings("f") == 4
    assert fitted.decode("f", [[3, 2], [2, 0]]).to_pylist() == [["a", "b"], ["b", None]]


@pytest.mark.parametrize(
    ("derived", "said"),
    [
        ({"d": Feature("e"), "e": Feature("d")}, "derived['d']: it reads 'e', which reads 'd', in"),
        ({"d": Feature("d", Log())}, "may not have the name of an input"),
        ({"d": Feature("x"), "x": Feature("y")}, "derived['x']: an input has the same name"),
        ({"d": Feature("x"), "e": Feature("x")}, "derived['e']: no feature reads it"),
        ({"d": Feature("x", Lower())}, "derived['d']: steps[0]: lower: the input is int64"),
        ({"d": Feature("x", Unique())}, "derived['d']: unique does not give a row for each row"),
        ({"d": Feature("e", LOOKUP), "e": Feature("x", LOOKUP)}, "fitted on its own ids"),
        ({"d": 7}, "derived['d']: 7 must be a Feature"),
    ],
)
def test_a_mistake_shows_when_the_set_is_made(derived, said):
    with pytest.raises(TensorOpsError, match=re.escape(said)):
        FeatureSet(inputs={"x": "int64"}, derived=derived, features={"f": Feature("d")})


def test_a_refused_value_names_the_derived_column():
    fitted = fitted_on({"x": [1]}, {"d": Feature("x", Log())}, {"f": Feature("d")})
    with pytest.raises(TensorOpsError, match=re.escape("derived['d']: steps[0]: log: element 1")):
        results({"x": [1, 0]}, fitted)


@pytest.mark.parametrize(
    ("earlier", "later", "reader"),
    [
        ([Clip(min=0)], [], "the feature 'f'"),
        ([Clip(min=0)], [FillNull(value=0)], None),
        ([FillNull(value=0)], [], None),
        ("ln(x + 1) - avg(x) OVER ()", [], "the feature 'f'"),
        ("coalesce(x, 0) + avg(x) OVER ()", [], None),
        ("x > 0 OR true", [], None),
        ([HashBucket(mod_by=9, scheme="tensorflow")], [], "the derived column 'd'"),
    ],
)
def test_fit_follows_nulls_through_them(earlier, later, reader):
    derived = {"d": earlier if isinstance(earlier, str) else Feature("x", *earlier)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted_on({"x": [1, None]}, derived, {"f": Feature("d", *later)}, inputs={"x": "int64"})
    assert [reader in str(each.message) for each in caught] == ([True] if reader else [])


def test_a_number_with_no_stated_type_is_not_hashed_through_them():
    features = {"f": Feature("d", HashBucket(mod_by=9, scheme="spark_hash"))}
    with pytest.raises(TensorOpsError, match=r"features\['f'\]: column 'x' has values such as"):
        fitted_on({"x": [1, 2]}, {"d": Feature("x")}, features, "in.csv")


AS_TENSORS = {"nested": Feature("text", Split(), Split(), HashBucket(mod_by=9, scheme="sklearn"))}


@pytest.mark.parametrize("others", [{}, AS_TENSORS], ids=["compiled", "as tensors"])
def test_expressions_and_steps_read_each_other(others):
    derived = {
        "old": "band >= 1 AND n IS NULL",
        "band": Feature("known", Bucketize(quantiles=2)),
        "known": "coalesce(age, median(age) OVER ())",
        "centred": "known - avg(known) OVER ()",
        "top": "max(age) OVER ()",
        "sum": "coalesce(n + 1, -1)",
    }
    features = {name: Feature(name) for name in derived} | others
    inputs = {"age": "float32", "n": "int64"}
    columns = {"age": [1, None, 3, 10], "n": pa.nulls(4, pa.int64()), "x": ["a"] * 4}
    derived |= {"text": Feature("x")} if others else {}
    fitted = fitted_on(columns, derived, features, inputs=inputs)
    transform("in.parquet", fitted, "out.parquet")
    assert parquet.read_table("out.parquet", columns=[*features][:6]).to_pydict() == {
        "old": [False, True, True, True],
        "band": [0, 1, 1, 1],
        "known": [1, 3, 3, 10],
        "centred": [-3.25, -1.25, -1.25, 5.75],
        "top": [10] * 4,
        "sum": [-1] * 4,
    }
    for rows in (
        [{"age": None, "n": None, "x": None}],
        pa.table(columns)[1:2],
        pa.table(columns)[:0],
    ):
        reply = embedded(feature_sets="sets").transform(rows, "s/1")
        assert reply["centred"].tolist() == [-1.25] * len(rows)
        assert reply["sum"].dtype == "int64"
    assert (
        len([*checks.passes(FeatureSet(inputs=inputs, derived=derived, features=features).chains)])
        == 2
    )


@pytest.mark.parametrize(
    ("derived", "said"),
    [
        ({"d": "fair + 1"}, "no input or derived column 'fair'; the nearest is 'fare'"),
        ({"d": "e + fare", "e": Feature("y")}, "derived['d']: it depends on 'y'; declare its type"),
        ({"d": "rat + fare", "rate": "fare / 2"}, "column 'rat'; the nearest is 'rate'"),
        ({"d": "fare +"}, "derived['d']: at character"),
        ({"d": "avg(fare > 1) OVER ()"}, "derived['d']: avg takes integers and floats, but is"),
        ({"d": {"sql": "fare"}}, "give just the text"),
    ],
)
def test_a_mistake_in_an_expression_shows_when_the_set_is_made(derived, said):
    with pytest.raises(TensorOpsError, match=re.escape(said)):
        FeatureSet(inputs={"fare": "float64"}, derived=derived, features={"f": Feature("d")})


def test_extend_keeps_constants_and_zones():
    derived = {"d": "hour(t) + max(x) OVER ()", "id": Feature("x", LOOKUP)}
    features, zone = {"d": Feature("d"), "id": Feature("id")}, "America/Chicago"
    inputs = {"x": "int64", "t": f"timestamp[s,{zone}]"}
    noon = pa.array([18 * 3600], pa.timestamp("s", zone))
    first = fitted_on({"x": [100], "t": noon}, derived, features, inputs=inputs)
    assert [*first.zones] == [zone]

    # As if another release of tzdata had put Chicago an hour further west.
    file = Path(first.folder, stored.FILE)
    document = json.loads(file.read_text().replace("-21600", "-25200"))
    file.write_text(json.dumps(document | {"digest": stored.digest(document)}))
    later = {"x": [500], "t": noon}
    second = fit(write(later, Path("more.parquet")), output="sets/s", extend="sets/s/1")
    assert results(later, second) == {"d": [111], "id": [3]}


def test_an_input_that_is_only_aggregated_is_not_needed_after_fit():
    derived = {"d": "coalesce(rate, avg(clicked) OVER ())"}
    inputs = {"rate": "float64", "clicked": "int8"}
    columns = {"rate": [0.1, None], "clicked": [0, 1]}
    fitted = fitted_on(columns, derived, {"f": Feature("d")}, inputs=inputs)
    assert results({"rate": [None, 0.2]}, fitted) == {"f": [0.5, 0.2]}
    assert fit("in.parquet", output="sets/s", extend=fitted.folder).digest == fitted.digest


def test_a_job_cuts_batches_whose_derived_columns_would_pass_its_budget():
    """On the way for tensors they are computed before the cost of a call is known."""
    derived = {"wide": Feature("x", Split(), Split(), LOOKUP, Pad(length=4096))}
    fitted = fitted_on({"x": ["a"] * 4000}, derived, {"f": Feature("wide", Clip(max=1))})
    tracemalloc.start()
    try:
        assert transform("in.parquet", fitted, "out.parquet", memory_budget="96MiB") == 4000
        assert tracemalloc.get_traced_memory()[1] < 64 << 20 < 4000 * 4096 * 8
    finally:
        tracemalloc.stop()
