"""A version's record, the counts of inputs and lookups, and the alerts that read them."""

import datetime as dt
import json
import re
import shutil

import grpc
import httpx
import numpy as np
import promql_parser
import pyarrow as pa
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from pyarrow import parquet
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tensorops import Client, Feature, FeatureSet, FillNull, Hash, Input, Lookup, Pad, Unique
from tensorops.features.records import InputRecord
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.v1.tensorops_pb2_grpc import TensorOpsStub
from tensorops_server import cli, fit, transform
from tensorops_server.jobs.transforming.drift import Drift, Lookups
from tests.support.programs import snippet
from tests.support.server import Server, eventually

ITEM = Lookup(vocabulary="item")
INPUTS = {
    "age": Input("int32", invalid="null"),
    "price": "float32",
    "city": "string",
    "at": "timestamp[s,UTC]",
    "item": "int64",
    "history": "list<int64>",
}
FEATURES = {
    "age": Feature("age", FillNull(value=0)),
    "price": Feature("dear", FillNull(value=False)),
    "city": Feature("city", Lookup(vocabulary="city")),
    "at": Feature("at", Lookup(vocabulary="at")),
    "item": Feature("item_id"),
    "history": Feature("history", ITEM, Pad(length=2)),
}
DERIVED = {"dear": "price > 2", "item_id": Feature("item", ITEM)}
VARIANTS = {
    "compiled": {},
    "mixed": {"city": Feature("city", Lookup(vocabulary="city"), Hash())},
    "stepwise": {
        "item": Feature("item_id", Hash()),
        "history": Feature("history", ITEM, Unique(per_sequence=True), Pad(length=2)),
    },
}
JANUARY, MARCH, MAY = (f"2024-{month:02}-01T00:00:00Z" for month in (1, 3, 5))
FITTED_ON = [
    {"age": 20, "price": 0.1, "city": "Oslo", "at": JANUARY, "item": 1, "history": [1, 2, None]},
    {"age": 60, "price": 9.5, "city": "", "at": MARCH, "item": 2, "history": []},
    {"age": None, "price": None, "city": None, "at": MARCH, "item": 3, "history": [3]},
    {"age": 30, "price": 1.0, "city": "Rome", "at": MARCH, "item": 3, "history": None},
]
ROWS = [
    {"age": 20, "price": 0.1, "city": "Oslo", "at": JANUARY, "item": 1, "history": [1, 8, 9]},
    {"age": 720, "price": 9.6, "city": "", "at": MAY, "item": 2, "history": None},
    {"age": "?", "price": None, "city": "Bonn", "at": None, "item": 0, "history": [None, 3]},
    {"age": None, "price": -1, "city": None, "at": MARCH, "item": 3, "history": []},
]
RESULTS = ("null", "invalid", "outside", "usual")
COUNTS = {
    "age": (1, 1, 1, 1),
    "price": (1, 0, 2, 1),
    "city": (2, 0, 0, 2),
    "at": (1, 0, 1, 2),
    "item": (0, 0, 1, 3),
    "history": (3, 0, 2, 2),
}
LOOKUPS = {"item_id": (3, 1, 0), "history": (2, 2, 1)}


def write_rows(rows, path):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    data = write_rows(FITTED_ON, tmp_path_factory.mktemp("data") / "a.jsonl")
    for name, changed in VARIANTS.items():
        described = FeatureSet(inputs=INPUTS, derived=DERIVED, features=FEATURES | changed)
        fit(data, described, folder / name)
    shutil.copytree(folder / "compiled", folder / "damaged")
    (folder / "damaged/1/record.json").write_text("{")
    return folder


@pytest.fixture(scope="module")
def served(sets):
    with Server(feature_sets=sets, workers=2, memory_budget="512MiB") as server:
        yield server


def samples(server):
    page = httpx.get(f"{server.http}/metrics").text
    return [each for family in text_string_to_metric_families(page) for each in family.samples]


