"""`fit --transform-to` writes what `fit` and then `transform` would, and decodes the data once."""

import os
import random
import shutil
import signal
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import Feature, FeatureSet, FillNull, Input, Join, Lookup, SideTable, TensorOpsError
from tensorops_server import cli, fit, transform
from tensorops_server.jobs.reading.decoded import DecodedRows
from tensorops_server.jobs.reading.parts import Part
from tensorops_server.jobs.writing.staging import Staging
from tests.support.data_sets import contents, encoded, write
from tests.support.drawn_sets import FORMATS, DrawnSet
from tests.support.ranker import ranker, rows_of
from tests.support.server import clean_environment

SEEDS = range(int(os.environ.get("DRAWN_SETS", "45")))
ITEMS = FeatureSet(
    inputs={"item": "string"}, features={"id": Feature("item", Lookup(vocabulary="item"))}
)
FLAT = {
    "features": {name: ranker().features[name] for name in ("price", "tier", "item", "genres")},
    "groups": {},
}


def in_one_command(source, described, folder, keep=(), tables=None, extend=None, **reading):
    drifts = []
    options = {"tables": tables, "extend": extend, "on_drift": drifts.append, "keep": keep}
    fitted = fit(
        source, described, f"{folder}/set", transform_to=f"{folder}/out", **options, **reading
    )
    return fitted, drifts


def in_two_commands(source, described, folder, keep=(), tables=None, extend=None, **reading):
    drifts = []
    fitted = fit(source, described, f"{folder}/set", tables=tables, extend=extend, **reading)
    transform(source, fitted, f"{folder}/out", keep=keep, on_drift=drifts.append, **reading)
    return fitted, drifts


