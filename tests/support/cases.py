"""The one table of cases that runs across op, transport, format and backend."""

import itertools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from tests.support import oracles
from tests.support.values import FLOATS, NUMERIC, REAL, Value, value

nan, inf = float("nan"), float("inf")
ALL = {"return_inverse": True, "return_counts": True, "return_index": True}
VECTORS = json.loads((Path(__file__).parents[1] / "vectors/hash.json").read_text("utf-8"))


class Case(NamedTuple):
    op: str
    x: Value
    params: dict
    expected: dict


class Refusal(NamedTuple):
    op: str
    x: Value
    params: dict
    code: str
    mentions: str


def by_oracle(op, x, **params):
    return Case(op, x, params, oracles.run(op, x, **params))


def uniform(shape, dtype):
    drawn = np.random.default_rng(sum(shape)).uniform(-10, 10, shape)
    if dtype.startswith("complex"):
        return (drawn + 1j * drawn[::-1]).astype(dtype)
    return (drawn if dtype in FLOATS else drawn.astype(np.int64)).astype(dtype)


def unique_as_torch():
    dtypes = ["uint8", "int8", "int16", "int32", "int64", "float32", "bool", "float16"]
    shapes = [(2, 3), (5, 3), (3, 3), (2, 3, 4)]
    for dtype, shape in itertools.product(dtypes, shapes):
        x = uniform(shape, dtype)
        reference = torch.from_numpy(x.astype("float32") if dtype == "float16" else x)
        values, inverse, counts = (t.numpy() for t in torch.unique(reference, True, True, True))
        for with_inverse, with_counts in itertools.product([False, True], repeat=2):
            expected = {"values": Value(values.astype(dtype))}
            expected |= {"inverse": Value(inverse)} if with_inverse else {}
            expected |= {"counts": Value(counts)} if with_counts else {}
            flags = {"return_inverse": with_inverse, "return_counts": with_counts}
            yield Case("unique", Value(x), flags, expected)
        yield by_oracle("unique", Value(x), sorted=False, **ALL)


def unique_by_hand():
    def case(x, params, values, **others):
        expected = {"values": value(values, x.dtype)} | {k: value(v) for k, v in others.items()}
        return Case("unique", x, params, expected)

    inverse, counts = {"return_inverse": True}, {"return_counts": True}
    yield case(value([1, 1, 2, 2, 3, 3], "int32"), inverse, [1, 2, 3], inverse=[0, 0, 1, 1, 2, 2])
    x = value([[1, 1, 2], [2, 3, 3]], "int32")
    yield case(x, inverse, [1, 2, 3], inverse=[[0, 0, 1], [1, 2, 2]])
    x, rows = value([[7, 1], [nan, 1], [7, 1]], "float32"), [[7, 1], [nan, 1]]
    yield case(x, {"axis": 0} | inverse | counts, rows, inverse=[0, 1, 0], counts=[2, 1])
    x = value([7, nan, 4, nan, 7], "float64")
    yield case(x, counts, [4, 7, nan, nan], counts=[1, 2, 1, 1])
    yield case(x, counts | {"equal_nan": True}, [4, 7, nan], counts=[1, 2, 2])
    yield case(value([3, nan, 5, 3], "float16"), {}, [3, 5, nan])
    yield case(value([9, 4, 9, 6]), counts | {"sorted": False}, [9, 4, 6], counts=[2, 1, 1])
    yield case(value([[8, 3], [3, 5]]), inverse, [3, 5, 8], inverse=[[2, 0], [0, 1]])
    yield case(value([-0.0, 0.0, 1], "float32"), counts, [-0.0, 1], counts=[2, 1])
    yield case(value([1, 1, 2, 1]), counts | {"consecutive": True}, [1, 2, 1], counts=[2, 1, 1])
    yield case(value([1.5, -2], "bfloat16"), {"sorted": False}, [1.5, -2])
    yield case(value([2**60 + 1, 2**60 + 2]), {}, [2**60 + 1, 2**60 + 2])
    yield case(value([65504, 0.5], "float16"), {}, [0.5, 65504])
    yield case(value([nan, inf, -inf], "float64"), {}, [-inf, inf, nan])
    yield case(value([2**63 + 1, 2**63 + 2, 5], "uint64"), {}, [5, 2**63 + 1, 2**63 + 2])
    yield case(value(["b", "", "é", "B", "b"], "string"), {}, ["", "B", "b", "é"])
    for dtype in ("uint32", "uint64"):
        x = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=40_000, dtype=dtype)
        yield case(Value(x), {}, sorted(set(x.tolist())))


