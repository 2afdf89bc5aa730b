"""What a reader of the output sees while a run is under way, and so after it was killed."""

import os
from pathlib import Path

import polars as pl
import pytest

from tensorops import Clip, Feature
from tensorops_server import transform
from tensorops_server.jobs.writing import staging
from tests.support.data_sets import write

FEATURES = {"x": Feature("x", Clip(min=0))}


@pytest.fixture
def before_publishing(monkeypatch):
    """Gives a list of functions, which are called when all of a run's files are staged."""
    hooks, move = [], staging._move

    def watched(files, folder):
        for hook in hooks:
            hook()
        move(files, folder)

    monkeypatch.setattr(staging, "_move", watched)
    write({"x": [1]}, Path("old/a.parquet"))
    write({"x": [2]}, Path("new/a.parquet"))
    return hooks


def read(source):
    return sorted(pl.read_parquet(source, hive_partitioning=False)["x"])


@pytest.mark.parametrize(
    ("first", "source", "second", "finally_read"),
    [
        ("out", "new", "out", [2]),
        ("out", "new/a.parquet", "out/b.parquet", [1, 2]),
        ("out/day=1/hour=1", "new", "out/day=2/hour=1", [1, 2]),
        ("out/day=1", "new", "out/day=1", [2]),
    ],
)
def test_polars_sees_only_published_rows(before_publishing, first, source, second, finally_read):
    transform("old", FEATURES, first)
    seen = []
    before_publishing.append(lambda: seen.extend([read("out"), read("out/**/*.parquet")]))
    transform(source, FEATURES, second)
    assert {*map(tuple, seen)} == {(1,)}
    assert (read("out"), sorted(os.listdir())) == (finally_read, ["new", "old", "out"])


def test_staged_files_are_as_private_as_the_output(before_publishing):
    Path("out").mkdir(0o700)
    modes = set()
    before_publishing.append(
        lambda: modes.update(each.stat().st_mode & 0o777 for each in Path().glob(".tensorops-*"))
    )
    transform("new", FEATURES, "out")
    assert modes == {0o700}


def test_an_output_with_no_room_beside_it_is_written(before_publishing, monkeypatch):
    def on_another_mount(*paths):
        raise OSError("Invalid cross-device link")

    Path("out").mkdir()
    monkeypatch.setattr(os, "rename", on_another_mount)
    transform("new", FEATURES, "out")
    assert (read("out"), os.listdir("out")) == ([2], ["a.parquet"])