def outcome(run, *arguments, **keywords):
    """All that a user gets of a run: its files, its counts and its warnings, or its refusal."""
    folder = Path(run.__name__)
    shutil.rmtree(folder, ignore_errors=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            fitted, drifts = run(*arguments, folder, **keywords)
        except TensorOpsError as error:
            return str(error)
    version = contents(Path(fitted.folder))
    del version["record.json"]  # It has the time.
    record = fitted.record.model_dump(exclude={"time"})
    said = {str(each.message) for each in caught if each.category is UserWarning}
    return version, record, encoded(folder / "out"), drifts, said


def same_in_both(*arguments, **keywords):
    found, expected = (
        outcome(run, *arguments, **keywords) for run in (in_one_command, in_two_commands)
    )
    # Of several files that are refused, any may be the first.
    assert found == expected or type(found) is type(expected) is str
    return found


@pytest.fixture
def decodings(monkeypatch):
    """By the name of a file, how many of its rows were decoded."""
    counts, decode = Counter(), Part._decode

    def counted(*arguments):
        for rows in decode(*arguments):
            counts[rows.piece.file.location.name] += rows.length
            yield rows

    monkeypatch.setattr(Part, "_decode", counted)
    return counts


def with_room(monkeypatch, nbytes):
    opened = DecodedRows.open
    monkeypatch.setattr(DecodedRows, "open", lambda self, _: opened(self, nbytes))


def test_drawn_sets_give_the_files_of_two_commands(monkeypatch, folder):
    refused = 0
    for seed in SEEDS:
        drawn, draw = DrawnSet(seed, joins=seed % 4 == 0), random.Random(seed)
        source, third = folder / f"{seed}/in", -(-len(drawn.rows) // 3)
        for part in range(3):
            (source / f"day={part}").mkdir(parents=True)
            path = source / f"day={part}/part.{FORMATS[seed % len(FORMATS)]}"
            drawn.write(drawn.rows[part * third :][:third], path)
        described = FeatureSet(**drawn.description)
        keep = draw.sample([*described.columns, "day"], draw.randrange(3))
        with monkeypatch.context() as patch:
            if seed % 2:  # Room for none, some or all of the files.
                with_room(patch, draw.randrange(5000 * len(described.columns)))
            tables = drawn.write_tables(source.parent, "parquet")
            refused += isinstance(same_in_both(source, described, keep=keep, tables=tables), str)
    assert 0 < refused < len(SEEDS) / 2


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl", "a.csv.gz"])
def test_each_row_is_decoded_once(name, decodings):
    described = ranker(inputs={"price": "float32", "item": "int64", "genres": "string"}, **FLAT)
    table = pa.Table.from_pylist(rows_of(900)).drop_columns("history")
    table = table.append_column("clicked", pa.array([1, 0, 0] * 300))
    write(table, Path(name), **({"row_group_size": 100} if name.endswith("parquet") else {}))
    in_one_command(name, described, "once", keep="clicked")
    assert decodings == {name: 900}
    same_in_both(name, described, keep="clicked")


def test_files_that_do_not_fit_are_decoded_again(decodings, monkeypatch):
    for number in range(8):
        write({"item": [f"item {number}"] * 1000}, Path(f"in/{number}.parquet"))
    with_room(monkeypatch, 50_000)
    in_one_command("in", ITEMS, "once")
    assert {*decodings.values()} == {1000, 2000}
    same_in_both("in", ITEMS)


def test_files_that_are_larger_than_the_room_take_none_of_it(decodings):
    write({"item": ["a"], "blob": [random.Random(0).randbytes(2 << 20)]}, Path("in/a.parquet"))
    write({"item": ["b"]}, Path("in/b.parquet"))
    in_one_command("in", ITEMS, "once", memory_budget="65MiB")
    assert decodings == {"a.parquet": 2, "b.parquet": 2}


def test_text_that_must_stay_text_is_decoded_once(decodings):
    Path("a.csv").write_text("item\n02134\n7\n")
    fitted, _ = in_one_command("a.csv", ITEMS, "once")
    assert (fitted.declared["item"].text_only, decodings) == (True, {"a.csv": 2})


@pytest.mark.parametrize("name", ["b.jsonl", "b.parquet"])
def test_a_number_that_the_new_version_refuses_is_refused(name):
    write({"item": ["02134"]}, Path("in/a.parquet"))
    write({"item": [7]}, Path("in", name))
    assert "must come as text" in same_in_both("in", ITEMS)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_invalid_values_are_counted_once_and_apart_from_a_tables(name):
    year = Input("int32", invalid="null")
    described = FeatureSet(
        inputs={"year": year, "movie": "int64"},
        tables={"movies": SideTable(key="id", columns={"id": "int64", "year": year})},
        features={
            "seen": Feature("year", FillNull(value=0)),
            "made": Feature("movie", Join(table="movies", column="year"), FillNull(value=0)),
        },
    )
    write({"year": ["1999", "?", None, "2001"], "movie": [1, 2, 3, 4]}, Path(name))
    tables = {"movies": pa.table({"id": [1, 2, 3], "year": ["x", "y", "z"]})}
    *_, (drift,), said = same_in_both(name, described, tables=tables)
    assert drift.inputs["year"] == (1, 1, 0, 2)
    label = "column 'year': invalid values that were read as null"
    assert said == {f"{label}: 1", f"table 'movies': {label}: 3"}


def test_an_extension_encodes_with_the_new_ids_and_leaves_out_a_label_without_data():
    described = ITEMS.changed(inputs={"item": "string", "y": "int8"}, labels={"y": Feature("y")})
    first = fit(pd.DataFrame({"item": ["a"], "y": [1]}), described, "base")
    write({"item": ["b", "a"], "y0": [1, 2]}, Path("new.parquet"))
    same_in_both("new.parquet", None, extend=first.folder)
    assert parquet.read_table("in_one_command/out").to_pydict() == {"id": [3, 2]}


def test_a_kept_struct_may_have_another_dictionary_in_each_file():
    narrow = pa.dictionary(pa.int8(), pa.string())  # It cannot number the words of both files.
    words = [f"word {number}" for number in range(200)]
    for name, some in (("a", words[:100]), ("b", words[100:])):
        about = pa.StructArray.from_arrays([pa.array(some, narrow)], ["word"])
        write({"item": ["a"] * 100, "about": about}, Path(f"in/{name}.parquet"))
    fit("in", ITEMS, "set", transform_to="out", keep="about")
    kept = parquet.read_table("out/b.parquet")["about"]
    assert kept.to_pylist() == [{"word": word} for word in words[100:]]


def test_a_frame_is_written_to_one_file():
    frame = pd.DataFrame({"item": ["a", "b", "b"], "y": [0.5, 1.5, 2.5]})
    fit(frame, ITEMS, "set", transform_to="out.parquet", keep="y")
    assert parquet.read_table("out.parquet").to_pydict() == {"id": [3, 2, 2], "y": [0.5, 1.5, 2.5]}


def test_the_command_prints_what_both_commands_do(capsys):
    Path("a.csv").write_text("item,label\na,1\nb,0\nb,1\n")
    ITEMS.save("f.json")
    fitting = ["fit", "a.csv", "--feature-set=f.json", "-o=set"]
    cli.main([*fitting, "--transform-to=out/", "--keep=label"])
    once = capsys.readouterr().out
    shutil.rmtree("set")
    cli.main(fitting)
    cli.main(["transform", "a.csv", "--feature-set=set/1", "-o=again/", "--keep=label"])
    assert (once, encoded(Path("out"))) == (capsys.readouterr().out, encoded(Path("again")))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"keep": "lable"}, "has no column 'lable'.*nearest is 'label'"),
        ({"keep": "id"}, "two columns 'id'"),
        ({"transform_to": "in/out"}, "would become part of the data set"),
        ({"transform_to": "full"}, "other.txt is in the output folder"),
        ({"transform_to": "sets"}, "neither inside the other"),
        ({"transform_to": "sets/x/out"}, "neither inside the other"),
        ({"transform_to": "full/other.txt/out"}, "is a file, where a folder is needed"),
        ({"transform_to": None, "keep": "label"}, "--keep goes only with --transform-to"),
        ({"columns": "item"}, "--transform-to goes only with a feature set"),
    ],
    ids=str,
)
def test_what_is_wrong_with_the_flags_is_refused_before_any_row_is_read(
    keywords, message, decodings, folder
):
    write({"item": ["a"], "label": [1], "id": [2]}, Path("in/a.parquet"))
    Path("full").mkdir()
    Path("full/other.txt").write_text("x")
    before = contents(folder)
    with pytest.raises(TensorOpsError, match=message):
        fit("in", **{"columns": ITEMS, "output": "sets/x", "transform_to": "out"} | keywords)
    assert (decodings, contents(folder)) == ({}, before)


