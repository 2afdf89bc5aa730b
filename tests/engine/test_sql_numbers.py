"""The kernels for numbers and logic, against exact arithmetic, mpmath and DuckDB."""

import hashlib
import itertools
import math
from fractions import Fraction

import duckdb
import mpmath
import numpy as np
import pyarrow as pa
import pytest

from tensorops import InvalidArgumentError
from tensorops.features.conversion import table
from tensorops.features.graph.functions import FUNCTIONS
from tensorops.features.sql import numbers
from tensorops.features.sql.scope import Scope
from tensorops_server.engine.cpu.sql import arithmetic, calendar, logarithms, logic, trigonometry
from tests.engine.test_executor import check_guard_bytes, compiled
from tests.support.expressions import column, compile_expressions, evaluate

LEAST, MOST = -(2**63), 2**63 - 1
INTEGERS = [None, 0, 1, -1, 2, -7, 7, 1250, -1249, 2**31, 3_037_000_500, MOST, LEAST, LEAST + 1]
FLOATS = [None, math.nan, 0.0, -0.0, 0.5, -2.5, 2.675, 0.49999999999999994, 1, -1, 3, -8, 1250]
FLOATS += [2.0**52 + 1, 1e300, -1e300, 5e-324, math.inf, -math.inf]
BOOLEANS = [None, False, True]


def floats(values):
    return column(values, "float64")


def every_pair(values):
    return zip(*itertools.product(values, repeat=2), strict=True)


def from_duckdb(sql, **columns):
    """Gives null where DuckDB fails or gives what is not finite."""
    rows = pa.table({name: pa.array(x, from_pandas=True) for name, x in columns.items()})
    found = duckdb.from_arrow(rows).project(f"TRY({sql})").fetchall()
    return [x if x is None or math.isfinite(x) else None for (x,) in found]


def toward_zero(a, b):
    return math.trunc(Fraction(a, b))