def unique_options():
    for dtype in REAL:
        yield by_oracle("unique", value(1, dtype), **ALL)
        yield by_oracle("unique", Value(np.zeros((2, 0), dtype)), **ALL)
        yield by_oracle("unique", Value(uniform((4, 3), dtype)), index_dtype="int32", **ALL)
    cube = Value(np.random.default_rng(1).integers(2, size=(5, 4, 2)))
    for axis, consecutive in itertools.product([0, 1, -1], [False, True]):
        yield by_oracle("unique", cube, axis=axis, consecutive=consecutive, **ALL)
    yield by_oracle("unique", Value(np.zeros((3, 0))), axis=0, **ALL)
    words = value(["a\0b", "a", "", "用户", "a", "a\0b"], "string")
    yield by_oracle("unique", words, sorted=False, **ALL)
    yield by_oracle("unique", value(["a\0", "a", "\0", ""], "string"), **ALL)
    yield by_oracle("unique", Value(words.array.reshape(3, 2)), axis=0, **ALL)
    yield by_oracle("unique", value("one", "string"), **ALL)
    yield by_oracle("unique", value([], "string"), **ALL)


def layout():
    cube = uniform((5, 6, 7), "float64")
    for axis in (0, 1, 2, -1, -3):
        pieces = np.array([cube.take(i, axis) for i in range(cube.shape[axis])])
        params = {"axis": axis, "num": cube.shape[axis]}
        yield Case("unstack", Value(cube), params, {"pieces": Value(pieces)})
        yield Case("stack", Value(pieces), {"axis": axis}, {"output": Value(cube)})
    empty = Value(np.zeros((0, 3), "int16"))
    yield Case("unstack", empty, {"axis": 1}, {"pieces": Value(np.zeros((3, 0), "int16"))})
    yield Case("unstack", empty, {"axis": 0}, {"pieces": empty})
    yield Case("unstack", value([4, 5]), {}, {"pieces": value([4, 5])})
    for dtype in ("float16", "float32", "float64", "int32", "int64"):
        for shape, axis, size, step in UNFOLDS:
            x = uniform(shape, dtype)
            windows = Value(torch.from_numpy(x).unfold(axis, size, step).numpy())
            params = {"axis": axis, "step": step}
            yield Case("unfold", Value(x), params | {"size": size}, {"windows": windows})
            yield by_oracle("fold", windows, length=shape[axis], **params)
    x = value([[1, 2], [3, 4], [5, 6]])
    yield Case("fold", x, {"axis": 0, "length": 4}, {"output": value([1, 5, 9, 6])})
    yield Case("unfold", value(7), {"axis": 0, "size": 1}, {"windows": value([7])})
    yield by_oracle("fold", value([[100, 100], [100, 100]], "int8"), axis=0, length=3)
    yield by_oracle(
        "fold", Value(uniform((3, 4), "float16")), axis=0, length=9, step=2, reduce="mean"
    )
    yield by_oracle("unstack", Value(np.arange(2).reshape((1,) * 31 + (2,))), axis=-1)
    for dtype in NUMERIC:
        x = Value(uniform((4, 3), dtype))
        yield by_oracle("unstack", x, axis=1)
        yield by_oracle("unfold", x, axis=0, size=3, pad_before=1, pad_value=1)
        if dtype != "bool":
            yield by_oracle("fold", x, axis=0, length=6)


