"""A column means the same in every container and format, and a row the same in any batch."""

import gc
import json
import random
import uuid
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import tensorops_server
from tensorops import (
    Client,
    Cross,
    Feature,
    Hash,
    HashBucket,
    InvalidTypeError,
    Lookup,
    Pad,
    Ragged,
    TensorOpsError,
    Unfold,
    Unique,
)
from tensorops.ops import Transform
from tests.support import formats
from tests.support.data_sets import write
from tests.support.server import VOCABULARIES

ARROW = "application/vnd.apache.arrow.stream"
BUCKET = HashBucket(mod_by=1000, scheme="tensorflow", mask=True)
CONTAINERS = {
    "arrow": lambda table: table,
    "sliced chunks": lambda table: pa.concat_tables([table, table, table])[len(table) :][
        : len(table)
    ],
    "dict": pa.Table.to_pydict,
    "dict of arrow": lambda table: dict(zip(table.column_names, table.columns, strict=True)),
    "pandas objects": lambda table: pd.DataFrame(
        {name: pd.Series(cells, dtype=object) for name, cells in table.to_pydict().items()}
    ),
    "pandas arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
}


def nested(values, lod):
    for lengths in reversed(lod):
        ends = np.cumsum(lengths, dtype=int).tolist()
        values = [values[end - length : end] for end, length in zip(ends, lengths, strict=True)]
    return values


def listed(output):
    (output,) = output if hasattr(output, "_outputs") else [output]
    return (
        nested(output.values.tolist(), output.lod)
        if isinstance(output, Ragged)
        else output.tolist()
    )


@pytest.fixture(scope="module")
def ops():
    return tensorops_server.embedded(vocabularies=VOCABULARIES)


@pytest.fixture
def every_way(ops, shared, http, tmp_path_factory):
    """By way, the rows of one feature of a table, or the word "refused"."""
    clients = {
        f"{backend} {transport}": Client(shared(backend).url(transport))
        for backend in ("cpu", "torch")
        for transport in ("rest", "grpc")
    }

    def posted(**request):
        reply = http.post("/v1/transform", **request)
        if reply.is_client_error:
            raise TensorOpsError(reply.text)
        (output,) = reply.json().values()
        values = np.array(output["data"], object).reshape(output["shape"]).tolist()
        return nested(values, output.get("lod", []))

    def from_file(table, features, name):
        folder = tmp_path_factory.mktemp("file")
        path = write(table, folder / name)
        tensorops_server.transform(
            path, features, folder / "out.parquet", vocabularies=VOCABULARIES
        )
        column = parquet.read_table(folder / "out.parquet")["f"]
        return unwrapped(column.combine_chunks())

    def run(table, feature, *, skipping=()):
        features = {"f": feature}
        spelt = Transform(features=features).given()
        query = {"features": json.dumps(spelt["features"])}
        ways = {
            name: lambda make=make: listed(ops.transform(make(table), features)["f"])
            for name, make in CONTAINERS.items()
        }
        for name, client in clients.items():
            ways[name] = lambda client=client: listed(client.transform(table, features)["f"])
        ways["json"] = lambda: posted(json={"input": table.to_pydict(), **spelt})
        ways["arrow body"] = lambda: posted(
            content=formats.ipc(table), params=query, headers={"accept": "application/json"}
        )
        for name in ("in.parquet", "in.feather"):
            ways[name] = lambda name=name: from_file(table, features, name)
        found = {}
        for name in ways.keys() - skipping:
            try:
                found[name] = ways[name]()
            except TensorOpsError:
                found[name] = "refused"
        return found

    yield run
    for client in clients.values():
        client.close()


def unwrapped(array):
    """Arrow's rows, with the shape of its tensors."""
    if isinstance(array, pa.FixedShapeTensorArray):
        flat = array.storage.flatten().to_numpy()
        return flat.reshape(len(array), *array.type.shape).tolist()
    if isinstance(array, pa.ListArray):
        return nested(unwrapped(array.flatten()), [array.value_lengths().to_pylist()])
    return array.to_pylist()


def check_all_give(found, expected):
    assert found == dict.fromkeys(found, expected)


@pytest.mark.parametrize(
    ("cells", "path", "steps", "expected"),
    [
        (
            [[5, 8, 9], [1, 2, 3]],
            "x",
            [Unfold(axis=0, size=2, pad_before=1)],
            [[[0, 5], [5, 8], [8, 9]], [[0, 1], [1, 2], [2, 3]]],
        ),
        ([[5, 8, 9]], "x", [Hash(mod_by=1000)], [[[[565]], [[22]], [[876]]]]),
        ([[5], None, [], [1, 2, 3]], "x", [Pad(length=2)], [[5, 0], [0, 0], [0, 0], [1, 2]]),
        ([None], "x", [BUCKET, Pad(length=2)], [[0, 0]]),
        ([None], "x", [BUCKET], [0]),
        ([None], "x", [HashBucket(mod_by=8, scheme="tensorflow")], "refused"),
        ([{"b": "hat"}, None, {"b": None}], "x.b", [Lookup(vocabulary="item")], [2, 0, 0]),
        ([[{"b": 5}, {"b": 8}], None, []], "x.b", [Pad(length=2)], [[5, 8], [0, 0], [0, 0]]),
        ([{"b": [{"c": 5}]}, {"b": None}], "x.b.c", [Pad(length=1)], [[5], [0]]),
        ([{"b": 5}], "x.c", [BUCKET], "refused"),
    ],
    ids=range(10),
)
def test_known_columns(every_way, cells, path, steps, expected):
    check_all_give(every_way(pa.table({"x": cells}), Feature(path, *steps)), expected)


