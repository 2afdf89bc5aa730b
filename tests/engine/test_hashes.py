"""hash_bucket and cross on every kind of column: against the real systems, and against oracles."""

import datetime
import decimal
import json
import uuid
from pathlib import Path

import grpc
import numpy as np
import pyarrow as pa
import pytest
import torch

from tensorops import (
    Cross,
    Feature,
    Hash,
    HashBucket,
    InvalidArgumentError,
    InvalidTypeError,
    Ragged,
    Unfold,
)
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.v1.tensorops_pb2_grpc import TensorOpsStub
from tests.support import formats, hash_oracles, oracles
from tests.support.values import INTEGERS, Value

VECTORS = json.loads((Path(__file__).parents[1] / "vectors/columns.json").read_text("utf-8"))
SPELT = {
    "float32": (pa.float32(), float),
    "float64": (pa.float64(), float),
    "binary": (pa.binary(), bytes.fromhex),
    "uuid": (pa.uuid(), lambda text: uuid.UUID(text).bytes),
    "date32": (pa.date32(), datetime.date.fromisoformat),
    "timestamp[us, UTC]": (pa.timestamp("us", "UTC"), datetime.datetime.fromisoformat),
    "decimal128(10, 2)": (pa.decimal128(10, 2), decimal.Decimal),
    "decimal128(30, 4)": (pa.decimal128(30, 4), decimal.Decimal),
}
KERAS = {"mod_by": 1000, "scheme": "tensorflow"}


def column_of(type, values):
    kind, read = SPELT.get(type) or (pa.type_for_alias(type), lambda each: each)
    return pa.array([None if each is None else read(each) for each in values], kind)


def check_vectors(hash_bucket, cross):
    assert len(VECTORS) == 48
    for row in VECTORS:
        columns = [column_of(**each) for each in row["columns"]]
        op, given = (cross, columns) if row["op"] == "cross" else (hash_bucket, columns[0])
        assert list(op(given, **row["params"])) == row["expected"], row


@pytest.fixture
def ops(embedded):
    return embedded.client


def test_the_oracles_agree_with_the_real_systems():
    check_vectors(hash_oracles.hash_bucket, hash_oracles.cross)


def test_the_real_systems_embedded(ops):
    check_vectors(ops.hash_bucket, ops.cross)


def test_the_real_systems_over_the_wire(each_client):
    check_vectors(each_client.hash_bucket, each_client.cross)


def test_the_real_systems_as_arrow_from_any_caller(http):
    def post(op, columns, params):
        table = pa.table(columns, names=list("zyxw")[: len(columns)])
        query = {name: json.dumps(each) for name, each in params.items()}
        reply = http.post(f"/v1/{op}", params=query, content=formats.ipc(table))
        return pa.ipc.open_stream(reply.raise_for_status().content).read_all()[0].to_pylist()

    check_vectors(
        lambda column, **params: post("hash_bucket", [column], params),
        lambda columns, **params: post("cross", columns, params),
    )


ROWS = 600  # Past two of the kernel's blocks.
TEXT = ["string", "hex", "long", "binary", "uuid"]
OF_SQL = ["date", "s", "ms", "us", "ns", "decimal9", "decimal18", "decimal19", "decimal38"]
OF_SPARK = [*TEXT, "bool", *INTEGERS[:4], "float32", "float64", *OF_SQL]
TAKES = {
    "tensorflow": [*TEXT, *INTEGERS, "small", "large"],
    "sklearn": TEXT,
    "spark_hash": OF_SPARK,
    "spark_xxhash64": OF_SPARK,
    "spark_hashing_tf": TEXT[:3],
    "iceberg": [*TEXT, *INTEGERS, *OF_SQL],
}
DIVISORS = [2, 3, 1000, 2**20, 2**31 - 1, 2**32, 2**32 + 2, 10**15 + 37, 2**62 + 1, 2**63 - 1]


