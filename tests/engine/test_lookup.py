"""lookup: Keras's ids, for every kind of value, however the vocabulary was saved."""

import datetime
import uuid

import farmhash
import numba
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import tensorops_server
from tensorops import Feature, InvalidArgumentError, InvalidTypeError, Lookup, Pad, Unique
from tensorops_server.engine.cpu.lookup import table
from tests.support.values import INTEGERS


@pytest.fixture
def serving(tmp_path):
    """Gives an embedded client of these vocabularies."""

    def serve(**columns):
        for name, values in columns.items():
            path = tmp_path / f"{name}.parquet"
            parquet.write_table(pa.table({"value": values}), path, row_group_size=50_000)
        return tensorops_server.embedded(vocabularies=tmp_path)

    return serve


def keras_ids(values, vocabulary, oov_buckets=1):
    known = {value: 1 + oov_buckets + row for row, value in enumerate(vocabulary)}

    def unknown(value):
        return (
            1 + (value if isinstance(value, int) else farmhash.fingerprint64(value)) % oov_buckets
        )

    return [0 if each is None else known.get(each) or unknown(each) for each in values]


def test_keras_s_ids_with_nulls(each_client):
    words = ["sock", None, "cap", "belt", "hat", "shoe", "tie", "scarf"]
    assert each_client.lookup(words, "item", oov_buckets=3).tolist() == [5, 0, 6, 7, 4, 3, 2, 2]
    numbers = pa.array([7, None, 30, 5, -2, -4, 100])
    assert each_client.lookup(numbers, "number", oov_buckets=3).tolist() == [4, 0, 5, 6, 7, 3, 2]
    assert each_client.lookup([None], "item").tolist() == [0]


def test_as_a_step_of_a_feature(each_client):
    batch = pa.table({"clicks": [["hat", "tie", "cap"], None, [None, "belt"]]})
    steps = Lookup(vocabulary="item"), Pad(length=2, side="left", keep="last")
    found = each_client.transform(batch, {"history": Feature("clicks", *steps)})
    assert found["history"].tolist() == [[1, 4], [0, 0], [0, 5]]


def test_a_wrong_vocabulary_fails_the_call_before_any_feature_runs(embedded, monkeypatch):
    monkeypatch.setattr(embedded.client._transport._backend, "apply", None)
    features = {"a": Feature("x", Unique()), "b": Feature("x", Unique(), Lookup(vocabulary="no"))}
    with pytest.raises(InvalidArgumentError, match=r"features\['b'\]: steps\[1\]: lookup: there"):
        embedded.client.transform({"x": [1]}, features)


def test_with_no_vocabularies_the_message_names_the_flag():
    with pytest.raises(InvalidArgumentError, match="--vocabularies"):
        tensorops_server.embedded().lookup([1], "item")


@pytest.mark.parametrize("size", [0, 1, 5, 6, 700, 150_000])
def test_random_vocabularies(serving, size):
    random = np.random.default_rng(size)
    numbers = random.integers(-(2**63), 2**63, 3 * size + 9) >> random.integers(64, size=1)
    numbers = pd.unique(np.concatenate([[0, -1], numbers, np.arange(2 * size + 9) << 32])).tolist()
    words = ["", *(f"{'é' * (n % 23)}{n}" for n in numbers[1:])]
    ops = serving(
        numbers=pa.array(numbers[:size], pa.int64()), words=pa.array(words[:size], pa.string())
    )
    picks = random.integers(2 * size + 9, size=min(20 * size + 50, 70_000))
    for name, values in (("numbers", numbers), ("words", words)):
        asked = [None if pick % 11 == 3 else values[pick] for pick in picks]
        for oov_buckets in (1, 7):
            found = ops.lookup(pa.array(asked), name, oov_buckets=oov_buckets).tolist()
            assert found == keras_ids(asked, values[:size], oov_buckets)


