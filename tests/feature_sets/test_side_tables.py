"""Side tables: how they are declared, read, stored, refreshed and measured.

`test_drawn_sets` compares joins on every path with DuckDB's.
"""

import datetime
import json
import math
import re
import shutil
from pathlib import Path

import httpx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import (
    Client,
    Feature,
    FeatureSet,
    FillNull,
    Input,
    Join,
    Lookup,
    Pad,
    Ragged,
    SideTable,
    Split,
    Standardize,
    TensorOpsError,
    TooLargeError,
)
from tensorops_server import cli, embedded, fit, transform
from tensorops_server.engine.programs.stepwise import Stepwise
from tests.support.data_sets import write
from tests.support.server import Server

MOVIES = {"id": [1, 2, 3], "genres": ["Drama|War", "Drama", "Noir"], "year": [1990, None, 2010]}
TABLE = SideTable(key="id", columns={"id": "int64", "genres": "string", "year": "int32"})
GENRES, YEAR = Join(table="movies", column="genres"), Join(table="movies", column="year")
RANKER = FeatureSet(
    inputs={"movie": "int64"},
    tables={"movies": TABLE},
    features={
        "movie": Feature("movie", Lookup(vocabulary="movie")),
        "genres": Feature("movie", GENRES, Split(separator="|"), Lookup(vocabulary="genre")),
        "year": Feature("movie", YEAR, FillNull(value=0)),
    },
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted_on(described=RANKER, table=MOVIES, data=None, **options):
    source = write(data or {"movie": [1, 1, 2, 9]}, Path("ratings.parquet"))
    return fit(source, described, "sets/s", tables={"movies": table}, **options)


def as_lists(x):
    return [as_lists(each) for each in x] if isinstance(x, Ragged) else x.tolist()


def results(columns, fitted):
    """Those of a file, which must also be those of a table and of rows."""
    transform(write(columns, Path("later.parquet")), fitted, "out.parquet")
    found = parquet.read_table("out.parquet").to_pydict()
    engine, table = embedded(feature_sets="sets"), pa.table(columns)
    for given in (table, table.to_pylist()):
        reply = engine.transform(given, f"s/{Path(fitted.folder).name}")
        assert {name: as_lists(x) for name, x in reply.items()} == found
    return found


def values_of(fitted, vocabulary):
    return parquet.read_table(f"{fitted.folder}/{vocabulary}.parquet")["value"].to_pylist()


def run(*arguments):
    assert not cli.main([*map(str, arguments)])


def test_it_is_a_left_join_and_fit_sees_the_joined_rows():
    fitted = fitted_on()
    assert values_of(fitted, "genre") == ["Drama", "War"]
    assert results({"movie": [1, 2, 3, 9, None]}, fitted) == {
        "movie": [2, 4, 1, 3, 0],
        "genres": [[2, 3], [2], [1], [], []],
        "year": [1990, 0, 2010, 0, 0],
    }
    assert json.loads(Path("sets/s/1/feature-set.json").read_text())["format"] == 2
    assert FeatureSet.load("sets/s/1").tables == {"movies": TABLE}


def test_the_digest_follows_from_the_cells_whatever_they_came_in():
    forms = [MOVIES, pa.table(MOVIES), pd.DataFrame(MOVIES), pl.DataFrame(MOVIES)]
    forms += [write(MOVIES, Path(f"movies.{each}")) for each in ("csv", "parquet", "jsonl")]
    halves = pa.table(MOVIES)[:1], pa.table(MOVIES)[1:]
    forms.append([write(half, Path(f"{at}.parquet")) for at, half in enumerate(halves)])
    (digest,) = {fitted_on(table=each).digest for each in forms}
    assert fitted_on(table=MOVIES | {"year": [1990, 0, 2010]}).digest != digest


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize(
    ("kind", "cells", "filler", "expected"),
    [
        ("int8", [-1, 7], 0, [7, 0, -1]),
        ("bool", [True, False], True, [False, True, True]),
        ("float64", [math.nan, 0.5], 9, [0.5, 9, 9]),
        ("string", ["", "é" * 40], "-", ["é" * 40, "-", "-"]),
        (Input("int32", null_values=[-1]), [-1, 7], 0, [7, 0, 0]),
        ("list<int16>", [[1, None], [2]], 0, [[2], [], [1, 0]]),
        ("list<string>", [None, ["a", "", None, "bc"]], "-", [["a", "-", "-", "bc"], [], []]),
        ("list<float32, 2>", [[1, 2], [math.nan, 4]], 0, [[0, 4], [0, 0], [1, 2]]),
        ("list<int64, 2>", [[1, 2], [3, 4]], 0, [[3, 4], [0, 0], [1, 2]]),
        ("list<int64, 2>", [None, [3, 4]], 0, [[3, 4], [0, 0], [0, 0]]),
    ],
)
def test_columns_of_any_type(kind, cells, filler, expected, is_compiled, monkeypatch):
    if not is_compiled:
        monkeypatch.setattr("tensorops_server.engine.cpu.CpuBackend.compiles", lambda *_: False)
    steps = Join(table="movies", column="x"), FillNull(value=filler)
    described = FeatureSet(
        tables={"movies": SideTable(key="id", columns={"id": "string", "x": kind})},
        features={"x": Feature("key", *steps), "many": Feature("keys", *steps)},
    )
    data = {"key": ["a long key", "?", "a"], "keys": [["a long key", None, "a"], [], ["a"]]}
    fitted = fitted_on(described, {"id": ["a", "a long key"], "x": cells}, data)
    assert results(data, fitted) == {"x": expected, "many": [expected, [], expected[-1:]]}
    assert results({"key": ["?"], "keys": pa.array([[]], pa.list_(pa.string()))}, fitted) == {
        "x": expected[1:2],
        "many": [[]],
    }


def test_a_padded_history_has_the_genres_of_each_movie():
    genre_ids = GENRES, Split(separator="|"), Lookup(vocabulary="genre"), Pad(length=2)
    described = FeatureSet(
        tables={"movies": TABLE},
        features={"seen": Feature("history", Pad(length=3, keep="last"), *genre_ids)},
    )
    data = {"history": [[3, 3, 2, 1], [2]]}
    fitted = fitted_on(described, data=data)
    assert results(data, fitted)["seen"] == [[[4, 0], [2, 0], [2, 3]], [[2, 0], [0, 0], [0, 0]]]


def test_expressions_read_joined_columns_and_keys_may_be_dates():
    days = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
    described = FeatureSet(
        inputs={"day": "date32", "price": "float64"},
        tables={"movies": SideTable(key="on", columns={"on": "date32", "rate": "float64"})},
        derived={"rate": Feature("day", Join(table="movies", column="rate")), "x": "price * rate"},
        features={"x": Feature("x", FillNull(value=0), Standardize(std=1))},
    )
    data = {"day": days, "price": [1.0, 2.0, 3.0]}
    fitted = fitted_on(described, {"on": days[:2], "rate": [2.0, 2.0]}, data)
    assert results(data, fitted) == {"x": [0, 2, -2]}


def test_a_table_may_have_no_rows_and_a_call_none():
    fitted = fitted_on(table=pa.table(MOVIES)[:0])
    assert results({"movie": [1]}, fitted) == {"movie": [2], "genres": [[]], "year": [0]}
    reply = embedded(feature_sets="sets").transform({"movie": pa.array([], pa.int64())}, "s/1")
    assert [as_lists(x) for x in reply.values()] == [[], [], []]


def test_a_frame_may_have_its_key_as_the_index_and_categories():
    frame = pd.DataFrame(MOVIES | {"id": [1, 2, 30]}).astype({"genres": "category"}).set_index("id")
    assert fitted_on(table=frame).digest == fitted_on(table=MOVIES | {"id": [1, 2, 30]}).digest


def test_a_key_from_a_csv_needs_its_type():
    described = FeatureSet(**RANKER.description() | {"inputs": {}})
    source = write({"movie": [1]}, Path("ratings.csv"))
    with pytest.raises(TensorOpsError, match=r"the key is string, .* declare those of \['movie'\]"):
        fit(source, described, "sets/s", tables={"movies": MOVIES})


def test_the_command_reads_a_table_with_flags_of_its_own(capsys):
    Path("movies.dat").write_bytes("1::Café|War::?\n2::Drama::2000\n::None::1\n".encode("latin-1"))
    Path("ratings.csv").write_text("user,movie\n5,1\n5,2\n")
    RANKER.save("ranker.json")
    flags = "movies=--format csv --delimiter :: --names id,genres,year --encoding latin-1"
    table = "--table", "movies=movies.dat", "--table-flags", f"{flags} --null-values '?'"
    run("fit", "--feature-set", "ranker.json", *table, "ratings.csv", "-o", "sets/s")
    said = capsys.readouterr()
    assert "table:movies: 2 rows" in said.out
    assert "table 'movies': rows left out for a null key: 1" in said.err
    assert values_of(FeatureSet.load("sets/s/1"), "genre") == ["War", "Drama", "Café"]
    today = write(MOVIES, Path("today.csv"))
    run("fit", "--extend", "sets/s/1", "--table", f"movies={today}", "-o", "sets/s")
    assert results({"movie": [3]}, FeatureSet.load("sets/s/2"))["genres"] == [[5]]


def test_extend_keeps_a_table_and_a_new_one_appends_its_values():
    first = fitted_on()
    more = write({"movie": [3]}, Path("more.parquet"))
    kept = fit(more, extend=first.folder, output="sets/s")
    assert kept.fitted["table:movies"] == first.fitted["table:movies"]
    assert values_of(kept, "genre") == ["Drama", "War", "Noir"]
    today = {"id": [1, 4], "genres": ["Musical|War", "Western"], "year": [1991, 2020]}
    alone = fit(extend=first.folder, tables={"movies": today}, output="sets/s")
    both = fit(more, extend=first.folder, tables={"movies": today}, output="sets/s")
    assert alone.fitted["movie"] == first.fitted["movie"]
    assert values_of(both, "movie") == [1, 9, 2, 3]
    for each in (alone, both):
        assert values_of(each, "genre") == ["Drama", "War", "Western", "Musical"]
        counts = parquet.read_table(f"{each.folder}/genre.parquet")["count"].to_pylist()
        assert counts[:2] == [3, 2]
    shutil.rmtree(first.folder)
    assert results({"movie": [1, 2, 4]}, alone) == {
        "movie": [2, 4, 1],
        "genres": [[5, 3], [], [4]],
        "year": [1991, 0, 2020],
    }


def test_a_new_table_feeds_vocabularies_through_derived_columns_and_other_tables():
    described = FeatureSet(
        inputs={"user": "int64", "history": "list<int64>"},
        tables={"movies": TABLE, "users": SideTable("id", {"id": "int64", "best": "int64"})},
        derived={
            "genres": Feature("user", Join(table="users", column="best"), GENRES),
            "initial": "left(genres, 1)",
            "mixed": "genres || CAST(user AS VARCHAR)",
            "years": Feature("history", YEAR, FillNull(value=0)),
            "seen": "len(years)",
        },
        features={
            name: Feature(name, Lookup(vocabulary=name)) for name in ("initial", "mixed", "seen")
        }
        | {"years": Feature("years", Pad(length=1), Lookup(vocabulary="year"))},
    )
    source = write({"user": [7], "history": [[1]]}, Path("in.parquet"))
    tables = {"movies": MOVIES, "users": {"id": [7], "best": [2]}}
    first = fit(source, described, "sets/s", tables=tables)
    second = fit(extend=first.folder, tables={"movies": MOVIES}, output="sets/s")
    assert [values_of(second, name) for name in ("initial", "mixed", "seen", "year")] == [
        ["D", "N"],
        ["Drama7"],
        [1],
        [1990, 2010, 0],
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tables": {}}, "steps[0]: join: there is no table 'movies'"),
        ({"tables": {"movies": TABLE, "other": TABLE}}, "tables['other']: no feature joins it"),
        ({"tables": {"a/b": TABLE}}, "must be named with letters"),
        ({"tables": {"movies": {"key": "id"}}}, "it must be a SideTable"),
        ({"tables": {"movies": {"key": "id", "columns": {}}}}, "must be one of the columns"),
        ({"tables": {"movies": {"key": "id", "columns": {"id": "int64"}}}}, "no column 'genres'"),
        ({"tables": {"movies": {"key": "id", "columns": {"id": "float32"}}}}, "'id' is float32"),
        (
            {"tables": {"movies": {"key": "id", "columns": {"id": "list<list<int8>>"}}}},
            "not a list of lists",
        ),
        (
            {"inputs": {"movie": "string"}},
            "the key is string, but that of the table 'movies' is int64",
        ),
    ],
)
def test_a_wrong_description_is_refused(changes, message):
    with pytest.raises(TensorOpsError, match=re.escape(message)):
        FeatureSet(**RANKER.description() | changes)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({}, "the rows of the table 'movies' are missing; give --table movies=PATH"),
        ({"films": MOVIES}, "--table 'films': the feature set has no such table"),
        ({"movies": 7}, "it must be a path, or a frame"),
        ({"movies": {"id": [1]}}, "tables['movies']: the frame has no column 'genres'"),
        ({"movies": "short.csv"}, "short.csv has no column 'year'"),
        ({"movies": MOVIES | {"id": ["1", "tt2", "3"]}}, "the frame: column 'id': row 1"),
        ({"movies": MOVIES | {"id": [1.0, 2.5, 3.0]}}, "the frame: column 'id': row 1"),
        (
            {"movies": MOVIES | {"id": [None, 5, 5]}},
            "the key '5' occurs twice, in row 1 of the frame and in row 2 of the frame",
        ),
        ({"movies": ["a.csv", "b.csv"]}, "a.csv and in row 0 of "),
    ],
)
def test_a_wrong_table_is_refused_and_nothing_is_written(tables, message):
    write({"id": [1], "genres": ["War"]}, Path("short.csv"))
    write(MOVIES, Path("a.csv"))
    write(pa.table(MOVIES)[2:], Path("b.csv"))
    source = write({"movie": [1]}, Path("ratings.parquet"))
    before = set(Path().iterdir())
    with pytest.raises(TensorOpsError, match=re.escape(message)):
        fit(source, RANKER, "sets/s", tables=tables)
    assert set(Path().iterdir()) == before