UNFOLDS = [((5, 5), 0, 5, 1), ((5, 0), 0, 5, 1), ((12,), -1, 2, 5), ((10, 10), 1, 3, 2)]


def hashes():
    def case(x, mod_by, flat):
        buckets = np.array(flat.split(), np.int64).reshape(len(x.array), 2, 1)
        return Case(
            "hash", x, {"mod_by": mod_by, "num_hash": 2}, {"buckets": Value(buckets, x.lod)}
        )

    ids = [[5], [8], [9], [5], [0], [0], [1], [7]]
    flat = "3481 7475 1719 5986 8473 694 3481 7475 4372 9456 4372 9456 6897 3218 9038 7951"
    yield case(value(ids, "int32"), 10000, flat)
    yield case(value(ids, "int32", [[2, 6]]), 10000, flat)
    yield case(value([[1], [2**32 + 1]]), 10000, "1269 9609 3868 7268")
    yield case(value([[10], [5]]), 2**32, "1204014882 393011615 3586283837 2814821595")
    yield case(value([[10]], "int32"), 2**32, "628404902 3202690633")
    yield case(value([7], "int32"), 1000, "38 951")
    yield case(value([7]), 1000, "877 264")
    yield by_oracle("hash", value([1, 2]))
    yield by_oracle("hash", value([]), mod_by=2**63 - 1)
    for dtype in ("int8", "uint16", "uint32", "uint64"):
        yield by_oracle("hash", Value(uniform((2, 3, 7), dtype)), num_hash=2)
    yield by_oracle("hash", Value(uniform((3, 2, 2), "int16"), [[1, 2]]))
    words, keras = value(["", "0", "null", "é"], "string"), {"mod_by": 99, "scheme": "tensorflow"}
    for params in ({"mask": True}, {"mask_value": "é"}, {"salt": 7}, {"salt": [2**64 - 1, 0]}):
        yield by_oracle("hash_bucket", words, **keras, **params)
    yield by_oracle("hash_bucket", value([-1, 0, 7], "int8"), mask_value=-1, **keras)
    yield by_oracle("hash_bucket", value([2**64 - 1, 0], "uint64"), mask_value=2**64 - 1, **keras)
    for scheme in ("spark_hashing_tf", "iceberg"):
        yield by_oracle("hash_bucket", words, mod_by=99, scheme=scheme)


def lookups():
    """In tests/vocabularies: hat sock cap belt, and 7 30 5 -2."""

    def case(x, ids, **params):
        return Case("lookup", x, params, {"ids": value(ids, lod=x.lod)})

    words = value(["sock", "cap", "belt", "hat", "shoe", "tie", "scarf"], "string")
    yield case(words, [5, 6, 7, 4, 3, 2, 2], vocabulary="item", oov_buckets=3)
    yield case(value(["cap", "", "hat"], "string", [[1, 0, 2]]), [4, 1, 2], vocabulary="item")
    numbers = value([[7, 30, 5], [-2, -4, 100]], "int8")
    yield case(numbers, [[4, 5, 6], [7, 3, 2]], vocabulary="number", oov_buckets=3)
    yield case(value([2**64 - 2, 5], "uint64"), [1, 4], vocabulary="number")
    yield case(value(30), 3, vocabulary="number")
    yield case(value([]), [], vocabulary="item")
    steps = [{"op": "unique"}, {"op": "lookup", "vocabulary": "number"}]
    yield Case("pipeline", value([30, 7, 30]), {"steps": steps}, {"ids": value([2, 3])})


def vectors():
    for row in VECTORS:
        params = {key: row[key] for key in ("mod_by", "num_hash", "scheme") if key in row}
        expected = {"buckets": value(row["expected"])}
        if "expected_sign" in row:
            params["return_signs"], expected["signs"] = True, value(row["expected_sign"], "int8")
        x = value(row["input"], row["dtype"])
        yield Case(row["op"], x, params, expected)
        if row["dtype"] == "string":  # Again without the one string that .npy cannot carry.
            keep = [not text.endswith("\0") for text in row["input"]]
            kept = {name: Value(each.array[keep]) for name, each in expected.items()}
            yield Case(row["op"], Value(x.array[keep]), params, kept)


