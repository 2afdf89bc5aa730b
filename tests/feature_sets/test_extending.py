"""--extend with a changed description, and with data that has only some inputs."""

import json
import warnings
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import (
    Bucketize,
    Clip,
    Feature,
    FeatureSet,
    Input,
    Join,
    Lookup,
    Lower,
    OneHot,
    SideTable,
    Standardize,
    TensorOpsError,
)
from tensorops.features import stored
from tensorops_server import cli, fit

ITEM, WORD = Lookup(vocabulary="item"), Lookup(vocabulary="word")
MONDAY = {"x": [1.0, 3.0], "item": [7, 7], "history": [[5], []], "word": ["Hat", "Hat"]}
TUESDAY = {"x": [10.0, 30.0], "item": [9, 9], "history": [[4], []], "word": ["Cap", "Cap"]}
FEATURES = {
    "x": Feature("x", Standardize()),
    "item": Feature("item", ITEM),
    "history": Feature("history", ITEM),
    "word": Feature("word", WORD),
}


@pytest.fixture(autouse=True)
def _in_a_folder_with_no_unexpected_warning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warnings.simplefilter("error", UserWarning)


def fitted(columns, parent=None, given=None, **description):
    """With no description, the parent is merely extended."""
    if columns:
        parquet.write_table(pa.table(columns), "data.parquet")
    described = FeatureSet(**description) if description else None
    source = "data.parquet" if columns else ()
    return fit(source, described, "sets/s", extend=parent and parent.folder, tables=given)


def values(version, vocabulary):
    return parquet.read_table(f"{version.folder}/{vocabulary}.parquet")["value"].to_pylist()


def constants(version, name):
    return [each["value"] for each in version.description()["derived"][name]["constants"]]


def test_a_new_feature_is_fitted_and_all_else_is_kept():
    first = fitted(MONDAY, features=FEATURES)
    more = {"again": Feature("x", Standardize()), "wide": Feature("item", ITEM, OneHot())}
    FeatureSet(features=more | FEATURES).save("new.json")
    parquet.write_table(pa.table(TUESDAY), "new.parquet")
    cli.main(["fit", "new.parquet", "--feature-set=new.json", "--extend=sets/s/1", "-o", "sets/s"])
    second = FeatureSet.load("sets/s/2")
    assert {name: second.features[name] for name in FEATURES} == first.features
    assert second.features["again"].steps == (Standardize(mean=20.0, std=10.0),)
    assert second.features["wide"].steps[1].size == 6
    assert values(second, "item") == [7, 5, 9, 4]


def test_an_unchanged_description_gives_what_extend_alone_does():
    description = {
        "inputs": {"x": "float64"},
        "derived": {"d": "x - avg(x) OVER ()", "e": Feature("d", Standardize())},
        "features": FEATURES | {"b": Feature("e", Bucketize(quantiles=2), OneHot())},
        "labels": {"hot": Feature("word", WORD, OneHot())},
    }
    first = fitted(MONDAY, **description)
    second = fitted(TUESDAY, first, **description)
    assert second.digest == fitted(TUESDAY, first).digest
    assert second.description() == first.description()


def test_a_constant_is_fitted_anew_if_anything_before_it_changes():
    def described(sql, *steps):
        features = {"f": Feature("d", *steps, Standardize())}
        return {"inputs": {"x": "float64"}, "derived": {"d": sql}, "features": features}

    first = fitted(MONDAY, **described("x - min(x) OVER ()"))
    for changed, constant, mean in [
        (described("x  -  MIN(x) over ()"), 1, 1),
        (described("x + min(x) OVER ()"), 1, 21),
        (described("x - max(x) OVER ()"), 30, -10),
        (described("x - min(x * 2) OVER ()"), 20, 0),
        (described("x - min(x) OVER ()", Clip(max=11)), 1, 10),
        (described("x - min(x) OVER ()") | {"inputs": {"x": "float32"}}, 10, 10),
    ]:
        second = fitted(TUESDAY, first, **changed)
        assert constants(second, "d") == [constant]
        assert second.features["f"].steps[-1].mean == mean


def test_what_the_description_gives_comes_before_what_was_fitted():
    def steps(parent, step):
        return fitted(TUESDAY, parent, features={"x": Feature("x", step)}).features["x"].steps

    first = fitted(MONDAY, features={"x": Feature("x", Standardize())})
    assert steps(first, Standardize(mean=5)) == (Standardize(mean=5, std=10.0),)
    first = fitted({"x": [1.0, 2.0, 3.0]}, features={"x": Feature("x", Bucketize(quantiles=3))})
    assert steps(first, Bucketize(quantiles=3, mask=True))[0].boundaries == (2, 3)
    assert steps(first, Bucketize(quantiles=2))[0].boundaries == (30,)
    with pytest.warns(UserWarning, match="keeps its 3 buckets, although it has quantiles=9"):
        assert steps(first, Bucketize(quantiles=9))[0].boundaries == (2, 3)


def test_a_vocabulary_with_another_feed_keeps_its_ids_and_says_so():
    first = fitted(MONDAY, features={"w": Feature("word", WORD, OneHot())})
    with pytest.warns(UserWarning, match="'word' keeps its ids, but what feeds it has changed"):
        second = fitted(TUESDAY, first, features={"w": Feature("word", Lower(), WORD, OneHot())})
    assert values(second, "word") == ["Hat", "cap"]
    assert second.features["w"].steps[-1].size == 4


