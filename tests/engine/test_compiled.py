"""Compiled programs: what they are used for, and that they read only what they have checked."""

import sys

import httpx
import numpy as np
import pyarrow as pa
import pytest

import tensorops_server
from tensorops import Client, Cross, Feature, HashBucket, Lookup, Pad, TensorOpsError, Unique
from tensorops.ops import Transform
from tensorops.wire.codecs import arrow
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tests.support import formats
from tests.support.jobs import prepared
from tests.support.server import VOCABULARIES

BUCKET = HashBucket(mod_by=1000, scheme="tensorflow", mask=True)
ALL = Unique(return_inverse=True, return_counts=True, return_index=True)
FEATURES = {
    "word": Feature("word", BUCKET, ALL),
    "number": Feature("number", BUCKET),
    "both": Feature(["word", "number"], Cross(mod_by=99, scheme="spark_hash", mask=True)),
    "words": Feature("words", BUCKET, Unique(return_inverse=True, sorted=False)),
    "recent": Feature("numbers", BUCKET, Pad(length=3, keep="last", return_lengths=True)),
}


def table_of(draw, rows):
    def words(count):
        texts = ["", "a", "hat", "é用", "a longer text of more than 32 bytes in all", None]
        return [texts[i] for i in draw.integers(len(texts), size=count)]

    def numbers(count):
        return [None if n % 5 == 0 else n for n in draw.integers(-99, 99, count).tolist()]

    def lists(of):
        return [None if n == 4 else of(n) for n in draw.integers(5, size=rows)]

    text = [pa.string(), pa.large_string(), pa.binary()][draw.integers(3)]
    number = [pa.int8(), pa.int32(), pa.int64()][draw.integers(3)]
    return pa.table(
        {
            "word": pa.array(words(rows), text),
            "number": pa.array(numbers(rows), number),
            "words": pa.array(lists(words), pa.list_(text)),
            "numbers": pa.array(lists(numbers), pa.large_list(number)),
        }
    )


def plain(outputs):
    return [(k, x.dtype, x.data.tolist(), [n.tolist() for n in x.lod]) for k, x in outputs.items()]


def both_ways(op, read):
    """The outputs or the refusal, of the program and of its steps one by one."""

    def of_steps():
        job = prepared(op, inputs := read())
        stepwise = job.program.stepwise
        return stepwise.run(stepwise.plan(job.program.chains, inputs, 2**32, Allowance()))

    results = []
    for way in (lambda: prepared(op, read()).run(), of_steps):
        try:
            results.append(plain(way()))
        except TensorOpsError as error:
            results.append(str(error))
    return results


@pytest.mark.parametrize("seed", range(40))
def test_slices_and_chunks_give_what_the_steps_give_one_by_one(seed):
    draw, op = np.random.default_rng(seed), Transform(features=FEATURES)
    table = table_of(draw, 300).slice(draw.integers(20), draw.integers(1, 280))
    table = pa.concat_tables([table] * (1 + seed % 2))

    def read():
        return arrow.Batch(op, table, ReadOptions(), Allowance())

    job = prepared(op, read())
    assert job.measured
    assert not job.planned
    compiled, one_by_one = both_ways(op, read)
    assert compiled == one_by_one
    assert isinstance(compiled, list)


