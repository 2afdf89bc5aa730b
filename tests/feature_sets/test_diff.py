"""diff never calls two versions compatible when they are not. `DRAWN_SETS=1000` draws more."""

import copy
import os
import random
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from tensorops import (
    Cross,
    Feature,
    FeatureSet,
    FillNull,
    HashBucket,
    Input,
    Join,
    Lookup,
    OneHot,
    Pad,
    SideTable,
    Standardize,
    TensorOpsError,
)
from tensorops_server import cli, embedded, fit
from tensorops_server.jobs.comparing import diff
from tests.feature_sets.test_drawn_sets import _of_result
from tests.support.drawn_sets import DrawnSet

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Remarks on changes are expected.

ITEM = Lookup(vocabulary="item")
MONDAY = {"item": [7, 7, 5], "x": [1, 2, 3], "word": ["a", "b", "b"], "history": [[5], [], []]}
TUESDAY = {"item": [9, 9, 5], "x": [4, 5, 9], "word": ["a", "c", "c"], "history": [[5], [], []]}
BASE = {
    "inputs": {"item": "int64", "x": Input("int64", invalid="null"), "word": "string"},
    "derived": {"d": "coalesce(x, max(x) OVER ())"},
    "features": {
        "item": Feature("item", ITEM),
        "word": Feature("word", Lookup(vocabulary="word")),
        "x": Feature("d", Standardize()),
    },
    "groups": {"ids": {"layout": "jagged", "features": ["item", "word"]}},
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(columns, description, parent=None, **keywords):
    described = description and FeatureSet(**description)
    return fit(pa.table(columns), described, "sets/s", extend=parent and parent.folder, **keywords)


def status(old, new):
    try:
        cli.main(["diff", old, new])
    except SystemExit as ending:
        return ending.code
    return 0


def test_the_command_lists_the_changes_and_its_status_is_the_verdict(capsys):
    first = fitted(MONDAY, BASE)
    fitted(TUESDAY, None, first)
    fitted(TUESDAY, BASE)
    assert status("sets/s/1", "sets/s/2") == 0
    assert capsys.readouterr().out.splitlines() == [
        "vocabulary item: 2 -> 3 values, every id kept",
        "vocabulary word: 2 -> 3 values, every id kept",
        "compatible: each output keeps its meaning",
    ]
    assert status("sets/s/2", "sets/s/1") == 1
    assert status("sets/s/1", "sets/s/3") == 1
    lines = capsys.readouterr().out.splitlines()
    assert "derived['d']['constants']: [3] -> [9]" in lines
    assert "features['x']['steps'][0]['mean']: 2.0 -> 6.0" in lines
    assert "vocabulary item: 2 -> 2 values, with other ids" in lines
    assert "incompatible: 'ids': it holds 'item'" in lines
    FeatureSet(**BASE).save("unfitted.json")
    shutil.copy("sets/s/3/item.parquet", "sets/s/2/item.parquet")
    for wrong in ("sets/s", "nowhere", "unfitted.json", "sets/s/2"):
        assert status("sets/s/1", wrong) == 2
        assert capsys.readouterr().err.startswith("tensorops: ")


@pytest.mark.parametrize(
    ("section", "change", "broken"),
    [
        ("inputs", {"item": Input("int64", invalid="null")}, ""),
        ("inputs", {"item": Input("int64", null_values=[-1])}, "item ids"),
        ("inputs", {"x": "int64"}, "x"),
        ("inputs", {"x": Input("int32", invalid="null")}, "x"),
        ("inputs", {"word": Input("string", text_only=True)}, "word ids"),
        ("derived", {"d": "COALESCE( x , MAX(x) over ())"}, ""),
        ("derived", {"d": "coalesce(x, min(x) OVER ())"}, "x"),
        ("features", {"history": Feature("history", ITEM)}, ""),
        (
            "features",
            {"item": Feature("item", Lookup(vocabulary="item", oov_buckets=2))},
            "item ids",
        ),
        ("features", {"item": Feature("item", FillNull(value=5), ITEM)}, "item ids"),
        ("groups", {"ids": {"layout": "jagged", "features": ["word", "item"]}}, "ids"),
        ("groups", {"ids": {"layout": "matrix", "features": ["item", "word"]}}, "ids"),
        ("groups", {"dense": {"layout": "matrix", "features": ["x"]}}, "x"),
        ("null_values", ["", "a"], "item word x ids"),
    ],
)
def test_which_outputs_a_change_breaks(section, change, broken):
    first = fitted(MONDAY, BASE)
    changed = BASE[section] | change if section in BASE else change
    found = diff(first, fitted(TUESDAY, BASE | {section: changed}, first))
    assert [*found.broken] == broken.split()
    assert any(line.startswith(section) for line in found.changes)


def test_it_tells_of_an_input_that_callers_must_now_send():
    first = fitted(MONDAY, BASE)
    features = BASE["features"] | {"history": Feature("history", ITEM)}
    changes, _ = diff(first, fitted(MONDAY, BASE | {"features": features}, first))
    assert changes[-1] == "a call that does not choose its outputs now needs ['history']"


def test_added_ids_must_reach_the_model_as_ids():
    description = {
        "inputs": {"item": "int64"},
        "derived": {"id": Feature("item", ITEM), "odd": "id % 2"},
        "features": {
            "id": Feature("id"),
            "one_hot": Feature("id", OneHot()),
            "padded": Feature("history", ITEM, Pad(length=2)),
            "hashed": Feature("id", HashBucket(mod_by=5, scheme="tensorflow")),
            "crossed": Feature(["x", "id"], Cross(mod_by=5, scheme="tensorflow")),
            "scaled": Feature("item", ITEM, Standardize()),
            "computed": Feature("odd"),
            "collides": Feature("history", ITEM, Pad(length=2, pad_value=4)),
        },
        "groups": {
            dtype: {"layout": "matrix", "features": ["id"], "dtype": dtype}
            for dtype in ("int8", "uint8", "float16")
        },
    }
    first = fitted(MONDAY, description)
    assert not diff(first, fitted(MONDAY, None, first)).broken
    broken = diff(first, fitted({"item": range(200)}, None, first)).broken
    assert [*broken] == ["hashed", "crossed", "scaled", "computed", "collides", "int8"]


def test_a_table_may_be_refreshed_but_not_declared_otherwise():
    def version(year, rows, parent=None):
        tables = {"t": SideTable("id", {"id": "int64", "year": year})}
        features = {"year": Feature("item", Join(table="t", column="year"), FillNull(value=0))}
        description = {"tables": tables, "features": features}
        return fitted(MONDAY, description, parent, tables={"t": {"id": [7], "year": rows}})

    first = version("int32", [1990])
    assert diff(first, version("int32", [1991], first)) == (["table t: 1 -> 1 rows, refreshed"], {})
    assert [*diff(first, version(Input("int32", null_values=[0]), [1990], first)).broken] == [
        "year"
    ]


def test_it_works_on_format_1():
    old = Path(__file__).parent / "format_1/ranker/1"
    assert diff(old, old) == ([], {})
    new = fit(pa.table({"item": [10**6] * 9}), output="sets/s", extend=old)
    assert new.fitted["item"].size == FeatureSet.load(old).fitted["item"].size + 1
    assert (status(str(old), new.folder), status(new.folder, str(old))) == (0, 1)


def _changed(description, draw):
    """One drawn edit, which may make the description invalid."""
    description = copy.deepcopy(description)
    inputs, features, groups = (description[key] for key in ("inputs", "features", "groups"))
    chains = [*features.values(), *description["labels"].values(), *description["derived"].values()]
    chain = draw.choice([each for each in chains if isinstance(each, dict)])
    steps, name = chain["steps"], draw.choice([*inputs])
    declared = inputs[name] if isinstance(inputs[name], dict) else {"type": inputs[name]}
    match draw.randrange(10):
        case 0:
            features["new"] = copy.deepcopy(chain)
        case 1:
            inputs[name] = declared | {"null_values": [1, "hat"]}
        case 2:
            inputs[name] = {"type": declared["type"]}
        case 3:
            inputs[name] = declared | {"type": declared["type"].replace("32", "64")}
        case 4:
            description["null_values"] = [*description["null_values"], "Hat"]
        case 5 if steps:
            del steps[draw.randrange(len(steps))]
        case 6 if groups:
            draw.shuffle(groups[draw.choice([*groups])]["features"])
        case 7 if description["derived"]:
            swaps = {
                " > ": " < ",
                " - ": " + ",
                " / ": " * ",
                "min(": "max(",
                " || ": " || '-' || ",
            }
            for key, sql in description["derived"].items():
                for old, new in swaps.items() if isinstance(sql, str) else ():
                    description["derived"][key] = description["derived"][key].replace(old, new)
        case 8:
            chain["columns"] = [name, *chain["columns"][1:]]
        case _:
            for step in steps:
                numbers = [key for key, value in step.items() if type(value) in (int, float)]
                step |= {key: step[key] + 1 for key in numbers[:1]}
                step |= {"oov_buckets": 2} if step["op"] == "lookup" and not numbers else {}
    return description


def _replies(version, rows, outputs):
    """The reply to each row, or None where it is refused."""
    client, replies = embedded(), []
    for row in rows:
        try:
            replies.append(_of_result(client.transform([row], version, outputs=outputs)))
        except TensorOpsError:
            replies.append(None)
    return replies


def _flat(cells):
    return [x for each in cells for x in _flat(each)] if isinstance(cells, list) else [cells]


def _check_only_ids_were_gained(old, name, before, after):
    feature = name.removesuffix(".lengths")
    steps = [step.name for step in old._steps(feature)]
    assert "lookup" in steps
    later = {*steps[len(steps) - steps[::-1].index("lookup") :]}
    assert later <= {"pad", "unique", "fill_null", "one_hot"} or "one_hot" in later
    if later.isdisjoint({"unique", "one_hot"}):
        lookup = [step for step in old._steps(feature) if step.name == "lookup"][-1]
        first_new = 1 + lookup.oov_buckets + old.fitted[lookup.vocabulary].size
        for a, b in zip(_flat(before), _flat(after), strict=True):
            assert a == b or (1 <= a <= lookup.oov_buckets and b >= first_new)


@pytest.mark.parametrize("seed", range(int(os.environ.get("DRAWN_SETS", "12"))))
def test_a_compatible_version_gives_the_old_rows_the_same_outputs(seed):
    drawn, draw = DrawnSet(seed, joins=seed % 3 == 2), random.Random(seed)
    tables = drawn.write_tables(Path(), "parquet")

    def version(rows, description, parent=None):
        described = FeatureSet(**description)
        extend = parent and parent.folder
        return fit(drawn.table(rows), described, "sets/s", extend=extend, tables=tables)

    try:
        old = version(drawn.rows, drawn.description)
    except TensorOpsError:  # Another seed stands in for a set that cannot be fitted.
        return test_a_compatible_version_gives_the_old_rows_the_same_outputs(seed + 10**6)
    assert diff(old, version(drawn.rows, drawn.description)) == ([], {})
    rows = drawn.as_json([*drawn.rows[:8], *drawn.later[:4]])
    expected = _replies(old, rows, old.output_names)
    for attempt in range(5):
        description = _changed(drawn.description, draw) if attempt else drawn.description
        data = draw.choice([drawn.rows, drawn.rows + drawn.later]) if attempt else drawn.later
        try:
            new = version(data, description, old if not attempt or draw.random() < 0.7 else None)
        except TensorOpsError:
            continue
        broken = diff(old, new).broken
        has_grown = any(
            new.fitted.get(name, each).size > each.size for name, each in old.fitted.items()
        )
        if not attempt:
            assert new.description() == old.description()
            assert has_grown or not broken
            assert all(
                re.search("new ids reach|now a value's id|it holds", why) for why in broken.values()
            )
        # The claim holds for each output that is not named, and not only where there is none.
        kept = [name for name in old.output_names if name not in broken]
        for before, after in zip(expected, _replies(new, rows, kept) if kept else (), strict=False):
            differing = [name for name in after or () if before and before[name] != after[name]]
            assert after or not before
            assert has_grown or not differing
            for name in differing:
                if name in old.groups:
                    assert not {*old.groups[name].features}.isdisjoint(differing)
                else:
                    _check_only_ids_were_gained(old, name, before[name], after[name])
    return None