def test_a_vocabulary_may_widen_but_another_type_starts_it_afresh():
    features = {"item": Feature("item", ITEM)}
    first = fitted(MONDAY, features=features, inputs={"item": "int32"})
    with pytest.warns(UserWarning, match="what feeds it has changed"):
        assert values(
            fitted(TUESDAY, first, features=features, inputs={"item": "int64"}), "item"
        ) == [7, 9]
    with pytest.warns(UserWarning, match="held int32 and now holds string, so it is fitted anew"):
        second = fitted(TUESDAY, first, features=features, inputs={"item": "string"})
    assert values(second, "item") == ["9"]


def test_a_vocabulary_of_seconds_keeps_its_values():
    def times(*seconds):
        return {"item": pa.array(seconds, pa.timestamp("s"))}

    second = fitted(times(5, 6), fitted(times(5), features={"item": Feature("item", ITEM)}))
    assert [each.second for each in values(second, "item")] == [5, 6]


def test_what_an_earlier_fit_found_of_the_inputs_is_kept():
    features = {"word": Feature("word", WORD), "item": Feature("item", ITEM)}
    parquet.write_table(pa.table({"word": ["007"], "item": pa.array([1], pa.int8())}), "a.parquet")
    first = fit("a.parquet", FeatureSet(features=features), "sets/s", null_values="NA")
    with pytest.warns(UserWarning, match=r"keeps the null_values \['NA'\]"):
        second = fitted({"word": ["NA", "a"], "item": [2, 2]}, first, features=features)
    assert second.declared == {"word": Input("string", text_only=True), "item": Input("int8")}
    assert values(second, "word") == ["007", "a"]


def test_stored_offsets_of_a_zone_are_kept():
    description = {
        "inputs": {"t": "timestamp[s,America/Chicago]"},
        "derived": {"d": "hour(t)"},
        "features": {"f": Feature("d")},
    }
    noon = {"t": pa.array([18 * 3600], pa.timestamp("s", "America/Chicago"))}
    file = Path(fitted(noon, **description).folder, stored.FILE)
    document = json.loads(file.read_text().replace("-21600", "-25200"))
    file.write_text(json.dumps(document | {"digest": stored.digest(document)}))
    first = FeatureSet.load(file.parent)
    assert fitted(noon, first, **description).zones == first.zones
    fitted(noon, **description)
    with pytest.raises(SystemExit, match="1"):
        cli.main(["diff", "sets/s/2", "sets/s/3"])


def test_a_table_is_kept_unless_its_declaration_changes():
    def described(*names, **columns):
        table = SideTable("id", {"id": "int64", "brand": "string"} | columns)
        joins = {name: Join(table="t", column=name) for name in names}
        features = {n: Feature("item", join, Lookup(vocabulary=n)) for n, join in joins.items()}
        return {"tables": {"t": table}, "features": features}

    rows = {"t": {"id": [7, 9], "brand": ["a", "b"], "year": [1, 2]}}
    first = fitted(MONDAY, given=rows, **described("brand"))
    second = fitted(TUESDAY, first, **described("brand"))
    assert second.fitted["table:t"] == first.fitted["table:t"]
    assert values(second, "brand") == ["a", "b"]
    for changed in (described("brand", "year", year="int64"), described("brand", "id")):
        with pytest.raises(TensorOpsError, match="the rows of the table 't' are missing"):
            fitted(TUESDAY, first, **changed)
    changed = described("brand", "year", year="int64")
    assert values(fitted(TUESDAY, first, rows, **changed), "year") == [2, 1]
    with pytest.raises(TensorOpsError, match=r"features\['year'\]: give data with the column"):
        fitted(None, first, rows, **changed)


def test_data_with_some_inputs_extends_what_they_feed():
    first = fitted(MONDAY, features=FEATURES)
    with pytest.warns(UserWarning, match=r"lacks the inputs \['x', 'history', 'word'\]"):
        second = fitted({"item": [9]}, first)
    assert values(second, "item") == [7, 5, 9]
    assert values(second, "word") == ["Hat"]
    assert second.description() == first.description()
    wide = FEATURES | {"wide": Feature("word", WORD, OneHot())}
    with pytest.warns(UserWarning, match="lacks the inputs"):
        assert fitted({"item": [9]}, first, features=wide).features["wide"].steps[1].size == 3
    for columns, features, message in [
        ({"items": [9]}, FEATURES, "has no column 'x'"),
        ({"x": [9.0]}, FEATURES, "would extend no vocabulary: .* has no column 'item'"),
        ({"item": [9]}, FEATURES | {"y": Feature("x", Standardize())}, r"\['y'\]: .* column 'x'"),
        ({"item": [9]}, FEATURES | {"y": Feature("y")}, "has no column 'y'"),
    ]:
        with pytest.raises(TensorOpsError, match=message):
            fitted(columns, first, features=features)


def test_it_says_how_many_values_a_full_top_k_kept_out():
    limits = {"item": {"top_k": 3, "min_count": 2}}
    first = fitted({"item": [7, 7]}, features={"item": FEATURES["item"]}, vocabularies=limits)
    with pytest.warns(UserWarning, match="'item' is full, so top_k=3 kept out 997 new values"):
        second = fitted({"item": [*range(1000), *range(1001)]}, first)
    assert values(second, "item") == [7, 999, 998]
