"""Typed SQL expressions drawn at random, each with the text that has DuckDB compute the same.

The two texts differ only by the differences that docs/derived-columns.md lists.
"""

import math
import re
from datetime import UTC, date, datetime
from typing import NamedTuple

import duckdb
import pyarrow as pa

ZONE = "America/Chicago"
_TIMES = [
    datetime(1970, 1, 1),
    datetime(1969, 12, 31, 23, 59, 59, 999_999),
    datetime(1912, 4, 15, 2, 20),
    datetime(2000, 2, 29, 12, 30),
    datetime(2021, 1, 3, 5, 59, 59),
    datetime(2024, 3, 10, 2, 30),
    datetime(2024, 3, 10, 8),
    datetime(2024, 11, 3, 1, 30),
    datetime(2024, 11, 3, 6, 30),
    datetime(2024, 11, 3, 7, 30, 0, 500_000),
    datetime(2024, 12, 30),
    datetime(2100, 7, 4, 4, 59),
]
_TEXTS = ["", "a", "a,b,,c", " padded ", "é用😀é", "aaa", "Z", "用,é", "it's", "\ta\u00a0"]
_FLOATS = [0.0, -0.0, 0.5, -0.5, 1.0, 2.5, -7.25, 0.1, 8.0, 1000.0, 1234.5678, math.nan]
_EXTREMES = [1e308, -1e308, 5e-324, 2.0**53, 1e19, math.inf, -math.inf]
COLUMNS = {
    "i": ("int64", pa.int64(), [0, 1, -1, 2, 7, -13, 1500, 2**31, 2**63 - 1, -(2**63)]),
    "small": ("int8", pa.int8(), [0, 1, 2, 3, -1, -2, 5, 127, -128]),
    "f": ("float64", pa.float64(), _FLOATS + _EXTREMES),
    "single": ("float32", pa.float32(), [*_FLOATS, 3e38]),
    "b": ("bool", pa.bool_(), [True, False]),
    "s": ("string", pa.string(), _TEXTS),
    "digits": ("string", pa.string(), ["0", "12", "-7", "300", "twelve", "9223372036854775808"]),
    "d": ("date", pa.date32(), [date(1, 1, 1), date(9999, 12, 31), *(t.date() for t in _TIMES)]),
    "t": ("timestamp[us]", pa.timestamp("us"), _TIMES),
    "z": (
        f"timestamp[us,{ZONE}]",
        pa.timestamp("us", ZONE),
        [each.replace(tzinfo=UTC) for each in _TIMES],
    ),
    "ids": ("list<int64>", pa.list_(pa.int64()), [[], [1], [7, 2, 7, -1], [0, 1, 2, 3, 4]]),
    "tags": ("list<string>", pa.list_(pa.string()), [[], ["a"], ["é用😀é", "", "Z"]]),
}
"""By name, the declared type, Arrow's, and the values beside null."""

_MACROS = """
CREATE MACRO finite(x) AS CASE WHEN isfinite(x) THEN x END;
CREATE MACRO positive(x) AS CASE WHEN x > 0 THEN x END;
CREATE MACRO seconds(x) AS epoch(x AT TIME ZONE 'UTC'); -- With a zone, it rounds twice.
CREATE MACRO refused(x) AS CAST('not ' || x AS BIGINT);
CREATE MACRO whole(x) AS CASE WHEN x = floor(x) AND abs(x) < 2 ** 53 THEN x::BIGINT END;
"""
# Integers are int64, other numbers are float64, NaN is null, and a null list is empty.
_AS_WE_READ = """
SELECT * REPLACE (
    small::BIGINT AS small,
    nullif(f, 'NaN'::DOUBLE) AS f,
    nullif(single::DOUBLE, 'NaN'::DOUBLE) AS single,
    coalesce(ids, []) AS ids,
    coalesce(tags, []) AS tags
), NULL::BIGINT AS no_int, NULL::DOUBLE AS no_float, NULL::BOOLEAN AS no_bool, NULL::TEXT AS no_text
FROM given
"""

_LEAVES = {
    "int": ["i", "i", "small", "small", *((f"{n}", f"({n})::BIGINT") for n in (0, 1, 2, -3, 10))],
    "float": ["f", "f", "single", *((f"{x}", f"({x})::DOUBLE") for x in (0.2, -1.5, 0.0, 1e300))],
    "bool": ["b", "b", "true", "false"],
    "text": ["s", "s", "s", "digits", "''", "'a'", "','", "'é'", "'it''s'"],
    "position": ["small", "small", "0", "1", "2", "3", "-1", "-2"],
    "date": ["d", "d", "DATE '2024-02-29'"],
    "naive": ["t", "t", "TIMESTAMP '2024-03-10 02:30:00'"],
    "zoned": ["z"],
    "ints": ["ids"],
    "texts": ["tags"],
}
_COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
_PARTS = ("year", "month", "day", "hour", "minute", "isodow", "dayofyear", "week")
_DIFFERENCES = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")