def test_a_changed_byte_of_a_table_is_refused_or_changes_nothing():
    fitted, rows = fitted_on(), [{"movie": movie} for movie in (1, 2, 3, 4)]
    path = Path("sets/s/1/movies.arrow")
    whole, refused = path.read_bytes(), 0

    def reply():
        outputs = embedded(feature_sets="sets").transform(rows, "s/1")
        return {name: as_lists(x) for name, x in outputs.items()}

    expected = reply()
    for at in range(0, len(whole), 7):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 5]) + whole[at + 1 :])
        try:
            assert reply() == expected
        except TensorOpsError as error:
            refused += "movies.arrow" in str(error)
    assert refused > 50
    path.write_bytes(whole.replace(b"Noir", b"Noix"))
    with pytest.raises(TensorOpsError, match=r"movies\.arrow: it is damaged"):
        transform("ratings.parquet", fitted, "out.parquet")
    with pytest.raises(TensorOpsError, match=r"movies\.arrow: it is damaged"):
        fit("ratings.parquet", extend=fitted.folder, output="sets/s")


@pytest.mark.parametrize("is_compiled", [True, False])
def test_joins_on_one_key_look_it_up_and_count_it_once(is_compiled, monkeypatch):
    if not is_compiled:
        monkeypatch.setattr("tensorops_server.engine.cpu.CpuBackend.compiles", lambda *_: False)
    counts = {}
    later = write({"movie": [1, 2, 8, 9, 9, None]}, Path("later.parquet"))
    transform(later, fitted_on(), "out.parquet", on_lookups=counts.update)
    assert counts["table:movies"] == (2, 3, 1)