def half_away(x, step):
    return (abs(x) + step // 2) // step * step * (-1 if x < 0 else 1)


@pytest.mark.parametrize(
    ("sql", "exact"),
    {
        "a + b": lambda a, b: a + b,
        "a - b": lambda a, b: a - b,
        "a * b": lambda a, b: a * b,
        "a // b": lambda a, b: toward_zero(a, b) if b else None,
        "a % b": lambda a, b: a - b * toward_zero(a, b) if b else None,
        "-a": lambda a, b: -a,
        "abs(a)": lambda a, b: abs(a),
        "round(a, -2)": lambda a, b: half_away(a, 100),
        "round(a, -1)": lambda a, b: half_away(a, 10),
    }.items(),
)
def test_integers_are_exact_or_refused_in_the_rows_that_take_the_branch(sql, exact):
    a, b = every_pair(INTEGERS)
    b = b if " b" in sql else a
    results = [None if None in pair else exact(*pair) for pair in zip(a, b, strict=True)]
    fits = [each is None or LEAST <= each <= MOST for each in results]
    columns = {"a": column(a, "int64"), "b": column(b, "int64")}
    expected = [each if fit else 42 for each, fit in zip(results, fits, strict=True)]
    assert evaluate(f"if(fits, {sql}, 42)", fits=column(fits, "bool"), **columns) == expected
    code, _ = compile_expressions([f"if(row, {sql}, 42)"], {"row": column(fits, "bool"), **columns})
    for row in np.flatnonzero(~np.array(fits)):
        batch = code.measure({"row": column(np.arange(len(a)) == row, "bool"), **columns})
        with pytest.raises(InvalidArgumentError, match=f"element {row} overflows int64"):
            code.run(batch)


@pytest.mark.parametrize(
    "sql",
    [
        *(f"a {each} b" for each in ("+", "-", "*", "/", "%", "=", "<>", "<", "<=", ">", ">=")),
        *(f"{each}(a)" for each in ("-", "abs", "sign", "floor", "ceil", "round", "sqrt")),
        *(f"round(a, {digits})" for digits in (2, 100, 400)),
        "a IS NULL",
    ],
)
def test_floats_agree_with_duckdb(sql):
    a, b = every_pair(FLOATS)
    assert evaluate(sql, a=floats(a), b=floats(b)) == from_duckdb(sql, a=a, b=b)


@pytest.mark.parametrize("digits", [-25, -2, 0, 1, 2, 15, 22, 25])
def test_rounding_agrees_with_duckdb_at_halves_and_at_the_last_digits(digits):
    draw = np.random.default_rng(4)
    halves = draw.integers(-(10**5), 10**5, 1000) + 0.5
    long = draw.random(3000) * 10.0 ** draw.integers(12, 19, 3000)
    x, sql = np.concatenate([halves, long]) / 10.0**digits, f"round(x, {digits})"
    assert evaluate(sql, x=floats(x)) == from_duckdb(sql, x=x)


@pytest.mark.parametrize(
    ("values", "dtype"), [(FLOATS[:-2], "float64"), (INTEGERS, "int64"), (BOOLEANS, "bool")]
)
def test_choices_and_three_valued_logic_agree_with_duckdb(values, dtype):
    a, b = every_pair(values)
    expressions = ["least(a, b)", "greatest(a, b)", "coalesce(a, b)", "nullif(a, b)"]
    expressions += ["if(a < b, b, a)", "a = a AND b > a", "a < b OR a = a", "NOT a = b"]
    expressions += ["a AND b", "a OR b"] if dtype == "bool" else ["round(a / 3, -2)", "a IN (1, 7)"]
    for sql in expressions:
        found = evaluate(sql, a=column(a, dtype), b=column(b, dtype))
        assert found == from_duckdb(sql, a=a, b=b), sql


def test_narrow_and_unsigned_integers_are_computed_as_int64():
    small, large = column([-128, 127], "int8"), column([2**63 - 1, 2**63], "uint64")
    assert evaluate("x * x", x=small) == [16_384, 16_129]
    assert evaluate("if(x < 0, x, 1000)", x=small) == [-128, 1000]
    assert evaluate("y / 2", y=large) == [2.0**62] * 2
    assert evaluate("if(x < 0, y - 1, 0)", x=small, y=large) == [2**63 - 2, 0]
    with pytest.raises(InvalidArgumentError, match="element 1 overflows int64"):
        evaluate("y > 0", y=large)


@pytest.mark.parametrize(
    ("name", "target"),
    [("BOOLEAN", "bool"), ("TINYINT", "int8"), ("BIGINT", "int64"), ("FLOAT", "float32")],
)
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (FLOATS[2:-2], "float64"),
        ([None, 0, 1, 0.5, 2**24 - 1, 2**24], "float32"),
        ([*INTEGERS, 127, 128, -128, -129], "int64"),
        ([0, 1, 2**63 - 1, 2**63], "uint64"),
        (BOOLEANS, "bool"),
    ],
)
def test_casts_follow_the_table_of_conversions(values, dtype, name, target):
    array, x = pa.array(values, dtype), column(values, dtype)
    given = table.Values(table.kind_of(array.type), array)
    expected = table.convert(given, pa.type_for_alias(target)).to_pylist()
    assert evaluate(f"TRY_CAST(x AS {name})", x=x) == expected
    if expected.count(None) == values.count(None):
        assert evaluate(f"CAST(x AS {name})", x=x) == expected
    else:
        with pytest.raises(InvalidArgumentError, match=r"element \d+ (cannot be cast|overflows)"):
            evaluate(f"CAST(x AS {name})", x=x)


def arguments(name):
    """Made by exact operations only, so that all machines draw the same."""
    draw, count = np.random.default_rng(7), 600
    any_size = np.ldexp(1 + draw.random(count), draw.integers(-1074, 1023, count))
    near_one = 1 + np.ldexp(draw.random(count) - 0.5, draw.integers(-50, 1, count))
    signed = 2 * draw.random(count) - 1
    if name in ("sin", "cos"):
        near_an_axis = np.ldexp(draw.random(count), draw.integers(1, 40, count)) // 1 * math.pi / 2
        hardest = [math.ldexp(6_381_956_170_095_103, 797), 1e22, 2.0**20, 1.7976931348623157e308]
        return [np.concatenate([any_size * signed, 8 * signed, near_an_axis, hardest])]
    if name == "exp":
        return [np.concatenate([709 * signed, signed, near_one - 1, [-745, -740, 709.78]])]
    x = np.concatenate([any_size, near_one, 1 + 0.45 * signed])
    if name != "pow":
        return [x]
    x = x[x != 1]
    logarithm = np.where(abs(x - 1) < 0.5, 1.5 * abs(x - 1), abs(np.frexp(x)[1]) + 1)
    return [x, 700 * (2 * draw.random(x.size) - 1) / logarithm]


