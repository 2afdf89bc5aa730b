"""The steps for numbers and text, embedded."""

from functools import partial

import datasketch
import farmhash
import numpy as np
import polars as pl
import pyarrow as pa
import rensa
import torch

import tensorops_server
from benchmarks import inputs
from benchmarks.harness import check, compare, heading
from tensorops import Clip, Feature, FillNull, HashBucket, Log, Lower, MinHash, Split

BUCKET = HashBucket(mod_by=2**32, scheme="tensorflow")


def counts(rows, draw):
    """Like Criteo's 13 numbers: mostly small, a few negative, with none, few or many nulls."""
    return {
        f"i{at}": pa.array(
            np.floor(draw.lognormal(at / 3, 1.5, rows) - 1).astype(np.float32),
            mask=draw.random(rows) < (0, 0.03, 0.4)[at % 3],
        )
        for at in range(13)
    }


def texts(count, least, most, draw):
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    pool = ["".join(draw.choice(letters, draw.integers(2, 11))).title() for _ in range(20_000)]
    picks = (
        (draw.zipf(1.2, size) - 1) % len(pool) for size in draw.integers(least, most + 1, count)
    )
    return [[pool[at] for at in document.tolist()] for document in picks]


def logarithms(ops, rows):
    table = pa.table(counts(rows, inputs.rng()))
    steps = FillNull(value=0), Clip(min=0), Log(offset=1)
    ours = partial(
        ops.transform, table, {name: Feature(name, *steps) for name in table.schema.names}
    )
    frame, matrix = pl.from_arrow(table), np.array([column.to_numpy() for column in table])
    peers = {
        "Polars": partial(frame.select, (pl.all().fill_null(0).clip(0) + 1).log()),
        "NumPy": lambda: [np.log(np.fmax(row, 0) + 1) for row in matrix],
    }
    np.testing.assert_allclose(list(ours().values()), peers["NumPy"](), rtol=1e-6)
    compare(f"fill, clip and log of 13 columns of {rows:,} rows", ours, peers, faster=2, rounds=41)


def by_datasketch(documents):
    return [each.hashvalues for each in datasketch.MinHash.bulk(documents)]


def by_rensa(documents):
    return rensa.RMinHash.digest_matrix_from_token_sets(documents, 128, 1)


def value_steps():
    heading("Steps for numbers and text, embedded")
    ops, draw = tensorops_server.embedded(), inputs.rng()
    for rows in (4096, 65_536):
        logarithms(ops, rows)

    x, boundaries = (
        draw.normal(size=10**6).astype("f4"),
        np.sort(draw.normal(size=100).astype("f4")),
    )
    peers = {
        "`np.searchsorted`": partial(boundaries.searchsorted, x, "right"),
        "`torch.bucketize`": partial(
            torch.bucketize, *map(torch.from_numpy, (x, boundaries)), right=True
        ),
    }
    ours = partial(ops.bucketize, x, boundaries)
    check([ours()], [peers["`np.searchsorted`"]()])
    compare("bucketize of 1M values among 100 boundaries", ours, peers, faster=3)

    titles = pa.array([" ".join(words) for words in texts(100_000, 2, 8, draw)])
    ours, series = partial(ops.pipeline, titles, Lower(), Split(), BUCKET), pl.Series(titles)
    words = " ".join(titles.to_pylist()).lower().split()
    check([ours().values], [[farmhash.fingerprint64(word) % 2**32 for word in words]])
    hashed = pl.first().str.to_lowercase().str.split(" ").list.eval(pl.element().hash() % 2**32)
    peers = {"Polars": partial(series.to_frame().select, hashed)}
    compare("lower, split and hash_bucket of 100,000 titles", ours, peers, faster=2)

    documents = texts(2000, 200, 200, draw)
    column, encoded = (
        pa.array(documents),
        [[word.encode() for word in document] for document in documents],
    )
    check([ops.minhash(column)], [by_datasketch(encoded)])
    peers = {"datasketch": partial(by_datasketch, encoded)}
    compare(
        "minhash of 2,000 documents of 200 words", partial(ops.minhash, column), peers, faster=20
    )
    ours = partial(ops.pipeline, column, BUCKET, MinHash())
    compare(
        "hash_bucket and minhash of them", ours, {"rensa": partial(by_rensa, documents)}, faster=1
    )
