"""Recommend movies on one day, and keep the model when the next day brings new ones.

    python examples/movielens/recommend.py [ml-1m]

That is the folder of MovieLens 1M, with ratings.dat and movies.dat. Without one, they are made up.
"""

import argparse
from pathlib import Path

import duckdb
import numpy as np
import torch
from pyarrow import parquet
from torch import nn

import tensorops_server
from tensorops import Feature, FeatureSet, Lookup, Lower, Split, StripPunctuation

WIDTH = 16

MOVIES = FeatureSet(
    inputs={"item": "int64", "history": "list<int64>", "genres": "string", "title": "string"},
    features={
        "item": Feature("item", Lookup(vocabulary="item")),
        "history": Feature("history", Lookup(vocabulary="item")),  # The same ids as the item's.
        "genres": Feature("genres", Split(separator="|"), Lookup(vocabulary="genre")),
        "title": Feature("title", Lower(), StripPunctuation(), Split(), Lookup(vocabulary="word")),
    },
)

# Each rating with its movie, and with what the user liked of the 20 movies before it.
JOINED = """
    WITH ratings(user, item, rating, time) AS (
        FROM read_csv($folder || '/ratings.dat', sep = '::', header = false)
    ), movies(item, title, genres) AS (
        FROM read_csv($folder || '/movies.dat', sep = '::', header = false,
            quote = '', encoding = 'latin-1')
    )
    SELECT user, item, title, genres, rating >= 4 AS liked,
        list(item) FILTER (rating >= 4) OVER (
            PARTITION BY user ORDER BY time, item ROWS BETWEEN 20 PRECEDING AND 1 PRECEDING
        ) AS history
    FROM ratings JOIN movies USING (item)
    ORDER BY time, user, item
"""


def make_up_files(folder, count=20_000):
    """Each user likes one genre. Movies and users keep coming."""
    rng = np.random.default_rng(0)
    genres = ["Action", "Comedy", "Drama", "Sci-Fi"]
    words = ["Night", "Café", "Return", "River", "Winter's", "Last", "Road", "Star"]
    with open(folder / "movies.dat", "w", encoding="latin-1") as file:
        for item in range(1, 401):
            title = f"{' '.join(rng.choice(words, 2))}, The ({1920 + item // 5})"
            print(item, title, genres[item % 4] + "|War" * (item % 7 == 0), sep="::", file=file)
    with open(folder / "ratings.dat", "w") as file:
        for n in range(count):
            user, item = rng.integers(1, [100 + 50 * n // count, 250 + 150 * n // count])
            rating = rng.integers(4, 6) if item % 4 == user % 4 else rng.integers(1, 4)
            print(user, item, rating, 956_700_000 + 8 * n, sep="::", file=file)
    return folder


class Model(nn.Module):
    """A score says how well a movie goes with those in the history."""

    def __init__(self, fitted, earlier=None):
        super().__init__()
        self.tables = nn.ParameterDict()
        for name in ("item", "genres", "title"):
            table = 0.1 * torch.randn(fitted.num_embeddings(name), WIDTH)
            if earlier:  # New values have their ids after the old ones.
                table[: len(earlier.tables[name])] = earlier.tables[name].detach()
            self.tables[name] = nn.Parameter(table)

    def mean(self, name, ragged):
        ids, offsets = torch.from_numpy(ragged.values), torch.from_numpy(ragged.offsets)
        return nn.functional.embedding_bag(ids, self.tables[name], offsets[:-1])

    def forward(self, ids):
        movie = self.tables["item"][ids["item"]]
        movie = movie + self.mean("genres", ids["genres"]) + self.mean("title", ids["title"])
        return (movie * self.mean("item", ids["history"])).sum(dim=1)


def train(model, ops, version, ratings):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for batch in ratings.to_batches(256):
        liked = torch.tensor(batch["liked"].to_pylist()).float()
        scores = model(ops.transform(batch, version))
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(scores, liked).backward()
        optimizer.step()


def recommend(model, ops, version, fitted, history, candidates):
    """The user is sent once, as the context of all the candidates."""
    ids = ops.transform(candidates, version, context={"history": history})
    scores, best = model(ids).topk(5)
    items = fitted.decode("item", ids["item"][best]).to_pylist()
    return ", ".join(f"{item} ({score:.3f})" for item, score in zip(items, scores, strict=True))


def main(files, folder):
    folder.mkdir(parents=True, exist_ok=True)
    files = files or make_up_files(folder)
    ratings = duckdb.sql(JOINED, params={"folder": str(files)}).to_arrow_table()
    days = ratings[: len(ratings) // 2], ratings[len(ratings) // 2 :]

    user, history = (days[0][name][-1].as_py() for name in ("user", "history"))
    counts = days[0].group_by(["item", "title", "genres"]).aggregate([([], "count_all")])
    candidates = counts.sort_by([("count_all", "descending"), ("item", "ascending")])[:200]
    print(f"the best of {len(candidates)} movies for user {user}")

    torch.manual_seed(0)
    fitted = model = None
    for number, day in enumerate(days, 1):
        parquet.write_table(day, path := folder / f"day-{number}.parquet")
        if fitted:  # As `tensorops fit day-2.parquet --extend sets/movies/1 -o sets/movies`.
            fitted = tensorops_server.fit(path, extend=fitted.folder, output=folder / "sets/movies")
        else:
            fitted = tensorops_server.fit(path, MOVIES, folder / "sets/movies")
        version = f"movies/{Path(fitted.folder).name}"
        ops = tensorops_server.embedded(feature_sets=folder / "sets")  # Or Client(url) of a server.
        print(f"day {number}: {version} has {fitted.num_embeddings('item')} item ids")

        model = Model(fitted, earlier=model)
        if number > 1:
            print("  as it was:", recommend(model, ops, version, fitted, history, candidates))
        train(model, ops, version, day)
        print("  trained:  ", recommend(model, ops, version, fitted, history, candidates))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="?", type=Path, help="The folder with the .dat files.")
    parser.add_argument("--folder", type=Path, default="data/movielens", help="Where to write.")
    main(**vars(parser.parse_args()))
