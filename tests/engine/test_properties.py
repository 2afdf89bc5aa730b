"""Generated inputs against the plain-Python oracles, on each backend."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from sklearn.feature_extraction import FeatureHasher
from sklearn.utils import murmurhash3_32

from tensorops_server.engine.cpu import pool, unique
from tensorops_server.engine.cpu.grouping import compact, records, scalars, sorting, table
from tests.support import oracles
from tests.support.values import FLOATS, INTEGERS, NUMERIC, REAL, STRING, Value, assert_same

texts = st.one_of(
    st.text(max_size=5),
    st.builds(
        str.__add__, st.sampled_from(["", "https://example/item/"]), st.text("a\0é", max_size=17)
    ),
)
shapes = arrays.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=4)


def elements(dtype):
    """Any bit pattern, with the edges of the type made likely."""
    if dtype in ("bool", "string"):
        return st.booleans() if dtype == "bool" else texts
    if dtype.startswith("complex"):
        return st.complex_numbers(width=int(dtype[7:]))
    width = 8 * np.dtype(dtype).itemsize
    edges = [0, 1, 2 ** (width - 1), 2 ** (width - 1) - 1, 2**width - 1]
    if dtype in FLOATS:
        edges += np.array([np.inf, -np.inf, np.nan, 1, 0.1], dtype).view(f"u{width // 8}").tolist()
    return st.sampled_from(edges) | st.integers(0, 2**width - 1)


@st.composite
def values(draw, dtypes, shapes=shapes, ragged=False):
    dtype, shape = draw(st.sampled_from(dtypes)), draw(shapes)
    choices = draw(st.lists(elements(dtype), min_size=1, max_size=12))
    if dtype in (*INTEGERS, *FLOATS):
        choices = np.array(choices, f"u{np.dtype(dtype).itemsize}").view(dtype)
    choices = np.asarray(choices, STRING if dtype == "string" else dtype)
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    array = choices[rng.integers(len(choices), size=int(np.prod(shape)))].reshape(shape)
    lod, size = [], len(array) if ragged else 0
    for _ in range(draw(st.integers(1, 2)) if ragged else 0):
        cuts = draw(st.lists(st.integers(0, size), max_size=4))
        lod.insert(0, np.diff([0, *sorted(cuts), size]).tolist())
        size = len(lod[0])
    return Value(array, lod)


def axes(x):
    return st.integers(-x.array.ndim, x.array.ndim - 1)


def check(call, op, x, paths=("as-is",), **params):
    """One input goes down all the paths, since drawing it takes longer than they do."""
    before = x.array.tolist() if x.dtype == "string" else x.array.tobytes()
    expected = oracles.run(op, x, **params)
    for name in paths:
        with path(name):
            try:
                assert_same(call(op, x, **params), expected)
                assert before == (x.array.tolist() if x.dtype == "string" else x.array.tobytes())
            except Exception as error:
                error.add_note(f"on the path {name}")
                raise


PATHS = ("as-is", "tables", "sorts", "collisions")
WHOLE_AND_SPLIT = ("as-is", "sorts")


@contextlib.contextmanager
def path(name):
    """Thresholds so low that tiny inputs take the paths of large ones, on three threads."""
    patches = [
        (pool, "GRAIN", 1),
        (pool, "_threads", 3),
        (sorting, "ONE_BUCKET", 2),
        (compact, "MOST_KEYS", 1),
    ]
    patches += {
        "as-is": [],
        "tables": [
            (unique, "HISTOGRAM_FROM", 1),
            (scalars, "_estimate", lambda keys: 1),
            (table, "MOST_DISTINCT", 0.9),
        ],
        "sorts": [(sorting, "_BUCKET", 4), (scalars, "_estimate", len)],
        "collisions": [
            (records, "digests", lambda found: np.diff(found.offsets).view("u8") % 2),
            (compact, "MOST_KEYS", compact.MOST_KEYS),
        ],
    }[name]
    with contextlib.ExitStack() as stack:
        for patch in patches if name != "as-is" else ():
            stack.enter_context(mock.patch.object(*patch))
        yield


@settings(max_examples=200)
@given(data=st.data())
def test_unique(embedded, data):
    ragged = data.draw(st.booleans())
    lines = st.tuples(st.integers(0, 90)) | st.tuples(
        st.integers(0, 30), st.sampled_from([2, 9, 70])
    )
    x = data.draw(values([*REAL, *FLOATS, "string", "string"], shapes | lines, ragged))
    flags = ["sorted", "return_inverse", "return_counts", "return_index", "equal_nan"]
    params = {flag: data.draw(st.booleans(), flag) for flag in flags}
    params["axis"] = data.draw(st.none() | (st.just(0) if ragged else axes(x)))
    params["consecutive"] = data.draw(st.sampled_from([False, False, False, True]))
    params["per_sequence"] = ragged and data.draw(st.booleans())
    check(
        embedded,
        "unique",
        x,
        PATHS,
        index_dtype=data.draw(st.sampled_from(["int32", "int64"])),
        **params,
    )


@given(data=st.data(), lengths=st.lists(st.sampled_from([0, 1, 1, 2, 2, 3, 11]), max_size=12))
def test_unique_of_sequences(embedded, data, lengths):
    shape = (sum(lengths), *data.draw(st.sampled_from([(), (), (), (2,), (0,)])))
    x = data.draw(values([*REAL, "string", "string"], st.just(shape)))
    x.lod = data.draw(st.sampled_from([[lengths], [[0, len(lengths)], lengths]]))
    flags = "sorted return_inverse return_counts return_index equal_nan consecutive"
    params = {flag: data.draw(st.booleans(), flag) for flag in flags.split()}
    check(embedded, "unique", x, ("as-is", "collisions"), of_sequences=True, **params)


class TestLayoutAndHashes:
    @given(data=st.data(), op=st.sampled_from(["unstack", "stack"]))
    def test_unstack_and_stack(self, embedded, data, op):
        larger = st.permutations([1, 3, 5, 70]).map(tuple)
        x = data.draw(values(NUMERIC, shapes | larger))
        check(embedded, op, x, WHOLE_AND_SPLIT, axis=data.draw(axes(x)))

    @settings(max_examples=200)
    @given(data=st.data(), ragged=st.booleans())
    def test_unfold(self, embedded, data, ragged):
        x = data.draw(values(NUMERIC, shapes | st.permutations([2, 3, 40]).map(tuple), ragged))
        axis = 0 if ragged else data.draw(axes(x))
        before, after = data.draw(st.tuples(*[st.sampled_from([0, 0, 1, 6])] * 2))
        tail = data.draw(st.sampled_from(["drop", "pad"]))
        most = 5 if ragged or tail == "pad" else min(x.array.shape[axis] + before + after, 12)
        step = data.draw(st.sampled_from([1, 1, 2, 7, 2**63 - 1]))
        padding = {"pad_before": before, "pad_after": after, "pad_value": 1}
        size = data.draw(st.integers(0, most))
        check(
            embedded,
            "unfold",
            x,
            WHOLE_AND_SPLIT,
            axis=axis,
            size=size,
            step=step,
            tail=tail,
            **padding,
        )

    @given(data=st.data(), ragged=st.booleans(), length=st.integers(0, 7))
    def test_pad(self, embedded, data, ragged, length):
        x = data.draw(values(NUMERIC, shapes.filter(lambda s: ragged or len(s) > 1), ragged))
        params = {
            "keep": data.draw(st.sampled_from(["first", "last"])),
            "side": data.draw(st.sampled_from(["right", "left"])),
            "return_lengths": data.draw(st.booleans()),
        }
        check(embedded, "pad", x, WHOLE_AND_SPLIT, length=length, pad_value=1, **params)

    @given(
        data=st.data(), step=st.integers(1, 5), size=st.integers(0, 18), length=st.integers(0, 30)
    )
    def test_fold_of_a_padded_tail(self, embedded, data, step, size, length):
        params = {"axis": 1, "step": step, "tail": "pad"}
        line = Value(np.zeros((2, length, data.draw(st.sampled_from([1, 3])))))
        shape = oracles.unfold(line, size=size, **params)["windows"].array.shape
        x = data.draw(values(NUMERIC[1:], st.just(shape)))
        reduce = "sum" if x.dtype in INTEGERS else data.draw(st.sampled_from(["sum", "mean"]))
        check(embedded, "fold", x, WHOLE_AND_SPLIT, length=length, reduce=reduce, **params)

    @settings(max_examples=200)
    @given(data=st.data(), step=st.integers(1, 5), size=st.integers(0, 6))
    def test_fold(self, embedded, data, step, size):
        shape = list(data.draw(shapes))
        axis = data.draw(st.integers(-len(shape), len(shape) - 1))
        shape[axis] = data.draw(st.integers(1, 7))
        x = data.draw(values(NUMERIC[1:], st.just((*shape, size))))
        length = (shape[axis] - 1) * step + size + data.draw(st.integers(0, step - 1))
        reduce = "sum" if x.dtype in INTEGERS else data.draw(st.sampled_from(["sum", "mean"]))
        check(
            embedded, "fold", x, WHOLE_AND_SPLIT, axis=axis, length=length, step=step, reduce=reduce
        )

    divisors = st.sampled_from([1, 2, 2**32, 2**62 + 1, 2**63 - 1]) | st.integers(1, 2**63 - 1)

    @given(
        x=values(["int32", "int64"], st.tuples(st.integers(0, 9), st.integers(0, 21)), ragged=True),
        mod_by=divisors,
        num_hash=st.integers(1, 4),
    )
    def test_hash(self, embedded, x, mod_by, num_hash):
        check(embedded, "hash", x, WHOLE_AND_SPLIT, mod_by=mod_by, num_hash=num_hash)

    @settings(max_examples=200)
    @given(data=st.data(), mod_by=divisors)
    def test_hash_bucket(self, embedded, data, mod_by):
        takes = {"tensorflow": INTEGERS, "sklearn": [], "spark_hash": INTEGERS[:4]}
        scheme = data.draw(st.sampled_from([*takes, "spark_xxhash64"]))
        x = data.draw(values(["string", *takes.get(scheme, INTEGERS[:4])]))
        signs = scheme == "sklearn"
        check(
            embedded,
            "hash_bucket",
            x,
            WHOLE_AND_SPLIT,
            mod_by=mod_by,
            scheme=scheme,
            return_signs=signs,
        )


@pytest.mark.parametrize("scheme", ["tensorflow", "sklearn", "spark_hash", "spark_xxhash64"])
def test_hash_bucket_of_strings_of_every_length(embedded, scheme):
    rng = np.random.default_rng(0)
    words = [
        "".join(map(chr, rng.integers(top, size=n))) for n in range(300) for top in (128, 2000)
    ]
    check(embedded, "hash_bucket", Value(np.array(words, STRING)), mod_by=2**63 - 1, scheme=scheme)


def test_hash_bucket_of_integers_of_every_length(embedded):
    near = [10**digits + step for digits in range(20) for step in (-1, 0)]
    signed = [sign * n for n in near[:-2] for sign in (1, -1)]
    for x in (np.array(near, np.uint64), np.array(signed)):
        check(embedded, "hash_bucket", Value(x), mod_by=2**63 - 1, scheme="tensorflow")


def test_sklearn_takes_the_absolute_value_of_the_most_negative_hash(embedded):
    word = "akqlrggi"
    assert murmurhash3_32(word) == -(2**31)
    row = FeatureHasher(1000, input_type="string").transform([[word]])
    x = Value(np.array([word], STRING))
    found = embedded("hash_bucket", x, mod_by=1000, scheme="sklearn", return_signs=True)
    assert found["buckets"].array.tolist() == row.indices.tolist() == [2**31 % 1000]
    assert found["signs"].array.tolist() == row.data.tolist() == [-1]
