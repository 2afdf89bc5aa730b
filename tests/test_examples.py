"""The examples that need only Python."""

import re
import subprocess
import sys

import pytest
from pyarrow import parquet

from tests.support.server import ROOT


def output_of(script, *arguments):
    command = [sys.executable, ROOT / "examples" / script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_near_duplicates_are_those_of_exact_jaccard_similarity():
    assert output_of("near_duplicates.py") == "30 pairs found, 30 of the 30 that are alike\n"


@pytest.fixture(scope="module")
def movielens(tmp_path_factory):
    """The folder that the example has filled, and what it printed."""
    folder = tmp_path_factory.mktemp("movielens")
    return folder, output_of("movielens/recommend.py", "--folder", folder).splitlines()


def test_the_best_movies_are_of_the_genre_that_the_user_likes(movielens):
    _, (title, _, first, _, _, second) = movielens
    user = int(re.fullmatch(r"the best of 200 movies for user (\d+)", title)[1])
    for line in (first, second):
        assert [int(item) % 4 for item in re.findall(r"(\d+) \(", line)] == [user % 4] * 5


def test_the_old_embeddings_hold_on_the_second_day(movielens):
    folder, (_, _, first, _, carried_over, second) = movielens
    assert first.partition(":")[2].split() == carried_over.partition(":")[2].split()
    assert first != second
    for name in ("item", "word"):
        old, new = (
            parquet.read_table(folder / f"sets/movies/{day}/{name}.parquet")["value"].to_pylist()
            for day in (1, 2)
        )
        assert len(old) < len(new)
        assert new[: len(old)] == old
    assert {"café", "winters"} < set(old)


def test_movielens_takes_files_that_are_given(tmp_path):
    movies = ['1::"Misérables, Les" (1995)::Drama|Musical']
    movies += [f"{item}::Part {item}: A Sequel (2000)::Children's" for item in range(2, 9)]
    (tmp_path / "movies.dat").write_text("\n".join(movies), encoding="latin-1")
    ratings = [f"{n // 8}::{n % 8 + 1}::{n % 5 + 1}::{978300000 + n}\n" for n in range(32)]
    (tmp_path / "ratings.dat").write_text("".join(ratings))
    printed = output_of("movielens/recommend.py", tmp_path, "--folder", tmp_path / "work")
    assert "movies/2 has 10 item ids" in printed
    words = parquet.read_table(tmp_path / "work/sets/movies/1/word.parquet")["value"].to_pylist()
    assert {"misérables", "les", "1995", "sequel"} < set(words)
