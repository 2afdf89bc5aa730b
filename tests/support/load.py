"""A mix of calls whose answers are known, for tests under load."""

import numpy as np

from tensorops import Hash, Ragged, Unique
from tests.support import oracles
from tests.support.values import Value, value


def mixed_calls(size):
    """Functions that make one call with a client, and assert that its answer is right."""
    ids = np.random.default_rng(size).integers(size // 2, size=size) * 2**33
    values, inverse, counts = np.unique(ids, return_inverse=True, return_counts=True)
    buckets = oracles.hash(Value(values), 1000)["buckets"].array[inverse]
    windows = np.lib.stride_tricks.sliding_window_view(ids, 3)
    words = [f"item_{n}" for n in inverse[:500]]
    word_buckets = oracles.hash_bucket(value(words, "string"), mod_by=99, scheme="spark_hash")[
        "buckets"
    ].array

    def checked(call, *expected):
        def run(ops):
            for got, want in zip(call(ops), expected, strict=True):
                assert np.array_equal(got, want)

        return run

    batch = Ragged(words, [[1, len(words) - 1]])
    return [
        checked(
            lambda o: o.unique(ids, return_inverse=True, return_counts=True),
            values,
            inverse,
            counts,
        ),
        checked(lambda o: [o.hash(ids, 1000)], buckets),
        checked(lambda o: [o.unfold(ids, 0, 3)], windows),
        checked(lambda o: o.unstack(ids.reshape(-1, 2), 1), ids[::2], ids[1::2]),
        checked(lambda o: o.pipeline(ids, Hash(mod_by=1000), Unique()), np.unique(buckets)),
        checked(lambda o: [o.hash_bucket(batch, 99, scheme="spark_hash").values], word_buckets),
    ]