def _choices(kind):
    """DuckDB passes over a condition's second half, unless the condition is inside a list."""
    x = f"{{{kind}}}"
    return [
        (f"if({{bool}}, {x}, {x})", "if([{0}][1], {1}, {2})"),
        (f"CASE WHEN {{bool}} THEN {x} END", "CASE WHEN [{0}][1] THEN {1} END"),
        (
            f"CASE WHEN {{bool}} THEN {x} WHEN {{bool}} THEN NULL ELSE {x} END",
            "CASE WHEN [{0}][1] THEN {1} WHEN [{2}][1] THEN NULL ELSE {3} END",
        ),
        f"CASE small WHEN 1 THEN {x} WHEN 2 THEN {x} ELSE {x} END",
        f"coalesce({x}, {x})",
        f"coalesce({x}, NULL, {x}, {x})",
        f"nullif({x}, {x})",
        f"least({x}, {x})",
        f"greatest({x}, {x}, {x})",
    ]


def _finite(*rules):
    pairs = [each if isinstance(each, tuple) else (each, _numbered(each)) for each in rules]
    return [(ours, f"finite({theirs})") for ours, theirs in pairs]


def _numbered(template):
    numbers = iter(range(9))
    return re.sub(r"\{\w+\}", lambda _: f"{{{next(numbers)}}}", template)


_ORDERED = ("int", "float", "bool", "text", "date", "naive", "zoned")
_A_TIME = ("date", "naive", "zoned")
RULES = {
    "int": [
        *(f"{{int}} {operator} {{int}}" for operator in "+-*"),
        ("{int} // {int}", "{0} // nullif({1}, 0)"),
        # DuckDB overflows on the least int64 % -1, though 0 is the answer.
        ("{int} % {int}", "({0}::HUGEINT % nullif({1}, 0))::BIGINT"),
        ("{int} + NULL", "{0} + no_int"),
        "-{int}",
        "abs({int})",
        ("sign({number})", "sign({0})::BIGINT"),
        "round({int}, -1)",
        "length({text})",
        "len({ints})",
        "{ints}[{position}]",
        *(f"{part}({{{kind}}})" for part in _PARTS for kind in _A_TIME),
        *(f"date_diff('{part}', {{{k}}}, {{{k}}})" for part in _DIFFERENCES for k in _A_TIME),
        "CAST({bool} AS BIGINT)",
        ("CAST({int} AS SMALLINT)", "CAST({0} AS SMALLINT)::BIGINT"),
        ("TRY_CAST({int} AS UTINYINT)", "TRY_CAST({0} AS UTINYINT)::BIGINT"),
        ("CAST({float} AS BIGINT)", "coalesce(whole({0}), refused({0}))"),
        ("TRY_CAST({float} AS BIGINT)", "whole({0})"),
        "CAST(digits AS BIGINT)",
        "TRY_CAST(digits AS BIGINT)",
        *_choices("int"),
    ],
    "float": [
        *_finite(
            *(f"{{float}} {operator} {{number}}" for operator in "+-*"),
            ("{number} / {number}", "{0} / nullif({1}, 0)"),
            ("{float} // {number}", "{0} // nullif({1}, 0)"),
            ("{number} % {float}", "{0} % nullif({1}, 0)"),
            ("NULL * {float}", "no_float * {0}"),
            "-{float}",
            *(f"{name}({{float}})" for name in ("abs", "floor", "ceil", "round")),
            "round({float}, 2)",
            "round({float}, -1)",
            ("sqrt({number})", "sqrt(CASE WHEN {0} >= 0 THEN {0} END)"),
            "pi() * {number}",
            "epoch({date})",
            "epoch({naive})",
            ("epoch({zoned})", "seconds({0})"),
            (
                "epoch({naive} AT TIME ZONE 'Europe/Berlin')",
                "seconds({0} AT TIME ZONE 'Europe/Berlin')",
            ),
        ),
        "CAST(small AS DOUBLE)",
        "coalesce({float}, {int})",
        *_choices("float"),
    ],
    "bool": [
        *(f"{{{kind}}} {operator} {{{kind}}}" for operator in _COMPARISONS for kind in _ORDERED),
        *(f"{{{kind}}} IS {no}NULL" for no in ("", "NOT ") for kind in _ORDERED),
        "{int} < {float}",
        "{date} <= {naive}",
        "{zoned} >= '2024-03-10'",
        "{zoned} < TIMESTAMP '2024-11-03 00:45:00'",
        "{zoned} = TIMESTAMPTZ '2024-11-03 08:30:00+02:00'",
        "{naive} > '2024-03-10 02:00:00'",
        "{bool} AND {bool}",
        "{bool} OR {bool}",
        ("{bool} OR NULL", "{0} OR no_bool"),
        "NOT {bool}",
        "{int} BETWEEN {int} AND {int}",
        "{float} NOT BETWEEN {float} AND {float}",
        "{text} BETWEEN {text} AND {text}",
        "{date} BETWEEN '2000-01-01' AND '2024-03-10'",
        "{int} IN (1, -1, 7)",
        "{int} NOT IN (0, NULL)",
        "{text} IN ('a', 'é用😀é', '')",
        "starts_with({text}, {text})",
        "contains({text}, {text})",
        "list_contains({ints}, {int})",
        "list_contains({texts}, {text})",
        *_choices("bool"),
    ],
    "text": [
        "{text} || {text}",
        ("{text} || NULL", "{0} || no_text"),
        "substr({text}, {position})",
        "substr({text}, {position}, {position})",
        "left({text}, {position})",
        "right({text}, {position})",
        "trim({text})",
        "trim({text}, 'aé')",
        "split_part({text}, {text}, {position})",
        "replace({text}, {text}, '<é>')",
        "replace({text}, 'a', digits)",
        "{texts}[{position}]",
        "CAST({int} AS TEXT)",
        *_choices("text"),
    ],
    "date": _choices("date"),
    "naive": [
        "{zoned} AT TIME ZONE 'Asia/Kolkata'",
        "CAST({date} AS TIMESTAMP)",
        *_choices("naive"),
    ],
    "zoned": _choices("zoned"),
    "ints": [
        ("{ints}[{position}:{position}]", "coalesce({0}[{1}:{2}], [])"),
        ("{ints}[:{position}]", "coalesce({0}[:{1}], [])"),
        ("{ints}[{position}:]", "coalesce({0}[{1}:], [])"),
    ],
    "texts": [("{texts}[{position}:{position}]", "coalesce({0}[{1}:{2}], [])")],
    # These may differ in the last bit, which a function around them could turn into any amount.
    "rounded": _finite(
        *((f"{name}({{number}})", f"{name}(positive({{0}}))") for name in ("ln", "log2", "log10")),
        "exp({number})",
        "pow({number}, {number})",
        *((f"{name}({{number}})", f"{name}(finite({{0}}))") for name in ("sin", "cos")),
    ),
}
"""For each kind, our text with the kinds of its operands, and DuckDB's where that is another."""


