"""fit: its rows, on every kind of column and of data set."""

import datetime as dt
import gzip
import os
import random
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import TensorOpsError
from tensorops_server import cli, fit
from tensorops_server.jobs.fitting import counting, hash_tables
from tensorops_server.jobs.running import runners
from tests.support.data_sets import contents, expected, fitted, read_rows, rows, write

WORDS = ["hat", "sock", "hat", None, "cap", "belt", "sock", "hat"]


def test_the_command_writes_the_documented_file(capsys):
    write({"item": WORDS, "user": [5, 7, 7, -2, 30, None, None, None]}, Path("in.parquet"))
    cli.main(["fit", "in.parquet", "--columns", "item, user", "-o", "new/vocab", "--progress"])
    assert rows("new/vocab/item.parquet") == [("hat", 3), ("sock", 2), ("cap", 1), ("belt", 1)]
    assert rows("new/vocab/user.parquet") == [(7, 2), (30, 1), (5, 1), (-2, 1)]
    assert parquet.read_schema("new/vocab/user.parquet").metadata == {b"tensorops.format": b"1"}
    assert sorted(contents(Path("new/vocab"))) == ["item.parquet", "user.parquet"]
    printed = capsys.readouterr()
    assert printed.out == "item: 4 values\nuser: 4 values\n"
    assert "count: 100%" in printed.err
    assert "write: 100%" in printed.err


@pytest.mark.parametrize(
    ("limits", "size"), [({"min_count": 2}, 2), ({"top_k": 3}, 3), ({"min_count": 4}, 0)]
)
def test_limits(limits, size):
    assert fitted(write({"x": WORDS}, Path("in.parquet")), **limits) == expected(WORDS)[:size]


def _times(kind):
    return pa.array([5, -3, None, 5, 0, 86_400], pa.int64()).cast(kind)


@pytest.mark.parametrize("extension", ["parquet", "feather"])
@pytest.mark.parametrize(
    "column",
    [
        pa.array([-128, 127, 0, None, 0], pa.int8()),
        pa.array([2**32 - 1, 0, 7, 7], pa.uint32()),
        pa.array([-(2**63), 2**63 - 1, 0, -1, 2**60, 2**60 + 1, None]),
        pa.array([2**64 - 1, 2**63, 2**63 - 1, 0], pa.uint64()),
        pa.array([True, None, False, False]),
        pa.array(["", "a", "a\0", "a\0\0", "é", "用", "😀", "12345678", "123456789", "", None]),
        pa.array([b"\xff", b"a", b"", b"\xff\0", None]),
        pa.array([b"a", b"b"]),
        pa.array([uuid.UUID(int=n).bytes for n in (2**127, 1, 1, 2)], pa.uuid()),
        pa.array([dt.date(2025, 3, 9), dt.date(1960, 1, 1), None]),
        _times(pa.timestamp("us", "Europe/Paris")),
        _times(pa.duration("ms")),
    ],
    ids=lambda column: str(column.type),
)
def test_each_kind_keeps_its_type(column, extension):
    assert fitted(write({"x": column}, Path(f"in.{extension}"))) == expected(column.to_pylist())
    assert parquet.read_schema("vocab/x.parquet").field("value").type == column.type


def test_layouts_agree_and_lists_count_their_elements():
    lists = [["a", None, "b"], None, [], ["a"]]
    kinds = [
        pa.list_(pa.string()),
        pa.large_list(pa.large_string()),
        pa.list_view(pa.string_view()),
    ]
    for number, kind in enumerate(kinds):
        write({"x": pa.array(lists, kind)}, Path(f"lists/{number}.feather"))
    write({"x": [[], None]}, Path("lists/untyped.parquet"))
    assert fitted("lists") == [("a", 6), ("b", 3)]

    words = pa.array(WORDS)
    write({"x": words.dictionary_encode()}, Path("words/0.parquet"))
    write({"x": pa.compute.run_end_encode(words)}, Path("words/1.arrow"))
    write({"x": pa.nulls(3)}, Path("words/2.parquet"))
    assert fitted("words") == expected(2 * WORDS)