@pytest.mark.parametrize("target", ["table.parquet", "set/1/item.parquet"])
def test_a_table_or_a_vocabulary_that_is_read_is_not_replaced(target, folder):
    described = FeatureSet(
        inputs={"movie": "int64"},
        tables={"movies": SideTable(key="id", columns={"id": "int64", "item": "string"})},
        features={
            "id": Feature("movie", Join(table="movies", column="item"), Lookup(vocabulary="item"))
        },
    )
    tables = {"movies": write({"id": [1], "item": ["a"]}, Path("table.parquet"))}
    source = write({"movie": [1]}, Path("a.parquet"))
    fit(source, described, "set", tables=tables)
    before = contents(folder)
    with pytest.raises(TensorOpsError, match=f"{target} is an input, and would be replaced"):
        fit(source, output="other", extend="set/1", tables=tables, transform_to=target)
    assert contents(folder) == before


def test_an_extension_needs_the_inputs_of_every_feature(decodings):
    first = fit(pa.Table.from_pylist(rows_of(50)), ranker(), "set")
    write({"item": [1]}, Path("new.parquet"))
    decodings.clear()
    with pytest.raises(TensorOpsError, match="has no column 'price'"):
        fit("new.parquet", output="set", extend=first.folder, transform_to="out")
    assert not decodings


@pytest.mark.parametrize("target", ["link", "link/out"])
def test_a_link_to_nothing_is_refused_before_any_row_is_read(target, decodings):
    write({"item": ["a"]}, Path("a.parquet"))
    Path("link").symlink_to("unmounted")
    with pytest.raises(TensorOpsError, match="link is a link to nothing"):
        fit("a.parquet", ITEMS, "set", transform_to=target)
    assert (decodings, sorted(os.listdir())) == ({}, ["a.parquet", "link"])


def test_a_refused_row_leaves_no_version(folder):
    write({"x": [1.0, None]}, Path("a.parquet"))
    before = contents(folder)
    with pytest.raises(TensorOpsError, match="null"):
        fit("a.parquet", FeatureSet(features={"x": Feature("x")}), "set", transform_to="out")
    assert contents(folder) == before


def test_a_version_whose_files_cannot_follow_it_is_named(monkeypatch):
    def refuse(*_):
        raise PermissionError("Permission denied")

    monkeypatch.setattr(Staging, "_rename", refuse)
    write({"item": ["a"]}, Path("a.parquet"))
    with pytest.raises(TensorOpsError, match=r"set/1 is published.*Permission denied.*transform"):
        fit("a.parquet", ITEMS, "set", transform_to="out")
    assert (Path("set/1/feature-set.json").exists(), Path("out").exists()) == (True, False)


_KILLED = """
import os, sys
from tensorops_server import cli
from tensorops_server.jobs.writing import feature_files

write = feature_files.write
def fatal(*arguments):
    rows = write(*arguments)
    os.kill(os.getpid(), int(sys.argv[1]))
    return rows
feature_files.write = fatal
cli.main("fit in --feature-set f.json -o sets/x --transform-to out".split())
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_that_is_killed_while_it_encodes_publishes_nothing(how):
    for number in range(4):
        write({"item": ["a", "b"]}, Path(f"in/{number}.parquet"))
    ITEMS.save("f.json")
    command = [sys.executable, "-c", _KILLED, str(int(how))]
    status = subprocess.run(command, env=clean_environment()).returncode
    assert status == (-how if how == signal.SIGKILL else 130)
    left = {name for name in os.listdir() if how != signal.SIGKILL or not name.startswith(".")}
    assert left == {"in", "f.json"}
    assert Path(fit("in", ITEMS, "sets/x", transform_to="out").folder).name == "1"
