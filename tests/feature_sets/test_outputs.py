"""Labels, the choice of outputs, a group's dtype and the size of a one-hot, on every path."""

import json
import sys
from itertools import combinations, islice

import httpx
import numpy as np
import pyarrow as pa
import pytest
import tritonclient.grpc
import tritonclient.http
from pyarrow import parquet
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import tensorops_server
from tensorops import (
    Bucketize,
    Client,
    Clip,
    Cross,
    Feature,
    FeatureSet,
    HashBucket,
    InvalidArgumentError,
    Log,
    Lookup,
    OneHot,
    Pad,
    Standardize,
    TensorOpsError,
)
from tensorops.features import selections
from tensorops.features.calls import Version
from tensorops.wire.codecs import arrow
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops_server import cli
from tests.support.jobs import prepared
from tests.support.server import Server

TRIPS = FeatureSet(
    inputs={"miles": "float64", "paid": "bool", "company": "string", "tip": "int32"},
    derived={"band": Feature("miles", Bucketize(quantiles=2))},
    features={
        "miles": Feature("miles", Clip(min=0)),
        "paid": Feature("paid"),
        "band": Feature("band", OneHot()),
        "company": Feature("company", Lookup(vocabulary="company"), OneHot()),
        "id": Feature("company", Lookup(vocabulary="company")),
    },
    labels={"tip": Feature("tip", Lookup(vocabulary="tip"))},
    groups={
        "dense": {"layout": "matrix", "features": ["miles", "paid", "band"], "dtype": "float32"},
        "sparse": {"layout": "jagged", "features": ["id", "paid"], "dtype": "int32"},
    },
)
ROWS = [
    {"miles": 0.5, "paid": True, "company": "b", "tip": 3},
    {"miles": 2**24 + 1.0, "paid": False, "company": "a", "tip": 5},
]
TABLE = pa.Table.from_pylist(ROWS)
GIVES = {
    "miles": [0.5, 2**24 + 1],
    "paid": [True, False],
    "band": [[1, 0], [0, 1]],
    "company": [[0, 0, 1, 0], [0, 0, 0, 1]],
    "id": [2, 3],
    "tip": [3, 2],
    "dense": [[0.5, 1, 1, 0], [2**24, 0, 0, 1]],
    "sparse": [2, 3, 1, 0],
}
KEYS = {name: f"{name}.{'ids' if name in ('id', 'tip') else 'output'}" for name in GIVES}
CHOICES = [
    (None, ["miles", "paid", "company"]),
    (["tip"], ["tip"]),
    (["band"], ["miles"]),
    (["tip", "dense", "miles", "tip"], ["miles", "paid", "tip"]),
    (["sparse", "dense"], ["miles", "paid", "company"]),
]
WAYS = ["embedded", "REST", "gRPC", "query", "body", "KServe REST", "KServe gRPC"]


def fit(folder, table=TABLE, described=None, **keywords):
    parquet.write_table(table, source := folder / "rows.parquet")
    return tensorops_server.fit(source, described, folder / "sets/trips", **keywords)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    fit(folder := tmp_path_factory.mktemp("outputs"), TABLE, TRIPS)
    return folder


@pytest.fixture(scope="module")
def served(folder):
    with Server(feature_sets=folder / "sets") as server:
        yield server


@pytest.fixture(scope="module", params=WAYS)
def call(request, folder, served):
    """A function of a table and the outputs, which gives the values of each by name."""
    way = request.param

    def by_sdk(table, outputs):
        results = client.transform(table, "trips/1", outputs=outputs)
        return {name: getattr(x, "values", x).tolist() for name, x in results.items()}

    def by_json(table, outputs):
        query, body = {"feature_set": "trips/1"}, {"rows": table.to_pylist()}
        if outputs:
            query |= {"outputs": ",".join(outputs)} if way == "query" else {}
            body |= {"outputs": outputs} if way == "body" else {}
        reply = httpx.post(f"{served.http}/v1/transform", params=query, json=body)
        if reply.is_error:
            raise TensorOpsError(reply.json()["detail"])
        return {
            key.partition(".")[0]: np.array(x["data"], x["dtype"]).tolist()
            for key, x in reply.json().items()
        }

    def by_kserve(table, outputs):
        inputs = []
        for name in table.column_names:
            x = table[name].to_numpy()
            inputs.append(triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)))
            inputs[-1].set_data_from_numpy(x)
        asked = [triton.InferRequestedOutput(KEYS.get(each, each)) for each in {*(outputs or ())}]
        result = client.infer("trips", inputs, "1", asked or None)
        found = {name: result.as_numpy(key) for name, key in KEYS.items()}
        return {name: x.tolist() for name, x in found.items() if x is not None}

    if way in ("query", "body"):
        yield by_json
        return
    if way.startswith("KServe"):
        triton = tritonclient.http if way == "KServe REST" else tritonclient.grpc
        address = served.http.partition("//")[2] if way == "KServe REST" else served.target
        client = triton.InferenceServerClient(address)
    elif way == "embedded":
        client = tensorops_server.embedded(feature_sets=folder / "sets")
    else:
        client = Client(served.http if way == "REST" else served.grpc)
    with client:
        yield by_kserve if way.startswith("KServe") else by_sdk


