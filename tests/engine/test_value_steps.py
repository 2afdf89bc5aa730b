"""The steps for numbers and text, against Keras's vectors, NumPy, Python and datasketch."""

import bisect
import json
import random
import re
import string
from decimal import Decimal
from pathlib import Path

import datasketch
import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

import tensorops_server
from tensorops import (
    Bucketize,
    Clip,
    Feature,
    FillNull,
    HashBucket,
    InvalidArgumentError,
    Log,
    Lookup,
    Lower,
    MinHash,
    Pad,
    Ragged,
    Split,
    Standardize,
    StripPunctuation,
)
from tensorops_server import cli
from tests.support.server import VOCABULARIES
from tests.support.values import FLOATS, INTEGERS

VECTORS = json.loads((Path(__file__).parents[1] / "vectors/steps.json").read_text("utf-8"))
LETTERS = "aZ09 \t\n\v|::-'É用\u00a0😀"


@pytest.fixture(scope="module")
def ops():
    return tensorops_server.embedded(vocabularies=VOCABULARIES)


def listed(out):
    return [each.tolist() for each in out] if isinstance(out, Ragged) else out.tolist()


def run(ops, column, *steps):
    """As a compiled feature and one step at a time, which must agree."""
    out = ops.transform(pa.table({"x": column}), {"f": Feature("x", *steps)})["f"]
    if not any(step.passes_nulls for step in steps[:-1]):
        for step in steps:
            column = getattr(ops, step.name)(column, **step.given())
        assert listed(column) == listed(out)
    return out


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["steps"][-1]["op"])
def test_the_vectors_of_keras_and_datasketch(each_client, vector):
    inner = re.fullmatch(r"list<(.*)>", vector["type"])
    column = pa.array(
        vector["values"], pa.list_(pa.type_for_alias(inner[1])) if inner else vector["type"]
    )
    features = {"f": {"columns": ["x"], "steps": vector["steps"]}}
    found = listed(each_client.transform({"x": column}, features)["f"])
    if "tolerance" in vector:
        assert found == pytest.approx(vector["expected"], abs=vector["tolerance"])
    else:
        assert found == vector["expected"]


def numbers_of(dtype, count=3000):
    """Finite ones from all over the dtype's range, and many small ones."""
    draw, dtype = np.random.default_rng(count), np.dtype(dtype)
    anywhere = np.frombuffer(draw.bytes(count * dtype.itemsize), dtype)
    small = draw.integers(-8 * (dtype.kind != "u"), 9, count).astype(dtype)
    x = np.concatenate([anywhere, small, np.array([-0.0]).astype(dtype)])
    with np.errstate(invalid="ignore"):
        return x[np.isfinite(x.astype(np.float64))]


def exact(x):
    return x.tolist() if x.dtype.kind in "iu" else x.astype(np.float64).tolist()


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
@pytest.mark.parametrize("count", [3000, 200_000])
def test_numbers_of_every_dtype(ops, dtype, count):
    x = numbers_of(dtype, count)
    wide, gaps = x.astype(np.float64), np.arange(x.size) % 3 == 0
    filled = ops.fill_null(np.ma.array(x, mask=gaps), 7)
    assert filled.tobytes() == np.where(gaps, x.dtype.type(7), x).astype(dtype).tobytes()
    clipped = ops.clip(x, 0, 5)
    assert (
        clipped.tobytes() == np.where(wide < 0, 0, np.where(wide > 5, 5, x)).astype(dtype).tobytes()
    )

    boundaries = [-3, 0, 0.7, 2, 2, 100.1, 2**62 + 1, 1e300]
    with np.errstate(over="ignore"):
        rounded = (
            boundaries if dtype in INTEGERS else exact(np.array(boundaries, float).astype(dtype))
        )
    some = x[:: 1 + count // 3000]
    assert ops.bucketize(x, boundaries)[:: 1 + count // 3000].tolist() == [
        bisect.bisect_right(rounded, each) for each in exact(some)
    ]

    modest = x[abs(wide) < 1e30]
    expected = ((modest.astype(np.float64) - 1.5) / 0.3).astype(np.float32)
    assert ops.standardize(modest, 1.5, 0.3).tobytes() == expected.tobytes()
    positive = x[wide > 0]
    expected = np.log(positive.astype(np.float64))
    assert (abs(ops.log(positive) - expected) <= abs(np.spacing(expected.astype("f4")))).all()


def test_log_is_nearly_always_the_nearest_float32(ops):
    draw = np.random.default_rng(0)
    x = np.concatenate([draw.random(500), 1 + draw.normal(0, 1e-9, 500), [5e-324, 1.7e308, 1, 2]])
    assert ops.log(x).tolist() == [np.float32(Decimal(each).ln()) for each in x.tolist()]


def test_log_has_the_bits_of_its_documented_formula(ops):
    x = np.concatenate([np.arange(1.0, 300_000), numbers_of("float64")])
    m, e = np.frexp(x[x > 0])
    m, e = np.where(m < 0.5**0.5, (2 * m, e - 1), (m, e))
    s = (m - 1) / (m + 1)
    z = s * s
    series = 2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9 + z * (2 / 11 + z * (2 / 13)))))
    expected = e * 0.6931471805599453 + s * (2 + z * series)
    assert ops.log(x[x > 0]).tobytes() == expected.astype(np.float32).tobytes()


