"""What is wrong with an expression shows when its set is made, and so does passing a limit."""

import sys

import pytest

from tensorops import Feature, FeatureSet, InvalidArgumentError, TensorOpsError
from tensorops.features.sql import tree
from tensorops.features.sql.expression import parse
from tensorops_server import fit
from tests.support.data_sets import write
from tests.support.programs import output

INPUTS = {
    "fare": "float64",
    "count": "int64",
    "name": "string",
    "ids": "list<int64>",
    "nested": "list<list<int64>>",
    "start": "timestamp[us,America/Chicago]",
    "Trip Miles": "float64",
}


def made(sql, **others):
    features = {"x": Feature("x"), **{f"of {name}": Feature(name) for name in INPUTS}}
    return FeatureSet(inputs=INPUTS, derived={**others, "x": sql}, features=features)


@pytest.mark.parametrize(
    ("marked", "reason"),
    [
        ("1 + ^sqr(fare)", "there is no function 'sqr'; the nearest is 'sqrt'"),
        ("^substring(name, 1)", "there is no function 'substring'; the nearest is 'substr'"),
        ("^log(fare)", "there is no function 'log'; the nearest is 'log2'"),
        ("^__import__('os')", "there is no function '__import__'"),
        ("2 * ^fair", "no input or derived column 'fair'; the nearest is 'fare'"),
        ("^FARE", "the nearest is 'fare'"),
        ('^"trip miles" + 1', "the nearest is 'Trip Miles'"),
        ("avg(^fair) OVER ()", "the nearest is 'fare'"),
        ("1 + abs(fare ^* name)", "* takes (integer, integer) or (number, number), but is given"),
        ("'é' || ^length(fare)", "length takes (text) or (list), but is given (float64)"),
        ("^sqrt(fare, 2)", "sqrt takes (number), but is given (float64, int64)"),
        ("^round(fare, count)", "(number, constant integer), but is given (float64, int64)"),
        ("ids ^+ 1", "but is given (list<int64>, int64)"),
        ("^ids IS NULL", "a list that is missing is empty, not null; write len(x) = 0"),
        ("^fare ** 2", "there is no operator for a power; write pow(x, y)"),
        ("^name[1]", "x[i] takes (list, integer), but is given (string, int64)"),
        ("CASE WHEN ^count THEN 1 END", "a condition must be a boolean, but this is int64"),
        ("^if(fare > 1, 1, 'a')", "but is given (bool, int64, string)"),
        ("^if(fare > 1, 1)", "if is given 2 arguments, but takes 3"),
        ("fare + ^coalesce()", "coalesce is given 0 arguments, but takes 1 or more"),
        ("start ^> '1 May'", "'1 May' is not a time such as '2024-03-01'"),
        ("start > DATE ^'2024-02-30'", "'2024-02-30' is not a time"),
        ("start > TIMESTAMPTZ ^'2024-02-01 10:00'", "a TIMESTAMPTZ has both"),
        ("^start AT TIME ZONE 'Europe/Berln'", "'Europe/Berlin'"),
        ("CAST(^fare AS DECIMAL(4, 1))", "there is no cast to DECIMAL(4, 1), only to BOOLEAN"),
        ("^count::INT[]", "there is no cast to INT[]"),
        ("count IN (1, ^fare)", "IN takes only literals"),
        ("count + ^9223372036854775808", "is past int64"),
        ("fare + ^1e999", "is not a number that float64 can hold"),
        ("^avg(fare) OVER (PARTITION BY name)", "side tables"),
        ("^avg(fare) OVER (ORDER BY start)", "the window must be empty"),
        ("^avg(fare) OVER w", "the window must be empty"),
        ("^max(fare)", "write max(...) OVER ()"),
        ("^abs(fare) OVER ()", "OVER () goes only with min, max, avg"),
        ("fare + ^avg(1) OVER ()", "avg must read a column"),
        ("avg(fare - ^avg(fare) OVER ()) OVER ()", "aggregates do not nest"),
        ("quantile_disc(fare, ^1.5) OVER ()", "the quantile must be a literal from 0 to 1"),
        ("avg(DISTINCT ^fare) OVER ()", "is outside the SQL"),
        ("^name LIKE 'a%'", "is outside the SQL"),
        ("^trips.fare", "is outside the SQL"),
        ("^count IN (SELECT 1)", "is outside the SQL"),
        ("^count IS TRUE", "is outside the SQL"),
        ("ids[^1:4:2]", "is outside the SQL"),
        ("count ^< 1 = true", "put it in parentheses"),
        ("fare ^miles", "the syntax is wrong near 'miles'"),
        ("fare ^+", "the syntax is wrong near '+'"),
        ("name || '^a", "a quote or a comment is not closed"),
        ("^fare; fare", "it must be one expression"),
        ("^", "it must be one expression"),
        ("^'fare'", "it reads no column"),
        ("^name || '\ud800'", "it is not valid Unicode"),
    ],
    ids=ascii,
)
def test_a_mistake_is_refused_with_its_position(marked, reason):
    sql = marked.replace("^", "")
    with pytest.raises(TensorOpsError) as caught:
        made(sql)
    assert str(caught.value).startswith("derived['x']: ")
    assert f"at character {marked.index('^') + 1} of {sql!r}: " in str(caught.value)
    assert reason in str(caught.value)