@pytest.mark.parametrize(("outputs", "needed"), CHOICES)
def test_a_call_gives_what_it_chooses_and_reads_no_other_input(call, outputs, needed):
    expected = {name: GIVES[name] for name in outputs or ["company", "dense", "sparse"]}
    assert call(TABLE.select(needed), outputs) == expected
    unreadable = {name: TABLE[name] if name in needed else ["?", "?"] for name in ROWS[0]}
    assert call(pa.table(unreadable), outputs) == expected


def test_a_call_is_refused_for_an_unknown_output_or_a_missing_input(call):
    with pytest.raises((TensorOpsError, InferenceServerException), match=r"label 'tips', only \["):
        call(TABLE, ["dense", "tips"])
    with pytest.raises((TensorOpsError, InferenceServerException), match="'paid'"):
        call(TABLE.select(["miles"]), ["dense"])


def test_an_input_that_is_not_read_is_no_misspelling_and_may_be_in_the_context(tmp_path):
    buckets = Bucketize(boundaries=[0], mask=True)
    described = FeatureSet(
        features={"f": Feature("count", buckets), "g": Feature("user", buckets)},
        labels={"y": Feature("counts")},
    )
    fit(tmp_path, pa.table({"count": [1], "counts": [1], "user": [1]}), described)
    ops = tensorops_server.embedded(feature_sets=tmp_path / "sets")
    out = ops.transform([{"counts": 4}], "trips/1", context={"user": "?"}, outputs=["f"])
    assert {name: x.tolist() for name, x in out.items()} == {"f": [0]}
    with pytest.raises(InvalidArgumentError, match="lacks 'count' and has 'Count'"):
        ops.transform([{"Count": 4}], "trips/1", outputs=["f"])


def test_a_body_that_a_helper_process_reads_keeps_its_outputs(served):
    body = {"feature_set": "trips/1", "outputs": "tip", "rows": ROWS * 10_000}
    reply = httpx.post(f"{served.http}/v1/transform", json=body, timeout=60).json()
    assert {key: x["data"] for key, x in reply.items()} == {"tip.ids": GIVES["tip"] * 10_000}


def test_the_inputs_of_labels_are_not_listed_among_those_of_a_call(served):
    usual = ["miles", "paid", "company"]
    with httpx.Client(base_url=served.http) as http:
        listing = http.get("/v1/info").json()["feature_sets"]["trips/1"]
        model = http.get("/v2/models/trips").json()
        operation = http.get("/openapi.json").json()["paths"]["/v1/transform"]["post"]
    assert (list(listing["inputs"]), listing["label_inputs"]) == (usual, {"tip": "int32"})
    assert [each["name"] for each in model["inputs"]] == usual
    outputs = {each["name"]: (each["datatype"], each["shape"]) for each in model["outputs"]}
    assert (outputs["dense.output"], "tip.ids" in outputs) == (("FP32", [-1, 4]), False)
    example = operation["requestBody"]["content"]["application/json"]["examples"]["trips/1"]
    assert list(example["value"]["rows"][0]) == usual


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ({"feature_set": "trips/1", "outputs": "[]"}, "at least one name"),
        ({"feature_set": "trips/1", "outputs": "[1]"}, "must be names"),
        ({"features": '{"f": {"columns": "x"}}', "outputs": "f"}, "only with a feature_set"),
    ],
)
def test_outputs_that_are_no_choice_are_refused(served, query, said):
    reply = httpx.post(f"{served.http}/v1/transform", params=query, json={"rows": ROWS})
    assert reply.is_client_error
    assert said in reply.json()["detail"]


def test_only_the_last_few_selections_are_kept(folder):
    version = Version.of("trips/1", FeatureSet.load(folder / "sets/trips/1"))
    first = version.selected(["tip", "id"])
    assert version.selected(["id", "tip", "id"]) is first
    for outputs in islice(combinations(GIVES, 3), selections.MOST_KEPT):
        version.selected(outputs)
    assert version.selected(["tip", "id"]) is not first


