"""What fit learns from awkward data, what it refuses, and what it tells the user."""

import json
import math
import random
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import (
    Bucketize,
    Clip,
    Feature,
    FeatureSet,
    FillNull,
    HashBucket,
    Log,
    Lookup,
    Pad,
    Split,
    Standardize,
    TensorOpsError,
)
from tensorops.features import stored
from tensorops.features.statistics import Moments, Quantiles, Summary
from tensorops_server import embedded, fit, transform
from tests.support.data_sets import write
from tests.support.set_oracle import quantile_boundaries

LOOKUP = Lookup(vocabulary="v")
BUCKET = HashBucket(mod_by=1000, scheme="tensorflow")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted_on(values, *steps, file="in.parquet", **description):
    described = FeatureSet(features={"f": Feature("x", *steps)}, **description)
    return fit(write({"x": values}, Path(file)), described, "sets/s")


def results(values, fitted):
    """Those of a file, which must also be those of a call."""
    transform(write({"x": values}, Path("later.parquet")), fitted, "out.parquet")
    found = parquet.read_table("out.parquet")["f"].to_pylist()
    assert called([{"x": each} for each in values], fitted) == found
    return found


def called(rows, fitted):
    version = f"s/{Path(fitted.folder).name}"
    return embedded(feature_sets="sets").transform(rows, version)["f"].tolist()


def remarks_on(*arguments, **keywords):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted_on(*arguments, **keywords)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("values", "parts", "buckets"),
    [
        ([0] * 95 + [1, 5, 20, 300, 9000], 10, {0: 0, 1: 1, 9000: 1}),
        ([1, 2, 3, 4] * 25, 4, {1: 0, 2: 1, 3: 2, 4: 3}),
        ([0, 1] * 50, 2, {0: 0, 1: 1}),
        ([1, 2, 3], 2, {1: 0, 2: 1, 3: 1}),
        ([-math.inf, 0.5, math.inf, math.inf], 2, {0.0: 0, 0.5: 1, 9.0: 1}),
        ([7] * 9, 3, {6: 0, 7: 0, 8: 0}),
    ],
)
def test_quantiles_part_the_values_however_often_one_repeats(values, parts, buckets):
    fitted = fitted_on(values, Bucketize(quantiles=parts))
    assert results([*buckets], fitted) == [*buckets.values()]


def test_quantiles_do_not_depend_on_the_blocks_that_the_counts_come_in():
    draw = random.Random(0)
    for _ in range(300):
        values = [int(draw.expovariate(0.3)) for _ in range(draw.randint(1, 40))]
        parts, blocks = draw.randint(2, 12), draw.randint(1, 6)
        counts = [np.array_split(a[::-1], blocks) for a in np.unique(values, return_counts=True)]
        summary = Summary("int64", Moments(len(values)), zip(*counts, strict=True))
        found = Quantiles(Bucketize(quantiles=parts)).fitted(summary)
        assert list(found.boundaries) == quantile_boundaries(values, parts)


@pytest.mark.parametrize(
    ("values", "later", "expected"),
    [
        ([0.3, 0.1 + 0.2], 0.31, 0.01),
        ([0.0, 0.1 + 0.2 - 0.3], 0.01, 0.01),
        (np.array([0.3, np.nextafter(np.float32(0.3), np.float32(1))], "float32"), 0.3125, 0.0125),
        ([0.3, 0.300002], 0.300003, 2),
        ([10**12, 10**12 + 1], 10**12 + 2, 3),
    ],
)
def test_a_deviation_within_rounding_error_is_none(values, later, expected):
    assert results([later], fitted_on(values, Standardize())) == [pytest.approx(expected, 1e-4)]


@pytest.mark.parametrize("value", [math.inf, -math.inf, 1e200])
def test_what_cannot_be_standardized_is_refused_with_its_column(value):
    with pytest.raises(TensorOpsError) as refusal:
        fitted_on([1.0, value], FillNull(value=0), Standardize())
    assert f"in.parquet: features['f']: column 'x': cannot standardize {value}; put clip" in str(
        refusal.value
    )
    assert results([9.0], fitted_on([1.0, value], Clip(min=-1, max=3), Standardize()))[0] > 0


def test_an_id_that_is_spelt_in_two_ways_needs_a_type():
    write({"x": ["7.0", "8.0", None]}, Path("in/pandas.csv"))
    write({"x": ["7", "7", "9"]}, Path("in/spark.csv"))
    for step in (LOOKUP, BUCKET.model_copy(update={"mask": True})):
        with pytest.raises(TensorOpsError, match=r"'x' has no type.*7\.0.*inputs"):
            fit("in", FeatureSet(features={"f": Feature("x", step)}), "sets/s")
    with pytest.raises(TensorOpsError, match="--types x=int64"):
        fit("in", "x", "vocab")
    assert not Path("sets").exists()
    for kind, size in (("int64", 3), ("string", 4)):
        described = FeatureSet(features={"f": Feature("x", LOOKUP)}, inputs={"x": kind})
        assert fit("in", described, "sets/s").fitted["v"].size == size
    words = ["7", "7.0", "seven", "sieben", "sept"]
    assert fitted_on(words, LOOKUP, file="words.csv").fitted["v"].size == 5


