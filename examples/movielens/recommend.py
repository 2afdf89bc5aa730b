"""Recommend movies from ids alone. The users and the movies are side tables of the feature set.

    python examples/movielens/recommend.py [ml-1m]

That is the folder of MovieLens 1M, with its three .dat files. Without one, they are made up.
"""

import argparse
from pathlib import Path

import duckdb
import numpy as np
import torch
from pyarrow import parquet
from torch import nn

import tensorops_server
from tensorops import Feature, FeatureSet, Join, Lookup, Pad, SideTable, Split

WIDTH, HISTORY = 16, 20
MOST_TRAINING_ROWS = 200_000

GENRE_IDS = (
    Join(table="movies", column="genres"),
    Split(separator="|"),
    Lookup(vocabulary="genre"),
    Pad(length=6),
)
RECENT = Pad(length=HISTORY, keep="last")
RANKER = FeatureSet(
    inputs={"user": "int64", "movie": "int64", "history": "list<int64>", "rating": "int32"},
    tables={
        "users": SideTable(key="id", columns={"id": "int64", "age": "int32", "job": "int32"}),
        "movies": SideTable(key="id", columns={"id": "int64", "genres": "string"}),
    },
    derived={"liked": "CAST(rating >= 4 AS FLOAT)"},
    features={
        "age": Feature("user", Join(table="users", column="age"), Lookup(vocabulary="age")),
        "job": Feature("user", Join(table="users", column="job"), Lookup(vocabulary="job")),
        "movie": Feature("movie", Lookup(vocabulary="movie")),
        "genres": Feature("movie", *GENRE_IDS),
        "history": Feature("history", Lookup(vocabulary="movie"), RECENT),
        "history_genres": Feature("history", *GENRE_IDS, RECENT),  # [rows, 20, 6]
    },
    labels={"liked": Feature("liked")},
)

# GroupLens's files have no header, and are in Latin-1.
DAT = {"format": "csv", "delimiter": "::", "encoding": "latin-1", "quoting": False}
TABLE_OPTIONS = {
    "users": DAT | {"names": ["id", "gender", "age", "job", "zip"]},
    "movies": DAT | {"names": ["id", "title", "genres"]},
}

# Each rating, with the movies that the user liked before it. A window is a job for a query engine.
WITH_HISTORIES = """
    WITH ratings(user, movie, rating, time) AS (FROM read_csv($file, sep = '::', header = false))
    SELECT user, movie, rating,
        list(movie) FILTER (rating >= 4) OVER (
            PARTITION BY user ORDER BY time, movie ROWS BETWEEN 50 PRECEDING AND 1 PRECEDING
        ) AS history
    FROM ratings
    ORDER BY time, user, movie
"""


def make_up_files(folder, count=20_000):
    """Each user likes one genre."""
    rng = np.random.default_rng(0)
    genres = ["Action", "Children's", "Drama", "Sci-Fi"]
    with open(folder / "users.dat", "w") as file:
        for user in range(1, 151):
            age = rng.choice([1, 18, 25, 35, 45, 50, 56])
            print(user, "FM"[user % 2], age, rng.integers(21), "02460", sep="::", file=file)
    with open(folder / "movies.dat", "w", encoding="latin-1") as file:
        for movie in range(1, 401):
            title = f"Café {movie}: A Sequel, The ({1920 + movie // 5})"
            print(movie, title, genres[movie % 4] + "|War" * (movie % 7 == 0), sep="::", file=file)
    with open(folder / "ratings.dat", "w") as file:
        for n in range(count):
            user, movie = rng.integers(1, [151, 401])
            rating = rng.integers(4, 6) if movie % 4 == user % 4 else rng.integers(1, 4)
            print(user, movie, rating, 956_700_000 + 8 * n, sep="::", file=file)
    return folder


class Model(nn.Module):
    """A score says how well a movie goes with a user, and with the movies in the history."""

    def __init__(self, fitted):
        super().__init__()
        self.tables = nn.ModuleDict()
        for name in ("age", "job", "movie", "genres"):
            self.tables[name] = nn.Embedding(fitted.num_embeddings(name), WIDTH, padding_idx=0)
            self.tables[name].weight.data *= 0.1

    def embed(self, table, ids):
        return self.tables[table](torch.as_tensor(ids))

    def movies(self, ids, genre_ids):
        return self.embed("movie", ids) + self.embed("genres", genre_ids).sum(dim=-2)

    def forward(self, ids):
        taste = self.movies(ids["history"], ids["history_genres"]).mean(dim=1)
        taste = taste + self.embed("age", ids["age"]) + self.embed("job", ids["job"])
        return (taste * self.movies(ids["movie"], ids["genres"])).sum(dim=1)


def train(model, ops, version, ratings):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for batch in ratings.to_batches(512):
        ids = ops.transform(batch, version, outputs=RANKER.output_names)
        loss = nn.functional.binary_cross_entropy_with_logits(
            model(ids), torch.from_numpy(ids["liked"])
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main(files, folder):
    folder.mkdir(parents=True, exist_ok=True)
    files = files or make_up_files(folder)
    ratings = duckdb.sql(WITH_HISTORIES, params={"file": f"{files}/ratings.dat"}).to_arrow_table()
    parquet.write_table(ratings, folder / "ratings.parquet")
    fitted = tensorops_server.fit(
        folder / "ratings.parquet",
        RANKER,
        folder / "sets/ranker",
        tables={name: files / f"{name}.dat" for name in RANKER.tables},
        table_options=TABLE_OPTIONS,
    )
    version = f"ranker/{Path(fitted.folder).name}"
    ops = tensorops_server.embedded(feature_sets=folder / "sets")  # Or Client(url) of a server.

    torch.manual_seed(0)
    model = Model(fitted)
    train(model, ops, version, ratings[-MOST_TRAINING_ROWS:])

    # All that a ranking service sends: one user, once, and the ids of the candidates.
    (user,) = ratings.select(["user", "history"])[-1:].to_pylist()
    counts = ratings.group_by("movie").aggregate([([], "count_all")])
    popular = counts.sort_by([("count_all", "descending"), ("movie", "ascending")])
    candidates = popular["movie"][:200].to_pylist()
    scores = model(ops.transform({"movie": candidates}, version, context=user))

    print(f"the best of {len(candidates)} movies for user {user['user']}")
    for score, place in zip(*scores.topk(5), strict=True):
        print(f"  {candidates[place]} ({score:.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="?", type=Path, help="The folder with the .dat files.")
    parser.add_argument("--folder", type=Path, default="data/movielens", help="Where to write.")
    main(**vars(parser.parse_args()))