class Expression(NamedTuple):
    kind: str
    ours: str
    theirs: str


def expression(draw, kind, depth, rule=None):
    kind = draw.choice(["int", "float"]) if kind == "number" else kind
    if rule is None:
        is_leaf = depth == 0 or kind not in RULES or draw.random() < 0.25
        rule = draw.choice(_LEAVES[kind] if is_leaf else RULES[kind])
    ours, theirs = rule if isinstance(rule, tuple) else (rule, _numbered(rule))
    operands = [expression(draw, each, depth - 1) for each in re.findall(r"\{(\w+)\}", ours)]
    return Expression(
        kind,
        _numbered(ours).format(*(f"({each.ours})" for each in operands)),
        theirs.format(*(f"({each.theirs})" for each in operands)),
    )


def reads_a_column(sql):
    return not COLUMNS.keys().isdisjoint(re.findall(r"\w+", re.sub(r"'.*?'", "", sql)))


def rows(draw, count):
    return pa.table(
        {
            name: pa.array(draw.choices([None, *values], k=count), kind)
            for name, (_, kind, values) in COLUMNS.items()
        }
    )


class Oracle:
    def __init__(self, table):
        self._duckdb = duckdb.connect(config={"threads": 1})
        # The optimizer moves a part of an expression out of its branch, or drops it.
        self._duckdb.execute(f"PRAGMA disable_optimizer; SET TimeZone = '{ZONE}'; {_MACROS}")
        self._duckdb.register("given", table)
        self._duckdb.execute(f"CREATE TABLE data AS {_AS_WE_READ}")

    def results(self, sql):
        """For each row a list of its one result, or None if DuckDB refuses the row."""
        return [
            each for (each,) in self._duckdb.execute(f"SELECT TRY([{sql}]) FROM data").fetchall()
        ]