@pytest.mark.parametrize(
    "extension", ["parquet", "feather", "arrow", "csv", "tsv", "jsonl", "csv.gz", "jsonl.zst"]
)
@pytest.mark.filterwarnings("ignore:.*--null-values")
def test_every_format(extension):
    words = ["007", "7", "NA", None, 'a "b",\tc\nd', "2024-01-01", "007"]
    write({"other": range(7), "x": words}, Path(f"in/a.{extension}"))
    write({"x": ["2024-01-01"]}, Path(f"in/b.{extension}"))
    write({"x": pa.array([], pa.float64())}, Path(f"in/empty.{extension}"))
    assert fitted("in") == expected([*words, "2024-01-01"])


def test_a_folder_and_a_glob_are_one_data_set():
    write({"x": [1, 2]}, Path("in/day=1/store=007/part-0.parquet"))
    write({"x": [2]}, Path("in/day=2/store=a%2Fb/part-0.parquet"))
    write({"x": [3]}, Path("in/day=__HIVE_DEFAULT_PARTITION__/store=007/part-0.parquet"))
    write({"x": [9]}, Path("in/_temporary/0/part-0.parquet"))
    Path("in/day=2/store=a%2Fb/part-1.parquet").touch()
    Path("in/day=1/store=007/.part-0.parquet.crc").write_text("crc")
    Path("in/_SUCCESS").write_text("{}")
    for source in ("in", "in/", "in/*", "in/**/*.parquet", "in/day=*/*/part-?.parquet"):
        assert fitted(source) == [(2, 2), (3, 1), (1, 1)]
    assert fitted(["in/day=1", "in/day=[12]"]) == [(2, 2), (1, 1)]
    assert fitted("in", "day") == [(1, 2), (2, 1)]
    assert fitted("in", "store") == [("007", 3), ("a/b", 1)]
    assert fitted("in", "day", types={"day": "string"}) == [("1", 2), ("2", 1)]


@pytest.mark.parametrize("extension", ["parquet", "feather", "jsonl"])
def test_a_column_comes_before_a_field_of_a_struct(extension):
    table = {"a": [{"b": 1, "c": "x"}, None, {"b": 1, "c": None}], "a.b": [5, 6, 6]}
    fit(write(table, Path(f"in.{extension}")), ["a.b", "a.c"], "vocab")
    assert rows("vocab/a.b.parquet") == [(6, 2), (5, 1)]
    assert rows("vocab/a.c.parquet") == [("x", 1)]


def test_a_file_with_no_header_takes_names_and_types():
    Path("day_0").write_text("1\t\t68fd1e64\n0\t007\t\n0\t7\t68fd1e64\n")
    line = "fit day_0 --format tsv --names label,i1,c1 --types i1=int32 --columns i1,c1 -o vocab"
    cli.main(line.split())
    assert (rows("vocab/i1.parquet"), rows("vocab/c1.parquet")) == ([(7, 2)], [("68fd1e64", 2)])


@pytest.mark.parametrize(
    ("name", "text", "saved_as", "keywords"),
    [
        ("in.csv", "x,y\r\né,1\r\n\r\nb,2\r\né,3", "utf-8-sig", {}),
        ("in.csv", '"x","y"\n"é","1"\n"",""\n"b","2"\n"é","3"\n', "utf-8", {}),
        ("in.csv", 'x,y\né,1\nb,2\né,"two\nlines\n"\n', "utf-8", {}),
        ("in.csv", 'x,y,y\né,1,1\nb,2,2\né,"a\nb","c\nd" \n', "utf-8", {}),
        ("in.csv", 'x,y\né,1\nb,2\né,"\n"\n', "utf-8", {}),
        ("in.csv", "x;y\né;1\nb;2\né;3\n", "cp1252", {"delimiter": ";", "encoding": "cp1252"}),
        ("in.tsv", 'x\ty\né\t"open\nb\t"\né\t\n', "utf-8", {"quoting": False}),
        ("in.tsv", 'y\tx\n5" disk\té\n\tb\n\té\n', "utf-16", {"encoding": "utf-16"}),
        ("in.jsonl", '{"x":"é","y":1}\r\n\r\n{"y":"a"}\r\n{"x":"b"}\r\n{"x":"é"}', "utf-8-sig", {}),
    ],
)
def test_text_as_people_save_it(name, text, saved_as, keywords):
    Path(name).write_bytes(text.encode(saved_as))
    assert fitted(name, **keywords) == [("é", 2), ("b", 1)]


