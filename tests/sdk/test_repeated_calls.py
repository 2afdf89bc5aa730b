"""Ops and programs are kept between calls. Each call must still get its own answer."""

import weakref
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

import tensorops_server
from tensorops import Client, Feature, InvalidArgumentError, Ragged, Unique
from tensorops.sdk import models


@pytest.fixture(params=["rest", "grpc", "embedded"])
def ops(request, server):
    embedded = request.param == "embedded"
    with tensorops_server.embedded() if embedded else Client(server.url(request.param)) as client:
        yield client


def test_the_same_features_on_batches_of_other_types_shapes_and_nulls(ops):
    features = {"f": Feature("x", Unique(return_inverse=True))}
    for column in ([5, 3, 5], [1, 2, 2], np.array([7, 7, 1], "i1"), ["b", "a", "b"], [4] * 9) * 2:
        values, inverse = ops.transform(pa.table({"x": column}), features)["f"]
        expected = np.unique(column, return_inverse=True)
        assert (values.tolist(), inverse.tolist()) == tuple(each.tolist() for each in expected)
        for position in (0, 2):
            with pytest.raises(InvalidArgumentError, match=f"null at position {position}"):
                ops.transform({"x": pa.array([1, 2, 3], mask=np.arange(3) == position)}, features)


def test_features_that_are_changed_in_place_take_effect(ops):
    step = {"op": "unique", "sorted": True}
    features = {"f": {"columns": ["x"], "steps": [step]}}
    assert ops.transform({"x": [9, 4]}, features)["f"].values.tolist() == [4, 9]
    step["sorted"] = False
    assert ops.transform({"x": [9, 4]}, features)["f"].values.tolist() == [9, 4]
    for ordered in (True, False) * 3:  # A new feature may take the address of the last.
        features["f"] = Feature("x", Unique(sorted=ordered))
        assert ops.transform({"x": [9, 4]}, features)["f"].values[0] == (4 if ordered else 9)


def test_frozen_features_are_known_again_without_going_through_them(ops, monkeypatch):
    features, pickled = {"f": Feature("x", Unique())}, []
    monkeypatch.setattr(models, "pickle", SimpleNamespace(dumps=pickled.append))
    assert ops.transform({"x": [9, 4]}, features)["f"].values.tolist() == [4, 9]
    assert not pickled


def test_sequences_of_other_lengths_over_the_same_values(ops):
    for lengths, expected in (([1, 3], [[1], [2]]), ([3, 1], [[1], [4]]), ([4], [[1]])):
        assert ops.pad(Ragged(np.array([1, 2, 3, 4]), [lengths]), 1).tolist() == expected


def test_a_kept_program_holds_nothing_of_a_call():
    ops, ids = tensorops_server.embedded(), np.arange(3)
    features = {"f": Feature("x", Unique()), "g": Feature("x", Unique(axis=0))}
    ops.transform({"x": ids}, features)
    ops.transform(pa.table({"x": ids}), features)
    held = weakref.ref(ids)
    del ids
    assert held() is None


def test_cross_names_the_column_that_has_a_null(ops):
    with pytest.raises(InvalidArgumentError, match=r"column 1: .*null at position 1"):
        ops.cross(pa.table({"a": ["x", "y"], "b": ["p", None]}), 9, scheme="tensorflow")


def test_parameters_that_look_alike_or_are_changed_in_place_take_effect(ops):
    for value in (0.0, -0.0, 0.0):
        assert np.signbit(ops.fill_null(np.array([np.nan]), value)) == np.signbit(value)
    boundaries = [1.0]
    assert ops.bucketize([5], boundaries).tolist() == [1]
    boundaries.append(2.0)
    assert ops.bucketize([5], boundaries).tolist() == [2]


def test_a_method_takes_only_the_arguments_of_its_signature():
    ops = tensorops_server.embedded()
    with pytest.raises(TypeError, match="positional"):
        ops.pad([[1]], 2, "last")
    with pytest.raises(TypeError, match="multiple values for argument 'mod_by'"):
        ops.hash([1], 8, mod_by=9)
