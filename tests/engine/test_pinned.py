"""The released bits and refusals of each row step, and of typical chains.

`pinned.json` has, for each chain and column, a digest of the outputs or the refusal. A released
entry never changes without an upgrade step in the changelog. To add entries for a new chain, run
`python -m tests.engine.test_pinned`, which leaves the others as they are.
"""

import functools
import hashlib
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import tensorops_server
from tensorops import (
    Bucketize,
    Clip,
    Cross,
    Feature,
    FillNull,
    Hash,
    HashBucket,
    Log,
    Lookup,
    Lower,
    MinHash,
    Pad,
    Ragged,
    Split,
    Standardize,
    StripPunctuation,
    TensorOpsError,
    Unique,
)
from tests.support.server import VOCABULARIES

PINNED = Path(__file__).with_name("pinned.json")
ROWS, MANY_ROWS = 120, 300_000
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "float32", "float64")
WORDS = ["hat", "cap", "shoe", "", " ", "It's a Gift!", "A|b||c|", "É用🙂 x\ty", "7", "long, " * 30]


def _numbers(dtype, count=ROWS):
    """Positive ones, which every step takes. NumPy never changes what `RandomState` draws."""
    drawn = 1 + 99 * np.random.RandomState(0).random_sample(count)
    return drawn.astype(dtype)


def _extremes(dtype):
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        return np.array([1, 0, info.max, info.max - 1, info.min, info.min + 1], dtype)
    info = np.finfo(dtype)
    edges = [1, 0.1, 0, -0.0, info.smallest_subnormal, info.tiny, info.max, info.min, -2.5]
    return np.array(edges, dtype)


def _words(count=ROWS):
    return pa.array(WORDS).take(np.random.RandomState(1).randint(len(WORDS), size=count))


def _with_nulls(column):
    rows = np.arange(len(column))
    return column.take(pa.array(rows, mask=rows % 7 == 3))


