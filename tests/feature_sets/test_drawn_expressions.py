"""Expressions drawn at random give what DuckDB gives, and refuse the rows that it refuses."""

import random

import pyarrow as pa
import pytest

from tensorops import Feature, FeatureSet, InvalidArgumentError
from tensorops.features.sql import parser, tree
from tensorops.features.sql.expression import parse
from tensorops_server import embedded, fit
from tests.support import drawn_expressions as drawn
from tests.support.data_sets import write

INPUTS = {name: declared for name, (declared, _, _) in drawn.COLUMNS.items()}
RULES = [(kind, rule) for kind, rules in drawn.RULES.items() for rule in rules]
SEEDS = range(3)
AS_OUTPUT = {
    "int": "coalesce({}, 0)",
    "bool": "coalesce({}, false)",
    "text": "coalesce({}, '')",
    "float": "coalesce({}, 0)",
    "rounded": "coalesce({}, 0)",
}
"""No output may be null. Another output tells which results were null."""
READERS = {
    "date": ("float", "epoch({})"),
    "naive": ("float", "epoch({})"),
    "zoned": ("float", "epoch({} AT TIME ZONE 'UTC')"),
    "ints": ("int", "100 * len({0}) + 10 * coalesce({0}[1], 9) + coalesce({0}[-1], 9)"),
    "texts": ("text", "{0}[1] || '/' || {0}[-1]"),
}


def with_an_output(draw, kind, rule):
    """It reads a column, and a time or a list is made a number or a text."""
    _, ours, theirs = drawn.expression(draw, kind, draw.choice([1, 1, 2, 3]), rule)
    kind, reader = READERS.get(kind, (kind, "{}"))
    ours, theirs = (reader.format(f"({each})") for each in (ours, theirs))
    if not drawn.reads_a_column(ours):
        ours, theirs = (f"if(b, {each}, NULL)" for each in (ours, theirs))
    return drawn.Expression(kind, ours, f"finite({theirs})" if kind == "float" else theirs)


def served(expressions, table, folder):
    derived, read = {}, set()
    for number, (kind, sql, _) in enumerate(expressions):
        name = f"e{number}"
        derived[name] = sql
        derived[f"{name}_value"] = AS_OUTPUT[kind].format(name)
        derived[f"{name}_null"] = f"{name} IS NULL"
        read.update(tree.columns_of(parse(sql)))
    described = FeatureSet(
        inputs={name: INPUTS[name] for name in read},
        derived=derived,
        features={name: Feature(name) for name in derived if "_" in name},
        null_values=[],
    )
    fit(write(table[:1], folder / "rows.parquet"), described, folder / "sets/s", progress=False)
    return embedded(feature_sets=folder / "sets")


def results(ops, number, table):
    names = [f"e{number}_value", f"e{number}_null"]
    values, nulls = (each.tolist() for each in ops.transform(table, "s/1", outputs=names).values())
    return [None if is_null else value for value, is_null in zip(values, nulls, strict=True)]


def check(ops, number, expression, table, oracle):
    rows = oracle.results(expression.theirs)
    taken = [row is not None for row in rows]
    expected = [row[0] for row in rows if row]
    if expression.kind == "rounded":
        expected = [x and pytest.approx(x, rel=4e-16, abs=5e-324) for x in expected]
    assert results(ops, number, table.filter(taken)) == expected, expression.ours
    for row in [row for row, is_taken in enumerate(taken) if not is_taken][:2]:
        with pytest.raises(InvalidArgumentError, match=r"overflows|cannot be cast"):
            results(ops, number, table[row : row + 1])


@pytest.mark.parametrize("seed", SEEDS)
def test_an_expression_gives_what_duckdb_gives(seed, tmp_path):
    """The seeds share out the rules, so that each rule is outermost in some expression."""
    draw = random.Random(seed)
    table = drawn.rows(draw, 64)
    rules = RULES[seed % len(SEEDS) :: len(SEEDS)]
    expressions = [with_an_output(draw, kind, rule) for kind, rule in rules]
    ops, oracle = served(expressions, table, tmp_path), drawn.Oracle(table)
    for number, expression in enumerate(expressions):
        check(ops, number, expression, table, oracle)


def test_the_rules_have_every_function():
    texts = " ".join(str(rule) for _, rule in RULES)
    missing = {name for name in parser.FUNCTIONS if f"{name}(" not in texts}
    assert missing == {*tree.AGGREGATES}


def test_operators_bind_as_in_duckdb(tmp_path):
    texts = {
        "int": [
            "small + 7 % 4 * 2 - 1",
            "100 - small - 3",
            "100 // 7 * small % 9 // 2",
            "- small * - 2 - -1",
            "-small::BIGINT % 5",
            "-ids[1] + 1",
            "hour(z AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Tokyo' AT TIME ZONE 'UTC')",
        ],
        "float": ["small / 4 * 2 / 8", "1 + small / 2"],
        "bool": [
            "NOT b AND small > 0 OR small < -1",
            "b OR small > 0 AND NOT small = 2",
            "NOT small IS NULL",
            "NOT small IN (1, 2) AND b",
            "small + 1 IS NULL",
            "small + 1 BETWEEN 1 AND 1 + 2 AND b",
            "small * 2 NOT IN (2, 4) OR b",
            "s || 'a' = 'a' || s",
            "s || 'a' IN ('a', 'Za')",
            "small != 1 AND small == 2",
            "z AT TIME ZONE 'UTC' > t",
        ],
    }
    expressions = [drawn.Expression(kind, sql, sql) for kind in texts for sql in texts[kind]]
    table = drawn.rows(random.Random(0), 64)
    ops, oracle = served(expressions, table, tmp_path), drawn.Oracle(table)
    for number, expression in enumerate(expressions):
        check(ops, number, expression, table, oracle)


@pytest.mark.parametrize("with_bitmap", [False, True])
def test_a_timestamp_that_is_nat_is_null_where_arrow_holds_it(with_bitmap, tmp_path):
    counts = [0, 0, 0, 3_600_000_000, -(2**63), None if with_bitmap else -(2**63), 0]
    table = pa.table({"t": pa.array(counts, pa.timestamp("us"))})
    ops = served([drawn.Expression("int", "hour(t)", "")], table, tmp_path)
    assert results(ops, 0, table[3:]) == [1, None, None, 0]


def test_a_fitted_timestamp_keeps_its_zone_beside_a_column_in_another(tmp_path):
    described = FeatureSet(
        inputs={"tokyo": "timestamp[s,Asia/Tokyo]", "utc": "timestamp[s,UTC]"},
        derived={"hour": "hour(greatest(max(tokyo) OVER (), utc))"},
        features={"hour": Feature("hour")},
    )
    table = pa.table({name: ["2024-03-01T00:00:00Z"] for name in described.inputs})
    fit(write(table, tmp_path / "rows.parquet"), described, tmp_path / "sets/s", progress=False)
    assert embedded(feature_sets=tmp_path / "sets").transform(table, "s/1")["hour"].tolist() == [9]