def written(folder, source, **keywords):
    output = source.with_name("out.parquet")
    tensorops_server.transform(source, folder / "sets/trips/1", output, **keywords)
    return parquet.read_table(output).to_pydict()


def write(table, path):
    if path.suffix == ".jsonl":
        path.write_text("".join(f"{json.dumps(row)}\n" for row in table.to_pylist()))
    else:
        table.to_pandas().to_csv(path, index=False)
    return path


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_files_get_the_labels_whose_inputs_they_have(folder, tmp_path, name):
    features = {name: GIVES[name] for name in TRIPS.features}
    assert written(folder, write(TABLE, tmp_path / name)) == features | {"tip": GIVES["tip"]}
    unlabelled = write(TABLE.drop_columns("tip"), tmp_path / name)
    with pytest.warns(UserWarning, match="the label 'tip' is left out, since the files have no"):
        assert written(folder, unlabelled) == features
    for asking in ({"outputs": ["tip"]}, {"keep": "tip"}):
        with pytest.raises(InvalidArgumentError, match="has no column 'tip'"):
            written(folder, unlabelled, **asking)
    with pytest.raises(InvalidArgumentError, match="has no column 'paid'"):
        written(folder, write(TABLE.drop_columns("paid"), tmp_path / name))


def test_files_get_a_matrix_as_a_column_and_a_jagged_group_as_its_features(folder, tmp_path):
    source = write(TABLE.drop_columns("company"), tmp_path / "rows.csv")
    arguments = source, "--feature-set", folder / "sets/trips/1", "-o", tmp_path / "out"
    assert not cli.main(["transform", *map(str, arguments), "--outputs", "dense,tip"])
    found = parquet.read_table(tmp_path / "out").to_pydict()
    assert found == {name: GIVES[name] for name in ("tip", "dense")}
    source = write(TABLE.select(["paid", "company"]), source)
    assert written(folder, source, outputs=["sparse"]) == {n: GIVES[n] for n in ("paid", "id")}


def test_a_label_decodes_and_has_a_name_of_its_own(folder):
    fitted = FeatureSet.load(folder / "sets/trips/1")
    assert fitted.decode("tip", GIVES["tip"]).to_pylist() == [3, 5]
    with pytest.raises(InvalidArgumentError, match=r"labels\['f'\]: a feature or a group has"):
        FeatureSet(features={"f": Feature("x")}, labels={"f": Feature("y")})
    with pytest.raises(TensorOpsError, match=r"labels\['y'\]: steps\[0\]: log"):
        FeatureSet(
            inputs={"y": "string"}, features={"f": Feature("x")}, labels={"y": Feature("y", Log())}
        )


@pytest.mark.parametrize(
    ("new", "format"),
    [
        ({}, 1),
        ({"groups": {"g": {"layout": "matrix", "features": ["f"]}}}, 1),
        ({"groups": {"g": {"layout": "matrix", "features": ["f"], "dtype": "int64"}}}, 2),
        ({"labels": {"y": Feature("tip")}}, 2),
        ({"features": {"f": Feature("tip", OneHot(size=9))}}, 2),
    ],
)
def test_only_a_set_that_uses_something_new_has_format_2(tmp_path, new, format):
    fit(tmp_path, TABLE, FeatureSet(**{"features": {"f": Feature("tip")}} | new))
    text = (tmp_path / "sets/trips/1/feature-set.json").read_text()
    assert json.loads(text)["format"] == format
    assert format == 2 or not ("dtype" in text or "labels" in text)


def test_a_one_hot_has_a_place_for_each_id_and_keeps_its_width_when_extended(tmp_path):
    described = FeatureSet(
        derived={"id": Feature("company", Lookup(vocabulary="company", oov_buckets=2))},
        features={
            "company": Feature("id", OneHot()),
            "scaled": Feature("id", OneHot(), Standardize()),
            "hashed": Feature("company", HashBucket(mod_by=7, scheme="sklearn"), OneHot()),
            "pair": Feature(["id", "tip"], Cross(mod_by=9, scheme="tensorflow"), OneHot()),
            "band": Feature("miles", Bucketize(boundaries=[1, 2], mask=True), OneHot()),
        },
    )
    first = fit(tmp_path, TABLE, described)
    later = pa.Table.from_pylist([ROWS[0] | {"company": "c"}, ROWS[1]])
    assert fit(tmp_path, later, extend=first.folder).fitted["company"].size == 3
    ops = tensorops_server.embedded(feature_sets=tmp_path / "sets")
    out = ops.transform(later, "trips/2")
    widths = {"company": 5, "scaled": 5, "hashed": 7, "pair": 9, "band": 4}
    assert {name: x.shape[1] for name, x in out.items()} == widths
    assert out["company"].tolist() == [[0, 1, 0, 0, 0], [0, 0, 0, 0, 1]]
    assert out["scaled"][1].tolist() == pytest.approx([-0.5] * 4 + [2])