def check_counts(server, version, call, inputs, lookups):
    """`call` adds just these counts, which any worker shows after a moment."""

    def counted():
        return {
            (
                each.labels.get("input") or each.labels["feature"],
                each.labels["result"],
                each.name,
            ): (each.value)
            for each in samples(server)
            if each.labels.get("feature_set") == version
        }

    def added(keys):
        after = counted()
        return {key: after.get(key, 0) - before.get(key, 0) for key in keys}

    expected = {
        (name, result, f"tensorops_{metric}_total"): amount
        for metric, results, counts in (
            ("input_values", RESULTS, inputs),
            ("lookups", ("known", "unknown", "null"), lookups),
        )
        for name, amounts in counts.items()
        for result, amount in zip(results, amounts, strict=True)
    }
    before = counted()
    call()
    try:
        eventually(lambda: added(expected) == expected, 5)
    finally:
        assert added(expected) == expected


def post(server, version, **body):
    url = f"{server.http}/v1/transform?feature_set={version}"
    return httpx.post(url, json=body).raise_for_status()


def test_the_record_has_nulls_and_ranges_but_no_text(sets):
    record = FeatureSet.load(sets / "compiled/1").record
    assert (record.parent, record.rows) == (None, 4)
    assert dt.timedelta(0) <= dt.datetime.now(dt.UTC) - record.time < dt.timedelta(days=1)
    assert record.inputs == {
        "age": InputRecord(nulls=0.25, least=20, most=60),
        "price": InputRecord(nulls=0.25, least=float(np.float32(0.1)), most=9.5),
        "city": InputRecord(nulls=0.5),
        "at": InputRecord(nulls=0, least=JANUARY, most=MARCH),
        "item": InputRecord(nulls=0, least=1, most=3),
        "history": InputRecord(nulls=0.5, least=1, most=3),
    }


@pytest.mark.filterwarnings("ignore:the data lacks")
def test_an_extension_widens_ranges_and_keeps_what_its_data_lacks(sets, tmp_path):
    parent = FeatureSet.load(sets / "compiled/1")
    data = write_rows([{"item": 9, "at": MAY}], tmp_path / "b.jsonl")
    extended = fit(data, None, tmp_path / "s", extend=sets / "compiled/1")
    assert extended.record == FeatureSet.load(tmp_path / "s/1").record
    assert (extended.record.parent, extended.record.rows) == (f"compiled/1@{parent.digest}", 1)
    assert extended.record.inputs == parent.record.inputs | {
        "item": InputRecord(nulls=0, least=1, most=9),
        "at": InputRecord(nulls=0, least=JANUARY, most=MAY),
    }


def test_a_new_null_marker_leaves_the_range(tmp_path):
    table, features = pa.table({"age": [-999, 20, 60]}), {"age": FEATURES["age"]}
    first = fit(table, FeatureSet(features=features), tmp_path / "s")
    marked = FeatureSet(inputs={"age": Input("int64", null_values=[-999])}, features=features)
    second = fit(table, marked, tmp_path / "s", extend=first.folder)
    assert second.record.inputs["age"] == InputRecord(nulls=1 / 3, least=20, most=60)