def test_a_batch_that_is_cut_for_its_large_cells_is_counted_once():
    counts = {}
    fitted = fitted_on(table=MOVIES | {"genres": ["War|" * 1000, "Drama", "Noir"]})
    later = write({"movie": [1, 9] * 2000}, Path("later.parquet"))
    transform(later, fitted, "out.parquet", on_lookups=counts.update, memory_budget="256MiB")
    assert (counts["table:movies"], counts["genre"]) == ((2000, 2000, 0), (2_000_000, 0, 0))


def test_a_call_of_200_ids_runs_as_one_program(monkeypatch):
    fitted_on(table=MOVIES | {"genres": ["War|" * 100, "Drama", "Noir"]})
    monkeypatch.delattr(Stepwise, "plan")
    reply = embedded(feature_sets="sets").transform([{"movie": 2}] * 200, "s/1")
    assert reply["year"].tolist() == [0] * 200


def test_the_torch_backend_joins_too():
    fitted_on()
    reply = embedded(feature_sets="sets", backend="torch").transform({"movie": [1, 9]}, "s/1")
    assert (as_lists(reply["genres"]), as_lists(reply["year"])) == ([[2, 3], []], [1990, 0])


def test_only_a_feature_set_can_join():
    with pytest.raises(TensorOpsError, match="only a feature set has tables"):
        embedded().transform({"movie": [1]}, {"year": Feature("movie", YEAR)})


