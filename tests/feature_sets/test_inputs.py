"""The options of an input, and odd spellings: one result from every file and every call."""

import csv
import datetime as dt
import json
from decimal import Decimal

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import parquet

from tensorops import (
    Client,
    Feature,
    FeatureSet,
    FillNull,
    HashBucket,
    Input,
    Lookup,
    TensorOpsError,
)
from tensorops_server import embedded, fit, transform
from tests.support import formats, hash_oracles
from tests.support.server import Server

HASH = HashBucket(mod_by=2**31, scheme="spark_hash", mask=True)
INPUTS = {
    "int": Input("int64"),
    "float": Input("float64"),
    "text": Input("string"),
    "price": Input("decimal[18,2]"),
    "date": Input("date32"),
    "instant": Input("timestamp[us,UTC]"),
    "ids": Input("list<int64>"),
    "day": Input("date32", format="%d/%m/%Y"),
    "month": Input("date32", format="%Y-%m"),
    "hour": Input("timestamp[s]", format="%y%m%d%H"),
    "seen": Input("timestamp[ms,UTC]", format="epoch_s", null_values=[0]),
    "count": Input("int8", null_values=["?", -999, 127.0]),
    "rate": Input("float32", null_values=[-999.9]),
    "code": Input("string", null_values=["none", -1]),
    "year": Input("int32", invalid="null"),
    "years": Input("list<int32>", invalid="null"),
    "zip": Input("string", text_only=True),
}
DAY, TEN = dt.date(2024, 3, 5), dt.datetime(2024, 3, 5, 10, tzinfo=dt.UTC)


class Refused(str):
    """What the message must say."""


def one_input(declared, name="x", **keywords):
    return FeatureSet(inputs={name: declared}, features={"f": Feature(name, HASH)}, **keywords)


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("sets"), tmp_path_factory.mktemp("data") / "a.parquet"
    parquet.write_table(pa.table(dict.fromkeys(["x", "u.x", "item"], pa.nulls(1))), data)
    for name, declared in INPUTS.items():
        fit(data, one_input(declared), folder / name)
    fit(data, one_input("int64", null_values=["-1"]), folder / "marked")
    fit(data, one_input("int64"), folder / "flagged", null_values="NA")
    filled = {name: Feature(name, FillNull(value=0)) for name in ("u.x", "item")}
    filled = {"x": filled["u.x"], "item": filled["item"]}
    fit(data, FeatureSet(inputs={"u.x": "int8", "item": "int8"}, features=filled), folder / "keys")
    plain = {"f": Feature("x", FillNull(value=1))}
    fit(data, FeatureSet(inputs={"x": "float64"}, features=plain), folder / "plain")
    return folder


@pytest.fixture(scope="module")
def served(sets):
    with Server(feature_sets=sets) as server:
        yield server


@pytest.fixture(scope="module")
def post(served):
    def post(name, content):
        reply = http.post("/v1/transform", params={"feature_set": f"{name}/1"}, content=content)
        if reply.status_code == 400:
            raise TensorOpsError(reply.json()["detail"])
        return {key.partition(".")[0]: each["data"] for key, each in reply.json().items()}

    accept = {"accept": "application/json"}
    with httpx.Client(base_url=served.http, headers=accept, timeout=60) as http:
        yield post


@pytest.fixture(scope="module")
def clients(sets, served):
    with Client(served.http) as rest, Client(served.grpc) as over_grpc:
        yield embedded(feature_sets=sets), rest, over_grpc