def test_a_null_and_a_nan_pass_on_until_a_step_takes_them(ops):
    column = pa.array([np.e - 1, None, np.nan, -5, np.inf], pa.float32())
    steps = Clip(min=0, max=99), Log(offset=1), Standardize(mean=0, std=0.5)
    expected = [2, -1, -1, 0, 2 * np.log(100)]
    assert run(ops, column, *steps, FillNull(value=-1)).tolist() == pytest.approx(expected)
    assert run(ops, column, *steps, Bucketize(boundaries=[1], mask=True)).tolist() == [
        2,
        0,
        0,
        1,
        2,
    ]
    assert run(ops, column, Bucketize(boundaries=[1]), FillNull(value=9)).tolist() == [
        1,
        9,
        9,
        0,
        1,
    ]
    bucket = HashBucket(mod_by=9, scheme="spark_hash", mask=True)
    assert run(ops, column, *steps, bucket)[1:3].tolist() == [0, 0]
    for given, last in ((column, ()), (column[2:], ()), (pa.array([[np.nan]]), (Pad(length=1),))):
        with pytest.raises(InvalidArgumentError, match=r"features\['f'\].*fill_null"):
            run(ops, given, *steps, *last)


def test_an_infinity_may_pass_to_a_clip_but_not_to_the_output(ops):
    column = pa.array([[np.inf, None]])
    steps = FillNull(value=0), Clip(max=5), Pad(length=3, pad_value=np.inf)
    assert ops.transform({"x": column}, {"f": Feature("x", *steps)})["f"].tolist() == [
        [5, 0, np.inf]
    ]
    with pytest.raises(InvalidArgumentError, match="element 0 is infinite"):
        run(ops, column, steps[0], steps[2])


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([FillNull(value="é")], ["é", "é"]),
        ([FillNull(value=True)], [True, True]),
        ([Clip(min=0.5), FillNull(value=1.5)], [1.5, 1.5]),
        ([Log(), FillNull(value=0)], [0, 0]),
        ([Lower(), StripPunctuation(), Lookup(vocabulary="item")], [0, 0]),
        ([Lower(), Split(), Lookup(vocabulary="item")], [[], []]),
        ([MinHash(num_perm=1)], [[2**32 - 1]] * 2),
    ],
    ids=range(7),
)
def test_a_column_of_no_type_takes_the_one_that_its_steps_need(client, steps, expected):
    for table in ({"x": [None, None]}, pa.table({"x": pa.nulls(2)})):
        assert listed(client.transform(table, {"f": Feature("x", *steps)})["f"]) == expected


def texts(count, seed=0):
    draw = random.Random(seed)
    found = ["".join(draw.choices(LETTERS, k=draw.randrange(12))) for _ in range(count)]
    return [None if draw.random() < 0.1 else each for each in found]


