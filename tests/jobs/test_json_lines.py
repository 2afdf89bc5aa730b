"""JSON Lines: each value is what Python's own parser finds, or is refused."""

import json
import math
import random
from pathlib import Path

import pytest

from tensorops import TensorOpsError
from tests.support.data_sets import read_rows

LATE = '{"y": 1}\n' * 20_000


def saved(text, name="in.jsonl"):
    Path(name).write_text(text)
    return name


def lines(*values):
    return "".join(f'{{"c": {value}}}\n' for value in values)


@pytest.mark.parametrize(
    ("text", "kind", "values"),
    [
        ('{"c": 1, "z": NaN}\n{"z": -Infinity, "c": 2}\n', None, [1, 2]),
        (
            lines(7, '"7a"', 7.0, "NaN", 10**30),
            "string",
            ["7", "7a", "7", None, str(10**30)],
        ),
        (
            lines(7, '"8"', 9.0, '"10.0"', 2**53 + 1, "null"),
            "int64",
            [7, 8, 9, 10, 2**53 + 1, None],
        ),
        (lines('[7, "a", null]', "null", "[]"), "list<string>", [["7", "a", None], None, []]),
        (lines(1, 0.1, 1e300, "Infinity"), None, [1.0, 0.1, 1e300, math.inf]),
        (
            lines('"\\"q\\" \\u00e9\\ud83d\\ude00\\u0000"', '""', '"null"'),
            None,
            ['"q" é😀\0', "", "null"],
        ),
        (lines("true"), "float64", [1.0]),
        (lines("true", "false"), None, [True, False]),
        (lines("[[1], []]", "[null]"), None, [[[1], []], [None]]),
        (LATE + lines("null", '"late"'), None, [None] * 20_001 + ["late"]),
        (lines("[]") * 20_000 + lines("[5]"), None, [[]] * 20_000 + [[5]]),
        ('\ufeff{"c": 1}\r\n \r\n\ufeff{"c": 2}', None, [1, 2]),
    ],
    ids=range(12),
)
def test_it_is_read(text, kind, values):
    assert read_rows(saved(text), "c", types=kind and {"c": kind}) == {"c": values}


@pytest.mark.parametrize(
    ("text", "kind", "says"),
    [
        (lines(7, '"7a"'), None, "several kinds.*--types"),
        (
            lines(7) * 20_000 + lines('"8"'),
            None,
            "line 20001: '8' is of another kind .* int64; --types",
        ),
        (lines(7) * 20_000 + lines(7.5), None, "7.5"),
        (lines(7) * 20_000 + lines("true"), None, "true is of another kind"),
        (lines('"a"') * 20_000 + lines("[1]"), None, r"\[1\] is of another kind"),
        (lines("[1]") * 20_000 + lines('"[1]"'), None, "line 20001: Expected ARRAY"),
        (lines(2**53 + 1, 0.5), None, "9007199254740993"),
        (lines(7) * 20_000 + "\n{oops}\n", None, "line 20002 is not a JSON object"),
        (lines(7.5, '"a"'), "string", "7.5"),
        (lines('{"a": 1}', '"a"'), "string", '{"a":1} cannot be read as string'),
        (lines(2**63), None, "9223372036854775808"),
        ('{"c": 1, "c": 2}\n', None, "duplicate key"),
        (LATE, None, "no column 'c'"),
        (LATE, "int64", "no column 'c'"),
    ],
    ids=range(14),
)
def test_it_is_refused(text, kind, says):
    with pytest.raises(TensorOpsError, match=rf"in\.jsonl.*{says}"):
        read_rows(saved(text), "c", types=kind and {"c": kind})


def test_keys_are_taken_as_they_stand():
    row = {"id": 1, "ID": 2, 'it\'s "x"': 3, "a": {"b": 4, "B": 5, "odd": [1, "x"]}, "line": 6}
    names = ["id", "ID", 'it\'s "x"', "a.b", "a.B", "line"]
    found = read_rows(saved(json.dumps(row)), *names)
    assert found == {name: [at] for at, name in enumerate(names, 1)}


def test_null_values_are_only_strings():
    saved(lines('"NA"', 7, '"8"'))
    assert read_rows("in.jsonl", "c", types={"c": "int64"}, null_values="NA") == {"c": [None, 7, 8]}


@pytest.mark.parametrize("cores", [1, 2])
def test_random_rows_in_many_files_and_blocks(cores):
    draw = random.Random(cores)

    def maybe(value):
        return None if draw.random() < 0.2 else value

    def event():
        return maybe({"id": maybe(draw.randrange(-(2**63), 2**63)), "other": draw.random()})

    def row():
        word = "".join(draw.choices('a"\\\né😀/', k=draw.randrange(4)))
        whole = {"s": maybe(word), "f": draw.uniform(-9, 9) * 10 ** draw.randrange(-300, 300)}
        whole["e"] = maybe([event() for _ in range(draw.randrange(4))])
        return {key: value for key, value in whole.items() if draw.random() < 0.9}

    files = [[row() for _ in range(draw.choice([1, 3, 200]))] for _ in range(12)]
    for at, in_file in enumerate(files):
        saved(
            "\n".join(json.dumps(each, ensure_ascii=at % 2) for each in in_file), f"{at:02}.jsonl"
        )
    every = [each for in_file in files for each in in_file]
    assert read_rows("*.jsonl", "s", "f", "e.id", batch_bytes=20_000, cores=cores) == {
        "s": [each.get("s") for each in every],
        "f": [each.get("f") for each in every],
        "e.id": [each.get("e") and [e and e["id"] for e in each["e"]] for each in every],
    }
