"""The examples that need only Python."""

import csv
import re
import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

from tensorops_server import embedded
from tests.support.server import ROOT, Server


def output_of(script, *arguments):
    command = [sys.executable, ROOT / "examples" / script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_near_duplicates_are_those_of_exact_jaccard_similarity():
    assert output_of("near_duplicates.py") == "30 pairs found, 30 of the 30 that are alike\n"


def test_the_best_movies_are_of_the_genre_that_the_user_likes(tmp_path):
    title, *best = output_of("movielens/recommend.py", "--folder", tmp_path).splitlines()
    user = int(re.fullmatch(r"the best of 200 movies for user (\d+)", title)[1])
    assert [int(line.split()[0]) % 4 for line in best] == [user % 4] * 5


def test_movielens_takes_files_in_the_published_layout(tmp_path):
    movies = ['1::"Misérables, Les" (1995)::Drama|Musical']
    movies += [f"{item}::Part {item}: A Sequel (2000)::Children's" for item in range(2, 9)]
    (tmp_path / "movies.dat").write_text("\n".join(movies), encoding="latin-1")
    (tmp_path / "users.dat").write_text("1::F::1::10::48067\n2::M::56::16::02460-1234\n")
    ratings = [f"{n // 8}::{n % 8 + 1}::{n % 5 + 1}::{978300000 + n}\n" for n in range(32)]
    (tmp_path / "ratings.dat").write_text("".join(ratings))
    printed = output_of("movielens/recommend.py", tmp_path, "--folder", tmp_path / "work")
    assert "the best of 8 movies for user 3" in printed
    ops = embedded(feature_sets=tmp_path / "work/sets")
    out = ops.transform({"movie": [1, 2]}, "ranker/1", context={"user": 2, "history": [2, 1]})
    assert out["genres"][:, :3].tolist() == [[4, 3, 0], [2, 0, 0]]
    assert out["history_genres"][0, :3, :2].tolist() == [[2, 0], [4, 3], [0, 0]]
    assert out["age"].tolist() == [2, 2]


@pytest.fixture(scope="module")
def taxi(tmp_path_factory):
    """The folder that the example has filled, and what it printed."""
    folder = tmp_path_factory.mktemp("taxi")
    return folder, output_of("taxi/tips.py", "--folder", folder)


def encoded_trips(folder):
    table = parquet.read_table(folder / "encoded.parquet")
    return np.stack(table["dense"].to_numpy()), table["generous"].to_numpy()


def plain_trips(folder):
    """As the export has them that has no dollar signs or commas in its numbers."""
    trips = pd.read_csv(folder / "trips.csv", thousands=",")
    for name in ("Fare", "Tips"):
        trips[name] = trips[name].str.replace("[$,]", "", regex=True).astype(float)
    return trips


def test_the_taxi_model_learns_who_tips(taxi):
    share, accuracy, night, noon, cash = map(int, re.findall(r"(\d+)%", taxi[1]))
    assert accuracy > max(share, 100 - share) + 15
    assert night > 80 > 50 > noon > 10 > cash


def test_the_taxi_features_are_those_that_pandas_computes(taxi):
    trips, (dense, labels) = plain_trips(taxi[0]), encoded_trips(taxi[0])
    start = pd.to_datetime(trips["Trip Start Timestamp"], format="%m/%d/%Y %I:%M:%S %p").dt
    angle = 2 * np.pi * (start.hour + start.minute / 60) / 24
    speed = 3600 * trips["Trip Miles"] / trips["Trip Seconds"].replace(0, np.nan)
    numbers = [speed.fillna(speed.median()).clip(0, 70), np.log1p(trips["Fare"].fillna(0))]
    scaled = [(each - each.mean()) / each.std(ddof=0) for each in numbers]
    expected = np.column_stack([*scaled, np.sin(angle), np.cos(angle), start.day_of_week >= 5])
    np.testing.assert_allclose(dense[:, :5], expected, atol=1e-5)
    assert (dense[:, 5:].sum(axis=1) == 3).all()
    assert labels.tolist() == (trips["Tips"] > 0.2 * trips["Fare"]).tolist()


def test_a_served_trip_without_its_tip_has_the_bits_that_were_trained_on(taxi):
    with (taxi[0] / "trips.csv").open() as file:
        rows = [{key: row[key] for key in row if key != "Tips"} for row in csv.DictReader(file)]
    with Server(feature_sets=taxi[0] / "sets") as server:
        body = {"feature_set": "taxi/1", "rows": rows[:100]}
        (served,) = httpx.post(f"{server.http}/v1/transform", json=body, timeout=60).json().values()
    assert np.array_equal(np.float32(served["data"]), encoded_trips(taxi[0])[0][:100])


def test_the_taxi_example_takes_an_export_with_plain_numbers(taxi, tmp_path):
    plain_trips(taxi[0]).to_csv(tmp_path / "Taxi_Trips.csv", index=False)
    assert output_of("taxi/tips.py", tmp_path / "Taxi_Trips.csv", "--folder", tmp_path) == taxi[1]
