"""What `tensorops show` and `explain` print, in a pipe and on a terminal."""

import datetime
import json
import re
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from tensorops import (
    Bucketize,
    Feature,
    FeatureSet,
    FillNull,
    Input,
    Join,
    Log,
    Lookup,
    Lower,
    Pad,
    SideTable,
    Split,
    Standardize,
    TensorOpsError,
)
from tensorops_server import cli, embedded, fit

FORMAT_1 = Path(__file__).parents[1] / "feature_sets/format_1/ranker/1"
ODD = "[bold]x[/]:smile:\x1b[2J\u202e"
ODD_AS_TEXT = r"[bold]x[/]:smile:\x1b[2J\u202e"
SHOP = FeatureSet(
    inputs={
        "age": Input("float32", null_values=[-1]),
        "item": "int64",
        "day": "date32",
        ODD: "string",
        "clicked": "bool",
    },
    tables={"items": SideTable(key="id", columns={"id": "int64", "price": "float64"})},
    derived={
        "known_age": "coalesce(age, median(age) OVER ())",
        "days": "date_diff('day', min(day) OVER (), day)",
        "tags": Feature(ODD, Lower(), Split(separator="|")),
    },
    features={
        "age": Feature("known_age", Standardize()),
        "days": Feature("days", Bucketize(boundaries=list(range(20)), mask=True)),
        "price": Feature("item", Join(table="items", column="price"), Log(offset=1)),
        "item": Feature("item", Lookup(vocabulary="item")),
        "tags": Feature("tags", Lookup(vocabulary="tag"), Pad(length=3, return_lengths=True)),
    },
    labels={"clicked": Feature("clicked", FillNull(value=False))},
    groups={"dense": {"layout": "matrix", "features": ["age", "price"], "dtype": "float32"}},
    vocabularies={"item": {"top_k": 1000}},
)
ROW = {"age": -1, "item": "7", "day": "5 Mar 2024", ODD: "B|zzz"}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    data = {
        "age": [10, None, 30, 20],
        "item": [7, 7, 5, 5],
        "day": [datetime.date(2024, 3, day) for day in (1, 2, 3, 4)],
        ODD: ["a|b", "A", None, None],
        "clicked": [True, False, False, False],
    }
    items = {"id": [5, 7, 9], "price": [1.0, 0.0, None]}
    return fit(pa.table(data), SHOP, tmp_path_factory.mktemp("shop"), tables={"items": items})


@pytest.fixture
def run(capsys):
    """Gives what a command prints, and the message with which it fails."""

    def run(*arguments):
        failure = None
        try:
            cli.main(list(map(str, arguments)))
        except SystemExit as exit:
            failure = exit.code
        return capsys.readouterr().out, failure

    return run


def cells(printed):
    return [re.split(r"  +", line.strip()) for line in printed.splitlines()]


def test_show_has_a_line_for_each_part(shop, run):
    printed, failure = run("show", shop.folder)
    assert failure is None
    assert shop.digest in printed
    assert "on 4 rows" in printed
    for line in (
        ["item", "int64", "0.0%", "··········", "5", "7"],
        ["day", "date", "0.0%", "··········", "2024-03-01", "2024-03-04"],
        [ODD_AS_TEXT, "string", "50.0%", "█████·····"],
        ["known_age", "float64[rows]", "coalesce(age, median(age) OVER ())"],
        ["known_age", "median", "20"],
        ["days", "min", '"2024-03-01"'],
        ["age", "float32[rows]", f"known_age -> standardize(mean=20, std={50**0.5:.6g})"],
        ["item", "int64[rows]", "4", 'item -> lookup(vocabulary="item")'],
        ["tags.lengths", "int64[rows]"],
        ["dense.output", "float32[rows,2]", "age, price"],
        ["item", "2", "1", "1,000"],
        ["items", "3", "id", "id, price"],
    ):
        assert line in cells(printed)


def test_show_as_json_has_every_digit(shop, run):
    about = json.loads(run("show", shop.folder, "--json")[0])
    assert about["features"]["age"]["steps"] == [{"op": "standardize", "mean": 20, "std": 50**0.5}]
    assert about["features"]["days"]["steps"][0]["boundaries"] == list(range(20))
    assert about["record"]["inputs"]["age"] == {"nulls": 0.25, "least": 10, "most": 30}
    outputs = embedded().transform([ROW] * 5, shop)
    assert outputs["dense"].shape == (5, *about["outputs"]["dense.output"]["shape"][1:])


def test_show_reads_format_1(run):
    printed, _ = run("show", FORMAT_1)
    assert "no record" in printed
    assert ["history", "list<int64>"] in cells(printed)
    assert json.loads(run("show", FORMAT_1, "--json")[0])["record"] is None


def test_explain_gives_each_value_and_ends_as_a_call_does(shop, run):
    printed, failure = run("explain", shop.folder, "--row", json.dumps(ROW))
    assert failure is None
    called = embedded().transform([ROW], shop)
    for line in (
        ["age", "float32", "null"],
        ["item", "int64", "7"],
        ["day", "date", "2024-03-05"],
        ["known_age", "coalesce(age, median(age) OVER ())", "20.0"],
        ["tags", "lower", '"b|zzz"'],
        ['split(separator="|")', '["b", "zzz"]'],
        ["tags", 'lookup(vocabulary="tag")', "[3, 1]"],
        ["pad(length=3, return_lengths=true)", "[3, 1, 0]; lengths 2"],
        ["price", 'join(table="items", column="price")', "0.0"],
        ["item.ids", str(called["item"][0])],
        ["dense.output", str(called["dense"][0].tolist())],
    ):
        assert line in cells(printed)
    assert "clicked" not in printed
    printed, _ = run("explain", shop.folder, "--row", json.dumps(ROW | {"clicked": 1}))
    assert ["clicked", "fill_null(value=false)", "true"] in cells(printed)


@pytest.mark.parametrize(
    ("change", "lines"),
    [
        ({"item": 9}, [r"price +join\(.*\) +null", r"log\(offset=1\) +REFUSED", r"item +look.* 1"]),
        ({"age": "old"}, ["age +float32 +REFUSED", "age +stand.* not reached", "item +look.* 2"]),
    ],
)
def test_a_refused_row_shows_how_far_it_got(shop, run, change, lines):
    printed, failure = run("explain", shop.folder, "--row", json.dumps(ROW | change))
    assert [line for line in lines if not re.search(line, printed)] == []
    with pytest.raises(TensorOpsError) as refusal:
        embedded().transform([ROW | change], shop)
    assert failure.partition("refused: ")[2] == str(refusal.value).removeprefix("transform: ")


@pytest.mark.parametrize(
    ("row", "message"), [("[1]", "one JSON object"), ("{", "JSON"), ('{"Item": 7}', "'Item'")]
)
def test_what_is_no_row_is_refused(shop, run, row, message):
    assert message in run("explain", shop.folder, "--row", row)[1]


def test_a_terminal_gets_only_text_within_its_width(shop, run, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    for command in (["show"], ["explain", "--row", json.dumps(ROW | {ODD: ODD})]):
        printed = re.sub(r"\x1b\[[01]m", "", run(*command, shop.folder)[0])  # Bold headers.
        assert ODD_AS_TEXT in printed
        for line in printed.split("\n")[1:]:
            assert line.isprintable()
            assert len(line) <= 80