def test_a_server_measures_a_reply_before_it_builds_it():
    described = FeatureSet(
        tables={"movies": SideTable("id", {"id": "int64", "genres": "string", "x": "list<int64>"})},
        features={
            "text": Feature("movie", GENRES, FillNull(value="-")),
            "list": Feature("movie", Join(table="movies", column="x")),
        },
    )
    fitted_on(described, {"id": [1, 2], "genres": ["a" * 2**20, "b"], "x": [[0] * 2**17, [1]]})
    with Server(feature_sets=Path("sets").absolute()) as server, Client(server.http) as client:
        short = client.transform({"movie": [2] * 100_000 + [1]}, "s/1")  # Its bound is 200 GiB.
        assert short["list"].values.size == 100_000 + 2**17
        for name in ("text", "list"):
            with pytest.raises(TooLargeError, match=r"could take 1\d{11} bytes, past the reply"):
                client.transform({"movie": [1] * 100_000}, "s/1", outputs=[name])
        client.transform({"movie": [7, None]}, "s/1")
        tensor = {"name": "movie", "datatype": "INT64", "shape": [1], "data": [2]}
        inferred = httpx.post(
            f"{server.http}/v2/models/s/versions/1/infer", json={"inputs": [tensor]}
        )
        assert inferred.json()["outputs"][0]["data"] == ["b"]
        assert server.metric("lookups_total", vocabulary="s/1/table:movies", result="unknown") == 1
        for address in (server.http, server.grpc):
            with (
                Client(address) as other,
                pytest.raises(TensorOpsError, match="only a feature set"),
            ):
                other.transform({"movie": [1]}, {"year": Feature("movie", YEAR)})
