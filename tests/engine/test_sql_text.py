"""SQL's functions of text and lists, and its casts, against DuckDB and within their size rules."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from tensorops import InternalError, InvalidArgumentError, InvalidTypeError
from tensorops.data.strings import Strings
from tensorops.data.tensor import Tensor
from tensorops.features.conversion.arrow_types import to_tensor
from tensorops.features.conversion.converter import Converter
from tensorops.features.sql import casts, table
from tensorops.features.sql.scope import Scope
from tensorops.wire.codecs.arrow.writing import to_array
from tensorops_server.engine.cpu.native.registers import word
from tensorops_server.engine.cpu.sql import text_loops
from tests.engine.test_executor import check_guard_bytes, compiled

TEXTS = [None, "", "a", "aaa", "ab", " a,b,,c ", "é,用😀é", "\u00a0\u2003a\t\u3000 ", "\0a\u200b"]
TEXTS += ["12345678é,a", "a longer text, all in ASCII"]
PARTS = [None, "", "a", "aa", ",", "é", "用😀", "ab"]
PLACES = [None, -(2**31), -9, -3, -2, -1, 0, 1, 2, 3, 8, 9, 2**31]
NUMBER_LISTS = [[], [1], [None], [1, None, 3], [0, -128, 127, 1]]
TEXT_LISTS = [[], [""], [None], ["a", None, "é"], ["ab", "", "a", "用😀"]]
SMALL_LISTS = pa.array(NUMBER_LISTS, pa.list_(pa.int8()))
FLOAT_LISTS = pa.array([[], [-0.0, None], [0.1, 1.0]], pa.list_(pa.float32()))

# Our name, DuckDB's spelling, and the values of each operand.
CASES = [
    *((each, f"a {each} b", TEXTS, TEXTS) for each in ("=", "<>", "<", "<=", ">", ">=", "||")),
    *((each, f"{each}(a, b)", TEXTS, TEXTS) for each in ("coalesce", "least", "greatest")),
    *((each, f"{each}(a, b)", TEXTS, PARTS) for each in ("starts_with", "contains")),
    *((each, f'"{each}"(a, b)', TEXTS, PLACES) for each in ("left", "right", "substr")),
    ("is null", "a IS NULL", TEXTS),
    ("if", "if(a, b, c)", [None, True, False], TEXTS, PARTS),
    ("length", "length(a)", TEXTS),
    ("trim", "trim(a)", TEXTS),
    ("substr", "substr(a, b, c)", TEXTS, PLACES, PLACES),
    ("left", '"left"(a, b)', TEXTS, pa.array([None, 0, 2, 200], pa.uint8())),
    ("split_part", "split_part(a, b, c)", TEXTS, PARTS, PLACES),
    ("replace", "replace(a, b, c)", TEXTS, PARTS, PARTS),
    *(("len", "len(a)", each) for each in (SMALL_LISTS, TEXT_LISTS)),
    *(("index", "a[b]", each, PLACES) for each in (SMALL_LISTS, NUMBER_LISTS, TEXT_LISTS)),
    *(
        ("slice", "coalesce(a[b:c], [])", each, PLACES, PLACES)
        for each in (SMALL_LISTS, TEXT_LISTS)
    ),
    ("list_contains", "list_contains(a, b)", TEXT_LISTS, PARTS),
    ("list_contains", "list_contains(a, b)", SMALL_LISTS, [None, 0, 1, 3, 257, -128]),
    ("list_contains", "list_contains(a, b)", NUMBER_LISTS, [None, 1.0, 1.5]),
    ("list_contains", "list_contains(a, b)", FLOAT_LISTS, [None, 0.0, 0.1, 1.0]),
]


def prepared(build, *operands):
    """An operand is a literal, or else a column as a tensor or in Arrow."""
    columns = {
        str(at): x if isinstance(x, Tensor) else to_tensor(x)
        for at, x in enumerate(operands)
        if isinstance(x, Tensor | pa.Array)
    }

    def graph_of(graph, wanted, *inputs):
        scope, nodes = Scope(graph, inputs[0], {}), dict(zip(columns, inputs, strict=True))
        given = [nodes.get(str(at)) or scope.constant(x) for at, x in enumerate(operands)]
        wanted.add("y", build(scope, *given), with_nulls=True)

    return compiled(graph_of, **columns)


def result(build, *operands):
    """It runs once more between guard bytes."""
    code, batch = prepared(build, *operands)
    y = code.run(batch)["y"]
    check_guard_bytes(code, code.measure(batch.inputs), parts=2)
    return y


def values(build, *operands):
    return to_array(result(build, *operands)).to_pylist()


def function(name):
    return lambda scope, *operands: table.apply(scope, name, *operands)


def cast_to(dtype, *, or_null=False):
    def build(scope, x, mask=None):
        return casts.cast(scope.within(mask), x, dtype, or_null=or_null)

    return build


def every_combination(operands):
    positions = zip(*itertools.product(*(range(len(each)) for each in operands)), strict=True)
    return [pa.array(each).take(list(at)) for each, at in zip(operands, positions, strict=True)]


def by_duckdb(spelling, columns):
    rows = duckdb.from_arrow(pa.table(dict(zip("abc", columns, strict=False))))
    return [y for (y,) in rows.project(spelling).fetchall()]


@pytest.mark.parametrize("case", CASES, ids=[each[1] for each in CASES])
def test_a_function_gives_what_duckdb_does_for_columns_and_for_literals(case):
    name, spelling, *operands = case
    columns = every_combination(operands)
    expected = by_duckdb(spelling, columns)
    assert values(function(name), *columns) == expected
    for at, column in enumerate(columns if len(columns) > 1 else ()):
        cells = column.to_pylist()
        for literal in set(cells) - {None} if not pa.types.is_list(column.type) else ():
            rows = [row for row, cell in enumerate(cells) if cell == literal]
            given = [literal if k == at else each.take(rows) for k, each in enumerate(columns)]
            assert values(function(name), *given) == [expected[row] for row in rows], literal


def test_each_kernel_of_text_has_a_case():
    seen = {"convert", "integer_to_text", "replace"}  # These have tests of their own.
    for name, _, *operands in CASES:
        code, _ = prepared(function(name), *every_combination(operands))
        seen |= {line.node.function.name for line in code.compiled.lines}
    assert seen >= text_loops.KERNELS.keys()


def test_trim_takes_the_characters_to_drop():
    texts = pa.array(TEXTS)
    for dropped in ("", "a", " aé,"):
        assert values(function("trim"), texts, dropped) == by_duckdb(
            f"trim(a, '{dropped}')", [texts]
        )


def test_positions_at_the_ends_of_int64_do_not_overflow():
    far, texts = pa.array([-(2**63), 2**63 - 1]), pa.array(["é,b"] * 2)
    assert values(function("substr"), texts, far) == ["é,b", ""]
    assert values(function("substr"), texts, 2, far) == ["é", ",b"]
    assert values(function("substr"), texts, far, far) == ["", ""]
    assert values(function("left"), texts, far) == values(function("right"), texts, far)
    assert values(function("left"), texts, far) == ["", "é,b"]
    for separator in (",", ""):
        assert values(function("split_part"), texts, separator, far) == ["", ""]
    lists = pa.array([[1, 2]] * 2)
    assert values(function("index"), lists, far) == [None, None]
    assert values(function("slice"), lists, far, -1) == [[1, 2], []]
    assert values(function("slice"), lists, far, far) == [[], []]


def test_results_that_fill_their_bounds_stay_within_them():
    rows = 999
    text, unit = pa.array(["aaaaaa"] * rows), pa.array(["a"] * rows)
    lists = pa.array([["abc"]] * rows)
    reaching = [
        (function("||"), text, "é"),
        (function("if"), pa.array([True] * rows), "long", ""),
        (function("substr"), "long", pa.array([1] * rows)),
        (function("replace"), text, "aaa", "1234567"),
        (function("replace"), "aaa", unit, "1234567"),
        (function("index"), lists, 1),
        (function("slice"), lists, 1, -1),
        (cast_to("string"), pa.array([-(2**63)] * rows)),
        (cast_to("string"), pa.array([2**64 - 1] * rows, pa.uint64())),
    ]
    for build, *operands in reaching:
        code, batch = prepared(build, *operands)
        bounds = batch.state.copy()
        code.run(batch)
        last = code.compiled.registers[code.compiled.lines[0].node]
        at = word(last, "text_bytes")
        assert batch.state[at] == bounds[at] > 0
        result(build, *operands)


def test_bytes_that_are_no_utf_8_are_neither_left_nor_overrun():
    pieces = [b"\x80\x80", b"a\xf0", b"\xff", b"\x80 a\xc2", b" \xe2\x80", b""]
    broken = Tensor(Strings.from_bytes(pieces, (len(pieces),)), "string")
    slices = [("trim",), ("split_part", "", -1), ("substr", -1, 2), ("substr", 2)]
    slices += [(name, count) for name in ("left", "right") for count in (-1, 0, 1, 9)]
    for name, *others in slices:
        found = result(function(name), broken, *others).data
        for piece, (start, stop) in zip(pieces, itertools.pairwise(found.offsets), strict=True):
            assert found.text[start:stop].tobytes() in piece
    assert values(cast_to("int64", or_null=True), broken) == [None] * len(pieces)


def test_a_search_that_a_naive_one_would_not_finish():
    text, part = pa.array(["a" * 4_000_000 + "b"]), pa.array(["a" * 2_000_000 + "b"])
    assert values(function("contains"), text, part) == [True]
    assert values(function("replace"), text, part, "") == ["a" * 2_000_000]


def test_a_replacement_from_a_column_is_limited_in_the_rows_that_take_it():
    def replaced(scope, x, new, mask):
        return table.apply(scope.within(mask), "replace", x, scope.constant("a"), new)

    columns = pa.array(["a" * 32, "a" * 33]), pa.array(["b" * 32] * 2)
    assert values(replaced, *columns, pa.array([True, False])) == ["b" * 1024, None]
    with pytest.raises(InvalidArgumentError, match="element 1 of replace would be over 16 times"):
        values(replaced, *columns, pa.array([True, True]))


def test_lists_need_a_position_for_each_row():
    assert prepared(function("index"), pa.array([[1, 2]]), pa.array([1, 1]))[1] is None


def test_numbers_become_their_digits():
    powers = [10**digits + step for digits in range(19) for step in (-1, 0)]
    signed = [*powers, *(-each for each in powers), -(2**63), 2**63 - 1]
    unsigned = [0, 10**19 - 1, 10**19, 2**64 - 1]
    for numbers, kind in ((signed, "int64"), (unsigned, "uint64"), ([-128, 7], "int8")):
        found = values(cast_to("string"), pa.array([None, *numbers], kind))
        assert found == [None, *map(str, numbers)]
    assert values(cast_to("string", or_null=True), pa.array([3.0, 3.5])) == ["3", None]


@pytest.mark.parametrize(
    ("dtype", "good", "expected", "bad"),
    [
        ("int8", ["12", "-3.0", "NaN"], [12, -3, None], "128"),
        ("int64", ["9007199254740993"], [9007199254740993], "1.5"),
        ("float64", ["0.1", "2e-3", "inf", "nan"], [0.1, 0.002, None, None], "one"),
        ("bool", ["true", "N"], [True, False], "2"),
        ("date", ["2025-03-09"], [date(2025, 3, 9)], "2025-02-30"),
        ("timestamp[us]", ["2025-03-09 12:30:00"], [datetime(2025, 3, 9, 12, 30)], "noon"),
        ("int64", [Decimal("2.00")], [2], Decimal("2.50")),
    ],
)
def test_a_cast_is_exact_or_refused_in_the_rows_that_take_it(dtype, good, expected, bad):
    x, others = pa.array([*good, None, bad]), [True] * (len(good) + 1)
    assert values(cast_to(dtype, or_null=True), x) == [*expected, None, None]
    for left_out in (False, None):
        assert values(cast_to(dtype), x, pa.array([*others, left_out])) == [*expected, None, None]
    with pytest.raises(InvalidArgumentError, match=f"element {len(others)} cannot be cast to"):
        values(cast_to(dtype), x)


@pytest.mark.parametrize(
    ("x", "dtype"),
    [([True], "string"), ([date(2025, 3, 9)], "string"), ([1], "date"), ([[1]], "int64")],
)
def test_a_cast_that_the_table_lacks_is_refused_before_any_row(x, dtype):
    with pytest.raises(InvalidTypeError, match=r"there is no cast|takes single values"):
        prepared(cast_to(dtype), pa.array(x))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_cast_that_fails_within_its_callback_gives_no_result(monkeypatch):
    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr(Converter, "from_arrow", fail)
    with pytest.raises(InternalError, match="a cast to int64 was interrupted, or has failed"):
        values(cast_to("int64"), pa.array(["1"]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_cast_runs_in_threads_and_in_a_fork():
    code, _ = prepared(cast_to("int64"), pa.array(["1"]))

    def is_right(number):
        batch = code.measure({"0": to_tensor(pa.array([str(number)] * 100))})
        return bool(np.all(code.run(batch)["y"].data == number))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(40)))
    if not (child := os.fork()):
        try:
            os._exit(0 if is_right(7) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("last", [None, "", "else", "the longest of them all"])
@pytest.mark.parametrize("taken", range(7))
def test_a_case_has_room_for_its_longest_literal_and_not_for_all(taken, last):
    """A branch that is None is a column."""
    branches, rows = ["four", "a longer literal", None, "", "another literal", "é"], 100

    def case(scope, n, column):
        def branch(text):
            return column if text is None else scope.constant(text)

        result = branch(last)
        for number, text in enumerate(branches):
            condition = table.apply(scope, "=", n, scope.constant(number))
            result = table.apply(scope, "if", condition, branch(text), result)
        return result

    columns, expected = (pa.array([taken] * rows), pa.array(["c"] * rows)), [*branches, last][taken]
    assert values(case, *columns) == ["c" if expected is None else expected] * rows
    code, batch = prepared(case, *columns)
    bounds = [batch.state[word(at, "text_bytes")] for at in code.compiled.registers.values()]
    longest = max(len(each or "") for each in [*branches, last])
    assert max(bounds) == rows * (longest + [*branches, last].count(None))