def ragged():
    x = value([1, 2, 3, 4, 5, 6], lod=[[3, 1, 0, 2]])
    windows = value([[1, 2], [2, 3], [5, 6]], lod=[[2, 0, 0, 1]])
    yield Case("unfold", x, {"axis": 0, "size": 2}, {"windows": windows})
    windows = value([[-1, 1, 2], [1, 2, 3], [-1, 5, 6]], lod=[[2, 0, 0, 1]])
    params = {"axis": 0, "size": 3, "pad_before": 1, "pad_value": -1}
    yield Case("unfold", x, params, {"windows": windows})
    x = value([5, 3, 5, 3, 3], lod=[[3, 0, 2]])
    expected = {
        "values": value([3, 5, 3], lod=[[2, 0, 1]]),
        "inverse": value([1, 0, 1, 2, 2], lod=[[3, 0, 2]]),
        "counts": value([1, 2, 2], lod=[[2, 0, 1]]),
        "indices": value([1, 0, 3], lod=[[2, 0, 1]]),
    }
    yield Case("unique", x, {"per_sequence": True, **ALL}, expected)
    yield by_oracle("unique", x, **ALL)
    nested = Value(uniform((6, 2), "float32"), [[1, 2], [1, 3, 2]])
    yield by_oracle("unfold", nested, axis=0, size=2, pad_after=2, pad_value=nan, step=2)
    yield by_oracle("unique", nested, axis=0, per_sequence=True, **ALL)
    yield by_oracle("unique", nested, of_sequences=True, **ALL)
    x = value([3, 4, 1, 2, 3, 4], lod=[[2, 2, 0, 2]])
    expected = {"values": value([1, 2, 3, 4], lod=[[0, 2, 2]]), "inverse": value([2, 1, 0, 2])}
    yield Case("unique", x, {"of_sequences": True, "return_inverse": True}, expected)
    steps = [{"op": "unique", "of_sequences": True}, {"op": "pad", "length": 1}]
    yield Case("pipeline", x, {"steps": steps}, {"padded": value([[0], [1], [3]])})
    phrases = value(["a", "b", "ab", "a", "b", "a"], "string", [[2, 1, 2, 1]])
    yield by_oracle("unique", phrases, of_sequences=True, **ALL)
    clicks = value(["b", "a", "b", "c", "a"], "string", [[3, 2]])
    yield by_oracle("unique", clicks, per_sequence=True, sorted=False, **ALL)
    yield by_oracle("hash_bucket", clicks, mod_by=7, scheme="sklearn", return_signs=True)
    yield by_oracle("unfold", value([], lod=[[]]), axis=0, size=2)


def padding():
    x, params = value([1, 2, 3, 4], lod=[[3, 0, 1]]), {"length": 2, "return_lengths": True}
    expected = {"padded": value([[2, 3], [0, 0], [0, 4]]), "lengths": value([2, 0, 1])}
    yield Case("pad", x, params | {"keep": "last", "side": "left"}, expected)
    yield Case("pad", x, {"length": 2}, {"padded": value([[1, 2], [0, 0], [4, 0]])})
    yield by_oracle("pad", value([], lod=[[]]), **params)
    nested = Value(uniform((6, 2), "float32"), [[1, 2], [1, 3, 2]])
    yield by_oracle("pad", nested, pad_value=nan, **params)
    for dtype in ("bool", "bfloat16", "uint32", "complex128"):
        yield by_oracle("pad", Value(uniform((2, 3), dtype)), length=4, side="left", pad_value=1)
    tail, windows = {"axis": 0, "step": 3, "tail": "pad"}, value([[1, 2, 3], [4, 0, 0]])
    yield Case("unfold", value([1, 2, 3, 4]), tail | {"size": 3}, {"windows": windows})
    yield Case("fold", windows, tail | {"length": 4}, {"output": value([1, 2, 3, 4])})
    windows = value([[1, 2, 3], [4, 0, 0]], lod=[[1, 0, 1]])
    yield Case("unfold", x, tail | {"size": 3}, {"windows": windows})
    steps = [{"op": "unique", "per_sequence": True}, {"op": "pad", **params}]
    yield by_oracle("pipeline", value([7, 7, 7, 9, 8, 7], lod=[[3, 3]]), steps=steps)


