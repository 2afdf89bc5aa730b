"""What an Arrow body is charged before it is unpacked, against what pyarrow then allocates."""

import io

import numpy as np
import pyarrow as pa
import pytest

from tensorops import TooLargeError
from tensorops.wire.codecs import arrow
from tensorops.wire.codecs.reading import Allowance, ReadOptions

ROWS = 20_000
ZEROS = pa.array(np.zeros(ROWS, np.int64))
LONG = ["a text too long for a view to hold"] * ROWS
NEIGHBOURS = {
    "numbers": ZEROS,
    "nulls": pa.nulls(ROWS),
    "text": pa.array(LONG),
    "views": pa.array(LONG, pa.string_view()),
    "lists": pa.array([[0, 0]] * ROWS),
    "list views": pa.array([[0, 0]] * ROWS, pa.list_view(pa.int64())),
    "pairs": pa.array([[0, 0]] * ROWS, pa.list_(pa.int64(), 2)),
    "structs": pa.StructArray.from_arrays([ZEROS, pa.array(LONG, pa.string_view())], ["a", "b"]),
    "maps": pa.array([[("k", 0)]] * ROWS, pa.map_(pa.string(), pa.int64())),
    "dictionary": pa.array(LONG).dictionary_encode(),
    "runs": pa.RunEndEncodedArray.from_arrays(np.arange(1, ROWS + 1), ZEROS),
    "sparse": pa.UnionArray.from_sparse(ZEROS.cast(pa.int8()), [ZEROS, ZEROS]),
    "dense": pa.UnionArray.from_dense(ZEROS.cast(pa.int8()), ZEROS.cast(pa.int32()), [ZEROS]),
    "uuids": pa.array([bytes(16)] * ROWS, pa.uuid()),
}


def written(batches, opener=pa.ipc.new_stream, **options):
    sink = io.BytesIO()
    with opener(sink, batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


@pytest.mark.parametrize("opener", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("kind", NEIGHBOURS)
def test_only_the_column_in_use_is_charged_whatever_stands_around_it(kind, opener):
    ids = np.arange(ROWS, dtype=np.int32) % 3
    batch = pa.record_batch({"before": NEIGHBOURS[kind], "ids": ids, "after": NEIGHBOURS[kind]})
    body, allowance = written([batch], opener, compression="zstd"), Allowance()
    found = arrow.decode(body, ReadOptions(column="ids"), allowance)
    np.testing.assert_array_equal(found.data, ids)
    assert ids.nbytes <= allowance.spent < ids.nbytes + 10_000
    with pytest.raises(TooLargeError):
        arrow.decode(body, ReadOptions(column="ids"), Allowance(limit=ids.nbytes - 1))


def growing(words, count, step):
    """Batches that each use `step` more of `words`."""
    return [
        pa.DictionaryArray.from_arrays(pa.array([0, end - 1], pa.int32()), words[:end])
        for end in range(step, step * count + 1, step)
    ]


def test_a_stream_of_dictionary_deltas_takes_memory_in_step_with_its_size():
    words = pa.array([f"{i:0100}" for i in range(5000)])
    columns = growing(words, 500, 10)
    body = written([pa.record_batch({"w": c}) for c in columns], emit_dictionary_deltas=True)
    allowance, before = Allowance(), pa.total_allocated_bytes()
    table = arrow.Source(body).unpack([0], allowance)
    assert pa.total_allocated_bytes() - before <= allowance.spent < 8 * body.size
    assert table["w"].to_pylist() == [word for column in columns for word in column.to_pylist()]


def test_deltas_stay_with_the_dictionary_that_they_extend():
    first, second = pa.array(list("abcd")), pa.array(list("wxyz"))
    one = growing(first, 2, 2) + growing(second, 2, 2)
    other = growing(second, 4, 1)
    batches = [pa.record_batch({"a": a, "b": b}) for a, b in zip(one, other, strict=True)]
    body = written(batches, emit_dictionary_deltas=True)
    for name, expected in (("a", "abadwxwz"), ("b", "wwwxwywz")):
        found = arrow.decode(body, ReadOptions(column=name), Allowance())
        assert found.data.to_numpy().tolist() == list(expected)