def draw_case(draw):
    def maybe(value):
        return None if draw.random() < nulls else value

    def leaf():
        return maybe(draw.choice(["hat", "sock", "", "用"] if is_text else [7, -1, 0, 2**60 + 1]))

    def cell():
        value = maybe([leaf() for _ in range(draw.randrange(4))]) if is_list else leaf()
        return maybe({"b": value}) if in_struct else value

    is_text, is_list, in_struct = (draw.random() < chance for chance in (0.5, 0.7, 0.3))
    nulls = draw.choice([0, 0.3])
    kind = pa.string() if is_text else pa.int64()
    kind = pa.list_(kind) if is_list else kind
    column = pa.array([cell() for _ in range(3)], pa.struct({"b": kind}) if in_struct else kind)
    firsts = [BUCKET, Lookup(vocabulary="item" if is_text else "number", oov_buckets=3)]
    firsts += [HashBucket(mod_by=1000, scheme="spark_hash")] + [Hash()] * (
        not is_text and not nulls
    )
    lasts = [Pad(length=2, keep="last"), Unfold(axis=0, size=2, pad_before=1)]
    lasts += [Unique(per_sequence=True)]
    steps = [draw.choice(firsts), *[draw.choice(lasts)] * is_list]
    if isinstance(steps[0], Hash):
        steps = steps[:1] if not is_list else [steps[0], lasts[0]]
    return pa.table({"x": column}), Feature("x.b" if in_struct else "x", *steps)


@pytest.mark.parametrize("seed", range(25))
def test_drawn_columns_as_a_batch_and_row_by_row(every_way, ops, seed):
    table, feature = draw_case(random.Random(seed))
    whole = listed(ops.transform(table, {"f": feature})["f"])
    check_all_give(every_way(table, feature), whole)
    # A null that comes with no type is a list only to steps that take nothing else.
    is_ambiguous = isinstance(feature.steps[-1], Unfold)
    for row in range(len(table)):
        one = table.slice(row, 1)
        cell = one["x"][0].as_py()
        is_blank = (cell and cell["b"] if feature.columns == ("x.b",) else cell) is None
        skipping = {"json", "dict", "pandas objects"} if is_blank and is_ambiguous else ()
        check_all_give(every_way(one, feature, skipping=skipping), whole[row : row + 1])


def test_a_matrix_says_that_it_is_one(ops, http):
    rows, features = [[5, 8, 9]], {"f": Feature("x", Hash(mod_by=1000))}
    for matrix in (np.array(rows), pa.array(rows, pa.list_(pa.int64(), 3))):
        assert ops.transform({"x": matrix}, features)["f"].tolist() == [[[681]]]
    body = {"input": {"x": {"data": rows, "shape": [1, 3]}}, **Transform(features=features).given()}
    assert http.post("/v1/transform", json=body).json()["f.buckets"]["data"] == [[[681]]]
    assert ops.hash(rows, 1000).tolist() == [[[681]]]  # A lone op's input is a tensor.


def test_row_labels_are_in_no_cross(ops, client):
    frame = pl.DataFrame({"a": [196], "b": [242], "__index_level_0__": [5]})
    for table in (frame, frame.to_arrow(), frame.to_dict()):
        for each in (ops, client):
            assert each.cross(table, 1000, scheme="tensorflow").tolist() == [367]


def test_a_dtype_in_the_metadata_holds_in_files_too(every_way):
    days = pa.schema([pa.field("x", pa.int64(), metadata={"tensorops.dtype": "date"})])
    feature = Feature("x", HashBucket(mod_by=1000, scheme="spark_hash"))
    found = every_way(pa.table({"x": [7]}, days), feature)
    for way in ("arrow", "arrow body", "cpu rest", "cpu grpc", "in.parquet", "in.feather"):
        assert found[way] == [707]  # Spark hashes a date as an int32.


@pytest.mark.parametrize("cells", [[None], [], [bytes(16)], [b"a" * 16], [b"\xff" * 16]], ids=str)
def test_binary_is_bytes_whatever_the_batch_holds(cells, tmp_path):
    known = [uuid.UUID(int=0).bytes, b"a" * 16, b"\xff" * 16]
    write({"value": pa.array(known, pa.uuid())}, tmp_path / "ids.parquet")
    client, table = (
        tensorops_server.embedded(vocabularies=tmp_path),
        pa.table({"x": pa.array(cells, pa.binary(16))}),
    )
    for make in CONTAINERS.values():
        ids = client.transform(make(table), {"f": Feature("x", Lookup(vocabulary="ids"))})["f"]
        assert ids.tolist() == [0 if cell is None else 2 + known.index(cell) for cell in cells]


@pytest.mark.parametrize("other", [np.array([7]), [7]], ids=["array", "list"])
def test_rows_of_different_widths_are_refused(ops, other):
    cells = [np.array([5, 8], np.int32), np.array([]), other]
    features = {"f": Feature("x", HashBucket(mod_by=1000, scheme="spark_hash"))}
    for table in ({"x": cells}, pd.DataFrame({"x": cells})):
        with pytest.raises(InvalidTypeError, match="mix int32 and int64"):
            ops.transform(table, features)


def test_a_column_of_lists_is_no_column_of_a_cross(every_way):
    feature = Feature(["x", "y"], Cross(mod_by=1000, scheme="tensorflow"))
    check_all_give(every_way(pa.table({"x": [[196]], "y": [242]}), feature), "refused")


def test_features_that_are_made_anew_for_each_call_do_not_pile_up(ops):
    made = []
    for _ in range(40):
        features = {str(n): Feature("x", BUCKET) for n in range(300)}
        made.append(weakref.ref(features["0"]))
        ops.transform({"x": [1]}, features)
    gc.collect()
    assert sum(each() is not None for each in made) <= 15
