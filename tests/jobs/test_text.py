"""CSV and TSV as they are really written: read exactly, or refused with the line and the flag."""

import codecs
import csv
import datetime as dt
import io
import random
import re
import sys
import threading
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import (
    Feature,
    FeatureSet,
    FillNull,
    InvalidArgumentError,
    Standardize,
    TensorOpsError,
)
from tensorops_server import cli, fit, machine, transform
from tensorops_server.jobs.reading.formats import csv_scanner, delimited
from tests.support.data_sets import fitted, read_rows, rows


def saved(text, name="in.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


@pytest.mark.parametrize(
    ("text", "keywords", "values"),
    [
        ('id,c\n1,"tv 55\\""\n2,"a\\\\, b"\n', {"escape": "\\"}, ['tv 55"', "a\\, b"]),
        ('id,c\n1,"Dawn\n2,"Live" at home\n', {"quoting": False}, ['"Dawn', '"Live" at home']),
        ("1::Dawn: Part 2\n", {"delimiter": "::", "names": ["id", "c"]}, ["Dawn: Part 2"]),
        ('id, c\n1, hat\n2, "a, b"\n', {"delimiter": ", "}, ["hat", "a, b"]),
        ('id,c\n1, "5 inch\n2, 7"\n3,"a ""b"""\n', {}, [' "5 inch', ' 7"', 'a "b"']),
        ('id,c\n1,"x\\y,"\n', {"escape": "\\"}, ["x\\y,"]),
        ('id,c\n"1" ,"a ""b"""  \n2,c"\n', {}, ['a "b"', 'c"']),
        ('id,c\n1,a\\"b\\\\\n2,"\\\\" \n', {"escape": "\\"}, ['a\\"b\\\\', "\\"]),
        ('id c\n"1" "a b"\n"2" \n', {"delimiter": " "}, ["a b", None]),
        ('id::c\n1::"\x1f::\0\ufdd0"\n', {"delimiter": "::"}, ["\x1f::\0\ufdd0"]),
        ('\ufeff\ufeff"id,1",c\n1,hat\n', {}, ["hat"]),
        ('id::c\n1::"a::b"\n', {"delimiter": "::"}, ["a::b"]),
        ('idsc\r\n1s"a\r\nb"\r\n', {"delimiter": "s"}, ["a\r\nb"]),
        ("\t\n\t\n", {"delimiter": "\t", "names": ["id", "c"]}, []),
        ("\t\n\t\n", {"delimiter": "\t", "names": ["id", "c"], "verbatim": True}, [None, None]),
        (",\nid,c\n,\n1,hat\r\n , \r\n,,,\n2,\n,", {}, ["hat", None]),
        ('id,c\n1,"a\n,\n"\n,\n"",\n', {}, ["a\n,\n", None]),
        ('id,c\r\n1,"a\\"\r\n,\r\n"\r\n,\r\n', {"escape": "\\"}, ['a"\r\n,\r\n']),
        ("39, Private\n50, State\n", {"names": ["id", "c"]}, ["Private", "State"]),
        (
            "39, Private\n50, State\n",
            {"names": ["id", "c"], "verbatim": True},
            [" Private", " State"],
        ),
        ("39,Private\n50, State\n", {"names": ["id", "c"]}, ["Private", " State"]),
        ("id,c\n1, a b \n2,\n3, \n, \n4,   ?\n", {"null_values": "?"}, ["a b ", None, None, None]),
        ('"id", "c"\r\n1, " a, b"\r\n2, "a\r\n b,c"\r\n', {}, [" a, b", "a\r\n b,c"]),
        ('id; c\n1; "a\n2; b"\n', {"quoting": False}, ['"a', 'b"']),
        pytest.param("id,c\n" + "1, a\n" * 200 + "2,b\n", {}, ["a"] * 200 + ["b"], id="late"),
        ("id;c\n1,5;2,5\n3,5;4,5\n", {}, ["2,5", "4,5"]),
        ("id\tc\n1\ta,b;c\n", {}, ["a,b;c"]),
        ('"id"|"c"\n1|"a|b"\n', {}, ["a|b"]),
        ("sep=;\nid;c\n1;hat\n", {}, ["hat"]),
        ('Sales, "2026\nBy: c\n\nid,c,d\n1,hat,2\n', {}, ["hat"]),
        ("Sales,,\n,,\nFrom,2026,\nid,c,d\n1,hat,2\n", {}, ["hat"]),
        ("Sales,\n,\nid,c\n1,hat\n", {"skip_rows": 1}, ["hat"]),
        ("C\nid;c\n1;hat\n", {}, ["hat"]),
        ("Sales\nid::c\n1::hat\n", {"delimiter": "::"}, ["hat"]),
        ("id, C \n1,hat\n", {}, ["hat"]),
        ("C\nhat\n", {}, ["hat"]),
        ("C,c\ncap,hat\n", {}, ["hat"]),
        ("ID,C\n1,hat\n", {"types": {"id": "int8"}}, ["hat"]),
        (
            "id;c\n1;1,5\n2;-1.234,5\n3;1\u00a0234\n4;2,5E3\n5;.\n6;-9,9\n",
            {"types": {"c": "float64"}, "decimal": ",", "null_values": [".", "-9,9"]},
            [1.5, -1234.5, 1234, 2500, None, None],
        ),
        ("id;c\n1;1.000\n2;7,0\n", {"types": {"c": "int32"}, "decimal": ","}, [1000, 7]),
        ("id;c\n1;1.000\n2;1,000\n", {"types": {"c": "int32"}, "decimal": "."}, [1, 1000]),
        ("id,c\n1,1.000\n", {"types": {"c": "int32"}}, [1]),
        ("id;c\n1;1.000,5\n", {"decimal": ","}, ["1.000,5"]),
        ("C\nhat\n", {"names": ["c"]}, ["C", "hat"]),
        ('c\n\n"a\n\nb"\n', {}, [None, "a\n\nb"]),
        ("id§c\n1§hat\n", {"delimiter": "§"}, ["hat"]),
        ("id'c\n1'hat\n", {"delimiter": "'"}, ["hat"]),
        ('Sales, "2026\n\nid,c\n1,hat\n', {"skip_rows": 1}, ["hat"]),
        ("Sales\r\n1,hat\r\n", {"skip_rows": 1, "names": ["id", "c"]}, ["hat"]),
        ("\n  \nid,c\n1,hat\n   \n\t\n2, \n ", {}, ["hat", " "]),
        ("id,c\n1,hat\n", {"names": ["id", "c"]}, ["hat"]),
        ('"ID","C"\n1,hat\n', {"names": ["id", "c"]}, ["hat"]),
        ("c\nhat\n", {"names": ["c"]}, ["hat"]),
        ('id,c\n1,hat\n\ufeff"id","c"\r\n2,c\nid,c\nid,id\n', {}, ["hat", "c", "id"]),
        ("c,,\nhat,,\n", {}, ["hat"]),
        ("id,c\n" + "1,hat\n \n" * 500, {}, ["hat"] * 500),
        (",c\n0,hat\n,c\n1,c\n", {}, ["hat", "c"]),
        ("\ufeffhat,1\n\ufeffcap,2\n", {"names": ["c", "id"]}, ["hat", "cap"]),
        ('"two\nlines",c\n1,hat\n', {}, ["hat"]),
        ('id,c\r\n1,"a\r\nb"\n2,"a\nb"\r3,"a\rb"\r\n', {}, ["a\r\nb", "a\nb", "a\rb"]),
        ("c\r\nhat\r\n\r\n  \r\n", {}, ["hat", None, "  "]),
        ("id,c\n1,\\N\n2,NULL\n3,\n4,NA\n", {"null_values": ["\\N", "NULL"]}, [*[None] * 3, "NA"]),
        (b"id,c,unused\n1,hat,\xe9\n", {}, ["hat"]),
        (
            "id,c\n1,104.0\n2,\n3,-7.00\n4,+5\n5, 6 \n",
            {"types": {"c": "int8"}},
            [104, None, -7, 5, 6],
        ),
        ("c\n18446744073709551615\n", {"types": {"c": "uint64"}}, [2**64 - 1]),
        ("c\n7\nNA\n", {"types": {"c": "int64"}, "null_values": "NA"}, [7, None]),
        ("c\nTrue\nfalse\n1\n", {"types": {"c": "bool"}}, [True, False, True]),
        ("c\n2025-03-09\n", {"types": {"c": "date32"}}, [dt.date(2025, 3, 9)]),
        ("c\n03:04:05\n", {"types": {"c": "time32[s]"}}, [dt.time(3, 4, 5)]),
        ("c\nPT5S\n", {"types": {"c": "duration[s]"}}, [dt.timedelta(seconds=5)]),
    ],
)
def test_it_is_read(text, keywords, values):
    assert read_rows(saved(text), "c", **keywords) == {"c": values}


def test_each_file_has_its_own_notation():
    texts = [
        "id,c\n1,a\n",
        "id;c\n2;b\n",
        "id,c\n3, c d\n",
        "Title\nC|ID\nd|4\n",
        "id,c\n5,e\n6, f\n",
    ]
    paths = [saved(text, f"{at}.csv") for at, text in enumerate(texts)]
    assert read_rows(paths, "id", "c") == {
        "id": [*"123456"],
        "c": ["a", "b", "c d", "d", "e", " f"],
    }


def test_a_name_in_another_case_is_another_column_where_a_file_has_both():
    with pytest.raises(TensorOpsError, match=r"b\.csv has no column 'c'"):
        read_rows([saved("c,C\n1,2\n", "a.csv"), saved("C\n3\n", "b.csv")], "c")


@pytest.mark.parametrize("on_dask", [False, True])
def test_skipped_rows_are_counted_once_in_a_fit_and_in_a_transform(on_dask, request):
    where = {"cluster": request.getfixturevalue("cluster").address} if on_dask else {}
    Path("in").mkdir()
    for number in range(3):
        saved("id;x\n1;1,0\n;\n;\nid;x\n2;3,0\n", f"in/{number}.csv")
    steps = Standardize(), Standardize()  # The second waits for the first, so there are two passes.
    described = FeatureSet(inputs={"x": "float64"}, features={"x": Feature("x", *steps)})
    with pytest.warns(UserWarning, match="skipped") as of_fit:
        fitted_set = fit("in", described, "sets/s", decimal=",", **where)
    with pytest.warns(UserWarning, match="skipped") as of_transform:
        assert transform("in", fitted_set, "out", decimal=",", **where) == 6
    assert parquet.read_table("out")["x"].to_pylist() == [-1, 1] * 3
    for told in (of_fit, of_transform):
        counts = [re.sub(",.*:", ":", str(each.message)) for each in told]
        assert counts == ["rows of only separators: 6", "rows that equal the header: 3"]


def test_a_sets_marker_must_be_a_number_that_a_call_can_have():
    saved("id;x\n1;1,0\n2;-9,9\n3;3,0\n")
    feature = Feature("x", Standardize(), FillNull(value=7))
    described = FeatureSet(inputs={"x": "float64"}, features={"x": feature})
    with pytest.raises(TensorOpsError, match=r"'-9,9' would match no number .* give '-9\.9'"):
        fit("in.csv", described, "sets/s", decimal=",", null_values="-9,9")
    fitted_set = fit("in.csv", described, "sets/s", decimal=",", null_values="-9.9")
    transform("in.csv", fitted_set, "out.parquet", decimal=",")
    assert parquet.read_table("out.parquet")["x"].to_pylist() == [-1, 7, 1]


def test_a_row_like_a_header_of_numbers_is_data():
    assert read_rows(saved("0,1\n0,1\n1,0\n"), "1") == {"1": ["1", "0"]}
    assert read_rows("in.csv", "1", names=["0", "1"]) == {"1": ["1", "1", "0"]}


@pytest.mark.parametrize(
    ("first", "second"), [("id,c\n1,x\n", "2,y\n"), ("id,c,\n1,x,\n", "2,y,\n3,z,\n")]
)
def test_a_part_that_lacks_its_header_is_refused(first, second):
    with pytest.raises(TensorOpsError, match=r"b\.csv has no column 'c'.*--names"):
        read_rows([saved(first, "a.csv"), saved(second, "b.csv")], "c")


@pytest.mark.parametrize(
    ("text", "flags", "says"),
    [
        (
            'id\tc\n1\that\n2\t"Dawn\n3\tcap\n4\t"Live" at home\n',
            ["--format=tsv"],
            r"line 3 has a quote .*\"Dawn.*--no-quoting",
        ),
        ('id,c\n1,"tv 55\\""\n2,"tv 65\\""\n', [], r"line 2 has a quote .*--escape '\\'"),
        ('id,c\n1,"a\nb"\r\n\n2,"open\n3,x\n', [], "line 5 has a quote"),
        ('id::c\n1::"Dawn": Part 2\n', ["--delimiter=::"], "line 2 has a quote"),
        ('id,c\n1,"Heroes" "Live"\n', [], "line 2 has a quote"),
        ('id,c\n1,"a""b"\n', ["--escape=\\"], "line 2 has a quote"),
        ('id,c\r \n1\n2,"open\n', [], "line 3 has fewer"),
        ("c\nhat,,,\n", [], "line 2 has more fields"),
        ("c\n", ["--escape=,"], "--escape"),
        ("c\n", ["--encoding=hex"], "--encoding"),
        ('id,"c\n1,hat\n', [], "line 1 has a quote"),
        ("id,c\n1,Doe, John\n", [], "line 2 has more fields than the 2 of the header"),
        ("id,c,note\n1,Doe, John,\n", [], "line 2 has more fields"),
        ("Sales\nof 2026\nid,c\n1,hat\n", ["--skip-rows=1"], "no column 'c'.*--skip-rows"),
        ("id;c\n1;hat\n", ["--delimiter=,"], "no column 'c'.*--delimiter"),
        ("key,value\nb,\nc,2\nd,3\n", [], "no column 'c'"),
        ("id,tags\n1,b|c\n2,c|d\n", [], "no column 'c'"),
        ("key\nc\nd\n", [], "no column 'c'"),
        ("C, c\n1,2\n", [], r"column 'c' could be any of \['C', ' c'\]"),
        ("id;c\n1;1.000\n2;12.000\n", ["--types=c=int64"], "'1.000' is ambiguous.*--decimal ,"),
        ("id;c\n1;1.5\n", ["--types=c=int64", "--decimal=,"], "'c': '1.5' is no number under"),
        ("id;c\n1;0.125\n", ["--types=c=int64", "--decimal=,"], "'0.125' is no number under"),
        ("id;c\n1;1,5\n", ["--types=c=int64", "--decimal=."], "'1,5' is no number under"),
        ("id;c\n1;1,5\n", ["--types=c=int64"], "decimal point, give --decimal ,$"),
        ("id;c\n1;1\u00a0234,5\n", ["--types=c=int64"], "decimal point, give --decimal ,$"),
        ("id;c\n1;1 234\n", ["--types=c=int64"], "thousands, give --decimal ,$"),
        ("id;c\n1;1,234.0\n", ["--types=c=int64"], r"thousands, give --decimal \.$"),
        ("id;c\n1;1,234\n", ["--types=c=int64"], r"--decimal , if .* --decimal \. if"),
        ("c\n1.5\n", ["--types=c=int64"], "'1.5' .*--null-values$"),
        ("c\n$5\n", ["--types=c=int64"], "with no unit"),
        ("c\n5\nTotal\n", ["--types=c=int64"], "'Total'.*remove that row"),
        ("c\n45356\n", ["--types=c=date32"], "save the column as dates"),
        ("id,c\n1,hat\nEnd\n", [], "line 3 has fewer.*footer"),
        ("c\n", ["--decimal=;"], "--decimal"),
        ("Sales\n1,hat\n", ["--names=id,c"], "line 1 has fewer .* of --names.*--skip-rows"),
        ("id,C_\n1,hat\n", [], "no column 'c'.* The nearest is 'C_'"),
        ("id,c\n1,hat\nc,id\ncap,2\n", [], "names in another order"),
        ("c,id\nhat,1\n", ["--names=id,c"], "names in another order"),
        ("c\nhat\nc\n", [], "a value or the header again.*--skip-rows 1"),
        (b"id,c\n1,hat\n2,\xe9\n", [], "line 3 is not UTF-8.*--encoding"),
        ("id,c\n1,hat\n".encode("utf-16"), [], "--encoding"),
        ("c\n0x10\n", ["--types=c=int64"], "row 0: '0x10' cannot be read as int64"),
        ("c\n104.5\n", ["--types=c=int64"], "'104.5'"),
        ("c\n9007199254740992.0\n", ["--types=c=int64"], "only if they have kept their digits"),
        ("c\n7\nNULL\n", ["--types=c=int64"], "'NULL'.*--null-values"),
        ("c\n", ["--delimiter=:::::"], "--delimiter"),
        ("c\n", ["--escape=\\", "--no-quoting"], "--escape"),
        ("c\n", ["--skip-rows=-1"], "--skip-rows"),
    ],
)
def test_it_is_refused(text, flags, says):
    with pytest.raises(SystemExit, match=says):
        cli.main(["fit", saved(text), "--columns=c", "-o=vocab", *flags])
    assert not Path("vocab").exists()


def test_only_json_lines_need_duckdb_and_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert read_rows(saved("c\n1\n"), "c") == {"c": ["1"]}
    with pytest.raises(TensorOpsError, match=r"duckdb is missing.*'\.\[embedded\]'"):
        read_rows(saved('{"c": 1}\n', "in.jsonl"), "c")


def test_the_flags_are_the_keywords():
    saved('Title\nid::c\n1::"a\\""\n2::\\N\n3::NULL\n')
    flags = ["--skip-rows=1", "--delimiter=::", "--escape=\\", "--null-values=\\N,NULL"]
    cli.main(["fit", "in.csv", "--columns=c", "-o=vocab", *flags])
    assert rows("vocab/c.parquet") == [('a"', 1)]


@pytest.mark.parametrize("kind", ["timestamp[us,UTC]", "timestamp[us, tz=UTC]"])
def test_a_type_may_have_a_zone(kind):
    saved("c,id\n2025-03-09T01:00:00+01:00,1\n")
    cli.main(["fit", "in.csv", "--columns=c,id", "-o=vocab", f"--types=c={kind},id=int8"])
    assert rows("vocab/c.parquet") == [(dt.datetime(2025, 3, 9, tzinfo=dt.UTC), 1)]


def test_digits_finer_than_the_unit_are_dropped():
    saved("c,id\n2025-03-09 01:00:00.0000000,1\n")
    assert fitted("in.csv", "c", types={"c": "timestamp[ms]"}) == [(dt.datetime(2025, 3, 9, 1), 1)]
    saved("c,id\n2025-03-09 01:00:00.0001000,1\n")
    assert fitted("in.csv", "c", types={"c": "timestamp[ms]"}) == [(dt.datetime(2025, 3, 9, 1), 1)]


def test_fit_tells_of_text_that_is_probably_not_meant(capsys):
    saved("a,b,c\n\\N,104.0,1.0\n\\N,,1.5\nNA,7.0,hat\nhat,7.0,hat\n")
    cli.main(["fit", "in.csv", "--columns=a,b,c", "-o=vocab"])
    backslash, na, floats = capsys.readouterr().err.splitlines()
    assert re.search(r"'a' has the text \\N 2 times.*--null-values '\\N'", backslash)
    assert re.search("'a' has the text NA 1 time,", na)
    assert re.search(r"'b' look like 7\.0.*--types b=int64", floats)
    with pytest.warns(UserWarning, match="NA 1 time"):
        assert fitted("in.csv", "a", null_values="\\N") == [("hat", 1), ("NA", 1)]


@pytest.mark.parametrize("ending", ["", ".gz", ".bz2", ".zst", ".lz4"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "shift_jis"])
def test_any_compression_and_encoding_across_blocks(ending, encoding):
    words = [f"用{n}\r\n" * (n % 3) + "x" for n in range(300)]
    text = "id,c\r\n" + "".join(f'1,"{word}"\r\n' for word in words)
    with pa.output_stream(f"in.csv{ending}") as file:
        file.write(text.encode(encoding))
    assert read_rows(f"in.csv{ending}", "c", encoding=encoding, batch_bytes=2000) == {"c": words}


def by_python(text):
    """The rows as Python's own strict reader gives them, or None if it refuses them."""
    try:
        found = [row for row in csv.reader(io.StringIO(text, newline=""), strict=True) if row]
    except csv.Error:
        return None
    return found if all(len(row) == 3 for row in found) else None


def draw_file(draw, is_damaged):
    def field():
        value = "".join(draw.choices('x é",\n\r\\', [6, 3, 1, 1, 1, 1, 1, 1], k=draw.randrange(5)))
        is_bare = not re.search('^"|[,\r\n]', value) and draw.random() < 0.7
        return value if is_bare else '"' + value.replace('"', '""') + '"'

    ends = draw.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r", "\n\n"]])
    lines = [",".join(field() for _ in range(3)) for _ in range(draw.randrange(1, 14))]
    text = "".join(line + draw.choice(ends) for line in lines)
    if is_damaged:
        at = draw.randrange(len(text))
        text = text[:at] + draw.choice(['"', ",", "\n", ""]) + text[at + draw.randrange(2) :]
    # We allow spaces after a closing quote, and lines of spaces. Python does not.
    text = re.sub(" +([,\r\n]|$)", r"\1", text)
    return text.rstrip("\r\n") if draw.random() < 0.3 else text


@pytest.mark.parametrize("seed", [*range(4), pytest.param(None, marks=pytest.mark.stress)])
def test_random_files_are_read_or_refused_as_by_pythons_strict_reader(seed, monkeypatch):
    draw, refused = random.Random(99 if seed is None else seed), 0
    for case in range(1000 if seed is None else 40):
        texts = [draw_file(draw, draw.random() < 0.3) for _ in range(draw.randrange(1, 4))]
        paths = [saved(f"a,b,c\n{text}", f"{case}-{at}.csv") for at, text in enumerate(texts)]
        expected = list(map(by_python, texts))
        how = {"batch_bytes": draw.choice([400, 1 << 20]), "cores": draw.choice([1, 3])}
        how["verbatim"] = True
        monkeypatch.setattr(csv_scanner, "_CHUNK_BYTES", draw.choice([16, 50, 1 << 20]))
        if None in expected:
            refused += 1
            with pytest.raises(InvalidArgumentError, match=rf"{paths[expected.index(None)]}: line"):
                read_rows(paths, "c", "a", **how)
        else:
            every = [row for in_file in expected for row in in_file]
            columns = {
                "c": [row[2] or None for row in every],
                "a": [row[0] or None for row in every],
            }
            assert read_rows(paths, "c", "a", **how) == columns, texts
    assert refused


@pytest.mark.parametrize("padding", ["", " "])
def test_random_rows_survive_padding_and_empty_rows(padding):
    draw = random.Random(0)

    def field(value):
        is_bare = not re.search('^[" ]|[,\r\n]', value) and draw.random() < 0.7
        return value if is_bare else '"' + value.replace('"', '""') + '"'

    for _ in range(30):
        end, text, expected = draw.choice(["\n", "\r\n", "\r"]), "", {"b": [], "c": []}
        for _ in range(draw.randrange(1, 30)):
            b, c = ("".join(draw.choices('x ",,\n\n\r', k=draw.randrange(6))) for _ in "bc")
            text += f",{padding}".join([field(b), field(c), "1"]) + end
            text += draw.choice(["", "", f",,{end}", f",{padding}{end}"])
            expected["b"].append(b or None)
            expected["c"].append(c or None)
        saved(f"b,c,d{end}{text}")
        how = {"batch_bytes": draw.choice([200, 1 << 20]), "cores": draw.choice([1, 3])}
        assert read_rows("in.csv", "b", "c", **how) == expected, text


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_nul_in_a_long_field_hides_no_delimiter(quote):
    values = ["x" * (20 + n % 9) + "\0" for n in range(2000)]
    names = [f"c{n}" for n in range(40)]
    saved("".join(",".join([quote + value + quote] * 40) + "\n" for value in values))
    assert read_rows("in.csv", "c39", names=names) == {"c39": values}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_chunk_may_end_anywhere_in_a_row(end, monkeypatch):
    values = [f"a{end}b", None, f'{end}",', "x" * 30] * 3
    written = ('"' + value.replace('"', '""') + '"' if value else "" for value in values)
    saved(end.join(["c", *written]))
    for size in range(1, 70):
        monkeypatch.setattr(csv_scanner, "_CHUNK_BYTES", size)
        assert read_rows("in.csv", "c") == {"c": values}


def test_a_quote_does_not_run_from_one_small_file_into_the_next():
    paths = [saved('id,c\n1,"open\n', "a.csv"), saved('id,c\n2,shut"\n', "b.csv")]
    with pytest.raises(TensorOpsError, match=r"a\.csv: line 2 has a quote"):
        read_rows(paths, "c")


@pytest.mark.parametrize(
    ("row", "says"),
    [('2,"open', "has a quote"), ("2", "has fewer"), ("2," + "x" * 9000, "is longer")],
)
@pytest.mark.parametrize("cores", [1, 2])
def test_a_late_fault_has_its_line(row, says, cores):
    good = '1,"a\r\nb"\r\n' * 1000
    saved(codecs.BOM_UTF8 + f"id,c\r\n{good}{row}\r\n".encode() + b"3,x\r\n" * 2000)
    with pytest.raises(TensorOpsError, match=f"line 2002 {says}"):
        read_rows("in.csv", "c", batch_bytes=4000, cores=cores)


def test_one_file_is_parsed_on_all_cores(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 3)
    parse, together, calls = delimited.Csv._parse, threading.Barrier(3), iter(range(99))

    def meet(*arguments):
        if next(calls) < 3:
            together.wait(60)
        return parse(*arguments)

    monkeypatch.setattr(delimited.Csv, "_parse", meet)
    saved("id,c\n" + "1,hat\n2,cap\n3,hat\n" * 300_000)
    assert fitted("in.csv", "c", memory_budget="192MiB") == [("hat", 600_000), ("cap", 300_000)]


@pytest.mark.parametrize(
    ("text", "says"),
    [("1e39", "row 1: '1e39' cannot be read as float32"), ('"1,5"', "'1,5' cannot .*--decimal ,")],
)
def test_types_refuses_what_a_feature_set_does(text, says):
    with pytest.raises(TensorOpsError, match=says):
        read_rows(saved(f"c\n1\n{text}\n"), "c", types={"c": "float32"})