def test_json_takes_a_type_from_any_file_or_from_the_flag():
    Path("a.jsonl").write_text('{"y": 1}\n' * 10_001 + '{"x": 9007199254740993}\n')
    Path("b.jsonl").write_text('{"x": 1}\n')
    Path("c.jsonl").write_text('{"x": 18446744073709551615}\n')
    assert fitted("[ab].jsonl") == [(2**53 + 1, 1), (1, 1)]
    assert fitted("[ac].jsonl", types={"x": "uint64"}) == [(2**64 - 1, 1), (2**53 + 1, 1)]


def test_json_is_converted_like_any_format():
    line = '{"id": 7.0, "code": 12, "day": "2025-03-09", "a": {"b": "x"}}\n'
    Path("a.jsonl").write_text(line)
    Path("b.jsonl").write_text("{}\n" * 10_001 + '{"a": {"b": "x"}}\n')
    types = {"id": "int64", "code": "string", "day": "date32"}
    fit("a.jsonl", list(types), "vocab", types=types)
    assert [rows(f"vocab/{name}.parquet")[0][0] for name in types] == [7, "12", dt.date(2025, 3, 9)]
    assert fitted("*.jsonl", "a.b") == [("x", 2)]


def test_types_reconcile_files():
    write({"x": pa.array([1], pa.int32())}, Path("in/a.parquet"))
    pd.DataFrame({"x": [1, None]}).to_parquet("in/b.parquet")
    write({"x": [1]}, Path("in/c.csv"))
    assert fitted("in", types={"x": "int64"}) == [(1, 3)]


@pytest.fixture
def tiny_budget(monkeypatch):
    """Thousands of values then take every path that billions do."""
    monkeypatch.setattr(runners, "LEAST_SHARE", 1)
    monkeypatch.setattr(counting, "BINS", 4)
    monkeypatch.setattr(counting, "_KEYS_AT_ONCE", 1000)
    return 4 << 20


@pytest.mark.parametrize("limits", [{}, {"min_count": 2, "top_k": 12_345}], ids=str)
def test_the_rows_do_not_depend_on_the_split_or_the_budget(limits, tiny_budget):
    draw = np.random.default_rng(0)
    ids = draw.integers(-(2**63), 2**63, 150_000)[(draw.random(200_000) ** 2 * 150_000).astype(int)]
    table = pa.table({"id": ids, "word": [f"{n % 10**9:x}" * (1 + n % 3) for n in ids.tolist()]})
    write(table, Path("one.parquet"), row_group_size=30_000)
    for number, start in enumerate(range(0, len(table), 17_000)):
        write(table[start : start + 17_000], Path(f"many/{99 - number}.feather"))
    fit("one.parquet", table.column_names, "roomy", **limits)
    fit("many", table.column_names, "tight", memory_budget=tiny_budget, **limits)
    for name in table.column_names:
        kept = [row for row in expected(table[name].to_pylist()) if row[1] > bool(limits)]
        assert rows(f"tight/{name}.parquet") == kept[: limits.get("top_k")]
    assert contents(Path("tight")) == contents(Path("roomy"))