@pytest.mark.parametrize("count", [300, 150_000])
def test_text_as_python_has_it(ops, count):
    given = texts(count)
    column = pa.array(given)
    for step, table in (
        (Lower(), str.maketrans(string.ascii_uppercase, string.ascii_lowercase)),
        (StripPunctuation(), str.maketrans("", "", string.punctuation)),
    ):
        expected = ["∅" if each is None else each.translate(table) for each in given]
        assert run(ops, column, step, FillNull(value="∅")).tolist() == expected
    for separator in (None, "", "|", "::", "用", ":"):
        pattern = "[ \t\n\v\f\r]" if separator is None else re.escape(separator)
        expected = [list(filter(None, re.split(pattern, each or ""))) for each in given]
        out = ops.transform({"x": column}, {"f": Feature("x", Split(separator=separator))})["f"]
        assert out.lod == [list(map(len, expected))]
        assert out.values.tolist() == [piece for pieces in expected for piece in pieces]


def test_split_adds_a_level_to_lists(ops):
    out = ops.pipeline(
        pa.array([["A b", None], [], ["c,d e"]]), Lower(), Split(), Split(separator=",")
    )
    assert (out.values.tolist(), out.lod) == (list("abcde"), [[2, 0, 1], [2, 0, 2], [1, 1, 2, 1]])


@pytest.mark.parametrize(("num_perm", "seed", "rows"), [(128, 1, 300), (5, 2**32 - 1, 40)])
def test_minhash_as_datasketch(ops, num_perm, seed, rows):
    def signature(items, **how):
        sketch = datasketch.MinHash(num_perm, seed, **how)
        sketch.update_batch(items)
        return sketch.hashvalues.tolist()

    draw, step = random.Random(seed), MinHash(num_perm=num_perm, seed=seed)
    sizes = [*range(131), *[draw.randrange(12) for _ in range(2000)]]
    pool = [draw.randbytes(size) for size in sizes]
    sets = [[], pool, *[draw.sample(pool, draw.randrange(200)) for _ in range(rows)]]
    assert run(ops, pa.array(sets), step).tolist() == list(map(signature, sets))
    matrix = np.random.default_rng(0).integers(2**32, size=(9, 3, 2), dtype=np.uint32)
    expected = [signature(row.ravel().tolist(), hashfunc=int) for row in matrix]
    assert ops.pipeline(matrix, step).tolist() == expected


def test_times_are_padded_and_unfolded(each_client):
    days = np.array(["2025-03-09", "2025-03-10", "2025-03-11"], "M8[D]")
    padded = each_client.pad(Ragged(days, [[2, 1]]), 2, side="left")
    assert padded.astype(str).tolist() == [
        ["2025-03-09", "2025-03-10"],
        ["1970-01-01", "2025-03-11"],
    ]
    stamps = days.astype("M8[us]")
    assert (each_client.unfold(stamps, 0, 2) == [stamps[:2], stamps[1:]]).all()
    history = {"t": pa.array([stamps.tolist(), None])}
    found = each_client.transform(history, {"t": Feature("t", Pad(length=1, pad_value=5))})["t"]
    assert found.tolist() == [[stamps[0].item()], [np.datetime64(5, "us").item()]]


def test_more_boundaries_than_a_url_holds(client):
    assert client.bucketize([1, 999], np.arange(5000) / 7).tolist() == [8, 5000]


@pytest.mark.parametrize("step", [Clip(min=0), Log(), Bucketize(boundaries=[1]), FillNull(value=0)])
def test_a_tensor_that_needs_a_gradient_is_refused(ops, step):
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(InvalidArgumentError, match=f"{step.name} has no gradient"):
        ops.pipeline(x, step)
    assert isinstance(ops.pipeline(x.detach(), step), torch.Tensor)


def test_the_command_line_and_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("in.json").write_text('["A|1b", "c"]')
    cli.main(["split", "in.json", "--separator", "1", "-o", "out.json"])
    assert json.loads(Path("out.json").read_text())["output"]["data"] == ["A|", "b", "c"]
    Path("in.csv").write_text("n,g,id\n3,Hat|CAP,1\n,,2\n")
    features = {
        "n": Feature("n", FillNull(value=0), Log(offset=1)),
        "g": Feature("g", Lower(), Split(separator="|"), Lookup(vocabulary="item")),
    }
    tensorops_server.transform(
        "in.csv", features, "out.parquet", vocabularies=VOCABULARIES, types={"n": "int64"}
    )
    found = parquet.read_table("out.parquet").to_pydict()
    assert found == {"n": [np.float32(np.log(4)), 0], "g": [[2, 4], []]}