ELEMENTARY = {
    "ln": (mpmath.log, 0.9),
    "log2": (lambda x: mpmath.log(x, 2), 0.51),
    "log10": (mpmath.log10, 0.51),
    "exp": (mpmath.exp, 0.8),
    "pow": (mpmath.power, 0.8),
    "sin": (mpmath.sin, 0.9),
    "cos": (mpmath.cos, 0.9),
}


def elementary(name):
    columns = dict(zip("xy", map(floats, arguments(name)), strict=False))
    return evaluate(f"{name}({', '.join(columns)})", **columns)


@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary_functions_are_within_a_unit_of_the_last_place(name):
    exact, most_units = ELEMENTARY[name]
    with mpmath.workprec(120):
        for found, *given in zip(elementary(name), *arguments(name), strict=True):
            expected = exact(*map(mpmath.mpf, given))
            assert abs(found - expected) / math.ulp(float(expected)) < most_units, given


def test_elementary_functions_keep_their_bits():
    results = np.concatenate([elementary(name) for name in ELEMENTARY])
    assert hashlib.sha256(results.tobytes()).hexdigest()[:16] == "c181f2af38a8f9a4"


def test_what_has_an_exact_answer_gets_it():
    twos, tens = range(-1074, 1024), range(23)
    assert evaluate("log2(x)", x=floats([math.ldexp(1, n) for n in twos])) == [*twos]
    assert evaluate("pow(2, x)", x=floats(twos)) == [math.ldexp(1, n) for n in twos]
    assert evaluate("log10(x)", x=floats([10**n for n in tens])) == [*tens]
    powers = [(x, n, x**n) for x in range(-300, 300) for n in range(54) if abs(x**n) < 2**53]
    powers += [(x * 2.0**-90, n, math.ldexp(p, -90 * n)) for x, n, p in powers if n < 11]
    powers += [(x**4, 0.75, x**3) for x in range(9000)] + [
        (4.0**-n, -0.5, 2**n) for n in range(500)
    ]
    x, y, expected = zip(*powers, strict=True)
    assert evaluate("pow(x, y)", x=floats(x), y=floats(y)) == [*expected]
    assert evaluate("ln(x + 1) + sin(x) + exp(x) + cos(x)", x=floats([0])) == [2]


@pytest.mark.parametrize("name", ELEMENTARY)
def test_the_edges_of_elementary_functions_agree_with_duckdb(name):
    x, y = every_pair(FLOATS)
    sql = "pow(x, y)" if name == "pow" else f"{name}(x)"
    found, expected = evaluate(sql, x=floats(x), y=floats(y)), from_duckdb(sql, x=x, y=y)
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), rtol=3e-16)


@pytest.mark.parametrize(("rows", "parts"), [(1, 1), (7, 3), (2100, 2)])
def test_no_kernel_writes_outside_its_room(rows, parts):
    expressions = [
        "round(abs(x) + floor(x) - ceil(x) * sqrt(x) / sign(x) % 3, 1) + round(x, -1)",
        "pow(ln(x), log2(x)) + log10(exp(x)) + sin(x)",
        "round(abs(n) + n - n * n // n % 7, -1)",
        "if(x < 1 AND n = 1 OR NOT x IS NULL, least(x, 1), greatest(coalesce(x, 1), 2))",
        "if(n < 1 AND x = 1, least(n, 1), greatest(coalesce(n, u), 2))",
        "TRY_CAST(x AS BOOLEAN)",
        "TRY_CAST(x AS FLOAT)",
        "year(t) + month(t) + day(t) + hour(t) + minute(t) + isodow(t) + dayofyear(t) + week(t)",
        "TRY_CAST(t AS DATE)",
    ]
    columns = {
        "x": floats((FLOATS * rows)[:rows]),
        "n": column(([3, None, 0, -128] * rows)[:rows], "int8"),
        "u": column(range(rows), "uint64"),
        "t": column((INTEGERS[:-3] * rows)[:rows], "timestamp[ms,Europe/Paris]"),
    }
    seen = check_guard_bytes(*compile_expressions(expressions, columns), parts)

    def halved(graph, wanted, x):
        wanted.add("y", numbers.cast(Scope(graph, x, {}), x, "float16", or_null=True))

    seen |= check_guard_bytes(*compiled(halved, x=columns["x"]), parts)
    modules = arithmetic, calendar, logarithms, logic, trigonometry
    assert seen >= {name for module in modules for name in vars(module) if name in FUNCTIONS}