@pytest.mark.parametrize("file", ["in.parquet", "in.csv"])
def test_fit_tells_of_white_space_that_makes_another_id(file):
    (remark,) = remarks_on(["Paris", "Paris", "Paris "], LOOKUP, file=file)
    assert "such as 'Paris ', which does not get the id of 'Paris'" in remark
    assert results(["Paris", "Paris "], FeatureSet.load("sets/s/1")) == [2, 3]
    (remark,) = remarks_on(["Drama, Comedy", "Comedy"], Split(separator=","), LOOKUP, file=file)
    assert "such as ' Comedy'" in remark
    assert not remarks_on(["Drama, Comedy", "New York"], Split(separator=", "), LOOKUP, file=file)
    assert not remarks_on(["a b"], Split(separator=""), LOOKUP, file=file)


@pytest.mark.parametrize("other", ["s\xe3o", "S\xe3o.", "Sa\u0303o", "\uff33\xe3o", "S\xe3o\xa0"])
def test_fit_tells_of_frequent_values_that_look_alike(other):
    (remark,) = remarks_on(["S\xe3o", "S\xe3o", other, "Rio"], LOOKUP)
    assert f"such as 'S\\xe3o' and {other!a}" in remark


@pytest.mark.parametrize(
    ("values", "steps", "nulls"),
    [
        ([1.0, None, math.nan], [Standardize()], "2 nulls"),
        ([1.0, None], [Log()], "1 null"),
        ([1, None], [], "1 null"),
        (["a", "", None], [BUCKET], "2 nulls"),
        ([[1, None], None], [Pad(length=2), FillNull(value=0)], "1 null"),
        ([[1], None], [Pad(length=2)], None),
        ([1.0, None], [Standardize(), FillNull(value=0)], None),
        ([1.0, None], [Bucketize(quantiles=2, mask=True)], None),
        (["a", None], [LOOKUP], None),
    ],
)
def test_fit_tells_of_the_nulls_that_transform_will_refuse(values, steps, nulls):
    remarks = remarks_on(values, *steps)
    if nulls is None:
        assert (remarks, transform("in.parquet", "sets/s/1", "out")) == ([], len(values))
        return
    (remark,) = remarks
    assert remark.startswith(f"column 'x' has {nulls}, which transform will refuse")
    with pytest.raises(TensorOpsError, match="null"):
        transform("in.parquet", "sets/s/1", "out")


@pytest.mark.parametrize("step", [LOOKUP, BUCKET], ids=["lookup", "hash"])
@pytest.mark.parametrize("text", ["02134", "3.0", "+3", "-0", "-07", "1e3", " 3", "3."])
@pytest.mark.filterwarnings("ignore:.*white space")
def test_a_string_whose_numerals_a_number_would_change_must_come_as_text(text, step):
    fitted = fitted_on(["90210"] * 3000 + [text, "K1A"], step, inputs={"x": "string"})
    assert fitted.declared["x"].text_only
    assert len({*results([text, "90210", str(int(float(text)))], fitted)}) == 3
    for rows in ([{"x": 2134}], pd.DataFrame({"x": [3.0]})):
        with pytest.raises(TensorOpsError, match="must come as text"):
            called(rows, fitted)
    with pytest.raises(TensorOpsError, match="must come as text"):
        transform(write({"x": [2134]}, Path("numbers.parquet")), fitted, "out")


def test_plain_numerals_may_come_as_numbers_until_an_extension_finds_others():
    texts = pa.array([["7", "7", "0", "-12"], ["7.5", "1-2", "e", "-", "0x1", "2024-03-05", None]])
    first = fitted_on(texts, LOOKUP, Pad(length=1))
    assert (first.declared["x"].text_only, called([{"x": [7]}], first)) == (False, [[2]])
    write({"x": [["007"]]}, Path("later.parquet"))
    second = fit("later.parquet", output="sets/s", extend=first.folder)
    third = fit("in.parquet", output="sets/s", extend=second.folder)
    assert (second.declared["x"].text_only, third.declared["x"].text_only) == (True, True)


def test_the_extension_of_an_older_set_looks_at_its_vocabulary():
    fitted_on(["02134"], LOOKUP)
    file = Path("sets/s/1", stored.FILE)
    description, vocabularies, _ = stored.opened(json.loads(file.read_text()))
    older = stored.sealed(description | {"inputs": {"x": "string"}}, vocabularies)
    file.write_text(json.dumps(older))
    extended = fit(write({"x": ["90210"]}, Path("new.csv")), output="sets/s", extend="sets/s/1")
    assert (older["format"], extended.declared["x"].text_only) == (1, True)