def _texts_around_eight_bytes(seed, kind):
    """With NULs, and with last bytes that could be taken for the length of a shorter text."""
    draw = random.Random(seed)
    letters = [*range(9), 97, 127] + [128, 255] * (kind == pa.binary())
    stems = [bytes(7), b"abc\0\0\0\0", b"abcdefg"]
    edges = [
        (stem + bytes([last, 0]))[:size] for stem in stems for last in letters for size in range(10)
    ]
    sizes = draw.choices([*range(10), 8, 8, 8, 16, 17, 40], k=50_000)
    texts = edges + [bytes(draw.choices(letters, k=size)) for size in sizes]
    return pa.array([*texts, *draw.choices(texts, k=20_000), None], pa.binary()).cast(kind)


@pytest.mark.parametrize("kind", [pa.string(), pa.binary()], ids=str)
@pytest.mark.parametrize("is_tight", [False, True])
def test_short_and_long_texts_are_counted_together(kind, is_tight, tiny_budget, monkeypatch):
    spilt, spill = [], counting._Tally._spill

    def noted(tally, left):
        spilt.append(left)
        spill(tally, left)

    monkeypatch.setattr(counting._Tally, "_spill", noted)
    budget = {"memory_budget": tiny_budget} if is_tight else {}
    old, new = (_texts_around_eight_bytes(seed, kind) for seed in (0, 1))
    first = fitted(write({"x": old}, Path("old.parquet")), **budget)
    assert first == expected(old.to_pylist())
    assert any(spilt) == is_tight  # Only the last spill of a task leaves nothing.

    fit(write({"x": new}, Path("new.parquet")), "x", "more", extend="vocab", **budget)
    known = dict(first)
    added = [row for row in expected(new.to_pylist()) if row[0] not in known]
    assert rows("more/x.parquet") == first + added


def test_a_value_may_be_longer_than_the_budget(tiny_budget):
    words = ["a" * 2**20, "b", "a" * 2**20 + "b", "a" * 2**20, "c" * 2**21]
    assert fitted(write({"x": words}, Path("in.parquet")), memory_budget=tiny_budget) == expected(
        words
    )


def test_strings_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(hash_tables.secrets, "randbits", lambda bits: 0)  # Every hash is then 0.
    words = [str(n % 700) * (1 + n % 5) for n in range(1000)]
    assert fitted(write({"x": words}, Path("in.parquet"))) == expected(words)


@pytest.fixture
def files():
    write({"x": [1], "real": [0.5], "none": [None], "money": [Decimal(1)]}, Path("in/a.parquet"))
    write({"x": ["1"]}, Path("in/b.parquet"))
    write({"x": [1]}, Path("x.parquet"))
    Path("cut.parquet").write_bytes(Path("x.parquet").read_bytes()[:-9])
    Path("notes").mkdir()
    Path("notes/README.md").write_text("About the data")
    Path("semi.csv").write_text("x;y\n1;2\n")
    Path("short.csv").write_text("x,y\n1,2\n3\n")
    Path("open.csv").write_text('x,y\n1,ok\n2,"12 inch\n3,hat\n')
    Path("unnamed.csv").write_text('x,,\n0,,\n1,,"a\n2,,""\n')
    Path("twice.csv").write_text("x,x\n1,2\n")
    Path("latin.csv").write_bytes("x\né\n".encode("latin-1"))
    Path("array.json").write_text('[{"x": 1}]')
    Path("mixed.jsonl").write_text('{"x": 1}\n{"x": "1"}\n')
    Path("huge.jsonl").write_text('{"x": 1.0}\n{"x": 9007199254740993.0}\n')
    Path("link").symlink_to(".")
    write({"value": ["earlier"]}, Path("vocab/x.parquet"))