def pipelines():
    ids = value([7, 8, 7, 9, 8, 7], lod=[[4, 2]])
    hashed, found = {"op": "hash", "mod_by": 2**20}, {"op": "unique", "return_inverse": True}
    yield by_oracle("pipeline", Value(ids.array), steps=[hashed, found])
    tokens = value([[5, 8, 9, 5], [9, 5, 8, 9]], "uint16")
    trigrams = {"op": "unfold", "axis": 1, "size": 3, "pad_before": 2}
    yield by_oracle("pipeline", tokens, steps=[trigrams, hashed | {"num_hash": 2}])
    yield by_oracle("pipeline", ids, steps=[hashed, {"op": "unfold", "axis": 0, "size": 3}])
    windows = {"op": "unfold", "axis": 0, "size": 2}
    yield by_oracle("pipeline", ids, steps=[{"op": "unique", "per_sequence": True}, windows])
    steps = [{"op": "unique"}, windows, {"op": "fold", "axis": 0, "length": 3}]
    yield by_oracle("pipeline", ids, steps=steps)
    yield by_oracle("pipeline", ids, steps=[{"op": "unique"}, {"op": "unstack", "num": 3}])
    yield by_oracle("pipeline", value([[1, 2]]), steps=[{"op": "stack", "axis": 1}] * 16)
    clicks = value(["b", "a", "b", "c", "a"], "string", [[3, 2]])
    bucket = {"op": "hash_bucket", "mod_by": 100, "scheme": "tensorflow"}
    yield by_oracle("pipeline", clicks, steps=[bucket, windows | {"pad_before": 1}, found])


def numbers_and_text():
    def case(op, x, expected, output="output", **params):
        return Case(op, x, params, {output: expected})

    gaps = value([1.5, nan, -0.0], "float32", [[1, 2]])
    yield case("fill_null", gaps, value([1.5, 0.25, -0.0], "float32", [[1, 2]]), value=0.25)
    yield case("fill_null", value(["a"], "string"), value(["a"], "string"), value="n/a")
    yield case("clip", value([[-7, 3, 99]], "int8"), value([[0, 3, 99]], "int8"), min=0, max=1e9)
    yield case("clip", value(-inf, "float16"), value(-2.5, "float16"), min=-2.5)
    yield case("log", value([0, 1, 99]), value(np.log([1, 2, 100]), "float32"), offset=1)
    yield case("log", value([]), value([], "float32"))
    yield case("standardize", value([1, 5]), value([-0.5, 1.5], "float32"), mean=2, std=2)
    edges = value([0.7, -0.0, 0.69, inf], "float32")
    yield case("bucketize", edges, value([2, 1, 1, 2]), "buckets", boundaries=[0, 0.7])
    yield case(
        "bucketize", gaps, value([2, 0, 1], lod=[[1, 2]]), "buckets", boundaries=[1], mask=True
    )
    titles = value(["It's A-OK", "", "É 用"], "string")
    yield case("lower", titles, value(["it's a-ok", "", "É 用"], "string"))
    yield case("strip_punctuation", titles, value(["Its AOK", "", "É 用"], "string"))
    yield case("split", titles, value(["It's", "A-OK", "É", "用"], "string", [[2, 0, 2]]))
    pairs = value([["a1b", "1"], ["", "c"]], "string")
    yield case("split", pairs, value(list("abc"), "string", [[2, 2], [2, 0, 0, 1]]), separator="1")
    signature = value([[2207184934, 2262817235]], "uint32")
    steps = [{"op": "minhash", "num_perm": 8}, {"op": "unfold", "axis": 1, "size": 2, "step": 9}]
    windows = Value(signature.array[None])
    yield case("pipeline", value([3476734259], lod=[[1]]), windows, "windows", steps=steps)
    empty = value([[2**32 - 1] * 3], "uint32")
    yield case("minhash", value([], lod=[[0]]), empty, "signatures", num_perm=3)
    yield case("one_hot", value([2, 0], "int8"), value([[0, 0, 1], [1, 0, 0]], "float32"), size=3)
    yield case("one_hot", value([]), Value(np.empty((0, 2), "float32")), size=2)
    lists, hot = value([1, 0, 1, 1], lod=[[1, 2], [3, 0, 1]]), [[1, 1], [0, 0], [0, 1]]
    yield case("one_hot", lists, value(hot, "float32", [[1, 2]]), size=2)
    padded, hot = value([[0, 2**64 - 1], [2, 2]], "uint64"), [[1, 1, 0], [0, 0, 1]]
    yield case("one_hot", padded, value(hot, "float32"), size=3, unknown_id=1)
    words = value(["hat", "", "cap"], "string")
    yield case("lookup", words, value([0, 1, 4]), "ids", vocabulary="item", mask_value="hat")


