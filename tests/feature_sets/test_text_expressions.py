"""Expressions of text and lists within a set, where further steps read their results."""

import math

import pytest

from tensorops import Feature, InvalidArgumentError, Lookup, Pad, Split
from tensorops_server import embedded
from tests.feature_sets.test_derived import fitted_on, results


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_steps_read_results_that_are_below_their_bounds_on_every_path():
    derived = {
        "key": "left(trim(name), 1) || '-' || CAST(ids[-1] AS TEXT)",
        "recent": "ids[-2:]",
        "words": Feature("name", Split()),
        "second": "coalesce(length(words[2]), 0) + len(words[:1])",
        "seen": "list_contains(recent, 2) OR starts_with(name, ' é')",
    }
    features = {
        "key": Feature("key", Lookup(vocabulary="v")),
        "recent": Feature("recent", Pad(length=3)),
        "second": Feature("second"),
        "seen": Feature("seen"),
    }
    columns = {"name": [" é 用用", "éa", "b", "c d e"], "ids": [[7], [2, 5, 7], [], [1, 2, 3]]}
    inputs = {"name": "string", "ids": "list<int64>"}
    assert results(columns, fitted_on(columns, derived, features, inputs=inputs)) == {
        "key": [2, 2, 0, 3],
        "recent": [[7, 0, 0], [5, 7, 0], [0, 0, 0], [2, 3, 0]],
        "second": [3, 1, 1, 2],
        "seen": [True, False, False, True],
    }


def test_a_cast_refuses_only_a_row_that_takes_its_branch():
    derived = {"floor": "if(starts_with(room, 'R'), CAST(substr(room, 2) AS INTEGER), -1)"}
    columns = {"room": ["R12", "lobby", None]}
    fitted = fitted_on(columns, derived, {"floor": Feature("floor")}, inputs={"room": "string"})
    assert results(columns, fitted) == {"floor": [12, -1, -1]}
    with pytest.raises(InvalidArgumentError, match=r"floor.* 1 cannot be cast to int32"):
        embedded(feature_sets="sets").transform([{"room": "lobby"}, {"room": "Roof"}], "s/1")


@pytest.mark.parametrize(
    "sql",
    [
        "coalesce(x[1], 0)",
        "greatest(x[1], 0, 1)",
        "if(true, x[1], 0)",
        "x[1]",
        "x[1:]",
        "x[1]::REAL",
    ],
)
def test_an_infinity_that_is_only_handed_on_reaches_no_output(sql):
    fitted_on({"x": [[2.5]]}, {"y": sql}, {"y": Feature("y")}, inputs={"x": "list<float32>"})
    with pytest.raises(InvalidArgumentError, match=r"null at position 1|element 1 is null"):
        embedded(feature_sets="sets").transform([{"x": [2.5]}, {"x": [math.inf]}], "s/1")


def test_an_infinity_can_be_clipped():
    derived, columns = {"y": "least(greatest(coalesce(x, 0), -9), 9)"}, {"x": [1.0]}
    fitted_on(columns, derived, {"y": Feature("y")}, inputs={"x": "float64"})
    rows = [{"x": math.inf}, {"x": -math.inf}, {"x": None}]
    assert embedded(feature_sets="sets").transform(rows, "s/1")["y"].tolist() == [9, -9, 0]