def drawn(kind, random, nulls, rows=ROWS):
    """Numbers of every magnitude and text of every length, with data left under the nulls."""
    mask = random.random(rows) < 0.3 * nulls
    bits = random.integers(-(2**63), 2**63, rows) >> random.integers(64, size=rows)
    if kind in TEXT:
        least, most = {"hex": (8, 8), "uuid": (16, 16), "long": (17, 140)}.get(kind, (0, 40))
        words = [random.bytes(n) for n in random.integers(least, most + 1, rows)]
        if kind == "hex":
            words[5::50] = [b""] * (rows // 50)
        if kind == "uuid":
            return pa.array(words, pa.binary(16), mask=mask).cast(pa.uuid())
        texts = [word.decode("latin-1") if kind == "string" else word.hex()[::2] for word in words]
        return pa.array(words if kind == "binary" else texts, mask=mask)
    if kind.startswith("decimal"):
        digits = int(kind[7:])
        numbers = [
            int(a) * int(b) for a, b in zip(bits, bits[::-1] >> 40 * (digits < 19), strict=True)
        ]
        texts = [f"{'-' * (n < 0)}{abs(n) % 10**digits}e-2" for n in [-128, 128, *numbers[2:]]]
        column = pa.array(list(map(decimal.Decimal, texts)), pa.decimal128(digits, 2))
        return column.take(pa.array(np.arange(rows), mask=mask))
    if kind in ("s", "ms", "us", "ns"):
        return pa.array(bits >> (21 if kind in ("s", "ms") else 1), pa.timestamp(kind), mask=mask)
    if kind == "date":
        return pa.array((bits >> 44).astype(np.int32), pa.date32(), mask=mask)
    if kind.startswith("float"):
        floats = random.integers(256, size=rows * int(kind[5:]) // 8, dtype=np.uint8).view(kind)
        floats[:6] = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf]
        return pa.array(floats, mask=mask)
    numbers = {"bool": bits % 2 == 0, "small": np.abs(bits >> 1) % 10**8, "large": bits ^ 2**62}
    return pa.array(numbers[kind] if kind in numbers else bits.astype(kind), mask=mask)


@pytest.mark.parametrize("scheme", TAKES)
def test_hash_bucket_of_random_columns(ops, scheme):
    random = np.random.default_rng(0)
    for kind in TAKES[scheme]:
        options = [{}, {"mask": True}]
        if scheme == "tensorflow":
            options.append({"salt": random.integers(2**64, size=2, dtype=np.uint64).tolist()})
        for more in options:
            column = drawn(kind, random, nulls="mask" in more or TAKES[scheme] is OF_SPARK)
            if "mask" in more and kind in ("string", "hex", *INTEGERS):
                more = {"mask_value": column.drop_null()[7].as_py()}
            params = {"mod_by": int(random.choice(DIVISORS)), "scheme": scheme, **more}
            found = ops.hash_bucket(column, **params).tolist()
            assert found == hash_oracles.hash_bucket(column, **params), (kind, params)


@pytest.mark.parametrize("scheme", ["tensorflow", "spark_hash", "spark_xxhash64"])
def test_cross_of_random_columns(ops, scheme):
    random = np.random.default_rng(1)
    plain = [kind for kind in TAKES[scheme] if kind not in TEXT + OF_SQL]
    for turn, first in enumerate(TAKES[scheme]):
        kinds = [first, *random.choice(plain if first in plain else TAKES[scheme], 1 + turn % 3)]
        params = {"mod_by": int(random.choice(DIVISORS)), "scheme": scheme, "mask": turn % 2 == 0}
        columns = [drawn(kind, random, params["mask"] or scheme != "tensorflow") for kind in kinds]
        found = ops.cross(columns, **params).tolist()
        assert found == hash_oracles.cross(columns, **params), (kinds, params)


def test_columns_that_are_cut_into_blocks_and_shared_among_threads(ops):
    random = np.random.default_rng(2)
    columns = [drawn(kind, random, nulls=True) for kind in ("string", "int16")]
    picks = random.integers(ROWS, size=200_001)
    large, params = [column.take(picks) for column in columns], KERAS | {"mask": True}
    expected = np.array(hash_oracles.cross(columns, **params))[picks]
    assert np.array_equal(ops.cross(large, **params), expected)
    buckets, signs = ops.hash_bucket(large[0], 9, scheme="sklearn", mask=True, return_signs=True)
    expected = hash_oracles.hash_bucket(columns[0], 9, "sklearn", mask=True)
    assert np.array_equal(buckets, np.array(expected)[picks])
    assert np.array_equal(signs, np.array(hash_oracles.signs(columns[0]))[picks])


def test_integers_where_the_digits_carry(ops):
    near = [n * 10**p + step for p in range(19) for n in (1, 9, 18) for step in (-1, 0, 1)]
    negative = [-n for n in near if n < 2**63]
    for column in (pa.array([*near, 2**64 - 1], pa.uint64()), pa.array([*negative, -(2**63)])):
        for salt in (None, 0):
            params = {"mod_by": 2**63 - 1, "scheme": "tensorflow", "salt": salt}
            found = ops.hash_bucket(column, **params).tolist()
            assert found == hash_oracles.hash_bucket(column, **params)


def test_short_strings_at_the_edges_of_the_text(ops):
    for sizes in (
        np.random.default_rng(3).integers(0, [[4], [10], [20]], size=(60, 3, 3)).reshape(-1, 3)
    ):
        column = pa.array(["abcdefghijklmnopqrst"[:size] for size in sizes])
        assert ops.hash_bucket(column, **KERAS).tolist() == hash_oracles.hash_bucket(
            column, **KERAS
        )


def test_spark_s_values_by_hand(client):
    for x, bucket in [
        ([None], 42),
        (["cart"], 116),
        (np.array(["2025-03-09"], "datetime64[D]"), 136),
        ([2.5], 256),
        ([True], 43),
    ]:
        assert client.hash_bucket(x, 1000, scheme="spark_hash").tolist() == [bucket]


def test_a_timestamp_hashes_the_same_in_every_unit(ops):
    moments = np.array(["1969", "2025", "NaT"], "datetime64[Y]")
    found = {
        tuple(ops.hash_bucket(moments.astype(f"M8[{unit}]"), 10**9, scheme="iceberg", mask=True))
        for unit in ("Y", "M", "h", "m", "s", "ms", "us", "ns")
    }
    assert len(found) == 1


@pytest.mark.parametrize("scheme", TAKES)
def test_a_row_of_one_null_has_no_type_to_refuse(ops, scheme):
    assert ops.hash_bucket([None], 8, scheme=scheme, mask_value="").tolist() == [0]


def test_a_mask_value_that_the_dtype_cannot_hold_matches_nothing(ops):
    for x, value in ((np.array([255], np.uint8), -1), (np.array([-1]), 2**64 - 1)):
        assert ops.hash_bucket(x, mask_value=value, **KERAS).all()


def test_a_mask_value_on_no_strings(ops):
    assert ops.hash_bucket(pa.array([], pa.string()), mask_value="", **KERAS).shape == (0,)


def test_a_mask_value_that_spells_something_else_stays_text(client):
    words = ["", "0", "null", "None", "true", "nan", "[", '"a"', "a"]
    for position, word in enumerate(words):
        found = client.hash_bucket(words, mask_value=word, **KERAS)
        assert np.flatnonzero(found == 0).tolist() == [position]


def test_a_mask_value_as_typed_in_a_query(http):
    for typed, position in (("", 0), ("NA", 1), ('"0"', 2)):
        query = KERAS | {"mask_value": typed}
        reply = http.post("/v1/hash_bucket", params=query, json={"input": ["", "NA", "0"]})
        assert reply.json()["buckets"]["data"].index(0) == position


def test_every_way_to_give_cross_its_columns(client):
    columns = {"user": ["a", "b"], "item": [7, -1]}
    for given in (list(columns.values()), columns, pa.table(columns)):
        assert client.cross(given, **KERAS).tolist() == [856, 203]
    features = {"both": Feature(["user", "item"], Cross(**KERAS))}
    assert client.transform(dict(reversed(columns.items())), features)["both"].tolist() == [
        856,
        203,
    ]
    matrices = [np.array([["a"], ["b"]]), np.array([[7], [-1]])]
    assert client.cross(matrices, **KERAS).tolist() == [[856], [203]]
    ids = torch.tensor([3, 4])
    expected = hash_oracles.cross([pa.array([3, 4])] * 2, **KERAS)
    assert torch.equal(client.cross([ids, ids], **KERAS), torch.tensor(expected))


def test_cross_as_json_and_as_typed_messages(server, http):
    columns = {"user": ["a", "b"], "item": [7, -1]}
    reply = http.post("/v1/cross", json={"input": columns, **KERAS})
    assert reply.json()["buckets"]["data"] == [856, 203]
    request = pb.CrossRequest(input={"arrow": formats.ipc(pa.table(columns))}, params=KERAS)
    with grpc.insecure_channel(server.target) as channel:
        assert TensorOpsStub(channel).Cross(request).buckets.data == np.array([856, 203]).tobytes()


def test_n_grams_of_a_token_batch_are_one_pipeline(ops):
    tokens = np.random.default_rng(4).integers(2**16, size=(3, 9)).astype(np.uint16)
    grams = Value(np.lib.stride_tricks.sliding_window_view(tokens, 3, axis=1))
    found = ops.pipeline(tokens, Unfold(axis=1, size=3), Hash(num_hash=2))
    assert found.shape == (3, 7, 2, 1)
    assert np.array_equal(found, oracles.hash(grams, num_hash=2)["buckets"].array)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_hash_of_rows_of_every_length(ops, dtype):
    for length in range(42):
        x = np.random.default_rng(length).integers(2**63, size=(2, 2, length)).astype(dtype)
        expected = oracles.hash(Value(x), 2**63 - 1, 2)["buckets"].array
        assert np.array_equal(ops.hash(x, 2**63 - 1, 2), expected), length


@pytest.mark.parametrize(
    ("op", "x", "params", "error", "says"),
    [
        ("hash_bucket", pa.array(["a", None]), {}, InvalidArgumentError, "pass mask=True"),
        ("hash_bucket", pa.array([1, None]), {"scheme": "iceberg"}, InvalidArgumentError, "mask"),
        ("hash_bucket", [True], {"scheme": "iceberg"}, InvalidTypeError, "bool"),
        ("hash_bucket", [b"\xff"], {"scheme": "spark_hashing_tf"}, InvalidTypeError, "bytes"),
        ("hash_bucket", np.ones(1, "m8[s]"), {"scheme": "spark_hash"}, InvalidTypeError, "durat"),
        ("hash_bucket", np.ones(1, "M8[D]"), {}, InvalidTypeError, "the input is date"),
        (
            "hash_bucket",
            np.array([2**60], "M8[s]"),
            {"scheme": "iceberg"},
            InvalidArgumentError,
            "too far out",
        ),
        (
            "hash_bucket",
            np.array([2**31], "M8[D]"),
            {"scheme": "spark_hash"},
            InvalidArgumentError,
            "days from 1970",
        ),
        (
            "hash_bucket",
            [1.5],
            {"scheme": "spark_hash", "mask_value": 0},
            InvalidTypeError,
            "not float64",
        ),
        ("cross", [[1]], {}, InvalidArgumentError, "two or more columns"),
        ("cross", [[1], [1, 2]], {}, InvalidArgumentError, "column 1: .* equally long"),
        ("cross", [np.array([[1, 2]]), [1]], {}, InvalidArgumentError, "column 0: it has shape"),
        ("cross", [[[1, 2]], [1]], {}, InvalidArgumentError, "column 0: .* one value a row"),
        ("cross", [[1], Ragged([1], [[1]])], {}, InvalidArgumentError, "column 1: it holds lists"),
        ("cross", [[1], [1.5]], {}, InvalidTypeError, "column 1: the input is float64"),
        ("cross", [[1, 2], pa.array([1, None])], {}, InvalidArgumentError, "pass mask=True"),
        ("cross", [[1], [1]], {"scheme": "iceberg"}, InvalidArgumentError, "scheme='iceberg'"),
        ("cross", [[1], [1]], {"mod_by": 1, "mask": True}, InvalidArgumentError, "at least 2"),
    ],
)
def test_refusals(ops, op, x, params, error, says):
    with pytest.raises(error, match=says):
        getattr(ops, op)(x, **KERAS | params)


@pytest.mark.parametrize(
    "params",
    [
        *({"mask_value": each} for each in (1.5, True, 2**64, b"", "\ud800")),
        *({"salt": each} for each in (-1, 2**64, "7", True, [1], [1, 2.0], [])),
    ],
    ids=ascii,
)
def test_a_bad_mask_value_or_salt_is_named(params):
    with pytest.raises((InvalidArgumentError, InvalidTypeError), match=f": {next(iter(params))}="):
        HashBucket(**KERAS, **params)