def test_a_list_of_lists_is_refused():
    with pytest.raises(TensorOpsError, match="'nested' has lists of lists"):
        made("len(nested)")


def chain_of_replacements(length):
    steps = {f"t{n + 1}": f"replace(t{n}, 'a', 'aaaa')" for n in range(length)}
    return {"t0": "name", **steps, "sql": f"length(t{length})"}


def many_choices(count):
    choices = ", ".join(map(str, range(600)))
    derived = {f"in{n}": f"count + {n} IN ({choices})" for n in range(count)}
    return {**derived, "sql": " OR ".join(derived)}


@pytest.mark.parametrize(
    ("of_size", "most", "reason"),
    [
        (lambda n: {"sql": "fare".ljust(n)}, 10_000, "limit of 10000 characters"),
        (lambda n: {"sql": "abs(" * n + "fare" + ")" * n}, 24, "deeper than the limit of 24"),
        (
            lambda n: {"sql": "CASE " * n + "count" + " WHEN 1 THEN 2 WHEN 2 THEN 1 END" * n},
            24,
            "24",
        ),
        (lambda n: {"sql": "fare" + " + 1" * n}, 100, "deeper than the limit of 100"),
        (lambda n: {"sql": f"count IN {tuple(range(n))}"}, 666, "past the limit of 2000"),
        (many_choices, 11, "20000"),
        (chain_of_replacements, 7, "past the limit of 16384"),
    ],
)
def test_each_limit_holds_exactly(of_size, most, reason):
    made(**of_size(most))
    with pytest.raises(TensorOpsError, match=reason):
        made(**of_size(most + 1))


def test_a_long_run_of_signs_is_refused_rather_than_ending_the_stack():
    with pytest.raises(InvalidArgumentError, match="nests too deeply"):
        made("- " * 4000 + "fare")


def test_a_tree_keeps_the_types_of_its_literals():
    sql = "if(x IN (1, 1.0, true, '1', NULL, DATE '1970-01-02'), -0.0, 9223372036854775807)"
    parsed = parse(sql)
    assert repr(tree.from_json(tree.to_json(parsed))) == repr(parsed)


def test_the_deepest_expression_is_stored_and_runs_without_the_parser(tmp_path):
    described = FeatureSet(
        inputs={"n": "int64"}, derived={"x": "n" + " + 1" * 100}, features={"x": Feature("x")}
    )
    fit(write({"n": [1]}, tmp_path / "n.parquet"), described, tmp_path / "sets/s", progress=False)
    program = (
        "import sys, tensorops_server\n"
        "ops = tensorops_server.embedded(feature_sets=sys.argv[1])\n"
        "print(ops.transform([{'n': 2}], 's/1')['x'], 'sqlglot' in sys.modules)"
    )
    assert output(sys.executable, "-c", program, tmp_path / "sets").split() == ["[102]", "False"]