def test_ranges_are_exact_in_each_type_and_layout(tmp_path):
    def day(number):
        return dt.date(1969, 12, number)

    # Each has the least, the most, a null and then a value outside.
    columns = {
        "uint64": pa.array([2**63 - 1, 2**64 - 2, None, 2**64 - 1], pa.uint64()),
        "int64": pa.array([1 - 2**63, 2**63 - 1, None, -(2**63)]),
        "int8": pa.array([-5, 5, None, -6], pa.int8()),
        "float16": pa.array(np.array([-1.5, 2, np.nan, 3], np.float16)),
        "float64": pa.array([-0.1, 1e300, np.nan, np.inf]),
        "date": pa.array([day(2), day(9), None, day(1)]),
        "dictionary": pa.array([4, 6, None, 7]).dictionary_encode(),
        "nested": pa.array([[[1]], [[2]], [[]], [[3]]]),
        "fixed": pa.array([[1], [2], [None], [3]], pa.list_(pa.int64(), 1)),
    }
    features = {
        name: Feature(name, Lookup(vocabulary=name)) for name in columns if "float" not in name
    }
    features |= {name: Feature(f"no_{name}") for name in ("float16", "float64")}
    derived = {f"no_{name}": f"{name} IS NULL" for name in ("float16", "float64")}
    table = pa.table(columns).take(np.tile(np.arange(4), 1500))
    parquet.write_table(table[:3], tmp_path / "a.parquet")
    parquet.write_table(table, tmp_path / "b.parquet")
    inputs = {name: name for name in ("float16", "float64")}
    described = FeatureSet(inputs=inputs, derived=derived, features=features)
    fitted, reports = fit(tmp_path / "a.parquet", described, tmp_path / "s"), []
    assert {each.nulls for each in fitted.record.inputs.values()} == {1 / 3}
    assert fitted.record.inputs["date"].least == "1969-12-02"
    transform(tmp_path / "b.parquet", fitted, tmp_path / "out.parquet", on_drift=reports.append)
    assert reports[0].inputs == dict.fromkeys(columns, (1500, 0, 1500, 3000))


