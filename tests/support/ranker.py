"""A small feature set, its data, and the same features written out by hand."""

import bisect
import json
import math
import random

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import (
    Bucketize,
    Clip,
    Feature,
    FeatureSet,
    FillNull,
    HashBucket,
    Join,
    Log,
    Lookup,
    Lower,
    SideTable,
    Split,
    Standardize,
    TensorOpsError,
)
from tensorops_server import fit, transform
from tensorops_server.jobs.locations import Location
from tests.support.set_oracle import by_frequency, quantile_boundaries

INPUTS = {"price": "float32", "item": "int64", "history": "list<int64>", "genres": "string"}


def ranker(**changes):
    features = {
        "price": Feature("price", FillNull(value=0), Clip(min=0), Log(offset=1), Standardize()),
        "tier": Feature("price", Bucketize(quantiles=4, mask=True)),
        "item": Feature("item", Lookup(vocabulary="item")),
        "history": Feature("history", Lookup(vocabulary="item")),
        "genres": Feature("genres", Lower(), Split(separator="|"), Lookup(vocabulary="genre")),
        "bucket": Feature("item", HashBucket(mod_by=1000, scheme="spark_hash", mask=True)),
    }
    groups = {
        "dense": {"layout": "matrix", "features": ["price"]},
        "sparse": {"layout": "jagged", "features": ["item", "history", "genres"]},
    }
    given = {"inputs": INPUTS, "features": features, "groups": groups}
    return FeatureSet(**given | {"vocabularies": {"item": {"min_count": 2}}} | changes)


def rows_of(count, seed=0, items=60):
    draw = random.Random(seed)

    def maybe(value):
        return None if draw.random() < 0.15 else value

    def item():
        return int(items * draw.random() ** 2) + 190

    return [
        {
            "price": maybe(draw.randrange(-40, 4000) / 8),
            "item": maybe(item()),
            "history": maybe([item() for _ in range(draw.randrange(4))]),
            "genres": maybe("|".join(draw.sample(["Drama", "drama", "Comedy", "War"], 2))),
        }
        for _ in range(count)
    ]


def items_in(rows):
    return [item for row in rows for item in [row["item"], *(row["history"] or ())]]


def genres_in(row):
    return [each for each in (row["genres"] or "").lower().split("|") if each]


class ByHand:
    def __init__(self, rows):
        self.items = by_frequency(items_in(rows), 2)
        self.genres = by_frequency(each for row in rows for each in genres_in(row))
        logs = np.array([self._log(row) for row in rows], np.float64)
        self.mean, self.std = logs.mean(), logs.std()
        prices = [row["price"] for row in rows if row["price"] is not None]
        self.boundaries = quantile_boundaries(prices, 4)

    def _log(self, row):
        return float(np.float32(math.log(max(row["price"] or 0, 0) + 1)))

    def features(self, rows):
        def find(known, value):
            return 0 if value is None else 2 + known.index(value) if value in known else 1

        def tier(price):
            return 0 if price is None else 1 + bisect.bisect_right(self.boundaries, price)

        return {
            "price": [float(np.float32((self._log(row) - self.mean) / self.std)) for row in rows],
            "tier": [tier(row["price"]) for row in rows],
            "item": [find(self.items, row["item"]) for row in rows],
            "history": [[find(self.items, each) for each in row["history"] or ()] for row in rows],
            "genres": [[find(self.genres, each) for each in genres_in(row)] for row in rows],
        }


def ungrouped(tier, dense, values, lengths):
    """The features again, from a call's outputs as lists."""
    ends, count = np.cumsum(lengths, dtype=int).tolist(), len(tier)
    lists = [values[end - length : end] for end, length in zip(ends, lengths, strict=True)]
    return {
        "price": [price for (price,) in dense],
        "tier": tier,
        "item": [item for (item,) in lists[:count]],
        "history": lists[count : 2 * count],
        "genres": lists[2 * count :],
    }


def of_result(out):
    sparse = out["sparse"]
    return ungrouped(
        out["tier"].tolist(), out["dense"].tolist(), sparse.values.tolist(), *sparse.lod
    )


def of_json(reply):
    assert reply.status_code == 200, reply.text
    out = reply.json()
    data = [out[name]["data"] for name in ("tier.buckets", "dense.output", "sparse.output")]
    return ungrouped(*data, *out["sparse.output"]["lod"])


def check_same_version(found, expected):
    """Of two versions' files by name. Only the last digits of a mean or a deviation may differ."""

    def parts(files):
        document = json.loads(files["feature-set.json"])
        del document["digest"]
        step = document["features"]["price"]["steps"][-1]
        record = json.loads(files["record.json"])
        del record["time"]
        parsed = {"feature-set.json": document, "record.json": record}
        return (step.pop("mean"), step.pop("std")), files | parsed

    (moments, rest), (expected_moments, expected_rest) = parts(found), parts(expected)
    assert moments == pytest.approx(expected_moments, rel=1e-12)
    assert rest == expected_rest


def check_side_tables(place, **where):
    """Fit, refresh, extend and transform a set with a table. `place` gives a name its path."""

    def written(name, **columns):
        with Location.of(place(name)).create() as file:
            parquet.write_table(pa.table(columns), file)
        return place(name)

    steps = Join(table="movies", column="genre"), Lookup(vocabulary="genre")
    described = FeatureSet(
        tables={"movies": SideTable("id", {"id": "int64", "genre": "string"})},
        features={"genre": Feature("movie", *steps)},
    )
    seen, sets = written("seen.parquet", movie=[1, 2, 3]), place("movies")
    fit(seen, described, sets, tables={"movies": {"id": [1], "genre": ["War"]}}, **where)
    today = written("today.parquet", id=[2, 1], genre=["Noir", "War"])
    fit(output=sets, extend=place("movies/1"), tables={"movies": today}, **where)
    fit(seen, output=sets, extend=place("movies/2"), **where)
    transform(seen, place("movies/3"), place("joined/0.parquet"), **where)
    with Location.of(place("joined/0.parquet")).open() as file:
        assert parquet.read_table(file).to_pydict() == {"genre": [2, 3, 0]}
    with pytest.raises(TensorOpsError, match="the key '1' occurs twice"):
        fit(seen, described, sets, tables={"movies": {"id": [1, 1], "genre": ["a", "b"]}}, **where)
