"""Ops that take a table, and parameters in a header, through stock tritonclient."""

import json

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

COUNTED = {"op": "unique", "return_counts": True}
FEATURES = {
    "word.bucket": {
        "columns": ["word"],
        "steps": [{"op": "hash_bucket", "mod_by": 3, "scheme": "tensorflow"}],
    },
    "id": {"columns": ["user.id"], "steps": [COUNTED]},
    "pairs": {"columns": ["clicks"], "steps": [{"op": "unfold", "axis": 0, "size": 2}]},
}
TABLE = {
    "word": np.array(["Hello", "TensorFlow", "2.x"], object),
    "unused": np.zeros(1),
    "clicks.lod0": np.array([3, 0, 1]),
    "clicks": np.array([1, 2, 3, 4], np.int32),
    "user.id": np.array([9, 4, 9]),
}
EXPECTED = {
    "word.bucket.buckets": [0, 2, 2],
    "id.values": [4, 9],
    "id.counts": [1, 2],
    "pairs.windows": [[1, 2], [2, 3]],
    "pairs.windows.lod0": [2, 0, 0],
}


def inputs(api, table, **options):
    return [
        api.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, **options)
        for name, x in table.items()
    ]


@pytest.fixture
def infer(server, transport):
    api = tritonclient.http if transport == "rest" else tritonclient.grpc

    def call(op, table, asked=(), header=None, **parameters):
        result = triton.infer(
            op,
            inputs(api, table),
            outputs=[api.InferRequestedOutput(name) for name in asked] or None,
            headers={"tensorops-parameters": header} if header else None,
            parameters=parameters,
        )
        reply = result.get_response(**{"as_json": True} if transport == "grpc" else {})
        return {each["name"]: result.as_numpy(each["name"]).tolist() for each in reply["outputs"]}

    with api.InferenceServerClient(server.url(transport).partition("://")[2]) as triton:
        yield call


def test_transform(infer):
    assert infer("transform", TABLE, features=json.dumps(FEATURES)) == EXPECTED
    assert infer("transform", TABLE, header=json.dumps({"features": FEATURES})) == EXPECTED


def test_an_output_that_is_asked_for_brings_its_lod(infer):
    found = infer("transform", TABLE, ["pairs.windows", "id.counts"], features=json.dumps(FEATURES))
    assert found == {
        name: EXPECTED[name] for name in ("pairs.windows", "id.counts", "pairs.windows.lod0")
    }


def test_json_columns_and_a_binary_feature(server):
    api = tritonclient.http
    asked = [
        api.InferRequestedOutput("pairs.windows"),
        api.InferRequestedOutput("id.values", False),
    ]
    with api.InferenceServerClient(server.http.partition("://")[2]) as triton:
        given, features = inputs(api, TABLE, binary_data=False), json.dumps(FEATURES)
        result = triton.infer("transform", given, outputs=asked, parameters={"features": features})
    assert result.get_output("id.values")["data"] == [4, 9]
    assert result.get_output("pairs.windows.lod0")["parameters"] == {"binary_data_size": 24}


def test_nulls_are_a_tensor_beside_their_column(infer):
    ids, nulls = np.array([9, 4, 9]), np.array([False, True, False])
    found = infer("unique", {"input": ids, "input.nulls": nulls}, skip_nulls=True)
    assert found == {"values": [9]}
    features = {"f": {"columns": ["id"], "steps": [{"op": "unique", "skip_nulls": True}]}}
    found = infer("transform", {"id": ids, "id.nulls": nulls}, features=json.dumps(features))
    assert found == {"f.values": [9]}


def test_cross_takes_its_columns_in_the_order_of_the_request(infer):
    words, ids = np.array(["a", "b"], object), np.array([7, -1])
    params = {"scheme": "tensorflow", "mod_by": 1000}
    assert infer("cross", {"z": words, "a": ids}, **params) == {"buckets": [856, 203]}
    assert infer("cross", {"a": ids, "z": words}, **params) != {"buckets": [856, 203]}
    features = {"f": {"columns": ["z", "a"], "steps": [{"op": "cross", **params}]}}
    found = infer("transform", {"a": ids, "z": words}, features=json.dumps(features))
    assert found == {"f.buckets": [856, 203]}


def test_a_thousand_features(infer):
    table = {f"c{n}": np.array([n, n]) for n in range(1000)}
    features = {name: {"columns": [name], "steps": [COUNTED]} for name in table}
    expected = {f"c{n}.values": [n] for n in range(1000)}
    assert infer("transform", table, expected, features=json.dumps(features)) == expected


@pytest.mark.parametrize(
    ("table", "keywords", "mentions"),
    [
        ({"word": TABLE["word"]}, {}, r"features\['id'\]: column 'user.id': .* no such column"),
        (TABLE | {"clicks.lod0": np.array([9])}, {}, "column 'clicks'"),
        (TABLE, {"asked": ["id.inverse"]}, "no output 'id.inverse'"),
        (TABLE, {"features": "{"}, "features: .*JSON"),
        (TABLE, {"header": '{"features": {}}'}, "both the header and the request"),
        (TABLE, {"header": "[]"}, "must be a JSON object"),
        (TABLE, {"header": "axis=1"}, "Tensorops-Parameters: .*JSON"),
    ],
)
def test_refusals(infer, table, keywords, mentions):
    with pytest.raises(InferenceServerException, match=mentions):
        infer("transform", table, **{"features": json.dumps(FEATURES)} | keywords)
