"""Describing a feature set, fitting it, extending it, and opening it again."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

import tensorops_server
from tensorops import (
    Bucketize,
    Cross,
    Feature,
    FeatureSet,
    FillNull,
    HashBucket,
    InvalidArgumentError,
    Log,
    Lookup,
    Pad,
    Split,
    Standardize,
    TensorOpsError,
    Unique,
)
from tensorops_server import cli, fit, transform
from tensorops_server.jobs.fitting import phases
from tests.support.ranker import ByHand, items_in, of_result, ranker, rows_of
from tests.support.server import ROOT
from tests.support.set_oracle import by_frequency

ROWS = rows_of(400)
ITEM = Feature("item", Lookup(vocabulary="item"))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(table, name="data", files=1):
    table = table if isinstance(table, pa.Table) else pa.Table.from_pylist(table)
    Path(name).mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        parquet.write_table(table.take(rows), f"{name}/{number}.parquet", row_group_size=50_000)
    return name


def values_in(path):
    return parquet.read_table(path)["value"].to_pylist()


def test_describe_fit_and_transform_on_the_command_line(capsys):
    ranker().save("ranker.json")
    cli.main(["fit", saved(ROWS), "--feature-set", "ranker.json", "-o", "sets/ranker"])
    hand, later = ByHand(ROWS), rows_of(100, 1, items=90)
    lines = [f"item: {len(hand.items)} values", "genre: 3 values", "wrote sets/ranker/1"]
    assert capsys.readouterr().out.splitlines() == lines
    cli.main(["transform", saved(later, "later"), "--feature-set", "sets/ranker/1", "-o", "out"])
    found = parquet.read_table("out").to_pydict()
    assert found.pop("bucket")
    assert found == hand.features(later)
    present = [each for each in items_in(later) if each is not None]
    share = np.mean([each not in hand.items for each in present])
    assert f"item: {share:.1%} of its values are unknown" in capsys.readouterr().out
    assert share > 0.1


def test_steps_may_follow_a_lookup_in_files():
    padded = Feature("history", Lookup(vocabulary="item"), Pad(length=2, keep="last"))
    fitted = fit(saved([{"history": [7, 7, 5]}]), FeatureSet(features={"h": padded}), "sets/s")
    later, counts = [{"history": [9, 5, 7]}, {"history": [9]}, {"history": None}], {}
    transform(saved(later, "later"), fitted, "out", on_lookups=counts.update)
    assert parquet.read_table("out")["h"].to_pylist() == [[3, 2], [1, 0], [0, 0]]
    assert counts == {"item": (2, 2, 0)}


@pytest.mark.parametrize(
    ("changes", "mentions"),
    [
        ({"inputs": {"itme": "int64"}}, "no feature reads it"),
        ({"inputs": {"item": "integer"}}, "not a type"),
        ({"inputs": {"price": "string"}}, "features['price']: steps[0]: fill_null"),
        ({"inputs": {"item": "int64", "history": "list<string>"}}, "both int64 and string"),
        ({"vocabularies": {"items": {}}}, "no feature looks it up"),
        ({"vocabularies": {"item": {"mincount": 2}}}, "mincount"),
        ({"vocabularies": {"item": {"top_k": 0}}}, "top_k"),
        ({"groups": {"g": {"layout": "matrix", "features": ["price", "item"]}}}, "is float32, but"),
        ({"groups": {"g": {"layout": "matrix", "features": ["history"]}}}, "end it with pad"),
        ({"groups": {"g": {"layout": "sparse", "features": ["item"]}}}, "jagged"),
        ({"groups": {"g": {"layout": "jagged", "features": ["user"]}}}, "no feature 'user'"),
        ({"groups": {"item": {"layout": "matrix", "features": ["price"]}}}, "the same name"),
        ({"null_values": "NULL"}, "null_values"),
    ],
)
def test_a_mistake_shows_when_the_set_is_made(changes, mentions):
    with pytest.raises(TensorOpsError) as refusal:
        ranker(**changes)
    assert mentions in str(refusal.value)


@pytest.mark.parametrize(
    ("steps", "mentions"),
    [
        ([Lookup(vocabulary="../x")], "must be named with"),
        ([Lookup(vocabulary="a"), Lookup(vocabulary="a")], "on its own ids"),
        ([Log(), Split()], "must be one of string"),
    ],
)
def test_so_does_one_that_no_type_would_mend(steps, mentions):
    with pytest.raises(TensorOpsError, match=mentions):
        FeatureSet(features={"f": Feature("x", *steps)})
    with pytest.raises(InvalidArgumentError, match="does not give a row for each row"):
        FeatureSet(inputs={"x": "int64"}, features={"f": Feature("x", Unique(), Standardize())})


def test_a_set_may_not_have_the_name_of_an_op():
    with pytest.raises(InvalidArgumentError, match="'pad' is the name of an op"):
        fit(saved(ROWS), ranker(), "sets/pad")
    assert not Path("sets").exists()


def test_undeclared_inputs_take_their_stored_types():
    Path("in.csv").write_text("item,n\n007,1\n")
    assert fit("in.csv", FeatureSet(features={"item": ITEM}), "a").inputs == {"item": "string"}
    table = pa.table(
        {"item": pa.array([7], pa.int16()), "at": pa.array([[0]], pa.list_(pa.date32()))}
    )
    found = fit(saved(table), FeatureSet(features={"item": ITEM, "at": Feature("at")}), "b")
    assert found.inputs == {"item": "int16", "at": "list<date>"}
    bucket = Feature("n", HashBucket(mod_by=9, scheme="spark_hash"))
    for feature, mentions in ((Feature("n", Log()), "declare"), (bucket, "do not state")):
        with pytest.raises(TensorOpsError, match=mentions):
            fit("in.csv", FeatureSet(features={"n": feature}), "c")
    assert not Path("c").exists()


@pytest.mark.parametrize(("files", "budget"), [(1, None), (7, "64MiB")])
def test_statistics_are_exact_however_the_data_is_split(files, budget):
    draw = np.random.default_rng(0)
    wide = draw.normal(1.7e9, 2, 1_200_000)  # More distinct values than 64 MiB can count at once.
    few = np.where(draw.random(wide.size) < 0.1, np.nan, draw.integers(-2, 3, wide.size) * -1.0)
    big = draw.integers(2**62, 2**62 + 99, wide.size)
    table = pa.table({"wide": wide, "few": few, "big": big, "same": np.full(wide.size, 0.1)})
    features = {
        name: Feature(name, Bucketize(quantiles=10, mask=True)) for name in table.schema.names
    }
    features |= {f"{name} z": Feature(name, Standardize()) for name in ("wide", "same")}
    fitted = fit(
        saved(table, files=files), FeatureSet(features=features), "s", memory_budget=budget
    )
    for name in table.schema.names:
        values = table[name].to_numpy()
        distinct, times = np.unique(values[values == values], return_counts=True)
        below = times.cumsum()[:-1]
        gaps = {abs(10 * below - k * times.sum()).argmin() for k in range(1, 10) if below.size}
        expected = [distinct[gap + 1].item() for gap in sorted(gaps)]
        assert list(fitted.features[name].steps[0].boundaries) == expected
    (scaled,), (constant,) = fitted.features["wide z"].steps, fitted.features["same z"].steps
    assert (scaled.mean, scaled.std) == pytest.approx(
        (wide.mean(), (wide - 1.7e9).std()), rel=1e-12
    )
    assert (constant.mean, constant.std) == (0.1, 1)


def test_steps_that_wait_for_others_take_as_few_passes_as_they_can(monkeypatch):
    passes, count = [], phases.count
    monkeypatch.setattr(phases, "count", lambda *given: passes.append(1) or count(*given))
    cross = Cross(mod_by=50, scheme="spark_hash")
    features = {
        "tier": Feature("price", FillNull(value=0), Standardize(), Bucketize(quantiles=2)),
        "rank": Feature("item", Lookup(vocabulary="item", mask_value=190), Standardize()),
        "pair": Feature(["item", "genres"], cross, Lookup(vocabulary="pair")),
    }
    fitted = fit(saved(ROWS), FeatureSet(features=features), "sets/s")
    assert len(passes) == 2
    assert values_in("sets/s/1/item.parquet") == by_frequency(
        r["item"] for r in ROWS if r["item"] != 190
    )
    ops = tensorops_server.embedded(feature_sets="sets")
    out = ops.transform(ROWS, "s/1")
    assert (out["rank"].mean(), out["rank"].std()) == pytest.approx((0, 1), abs=1e-6)
    assert out["tier"].mean() == pytest.approx(0.5, abs=0.01)
    buckets = ops.cross(pa.Table.from_pylist(ROWS).select(["item", "genres"]), **cross.given())
    assert fitted.decode("pair", out["pair"]).to_pylist() == buckets.tolist()


def test_extend_changes_no_id_and_no_statistic():
    days = [rows_of(300, day, items=40 * (day + 1)) for day in range(3)]
    first = fit(
        saved(days[0], "0"), ranker(vocabularies={"item": {"min_count": 2, "top_k": 85}}), "sets/r"
    )
    known = ByHand(days[0]).items
    for day in (1, 2):
        cli.main(["fit", saved(days[day], str(day)), "--extend", f"sets/r/{day}", "-o", "sets/r"])
        new = [each for each in by_frequency(items_in(days[day]), 2) if each not in known]
        known = (known + new)[:85]
        assert values_in(f"sets/r/{day + 1}/item.parquet") == known
        assert FeatureSet.load(f"sets/r/{day + 1}").features == first.features
    assert len(known) == 85
    with pytest.raises(InvalidArgumentError, match="fitted already"):
        fit("2", first, "sets/r")


def test_extend_of_plain_vocabularies_within_the_budget():
    old = np.random.default_rng(0).permutation(3_000_000).astype(np.int32)
    Path("vocab").mkdir()
    parquet.write_table(pa.table({"value": old}), "vocab/n.parquet")
    Path("words").mkdir()
    Path("words/w.txt").write_text("b\na\n")
    data = saved(pa.table({"n": [5, 2**40, -1, -1], "w": ["c", "a", "d", "c"]}))
    assert fit(data, "n", "vocab", extend="vocab", memory_budget="64MiB") == {"n": 3_000_002}
    assert values_in("vocab/n.parquet") == [*old.tolist(), -1, 2**40]
    fit(data, "w", "vocab", extend="words")
    assert values_in("vocab/w.parquet") == ["b", "a", "c", "d"]
    with pytest.raises(TensorOpsError, match="must have one vocabulary 'n'"):
        fit(data, "n", "other", extend="words")
    with pytest.raises(TensorOpsError, match="both int64 and string"):
        fit(data, "n", "other", extend="vocab", types={"n": "string"})


def test_two_runs_into_one_set_get_a_version_each():
    data = saved(ROWS)
    with ThreadPoolExecutor(3) as threads:
        fitted = list(threads.map(lambda _: fit(data, ranker(), "sets/r"), range(3)))
    assert sorted(Path(each.folder).name for each in fitted) == ["1", "2", "3"]
    assert sorted(each.name for each in Path("sets/r").glob("[!.]*")) == ["1", "2", "3"]
    assert len({each.digest for each in fitted}) == 1


def test_the_number_of_a_deleted_version_is_not_given_again():
    data = saved(ROWS)
    for number in ("1", "2", "3"):
        folder = Path(fit(data, ranker(), "sets/r").folder)
        assert folder.name == number
        shutil.rmtree(folder)
    Path("sets/r/7").mkdir()  # Copied from elsewhere, so it has no mark.
    assert Path(fit(data, ranker(), "sets/r").folder).name == "8"


def test_decode_and_num_embeddings():
    fit(saved(ROWS), ranker(), "sets/r")
    fitted, hand = FeatureSet.load("sets/r/1"), ByHand(ROWS)
    sizes = {name: fitted.num_embeddings(name) for name in ("history", "genres", "tier", "bucket")}
    assert sizes == {"history": len(hand.items) + 2, "genres": 5, "tier": 5, "bucket": 1000}
    first, second = hand.items[:2]
    assert fitted.decode("item", np.array([0, 1, 2, 3])).to_pylist() == [None, None, first, second]
    assert fitted.decode("item", torch.tensor([[3, 2]])).to_pylist() == [[second, first]]
    assert fitted.decode("history", [[2], []]).to_pylist() == [[first], []]
    for call in (
        lambda: fitted.decode("item", [sizes["history"]]),
        lambda: fitted.decode("bucket", [2]),
        lambda: fitted.num_embeddings("price"),
        lambda: ranker().num_embeddings("item"),
    ):
        with pytest.raises(InvalidArgumentError):
            call()
    padded = Feature("x", HashBucket(mod_by=8, scheme="tensorflow"), Pad(length=2, pad_value=8))
    assert FeatureSet(features={"f": padded}).num_embeddings("f") == 9


@pytest.mark.parametrize(
    ("old", "new", "mentions"),
    [
        ('"format": 1', '"format": 3', "upgrade"),
        ('"mean": ', '"mean": 1', "damaged"),
        ("}", "", "JSON"),
    ],
)
def test_a_damaged_or_later_version_is_refused_by_name(old, new, mentions):
    fit(saved(ROWS), ranker(), "sets/r")
    file = Path("sets/r/1/feature-set.json")
    file.write_text(file.read_text().replace(old, new, 1))
    with pytest.raises(InvalidArgumentError, match=f"feature-set.json: .*{mentions}"):
        FeatureSet.load("sets/r/1")


def test_a_vocabulary_that_was_swapped_is_refused():
    fit(data := saved(ROWS), ranker(), "sets/r")
    parquet.write_table(pa.table({"value": [7]}), "sets/r/1/item.parquet")
    for use in (
        lambda: FeatureSet.load("sets/r/1").decode("item", [2]),
        lambda: transform(data, "sets/r/1", "out"),
        lambda: fit(data, output="sets/r", extend="sets/r/1"),
    ):
        with pytest.raises(InvalidArgumentError, match=r"item.parquet: it is damaged"):
            use()


def test_format_1_opens_with_the_same_results():
    shutil.copytree(ROOT / "tests/feature_sets/format_1", "sets")
    expected = json.loads(Path("sets/expected.json").read_text())
    out = tensorops_server.embedded(feature_sets="sets").transform(expected["rows"], "ranker/1")
    assert of_result(out) == expected["features"]
    assert FeatureSet.load("sets/ranker/1").digest == expected["digest"]
    extended = fit(saved(rows_of(50, items=900)), output="sets/ranker", extend="sets/ranker/1")
    assert extended.decode("item", [2]) == FeatureSet.load("sets/ranker/1").decode("item", [2])