def test_a_one_hot_of_clipped_integers():
    hot = tensorops_server.embedded().pipeline(
        np.array([-4, 1], np.int8), Clip(min=0), OneHot(size=2)
    )
    assert hot.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([Clip(min=0)], "give size, or put lookup"),
        ([HashBucket(mod_by=2**30, scheme="spark_hash")], "1073741824 ids, past its limit"),
    ],
)
def test_a_one_hot_without_a_size_or_with_a_huge_one_is_refused_with_its_set(steps, said):
    with pytest.raises(InvalidArgumentError, match=rf"\['f'\]: steps\[1\]: one_hot: .*{said}"):
        FeatureSet(features={"f": Feature("x", *steps, OneHot())})


REFUSED = None
CONVERSIONS = [
    ("bool", True, "float32", 1),
    ("bool", True, "int8", 1),
    ("int64", 2**24 + 1, "float32", 2**24),
    ("uint64", 2**64 - 1, "float64", 2.0**64),
    ("float32", 0.1, "float64", float(np.float32(0.1))),
    ("float64", 0.1, "float32", float(np.float32(0.1))),
    ("float64", sys.float_info.max, "float32", REFUSED),
    ("int32", 65519, "float16", 65504),
    ("int32", 65520, "float16", REFUSED),
    ("int32", -257, "bfloat16", -256),
    ("int32", 259, "bfloat16", 260),
    ("float64", 1e39, "bfloat16", REFUSED),
    ("float64", -7.0, "int32", -7),
    ("float64", 0.5, "int64", REFUSED),
    ("float64", np.inf, "int64", REFUSED),
    ("float64", np.nan, "float32", REFUSED),
    ("int64", None, "int64", REFUSED),
    ("int64", 2**63 - 1, "int64", 2**63 - 1),
    ("int64", 2**31 - 1, "int32", 2**31 - 1),
    ("int64", 2**31, "int32", REFUSED),
    ("int8", -1, "uint8", REFUSED),
    ("int16", 255, "uint8", 255),
    ("int8", -128, "int64", -128),
    ("uint64", 2**63, "int64", REFUSED),
]


@pytest.mark.parametrize("along_axes", [False, True])
@pytest.mark.parametrize(("kind", "value", "dtype", "expected"), CONVERSIONS)
def test_a_group_rounds_to_a_float_and_is_exact_in_an_integer(
    kind, value, dtype, expected, along_axes
):
    """A pad of a list of fixed size makes it take the way for tensors."""
    described = FeatureSet(
        inputs={"x": pa.list_(pa.type_for_alias(kind), 1) if along_axes else kind},
        features={"f": Feature("x", *[Pad(length=1)] * along_axes)},
        groups={"g": {"layout": "matrix", "features": ["f", "f"], "dtype": dtype}},
    )
    version = Version.of("set/1", described)
    cells = [[value] if along_axes else value]
    table = pa.table({"x": pa.array(cells, described.types["x"])})
    inputs = arrow.Batch(version, table, ReadOptions(), Allowance())
    if expected is REFUSED:
        with pytest.raises(InvalidArgumentError, match=r"features\['f'\]"):
            prepared(version, inputs).run()
        return
    job = prepared(version, inputs)
    (x,) = job.run().values()
    assert bool(job.planned) == along_axes
    assert (x.dtype, x.data.dtype, x.data.tolist()) == (dtype, dtype, [[expected] * 2])


def test_a_group_rounds_to_float16_as_numpy_does():
    """At each float16, halfway to the next, and just to either side of that."""
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate([halves, -halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    group = {"layout": "matrix", "features": ["x"], "dtype": "float16"}
    described = FeatureSet(
        inputs={"x": "float64"}, features={"x": Feature("x")}, groups={"g": group}
    )
    version = Version.of("set/1", described)
    inputs = arrow.Batch(version, pa.table({"x": x}), ReadOptions(), Allowance())
    assert prepared(version, inputs).run()["g.output"].data.tobytes() == x.astype("f2").tobytes()