@pytest.fixture
def from_file(sets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def from_file(name, path, **flags):
        transform(path, sets / name / "1", "out.parquet", **flags)
        return parquet.read_table("out.parquet").to_pydict()

    return from_file


def hashed(meant, kind):
    values = meant if isinstance(meant, list) else [meant]
    element = getattr(kind, "value_type", kind)
    return hash_oracles.hash_bucket(pa.array(values, element), **HASH.given()) if values else []


def flat(values):
    return np.concatenate([np.ravel(each) for each in values] or [[]]).tolist()


def check(ways, meant, kind):
    for way, run in ways.items():
        if isinstance(meant, Refused):
            with pytest.raises(TensorOpsError, match=f"column 'x': (row 0|line 1): {meant}"):
                pytest.fail(f"{way} gave {run()}")
        else:
            assert flat(run()["f"]) == hashed(meant, kind), way


CASES = [
    *[("date", text, DAY) for text in ("2024/03/05", "5 Mar 2024", "March 5, 2024", "05-MAR-2024")],
    *[("date", f"2024-03-05T00:00:00{end}", DAY) for end in (".000Z", "+09:00")],
    *[
        ("date", given, Refused(f"'?{given}'? cannot be read as date, .* a format"))
        for given in ("03/05/2024", "1964-01", 14102100, "2024-02-30", "5 Mar 24", "24/03/05")
    ],
    *[
        ("instant", text, TEN)
        for text in (
            "2024-03-05 10:00:00 UTC",
            "2024-03-05t10:00:00z",
            "2024-03-05 9:00:00-01:00",
            "2024-03-05T11:00+01:00[Europe/Paris]",
            "2024-03-05 11:00:00.000000999 +0100 CET",
        )
    ],
    ("instant", "2024-03-05T10:00:00.123456789Z", TEN.replace(microsecond=123456)),
    ("instant", "2024-03-05 10:00:00 EST", Refused(".*times with a zone")),
    ("instant", "2024-03-05 10:00:00+01:99", Refused(".*times with a zone")),
    ("instant", 1709632800, Refused(".*epoch_s")),
    ("day", "05/03/2024", DAY),
    *[("day", text, Refused(".*'%d/%m/%Y'")) for text in ("31/02/2024", "5/3/24", "2024-03-05")],
    ("month", "1964-01", dt.date(1964, 1, 1)),
    *[("hour", given, dt.datetime(2014, 10, 21)) for given in ("14102100", 14102100, 14102100.0)],
    ("hour", 9102100, Refused("'?9102100")),  # Was it in 2009, or in 1991?
    *[("seen", given, TEN) for given in (1709632800, "1709632800", 1709632800.0)],
    ("seen", 1709632800.25, TEN.replace(microsecond=250_000)),
    ("seen", -1, dt.datetime(1969, 12, 31, 23, 59, 59, tzinfo=dt.UTC)),
    ("seen", 1709632800000, Refused(".*'epoch_s'")),
    ("seen", 0, None),
    *[("ids", given, [1, 2]) for given in ("[1, 2]", ' [1.0,"2"]')],
    ("ids", "", []),
    *[("ids", given, Refused(".* as list<int64>, which takes lists")) for given in (7, "[1, 2")],
    ("ids", "[1, 2.5]", Refused("2.5 cannot be read as int64")),
    *[
        (name, text, Refused(f"'{shown}' cannot be read .*null_values.*invalid=\"null\""))
        for name in ("int", "float")
        for text, shown in (("NA", "NA"), ("?", r"\?"), ("unknown", "unknown"))
    ],
    ("int", "x" * 500, Refused(r"'x+\.\.\.x+' cannot")),
    *[("marked", given, None) for given in (-1, -1.0, "-1", "-1.0")],
    ("marked", 1, 1),
    ("flagged", "NA", None),
    *[("count", given, None) for given in ("?", -999, -999.0, "-999.0", 127, "127")],
    ("count", 128, Refused(".*from -128 to 127")),
    *[("rate", given, None) for given in (-999.9, "-999.90")],
    *[("code", given, None) for given in ("none", "", "-1", -1)],
    ("code", "-01", "-01"),
    *[("year", given, None) for given in ("unknown", 7.5, 2**40)],
    ("year", "1995.0", 1995),
    ("years", '[1995, "x"]', [1995, None]),
    ("years", "x", []),
    ("price", "12.5", Decimal("12.50")),
    ("price", str(2**128 + 5), Refused(".*decimal")),  # Arrow reads that as 5.
    ("price", "1.5" + "0" * 60, Decimal("1.50")),
    ("zip", "02134", "02134"),
]


@pytest.mark.filterwarnings("ignore:.*invalid values")
@pytest.mark.parametrize(("name", "given", "meant"), CASES, ids=lambda each: repr(each)[:40])
def test_a_value_on_every_path(clients, post, from_file, tmp_path, name, given, meant):
    table, row = pa.table({"x": [given]}), json.dumps({"x": given})
    parquet.write_table(table, "a.parquet")
    (tmp_path / "a.jsonl").write_text(row)
    with (tmp_path / "a.csv").open("w") as file:
        csv.writer(file).writerows([["n", "x"], [0, given]])
    ways = {
        "rows": lambda: clients[0].transform([{"x": given}], f"{name}/1"),
        "pandas": lambda: clients[1].transform(pd.DataFrame({"x": [given]}), f"{name}/1"),
        "grpc": lambda: clients[2].transform(table, f"{name}/1"),
        "arrow": lambda: post(name, formats.ipc(table)),
        "json": lambda: post(name, f'{{"rows": [{row}]}}'),
        "parquet": lambda: from_file(name, "a.parquet"),
        "jsonl": lambda: from_file(name, "a.jsonl"),
        "csv": lambda: from_file(name, "a.csv"),
    }
    check(ways, meant, INPUTS.get(name, INPUTS["int"]).arrow_type)


@pytest.mark.parametrize(
    ("name", "text", "meant"),
    [
        ("price", "1234567890123456.78", Decimal("1234567890123456.78")),
        ("price", "1000000000000000.01", Decimal("1000000000000000.01")),
        ("text", "9" * 30, "9" * 30),
        ("text", "-0", "0"),
        ("zip", "2134", Refused("2134 is a number, but this input must come as text")),
        ("zip", "3.0", Refused("3.0 is a number")),
        ("int", "[7]", Refused(r"\[7\] cannot be read as int64")),
    ],
)
def test_a_json_number_in_a_file_and_in_a_call(post, from_file, tmp_path, name, text, meant):
    (tmp_path / "a.jsonl").write_text(row := f'{{"x": {text}}}')
    ways = {
        "file": lambda: from_file(name, "a.jsonl"),
        "call": lambda: post(name, f'{{"rows": [{row}]}}'),
        "columns": lambda: post(name, f'{{"input": {{"x": [{text}]}}}}'),
        "context": lambda: post(name, f'{{"rows": [{{}}], "context": {row}}}'),
    }
    check(ways, meant, INPUTS[name].arrow_type)


def test_minus_zero_keeps_its_sign(post, from_file, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": -0}\n{"x": 1}')
    for found in (from_file("plain", "a.jsonl"), post("plain", '{"rows": [{"x": -0}, {"x": 1}]}')):
        assert np.signbit(found["f"]).tolist() == [True, False]


def test_a_float_or_a_frame_that_lost_digits_is_refused(clients):
    with pytest.raises(TensorOpsError, match="of floats only those with up to 15"):
        clients[0].transform([{"x": 1234567890123456.78}], "price/1")
    for client in clients:
        with pytest.raises(TensorOpsError, match="2134 is a number, but"):
            client.transform(pd.DataFrame({"x": [2134]}), "zip/1")


def test_a_date_needs_no_format(clients):
    for given in ([{"x": DAY}], pa.table({"x": [DAY]})):
        assert flat(clients[1].transform(given, "day/1")["f"]) == hashed(DAY, pa.date32())


@pytest.mark.parametrize(
    ("rows", "meant"),
    [
        ([{"u": {"x": 1}, "item": 3}, {"u.x": 2, "item": 4}], {"x": [1, 2], "item": [3, 4]}),
        ([{"u.x": 1, "item": 3}, {"label": 1, "u": {"y": 5}}], {"x": [1, 0], "item": [3, 0]}),
        ([{"u.x": 1, "item": 3, "items": 9}, {}], {"x": [1, 0], "item": [3, 0]}),
        ([{"u": {"x": 1}, "item": 3}, {"u": {"X": 3}}], "(line 2|row 1) lacks 'u.x' and has 'u.X'"),
        ([{"u.x": 1, "item": 3}, {"Item": 2}], "(line 2|row 1) lacks 'item' and has 'Item'"),
        ([{"u.x": 1, "item": 3}, {"u": 7}], "column 'u.x': (line 2|row 1)"),
    ],
)
def test_keys_in_a_file_and_in_a_call(post, from_file, tmp_path, rows, meant):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    body = json.dumps({"rows": rows})
    for run in (lambda: from_file("keys", "a.jsonl"), lambda: post("keys", body)):
        if isinstance(meant, dict):
            assert run() == meant
        else:
            with pytest.raises(TensorOpsError, match=meant):
                run()


def test_invalid_values_are_counted(post, served, from_file, tmp_path):
    def counted():
        prefix = 'tensorops_input_values_total{feature_set="year/1",input="x",result="invalid"} '
        lines = httpx.get(f"{served.http}/metrics").text.splitlines()
        return sum(float(line.removeprefix(prefix)) for line in lines if line.startswith(prefix))

    rows = [{"x": cell, "n": 0} for cell in (1995, "?", None, "", 7.5, "NaN")]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pd.DataFrame(rows).to_csv("a.csv")
    for path in ("a.jsonl", "a.csv"):
        with pytest.warns(UserWarning, match="column 'x': invalid values .*: 2$"):
            from_file("year", path)
        looked_up = {"f": Feature("x", Lookup(vocabulary="v"))}
        with pytest.warns(UserWarning, match="column 'x': invalid values .*: 2$"):
            fit(path, FeatureSet(inputs={"x": INPUTS["year"]}, features=looked_up), "years")
    before = counted()
    post("year", json.dumps({"rows": rows}))
    assert counted() == before + 2


def test_fit_records_null_values_and_later_jobs_must_agree(from_file, tmp_path):
    (tmp_path / "a.csv").write_text("x,n\nNA,0\nhat,1\n")
    described = FeatureSet(features={"f": Feature("x", Lookup(vocabulary="v"))})
    fitted = fit("a.csv", described, "sets/s", null_values="NA")
    assert fitted.null_values == ("", "NA")
    rows = [{"x": "NA"}, {"x": "hat"}]
    assert embedded(feature_sets="sets").transform(rows, "s/1")["f"].tolist() == [0, 2]
    for flags in ({}, {"null_values": "NA"}):
        transform("a.csv", fitted, "out.parquet", **flags)
        assert parquet.read_table("out.parquet")["f"].to_pylist() == [0, 2]
    with pytest.raises(TensorOpsError, match=r"--null-values has \['hat'\], but"):
        transform("a.csv", fitted, "out.parquet", null_values="hat")
    with pytest.raises(TensorOpsError, match=r"--null-values has \['hat'\], but"):
        fit("a.csv", output="sets/s", extend="sets/s/1", null_values="hat")


def test_int96_in_a_delta_table(from_file, tmp_path):
    table = pa.table({"x": [TEN]})
    write_deltalake("table", table)
    (path,) = DeltaTable("table").file_uris()
    parquet.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    fitted = fit("table", FeatureSet(features={"f": Feature("x", HASH)}), "sets/s")
    assert fitted.inputs == {"x": "timestamp[us,UTC]"}
    transform("table", fitted, "out.parquet")
    assert parquet.read_table("out.parquet")["f"].to_pylist() == hashed(TEN, table["x"].type)


def test_only_a_set_with_options_is_format_2(sets, clients):
    for name, number in (("int", 1), ("marked", 1), ("count", 2)):
        assert json.loads((sets / name / "1/feature-set.json").read_text())["format"] == number
    assert FeatureSet.load(sets / "count/1").declared == {"x": INPUTS["count"]}
    for client in clients:
        listed = client.info()["feature_sets"]["count/1"]
        assert listed["inputs"] == {"x": "int8"}
        assert listed["input_options"] == {"x": {"null_values": ["?", -999, 127.0]}}


def test_the_api_page_has_examples_that_fit_the_options(served):
    page = httpx.get(f"{served.http}/openapi.json").json()
    body = page["paths"]["/v1/transform"]["post"]["requestBody"]["content"]["application/json"]
    for name in ("day/1", "hour/1", "seen/1"):
        reply = httpx.post(f"{served.http}/v1/transform", json=body["examples"][name]["value"])
        assert reply.status_code == 200, reply.text


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"type": "int8", "format": "%Y"}, "only a date or a timestamp"),
        ({"type": "date32", "format": "yyyy-MM-dd"}, "have %Y or %y"),
        ({"type": "date32", "format": "%Y%m%m"}, "a field twice"),
        ({"type": "timestamp[s]", "format": "%Y %I"}, "%I and %p"),
        ({"type": "timestamp[s]", "format": "%Y%z"}, "needs a type with a zone"),
        ({"type": "timestamp[s,Asia/Tokyo]", "format": "%Y"}, "needs %z"),
        ({"type": "int8", "invalid": "skip"}, '"refuse" or "null"'),
        ({"type": "int8", "null_values": "NA"}, "must be a list"),
        ({"type": "int8", "text_only": True}, "only for a string"),
        ({"type": "int8", "nulls": []}, "takes type, format, null_values"),
    ],
)
def test_a_mistaken_option_is_refused_when_the_set_is_made(given, says):
    with pytest.raises(TensorOpsError, match=rf"inputs\['x'\]: .*{says}"):
        one_input(given)