@pytest.mark.parametrize(
    ("line", "mentions"),
    [
        ("in", r"'x' is int64 in \S+/in/a.parquet, but string in \S+/in/b.parquet"),
        ("in --columns nobody --types x=int64", "a.parquet has no column 'nobody', but 'x'"),
        ("in/a.parquet --columns real", "'real': it holds double"),
        ("in/a.parquet --columns real --types real=int64", "a.parquet: column 'real': .*0.5"),
        ("huge.jsonl --types x=int64", "line 2: .*only if they have kept their digits"),
        ("in/a.parquet --columns money", "'money': it holds decimal"),
        ("in/a.parquet --columns none", "only nulls"),
        ("missing", "missing: no such file"),
        ("in/*.csv", "no such file"),
        ("cut.parquet", "cut.parquet: .*Parquet"),
        ("notes", "README.md: .*--format"),
        ("semi.csv --delimiter ,", "no column 'x', but 'x;y'.*--delimiter"),
        ("semi.csv --names x --types x=int64", "semi.csv: column 'x': row 0: 'x;y'"),
        ("short.csv", "short.csv: .*line 3 has fewer fields than the 2 of the header"),
        ("open.csv", "open.csv: line 3 has a quote that is not closed.*12 inch.*--no-quoting"),
        ("open.csv --columns y", "line 3 has a quote"),
        ("unnamed.csv", "line 3 has a quote"),
        ("twice.csv", "several columns"),
        ("latin.csv", "latin.csv: .*--encoding"),
        ("array.json", "line 1 is not a JSON object"),
        ("mixed.jsonl", "'x' has values of several kinds.*--types"),
        ("x.parquet --types y=int64", "--types: .*no column 'y'"),
        ("x.parquet --types x=integer", "'integer', given for 'x', is not a type"),
        ("x.parquet --columns ../x", "cannot name a file"),
        ("x.parquet --top-k 0", "--top-k 0"),
        ("x.parquet --memory-budget 2", "--memory-budget '2' must be a size of 64MiB"),
        ("x.parquet --scratch missing", "--scratch"),
        ("x.parquet -o .", "is an input"),
        ("x.parquet -o link", "is an input"),
        ("x.parquet -o semi.csv", "is a file"),
        ("vocab -o vocab/inner", "part of the data set"),
        ("in/**/a*.parquet --types x=int64 -o in/all.parquet", "part of the data set"),
        ("vocab/**/*.parquet -o vocab/inner", "part of the data set"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(line, mentions, files, folder):
    before = contents(folder)
    with pytest.raises(SystemExit, match=mentions) as stop:
        cli.main(["fit", "--columns", "x", "-o", "vocab", *line.split()])
    assert "\n" not in stop.value.code
    assert contents(folder) == before


def test_a_failed_fit_makes_no_folder_and_a_good_one_spares_other_files(files):
    with pytest.raises(TensorOpsError, match="line 3"):
        fit("short.csv", "x", "new/vocab")
    assert not os.path.exists("new")
    Path("vocab/other.txt").write_text("kept")
    assert fit("x.parquet", ["x"], Path("vocab"), overwrite=True) == {"x": 1}
    assert sorted(os.listdir("vocab")) == ["other.txt", "x.parquet"]
    assert rows("vocab/x.parquet") == [(1, 1)]


def test_text_parts_with_no_rows_do_no_harm():
    write({"x": ["a"]}, Path("in/a.csv"))
    Path("in/b.csv").write_text("x,y")
    assert fitted("in") == [("a", 1)]
    Path("bare").mkdir()
    Path("bare/a.tsv").write_text("a\t1")
    Path("bare/b.tsv.gz").write_bytes(gzip.compress(b""))
    assert fitted("bare", names=["x", "y"]) == [("a", 1)]


def test_an_id_is_spelt_alike_from_a_float_and_from_an_integer():
    write({"x": [12345678901.0, None]}, Path("in/a.parquet"))
    write({"x": [12345678901]}, Path("in/b.parquet"))
    assert fitted("in", types={"x": "string"}) == [("12345678901", 2)]


@pytest.mark.parametrize(
    ("kept", "changed", "kind", "value"),
    [
        (1, 2, "bool", True),
        (dt.datetime(2025, 3, 9), dt.datetime(2025, 3, 9, 3), "date32", dt.date(2025, 3, 9)),
    ],
)
def test_a_type_never_changes_a_value(kept, changed, kind, value):
    assert fitted(write({"x": [kept, None]}, Path("a.parquet")), types={"x": kind}) == [(value, 1)]
    with pytest.raises(TensorOpsError, match=r"row 1: .* cannot be read as"):
        fitted(write({"x": [kept, changed]}, Path("b.parquet")), types={"x": kind})


@pytest.mark.parametrize("extension", ["parquet", "arrow", "csv", "jsonl"])
@pytest.mark.parametrize("days", [[1, None, 2], [None, None, None]])
def test_a_folders_value_wins_over_the_files(extension, days):
    write({"x": [*"abc"], "day": days}, Path(f"in/day=2/a.{extension}"))
    with pytest.warns(UserWarning, match=f"'day': values that gave way .*: {3 - days.count(2)}$"):
        assert fitted("in", "day") == [("2" if extension == "csv" else 2, 3)]
    assert read_rows("in", "day", types={"day": "int8"}, verbatim=True) == {"day": days}


@pytest.mark.filterwarnings("ignore:.*values that gave way")
@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    ("source", "user"),
    [
        ("user=ann/export", "file"),
        ("user=ann/export/year=y/day=d", "file"),
        ("user=ann/export/year=y/day=d/a.*", "file"),
        ("user=ann", "ann"),
        ("user=*/export", "ann"),
    ],
)
def test_a_folder_above_the_data_set_gives_only_what_a_file_lacks(extension, source, user):
    path = Path(f"user=ann/export/year=y/day=d/a.{extension}")
    write({"user": ["file"], "year": ["file"], "day": ["file"]}, path)
    assert read_rows(source, "user", "year", "day") == {"user": [user], "year": ["y"], "day": ["d"]}
    write({"x": ["a"]}, path)
    assert read_rows(source, "x", "user") == {"x": ["a"], "user": ["ann"]}


def test_a_question_mark_in_a_url_is_a_wildcard(folder):
    for day in ("1", "10", "11"):
        write({"x": [day]}, Path(f"g/day={day}/a.csv"))
    for glob in ("day=1?", "day=1?/a.csv", "d?y=1?"):
        assert fitted(f"file://{folder}/g/{glob}") == [("11", 1), ("10", 1)]


@pytest.mark.parametrize(
    ("link", "source"),
    [("b.csv", "in"), ("b.csv", "in/*.csv"), ("day=1/b.csv", "in"), ("day=2", "in/day=*/*.csv")],
)
def test_a_dangling_link_is_refused(link, source):
    for name in ("a.csv", "day=1/a.csv"):
        write({"x": ["a"]}, Path("in", name))
    Path("in/.hidden").symlink_to("gone")
    assert fitted(source)
    Path("in", link).symlink_to("gone")
    with pytest.raises(TensorOpsError, match=f"in/{link} is a link to nothing"):
        fitted(source)


def test_a_shells_star_skips_what_a_glob_does():
    write({"x": ["a"]}, Path("in/a.csv"))
    write({"x": ["failed attempt"]}, Path("in/_temporary/a.csv"))
    Path("in/_committed_1").write_text("{}")
    assert fitted(list(Path("in").iterdir())) == fitted("in/*") == [("a", 1)]
    assert fitted(["in/a.csv", write({"x": ["a"]}, Path("_named.csv"))]) == [("a", 2)]


def test_midnight_in_a_zone_is_that_day():
    midnight = pa.array([dt.datetime(2025, 3, 8, 23)], pa.timestamp("us", "Europe/Paris"))
    path = write({"x": midnight}, Path("a.parquet"))
    assert fitted(path, types={"x": "date32"}) == [(dt.date(2025, 3, 9), 1)]