CASES = {
    group.__name__: list(group())
    for group in (
        unique_as_torch,
        unique_by_hand,
        unique_options,
        layout,
        hashes,
        lookups,
        vectors,
        ragged,
        padding,
        pipelines,
        numbers_and_text,
    )
}

ids, floats, batch = value([1, 2, 3]), value([1, 2, 3], "float32"), value([1, 2, 3], lod=[[1, 2]])
words, matrix = value(["a"], "string"), value([[1, 2], [3, 4]])
ARGUMENT, TYPE = "invalid_argument", "invalid_type"
KERAS = {"mod_by": 5, "scheme": "tensorflow"}
REFUSALS = [
    Refusal(*row)
    for row in [
        ("unique", ids, {"axis": 1}, ARGUMENT, "unique: axis=1 is out of range"),
        ("unique", value(1), {"axis": 0}, ARGUMENT, "0-d"),
        ("unique", ids, {"index_dtype": "int8"}, ARGUMENT, "index_dtype='int8'"),
        ("unique", ids, {"per_sequence": True}, ARGUMENT, "lod"),
        ("unique", value([1j], "complex64"), {}, TYPE, "complex64"),
        ("unique", Value(matrix.array, [[2]]), {"axis": 1}, ARGUMENT, "ragged"),
        ("unique", matrix, {"of_sequences": True}, ARGUMENT, "axis=0 compares"),
        ("unique", batch, {"of_sequences": True, "per_sequence": True}, ARGUMENT, "exclude"),
        ("unstack", value([]), {"axis": 1}, ARGUMENT, "unstack: axis=1"),
        ("unstack", ids, {"num": 2}, ARGUMENT, "num=2"),
        ("unstack", batch, {}, ARGUMENT, "lod"),
        ("unstack", words, {}, TYPE, "string"),
        ("stack", batch, {}, ARGUMENT, "lod"),
        ("stack", ids, {"axis": -2}, ARGUMENT, "axis=-2"),
        ("unfold", ids, {"size": 1}, ARGUMENT, "axis is required"),
        ("unfold", ids, {"axis": 0, "size": 4}, ARGUMENT, "size=4"),
        ("unfold", ids, {"axis": 0, "size": -1}, ARGUMENT, "size=-1"),
        ("unfold", ids, {"axis": 0, "size": 1, "step": 0}, ARGUMENT, "step=0"),
        ("unfold", ids, {"axis": 0, "size": 1, "pad_value": 0.5}, ARGUMENT, "pad_value=0.5"),
        ("unfold", ids, {"axis": 0, "size": 1, "pad_after": -1}, ARGUMENT, "pad_after=-1"),
        ("unfold", Value(np.ones((1,) * 32)), {"axis": 0, "size": 1}, ARGUMENT, "rank 33"),
        ("unfold", Value(np.ones(65536, "f4")), {"axis": 0, "size": 32768}, "too_large", "limit"),
        ("fold", matrix, {"axis": 0, "length": 9}, ARGUMENT, "length=9"),
        ("fold", matrix, {"axis": 0, "length": 3, "reduce": "mean"}, TYPE, "mean"),
        ("fold", matrix, {"axis": 0, "length": 3, "reduce": "max"}, ARGUMENT, "reduce='max'"),
        ("fold", value([[True]], "bool"), {"axis": 0, "length": 1}, TYPE, "bool"),
        ("fold", Value(matrix.array, [[2]]), {"axis": 0, "length": 3}, ARGUMENT, "lod"),
        ("fold", ids, {"axis": 0, "length": 3}, ARGUMENT, "windows"),
        ("fold", matrix, {"axis": 0, "length": 4, "tail": "pad"}, ARGUMENT, "length=4"),
        ("unfold", value(7), {"axis": 0, "size": 2, "tail": "pad"}, ARGUMENT, "0-d"),
        ("pad", batch, {"length": -1}, ARGUMENT, "pad: length=-1"),
        ("pad", ids, {"length": 2}, ARGUMENT, "holds no sequences"),
        ("pad", matrix, {"length": 2, "keep": "right"}, ARGUMENT, "keep='right'"),
        ("pad", matrix, {"length": 2, "pad_value": 0.5}, ARGUMENT, "pad_value=0.5"),
        ("pad", Value(words.array, [[1]]), {"length": 2}, TYPE, "hash_bucket or lookup"),
        ("pad", matrix, {"length": 2**40}, "too_large", "reply limit"),
        ("fill_null", ids, {"value": 0.5}, TYPE, "value=0.5 is no int64"),
        ("fill_null", words, {"value": 7}, TYPE, "double quotes"),
        ("clip", ids, {"min": 2, "max": 1}, ARGUMENT, "clip: min=2 must not be above max=1"),
        ("clip", ids, {"min": 0.5}, TYPE, "min=0.5 is no int64"),
        ("clip", value([1, inf], "float32"), {"min": 0}, ARGUMENT, "element 1 is infinite"),
        ("clip", value([1, nan], "float32"), {"min": 0}, ARGUMENT, "fill_null"),
        ("log", value([1, 0]), {}, ARGUMENT, "element 1 plus the offset is not positive"),
        ("log", value([inf], "float32"), {}, ARGUMENT, "clip"),
        ("log", words, {}, TYPE, "string"),
        ("standardize", ids, {"mean": 0}, ARGUMENT, "not fitted"),
        ("standardize", value([1e300], "float64"), {"mean": 0, "std": 1}, ARGUMENT, "clip"),
        ("bucketize", ids, {"boundaries": [2, 1]}, ARGUMENT, "ascending"),
        ("bucketize", ids, {"quantiles": 4}, ARGUMENT, "not fitted"),
        ("bucketize", ids, {}, ARGUMENT, "either boundaries or quantiles"),
        ("lower", ids, {}, TYPE, "int64"),
        ("split", floats, {}, TYPE, "float32"),
        ("minhash", words, {}, ARGUMENT, "put split before it"),
        ("minhash", value([[1, -1]]), {}, ARGUMENT, "element 1 is not in [0, 2**32)"),
        ("one_hot", ids, {}, ARGUMENT, "give size"),
        ("one_hot", floats, {"size": 9}, TYPE, "float32"),
        ("one_hot", value(1), {"size": 9}, ARGUMENT, "no rows"),
        ("one_hot", value([0, 2]), {"size": 2}, ARGUMENT, "element 1 is not an id in [0, 2)"),
        ("one_hot", value([-1]), {"size": 2, "unknown_id": 0}, ARGUMENT, "element 0 is not an id"),
        ("one_hot", ids, {"size": 2, "unknown_id": 2}, ARGUMENT, "must be below size=2"),
        ("one_hot", ids, {"size": 2**40}, ARGUMENT, "size=1099511627776"),
        ("one_hot", Value(np.ones(9999, "i1")), {"size": 2**20}, "too_large", "reply limit"),
        ("hash", floats, {}, TYPE, "hash: the input is float32"),
        ("hash", words, {}, TYPE, "string"),
        ("hash", value(1), {}, ARGUMENT, "[N, D]"),
        ("hash", ids, {"mod_by": 0}, ARGUMENT, "mod_by=0"),
        ("hash", ids, {"num_hash": 0}, ARGUMENT, "num_hash=0"),
        ("hash", ids, {"num_hash": 2**30}, "too_large", "reply limit"),
        ("hash", Value(np.ones((1, 9999), "i8")), {"num_hash": 10**6}, "too_large", "num_hash"),
        ("hash_bucket", ids, {"mod_by": 5}, ARGUMENT, "scheme is required"),
        ("hash_bucket", ids, {"mod_by": 5, "scheme": "md5"}, ARGUMENT, "scheme='md5'"),
        ("hash_bucket", ids, {"mod_by": 5, "scheme": "sklearn"}, TYPE, "int64"),
        ("hash_bucket", floats, {"mod_by": 5, "scheme": "tensorflow"}, TYPE, "float32"),
        (
            "hash_bucket",
            words,
            {"mod_by": 5, "scheme": "spark_hash", "return_signs": True},
            ARGUMENT,
            "return_signs",
        ),
        ("hash_bucket", floats, {"mod_by": 5, "scheme": "iceberg"}, TYPE, "float32"),
        ("hash_bucket", ids, {"mod_by": 5, "scheme": "spark_hashing_tf"}, TYPE, "one of string"),
        ("hash_bucket", ids, KERAS | {"mod_by": 1, "mask": True}, ARGUMENT, "at least 2"),
        ("hash_bucket", ids, KERAS | {"mask_value": "a"}, TYPE, "give an integer"),
        ("hash_bucket", words, KERAS | {"mask_value": 0}, TYPE, 'in double quotes, as "0"'),
        ("hash_bucket", ids, KERAS | {"salt": [1, 2, 3]}, TYPE, "salt=[1, 2, 3] must be"),
        ("hash_bucket", ids, KERAS | {"scheme": "iceberg", "salt": 0}, ARGUMENT, "salt needs"),
        ("lookup", ids, {}, ARGUMENT, "vocabulary is required"),
        ("lookup", ids, {"vocabulary": "../item"}, ARGUMENT, "there are ['item', 'number']"),
        ("lookup", words, {"vocabulary": "item@0"}, ARGUMENT, "is here in version"),
        ("lookup", ids, {"vocabulary": "item"}, TYPE, "the vocabulary 'item' holds string"),
        ("lookup", words, {"vocabulary": "number"}, TYPE, "lookup: the input is string"),
        ("lookup", floats, {"vocabulary": "number"}, TYPE, "float32"),
        ("lookup", ids, {"vocabulary": "number", "oov_buckets": 0}, ARGUMENT, "oov_buckets=0"),
        ("pipeline", ids, {"steps": [{"op": "cross", **KERAS}]}, ARGUMENT, "two or more columns"),
        ("pipeline", ids, {"steps": [{"op": "unique"}] * 17}, ARGUMENT, "16"),
        (
            "pipeline",
            ids,
            {"steps": [{"op": "unique", "return_counts": True}, {"op": "hash"}]},
            ARGUMENT,
            "steps[0]: unique: it asks for counts",
        ),
        ("pipeline", floats, {"steps": [{"op": "unique"}, {"op": "hash"}]}, TYPE, "steps[1]: hash"),
        (
            "pipeline",
            value([1, 1, 1]),
            {"steps": [{"op": "unique"}, {"op": "unfold", "axis": 0, "size": 2}]},
            ARGUMENT,
            "steps[1]: unfold: size=2",
        ),
        (
            "pipeline",
            ids,
            {"steps": [{"op": "hash", "num_hash": 2**28}, {"op": "unique"}]},
            "too_large",
            "steps[0]: hash",
        ),
    ]
]