def _lists(values):
    """Of 0 to 5 elements."""
    ends = np.cumsum(np.random.RandomState(2).randint(6, size=len(values) // 4))
    return pa.ListArray.from_arrays(np.r_[0, ends].astype(np.int32), values)


def _shapes_of(name, values):
    return {
        f"{name} with nulls": _with_nulls(values),
        f"{name} with no rows": values[:0],
        f"{name} all null": pa.nulls(3, values.type),
        f"{name} lists": _lists(values),
        f"{name} lists with nulls": _with_nulls(_lists(_with_nulls(values))),
        f"{name} null lists": _with_nulls(_lists(values)),
        f"{name} nested lists": _lists(_lists(values)),
        f"{name} matrix": pa.FixedSizeListArray.from_arrays(values, 4),
        f"{name} matrix with nulls": pa.FixedSizeListArray.from_arrays(_with_nulls(values), 4),
    }


def _columns():
    """By kind, and then by name."""
    integers, floats = {}, {}
    for dtype in (*INTEGERS, *FLOATS):
        kind = integers if dtype in INTEGERS else floats
        kind[dtype] = pa.array(_numbers(dtype))
        kind[f"{dtype} extremes"] = pa.array(_extremes(dtype))
    for dtype in FLOATS:
        floats[f"{dtype} with NaN"] = pa.array(np.array([2, np.nan, 3], dtype))
        floats[f"{dtype} with infinities"] = pa.array(np.array([2, np.inf, -np.inf], dtype))
    integers |= _shapes_of("int64", integers["int64"])
    integers["int64 many"] = pa.array(_numbers("int64", MANY_ROWS))
    floats |= _shapes_of("float32", floats["float32"])
    floats["float64 many"] = pa.array(_numbers("float64", MANY_ROWS))
    text = {
        "string": _words(),
        "large_string": _words().cast(pa.large_string()),
        "dictionary": _words().dictionary_encode(),
        "binary": pa.array([b"hat", b"\xff\x00A b", b""]),
        **_shapes_of("string", _words()),
    }
    others = {
        "bool": pa.array([True, False, True]),
        "bool with nulls": pa.array([True, None, False]),
        "date32": pa.array([0, -1, 19_787], pa.date32()),
        "timestamp": pa.array([0, -1, 1_709_632_800_000_001], pa.timestamp("us", "UTC")),
        "decimal": pa.array([Decimal("1.50"), Decimal("-1234567890123456.78")]),
        "null": pa.nulls(3),
    }
    return {"integers": integers, "floats": floats, "text": text, "others": others}


KINDS = _columns()
COLUMNS = {name: column for kind in KINDS.values() for name, column in kind.items()}
ONE_OF_EACH = ["int64", "float32", "string", *KINDS["others"]]
# A column of no type gets one from the features of its call, so it is pinned only for one feature.
TYPED = [name for name in COLUMNS if name != "null"]
NUMBERS = [*KINDS["integers"], *KINDS["floats"]]
IDS = [*KINDS["integers"], *KINDS["text"]]
TEXT = [*KINDS["text"]]
SEQUENCES = [name for name in COLUMNS if "lists" in name or name.endswith("matrix")]

_BUCKET = HashBucket(mod_by=1000, scheme="tensorflow", mask=True)
_DENSE = [FillNull(value=0), Clip(min=0, max=1e4), Log(offset=1), Standardize(mean=2.1, std=0.7)]
_TOKENS = [Lower(), StripPunctuation(), Split()]
CHAINS = {
    "no step": (COLUMNS, []),
    "fill_null": (NUMBERS, [FillNull(value=5)]),
    "fill_null with a fraction": (KINDS["floats"], [FillNull(value=0.1)]),
    "fill_null with text": (TEXT, [FillNull(value="none")]),
    "fill_null with a boolean": ([], [FillNull(value=True)]),
    "clip": (NUMBERS, [Clip(min=0, max=50)]),
    "clip from below": (KINDS["floats"], [Clip(min=0.1)]),
    "log": (NUMBERS, [Log()]),
    "log with an offset": (KINDS["floats"], [Log(offset=2.5)]),
    "standardize": (NUMBERS, [Standardize(mean=49.3, std=28.1)]),
    "standardize a constant": (KINDS["floats"], [Standardize(mean=1, std=0)]),
    "standardize unfitted": ([], [Standardize()]),
    "bucketize": (NUMBERS, [Bucketize(boundaries=[-1, 0, 0.1, 18, 65.5, 2.0**63])]),
    "bucketize with a mask": (NUMBERS, [Bucketize(boundaries=[2, 50], mask=True)]),
    "bucketize unfitted": ([], [Bucketize(quantiles=4)]),
    "lower": (TEXT, [Lower()]),
    "strip_punctuation": (TEXT, [StripPunctuation()]),
    "split": (TEXT, [Split()]),
    "split at a separator": (TEXT, [Split(separator="|")]),
    "hash": (IDS, [Hash(mod_by=1009, num_hash=2)]),
    "hash_bucket tensorflow": (IDS, [HashBucket(mod_by=2**40, scheme="tensorflow")]),
    "hash_bucket with a salt": (TEXT, [HashBucket(mod_by=99, scheme="tensorflow", salt=(1, 2))]),
    "hash_bucket with a mask_value": (
        TEXT,
        [HashBucket(mod_by=99, scheme="tensorflow", mask_value="")],
    ),
    "hash_bucket spark_hash": (COLUMNS, [HashBucket(mod_by=99, scheme="spark_hash", mask=True)]),
    "hash_bucket spark_xxhash64": (IDS, [HashBucket(mod_by=99, scheme="spark_xxhash64")]),
    "hash_bucket sklearn": (TEXT, [HashBucket(mod_by=99, scheme="sklearn", return_signs=True)]),
    "hash_bucket spark_hashing_tf": (TEXT, [HashBucket(mod_by=99, scheme="spark_hashing_tf")]),
    "hash_bucket iceberg": (IDS, [HashBucket(mod_by=16, scheme="iceberg", mask=True)]),
    "cross tensorflow": (IDS, [Cross(mod_by=1000, scheme="tensorflow")]),
    "cross spark_hash": (IDS, [Cross(mod_by=1000, scheme="spark_hash", mask=True)]),
    "lookup text": (TEXT, [Lookup(vocabulary="item")]),
    "lookup text with options": (TEXT, [Lookup(vocabulary="item", oov_buckets=5, mask_value="")]),
    "lookup integers": (KINDS["integers"], [Lookup(vocabulary="number", oov_buckets=3)]),
    "lookup in no vocabulary": ([], [Lookup(vocabulary="absent")]),
    "pad": (SEQUENCES, [Pad(length=3)]),
    "pad on the left": (
        SEQUENCES,
        [Pad(length=3, keep="last", side="left", pad_value=-1, return_lengths=True)],
    ),
    "minhash": (SEQUENCES, [MinHash(num_perm=8, seed=3)]),
    "unique in each list": (SEQUENCES, [Unique(per_sequence=True, sorted=False)]),
    "a dense feature": (NUMBERS, _DENSE),
    "a null through all steps": (KINDS["floats"], [*_DENSE[1:], FillNull(value=-1)]),
    "buckets of logs": (KINDS["floats"], [Log(), Bucketize(boundaries=[1, 4], mask=True), _BUCKET]),
    "a padded history": (SEQUENCES, [_BUCKET, Pad(length=4, keep="last", return_lengths=True)]),
    "padded tokens": (TEXT, [*_TOKENS, Lookup(vocabulary="item"), Pad(length=4)]),
    "a signature of tokens": (TEXT, [*_TOKENS, MinHash(num_perm=4)]),
    "filled and looked up": (TEXT, [FillNull(value="HAT"), Lower(), Lookup(vocabulary="item")]),
    "distinct buckets": (IDS, [_BUCKET, Unique(return_inverse=True, return_counts=True)]),
}


@functools.cache
def client():
    return tensorops_server.embedded(vocabularies=VOCABULARIES)


def spelt(result):
    """The dtypes, shapes and bits of whatever a call returns."""
    if isinstance(result, Ragged):
        return [spelt(result.values), [np.asarray(level).tolist() for level in result.lod]]
    if isinstance(result, pa.Array):
        return [str(result.type), result.cast(pa.string()).to_pylist()]
    if not isinstance(result, np.ndarray):
        return [spelt(each) for each in result]
    if result.dtype.kind in "OT":
        return [result.shape, result.tolist()]
    return [result.shape, result.dtype.name, hashlib.sha256(result.tobytes()).hexdigest()]


def digest(result):
    return hashlib.sha256(ascii(spelt(result)).encode()).hexdigest()[:12]


def feature_of(steps):
    return Feature(["x", "x2"] if steps and isinstance(steps[0], Cross) else "x", *steps)


def table_of(column):
    return pa.table({"x": column, "x2": _words(len(column))})


def outcome(steps, column):
    try:
        return digest(client().transform(table_of(column), {"f": feature_of(steps)})["f"])
    except TensorOpsError as error:
        return f"{error.code}: {error}"


def outcomes(chain):
    names, steps = CHAINS[chain]
    return {name: outcome(steps, COLUMNS[name]) for name in dict.fromkeys([*ONE_OF_EACH, *names])}


@functools.cache
def pinned():
    return json.loads(PINNED.read_text())


def accepted(column):
    """The chains that take this column, and the digests of their outputs."""
    found = {chain: pinned()[chain].get(column, ":") for chain in CHAINS}
    return {chain: each for chain, each in found.items() if ":" not in each}


@pytest.mark.parametrize("chain", CHAINS)
def test_a_chain_gives_the_released_bits_or_refusal(chain):
    assert outcomes(chain) == pinned()[chain]


@pytest.mark.parametrize("name", TYPED)
def test_so_do_all_chains_in_one_call_on_a_column_in_slices(name):
    expected, table = accepted(name), table_of(COLUMNS[name])
    table = pa.concat_tables([table[:1], table[1:]])
    out = client().transform(table, {chain: feature_of(CHAINS[chain][1]) for chain in expected})
    assert {chain: digest(each) for chain, each in out.items()} == expected


@pytest.mark.parametrize("name", TYPED)
def test_so_does_a_pipeline(name):
    for chain, expected in accepted(name).items():
        if (steps := CHAINS[chain][1]) and not isinstance(steps[0], Cross):
            assert digest(client().pipeline(COLUMNS[name], *steps)) == expected, chain


if __name__ == "__main__":
    entries = {chain: outcomes(chain) | pinned().get(chain, {}) for chain in CHAINS}
    PINNED.write_text(json.dumps(entries, indent=1) + "\n")