def test_short_strings_that_have_the_same_word_stay_apart(tmp_path):
    """The last of eight bytes can look like a length, or like the mark of a hash."""
    stems = [b"", b"\0", b"a", b"a\0", b"\0" * 7, b"abcdefg", b"a" + b"\0" * 6, b"abcdefgh"]
    values = list({stem + bytes(end) for stem in stems for end in ([], *([n] for n in range(256)))})
    parquet.write_table(pa.table({"value": values[::2]}), tmp_path / "short.parquet")
    found = tensorops_server.embedded(vocabularies=tmp_path).lookup(pa.array(values), "short")
    assert found.tolist() == [1 if at % 2 else 2 + at // 2 for at in range(len(values))]


def test_strings_whose_keys_collide_stay_apart():
    def laid_out(words):
        offsets = np.cumsum([0, *map(len, words)])
        keys = (np.diff(offsets) // 8).astype(np.uint64)
        return keys, offsets, np.frombuffer("".join(words).encode(), np.uint8)

    @numba.njit
    def search(lines, seed, keys, offsets, text, known_offsets, known_text, rows):
        table.find(lines, seed, keys, rows)
        table.verify(lines, seed, keys, known_offsets, known_text, text, offsets, rows)

    words = ["a" * at + "b" + "a" * rest for at in range(20) for rest in range(20)]
    lines, seed = np.zeros(table.bytes_for(200), np.uint8), np.uint64(7)
    keys, *known = laid_out(words[::2])
    assert table.insert(lines, seed, keys, 0, *known) == (-1, -1)
    search(lines, seed, *laid_out(words), *known, rows := np.empty(400, np.uint64))
    assert (rows + 1).tolist() == keras_ids(words, words[::2])


def test_integers_match_by_value_whatever_their_width(serving):
    edges = sorted(
        {int(edge) for name in INTEGERS for edge in (np.iinfo(name).min, np.iinfo(name).max)}
    )
    held = {
        name: [n for n in [*edges, -1] if np.iinfo(name).min <= n <= np.iinfo(name).max]
        for name in INTEGERS
    }
    ops = serving(**{name: np.array(values, name) for name, values in held.items()})
    for dtype, values in held.items():
        for name, vocabulary in held.items():
            found = ops.lookup(np.array(values, dtype), name, oov_buckets=1000).tolist()
            assert found == keras_ids(values, vocabulary, 1000), (dtype, name)


def test_bytes_uuids_and_booleans(serving):
    ids = [uuid.UUID(int=2**127 + n).bytes for n in range(3)]
    ops = serving(
        binary=[b"a", b"\xff", ids[1]], text=["é", "a"], ids=pa.array(ids[1:], pa.uuid()), on=[True]
    )
    assert ops.lookup([b"\xff", b"\xfe", b"a"], "binary").tolist() == [3, 1, 2]
    assert ops.lookup(pa.array([b"a"]), "binary").tolist() == [2]
    assert ops.lookup([b"\xff", "é".encode()], "text").tolist() == [1, 2]
    assert ops.lookup(pa.array(ids, pa.uuid()), "ids").tolist() == [1, 2, 3]
    assert ops.lookup(pa.array(ids, pa.uuid()), "binary").tolist() == [1, 4, 1]
    assert ops.lookup(ids, "ids", oov_buckets=9).tolist() == keras_ids(ids, ids[1:], 9)
    assert ops.lookup([False, True], "on").tolist() == [1, 2]
    for x, name in (
        ([str(uuid.UUID(bytes=ids[1]))], "ids"),
        (pa.array(ids, pa.uuid()), "text"),
        ([1], "on"),
    ):
        with pytest.raises(InvalidTypeError, match=f"the vocabulary '{name}' holds"):
            ops.lookup(x, name)


def test_times_match_by_value_whatever_their_unit(serving):
    moments = np.array(["1970", "2025"], "M8[ms]")
    ops = serving(
        ms=moments,
        ns=moments.astype("M8[ns]"),
        utc=pa.array(moments, pa.timestamp("ms", "UTC")),
        day=[datetime.date(2025, 3, 9)],
        span=np.array([2], "m8[s]"),
    )
    for unit in ("Y", "M", "h", "s", "us", "ns"):
        x = np.array(["2025", "NaT", "1999", "1970"], f"M8[{unit}]")
        assert ops.lookup(x, "ms").tolist() == ops.lookup(x, "ns").tolist() == [3, 0, 1, 2]
    assert ops.lookup(np.array([1], "M8[ns]"), "ms").tolist() == [1]  # It would round to 1970.
    assert ops.lookup(np.array([2**60], "M8[s]"), "ns").tolist() == [1]  # It would wrap to 1970.
    assert ops.lookup(pa.array(moments, pa.timestamp("ms", "Asia/Tokyo")), "utc").tolist() == [2, 3]
    assert ops.lookup(np.array(["2025-03-09", "2025-03-10"], "M8[D]"), "day").tolist() == [2, 1]
    assert ops.lookup(np.array([2000, 2], "m8[ms]"), "span").tolist() == [2, 1]
    for x, name in ((moments, "utc"), (moments, "day"), (moments, "span"), ([0], "ms")):
        with pytest.raises(InvalidTypeError, match=f"the vocabulary '{name}' holds"):
            ops.lookup(x, name)


WORDS = ["hat", " two words ", "用", "0", "a\x0cb\u2028c"]
LINES = "\n".join(WORDS)
SAVED = {
    "pandas.parquet": lambda path: pd.DataFrame({"n": 1, "value": WORDS}, list("abcde")).to_parquet(
        path
    ),
    "category.parquet": lambda path: pd.DataFrame({"value": WORDS}, dtype="category").to_parquet(
        path
    ),
    "polars.PARQUET": lambda path: pl.DataFrame({"a": {"b": 1}, "value": WORDS}).write_parquet(
        path
    ),
    "_c0.parquet": lambda path: parquet.write_table(pa.table({"value": WORDS}), path, 2),
    "no end.txt": lambda path: path.write_bytes(LINES.encode()),
    "2024.txt": lambda path: path.write_bytes(f"{LINES}\n".encode()),
    "none.txt": lambda path: path.write_bytes(f"{LINES}\n\n".encode()),
    "a@b.c.TXT": lambda path: path.write_text(f"{LINES}\n", "utf-8-sig", newline="\r\n"),
}


def test_however_it_was_saved_it_has_the_same_ids_and_digest(tmp_path):
    for name, save in SAVED.items():
        save(tmp_path / name)
    for name in ("_SUCCESS", ".half.parquet", "notes.md"):
        (tmp_path / name).write_text("no vocabulary")
    (tmp_path / "..data").mkdir()
    ops = tensorops_server.embedded(vocabularies=tmp_path)
    listed = ops.info()["vocabularies"]
    assert list(listed) == sorted(name.rpartition(".")[0] for name in SAVED)
    (digest,) = {each["digest"] for each in listed.values()}
    for name in listed:
        for reference in (name, f"{name}@{digest}"):
            assert ops.lookup([*WORDS, "two words"], reference).tolist() == [2, 3, 4, 5, 6, 1]


def test_the_digest_follows_the_values_and_their_order(serving):
    ops = serving(
        a=[1, 2], b=[2, 1], c=[1, 2, 3], d=["a", "bc"], e=["ab", "c"], f=np.array([1, 2], "M8[ms]")
    )
    digests = {each["digest"] for each in ops.info()["vocabularies"].values()}
    assert len(digests) == 6
    assert serving(g=np.array([1, 2], np.uint8)).info()["vocabularies"]["g"]["digest"] in digests