def damaged(draw, body):
    """With a few words changed among the buffers, to values that offsets and indices might have."""
    start = len(body) - pa.ipc.open_stream(body).read_all().get_total_buffer_size()
    words = np.frombuffer(body, np.int32).copy()
    for at in draw.integers(max(start - 400, 0) // 4, words.size - 2, draw.integers(1, 4)):
        near = int(words[at]) // 2 + int(draw.integers(-3, 30))
        words[at] = draw.choice([near, near, -1, 2**31 - 1, -(2**31), 0, 1 << 20, 0x80])
    return words.view(np.uint8)


@pytest.mark.parametrize("seed", [*range(4), pytest.param(None, marks=pytest.mark.stress)])
def test_damaged_buffers_give_the_answer_or_the_refusal_of_the_plain_reader(seed):
    op, refused = Transform(features=FEATURES), 0
    draw = np.random.default_rng(99 if seed is None else seed)
    rounds = 20_000 if seed is None else 150
    for _ in range(rounds):
        table = table_of(draw, int(draw.integers(1, 40)))
        if draw.random() < 0.2:
            table = table.set_column(0, "word", table["word"].dictionary_encode())
        body = damaged(draw, formats.ipc(table))

        def read(body=body):
            return arrow.Source(body).table(op, ReadOptions(), Allowance(1 << 26))

        compiled, one_by_one = both_ways(op, read)
        if not isinstance(compiled, str):
            assert compiled == one_by_one
        elif not isinstance(one_by_one, str):  # It also sees faults that change no value.
            with pytest.raises(pa.ArrowInvalid):
                pa.ipc.open_stream(pa.py_buffer(body)).read_all().validate(full=True)
        refused += isinstance(compiled, str)
    assert rounds // 10 < refused < rounds


def test_a_null_list_that_spans_values_is_empty():
    lists = pa.ListArray.from_arrays([0, 2, 3], [1, 2, 3], mask=pa.array([True, False]))
    out = tensorops_server.embedded().transform({"x": lists}, {"f": Feature("x", Pad(length=2))})
    assert out["f"].tolist() == [[0, 0], [3, 0]]


def calls_for(ops, count, steps):
    table = pa.table({f"c{i}": ["hat", None, "sock"] for i in range(count)})
    features = {name: Feature(name, *steps) for name in table.column_names}
    ops.transform(table, features)
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        ops.transform(table, features)
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


@pytest.mark.parametrize(
    "steps", [[Lookup(vocabulary="item")], [BUCKET, Unique(return_inverse=True)]]
)
def test_a_further_feature_takes_at_most_four_calls_of_python(steps):
    ops = tensorops_server.embedded(vocabularies=VOCABULARIES)
    assert calls_for(ops, 110, steps) - calls_for(ops, 10, steps) <= 4 * 100


@pytest.mark.parametrize("container", ["arrow", "dict", "pandas", "polars"])
def test_a_dictionary_travels_as_it_is(server, transport, container):
    import polars as pl

    texts = [f"{i:0100}" for i in range(50)]
    codes = np.arange(66_000) % 50
    table = pa.table({"x": pa.DictionaryArray.from_arrays(codes.astype("i1"), texts), "y": codes})
    given = {"arrow": lambda t: t, "pandas": pa.Table.to_pandas, "polars": pl.from_arrow}.get(
        container, lambda t: {"x": t["x"], "y": codes}
    )(table.set_column(1, "y", pa.array(codes.astype("i1"))))
    before = server.metric("received_bytes_total", op="transform")
    with Client(server.url(transport)) as ops:
        out = ops.transform(given, {"x": Feature("x", BUCKET)})["x"]
        assert out.tolist() == ops.hash_bucket(texts, **BUCKET.given())[codes].tolist()
    received = server.metric("received_bytes_total", op="transform") - before
    assert (
        66_000 < received < (300_000 if container == "polars" else 75_000)
    )  # Its codes are wider.


def test_safetensors_reads_a_reply(server):
    from safetensors.numpy import load

    body = {"input": {"x": [[5, 3], [5]]}, "features": Transform(features={
        "u": Feature("x", Unique(return_inverse=True, index_dtype="int32")),
        "p": Feature("x", Pad(length=1)),
    }).given()["features"]}  # fmt: skip
    accept = {"accept": "application/x-safetensors"}
    reply = httpx.post(f"{server.http}/v1/transform", json=body, headers=accept)
    arrays = {
        name: (array.dtype.name, array.tolist()) for name, array in load(reply.content).items()
    }
    assert arrays == {
        "u.values": ("int64", [3, 5]),
        "u.inverse": ("int32", [1, 0, 1]),
        "u.inverse.lod0": ("int64", [2, 1]),
        "p.padded": ("int64", [[5], [5]]),
    }
    refused = httpx.post(f"{server.http}/v1/unique", json={"input": ["a"]}, headers=accept)
    assert refused.status_code == 406