@pytest.mark.parametrize("way", ["rows", "columns", "rest", "grpc"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_value_is_counted_once(served, variant, way):
    version = f"{variant}/1"

    def call():
        if way == "rows":
            return post(served, version, rows=ROWS)
        if way == "columns":
            return post(served, version, input={n: [row[n] for row in ROWS] for n in INPUTS})
        with Client(served.url(way)) as ops:
            return ops.transform(ROWS, version)

    # The SDK converts before it sends.
    counts = COUNTS | {"age": (2, 0, 1, 1)} if way in ("rest", "grpc") else COUNTS
    check_counts(served, version, call, counts, LOOKUPS)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_context_counts_once(served, variant):
    version, context = f"{variant}/1", {"age": "?", "history": [1, 8], "price": 50}
    rows = [{"city": "Oslo", "at": MARCH, "item": 1}] * 3
    inputs = {"age": (0, 1, 0, 0), "history": (0, 0, 1, 1), "price": (0, 0, 1, 0)}
    inputs["item"], lookups = (0, 0, 0, 3), {"item_id": (3, 0, 0), "history": (1, 1, 0)}
    check_counts(
        served, version, lambda: post(served, version, rows=rows, context=context), inputs, lookups
    )


def test_a_call_that_is_planned_again_counts_once(served):
    """It is too much work for the event loop, which shows only after its derived columns."""
    times = 300
    inputs, lookups = (
        {name: np.multiply(amounts, times) for name, amounts in each.items()}
        for each in (COUNTS, LOOKUPS)
    )
    check_counts(
        served, "stepwise/1", lambda: post(served, "stepwise/1", rows=ROWS * times), inputs, lookups
    )


def test_a_damaged_record_only_leaves_the_ranges_unknown(served):
    def call():
        assert (
            post(served, "damaged/1", rows=ROWS).text == post(served, "compiled/1", rows=ROWS).text
        )

    check_counts(served, "damaged/1", call, {"age": (1, 1, 0, 2)}, LOOKUPS)


def test_a_reply_names_its_version_and_a_removed_version_leaves_the_metrics(sets, served):
    def is_shown():
        return any("gone/1" in str(each.labels) for each in samples(served))

    data = write_rows([{"x": 1}], sets.parent / "gone.jsonl")
    described = FeatureSet(features={"x": Feature("x", ITEM)})
    expected = f"gone/1@{fit(data, described, sets / 'gone').digest}"
    eventually(lambda: "gone/1" in httpx.get(f"{served.http}/v1/info").json()["feature_sets"])
    assert post(served, "gone/1", rows=[{"x": 1}]).headers["Tensorops-Feature-Set"] == expected
    x = {"name": "x", "datatype": "INT64", "shape": [1]}
    reply = httpx.post(
        f"{served.http}/v2/models/gone/versions/1/infer", json={"inputs": [x | {"data": [1]}]}
    )
    assert reply.raise_for_status().headers["Tensorops-Feature-Set"] == expected
    request = service_pb2.ModelInferRequest(
        model_name="gone", model_version="1", inputs=[x | {"contents": {"int64_contents": [1]}}]
    )
    native = pb.TransformRequest(input={"rows": b'[{"x": 1}]'}, params={"feature_set": "gone/1"})
    with grpc.insecure_channel(served.target) as channel:
        for _, call in (
            service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer.with_call(request),
            TensorOpsStub(channel).Transform.with_call(native),
        ):
            assert dict(call.trailing_metadata())["tensorops-feature-set"] == expected
    eventually(lambda: served.metric("input_values_total", feature_set="gone/1") == 4)
    shutil.rmtree(sets / "gone")
    eventually(lambda: not is_shown())


@pytest.mark.filterwarnings("ignore:.*invalid values")
@pytest.mark.parametrize("variant", VARIANTS)
def test_transform_gives_the_same_counts(sets, tmp_path, variant):
    data, reports = write_rows(ROWS, tmp_path / "b.jsonl"), []
    transform(data, sets / variant / "1", tmp_path / "out.parquet", on_drift=reports.append)
    assert (reports[0].inputs, reports[0].features["item"]) == (COUNTS, LOOKUPS)
    assert reports[0].vocabularies["item"] == (5, 3, 1)


@pytest.mark.filterwarnings("ignore:.*invalid values")
def test_the_command_prints_them_beside_the_fitted_shares(sets, tmp_path, capsys):
    data, output = write_rows(ROWS, tmp_path / "b.jsonl"), tmp_path / "out.parquet"
    cli.main(["transform", str(data), f"--feature-set={sets}/compiled/1", f"--output={output}"])
    printed = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {*printed} >= {
        "item: 37.5% of its values are unknown",
        "in history: 50.0%",
        "input null at fit null invalid outside usual",
        "age 25.0% 25.0% 25.0% 25.0% 25.0%",
        "city 50.0% 50.0% 0.0% - 50.0%",
    }


def test_the_alerts_parse_and_name_what_the_server_has(served):
    post(served, "compiled/1", rows=ROWS)
    eventually(lambda: served.metric("input_values_total", feature_set="compiled/1"))
    shown = samples(served)
    (group,) = yaml.safe_load(snippet("alerts.yaml"))["groups"]
    assert len(group["rules"]) == 2
    for rule in group["rules"]:
        nodes = []
        promql_parser.walk(promql_parser.parse(rule["expr"]), nodes.append)
        ranges = [each for each in nodes if isinstance(each, promql_parser.MatrixSelector)]
        selectors = [each.vector_selector for each in ranges]
        (metric,) = {each.name for each in selectors}
        series = [each.labels for each in shown if each.name == metric]
        for matcher in (each for selector in selectors for each in selector.matchers.matchers):
            assert {*matcher.value.split("|")} - {""} <= {each[matcher.name] for each in series}
        sums = [each for each in nodes if isinstance(each, promql_parser.AggregateExpr)]
        (grouped_by,) = {frozenset(each.modifier.labels) for each in sums}
        named = re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])
        assert {*named} <= grouped_by <= series[0].keys()


def test_a_few_unknown_values_are_not_rounded_to_none():
    drift = Drift({"item": Lookups(known=99_999, unknown=1, null=0)}, {"item": {}}, {})
    assert [*drift.lines(None)] == ["item: <0.1% of its values are unknown"]
