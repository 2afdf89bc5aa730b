"""Working from Python alone: frames in place of files, and a loaded set in place of its name."""

import pickle
import shutil
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from tensorops import AsyncClient, Client, FeatureSet, TensorOpsError
from tensorops_server import embedded, fit, transform
from tests.support.ranker import ByHand, of_result, ranker, rows_of

ROWS = rows_of(200)
TABLE = pa.Table.from_pylist(ROWS)
FRAMES = {
    "arrow": lambda: pa.concat_tables([TABLE[:70], TABLE[:0], TABLE[70:]]),
    "pandas": lambda: TABLE.to_pandas().astype({"genres": "category"}).set_index("item"),
    "polars": lambda: pl.from_arrow(TABLE),
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("library", FRAMES)
def test_a_frame_is_fitted_and_encoded_as_its_file_is(library):
    parquet.write_table(TABLE, "rows.parquet")
    of_file = fit("rows.parquet", ranker(), "sets/file")
    of_frame = fit(FRAMES[library](), ranker(), "sets/frame")
    assert of_frame.fitted == of_file.fitted
    assert of_result(embedded().transform(ROWS, of_frame)) == ByHand(ROWS).features(ROWS)
    transform("rows.parquet", of_file, "file.parquet")
    assert transform(FRAMES[library](), of_file, "encoded") == len(ROWS)
    assert parquet.read_table("encoded/frame.parquet") == parquet.read_table("file.parquet")


def test_plain_vocabularies_are_fitted_on_a_frame():
    frame = pd.DataFrame({"tag": ["a", "b", None, "b"]})
    assert fit(frame, "tag", "vocabularies") == {"tag": 2}


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (TABLE.drop_columns("price"), "the frame has no column 'price'"),
        (TABLE.append_column("item", TABLE["item"]), "the frame: .*'item'"),
        (TABLE.to_pandas().assign(item=0.5), "the frame: column 'item': row 0: "),
        (pd.DataFrame({"item": [1, "a"]}), "a frame that Arrow can read: .* column item"),
    ],
)
def test_a_wrong_frame_is_refused_by_column(frame, message):
    with pytest.raises(TensorOpsError, match=message):
        fit(frame, ranker(), "sets/s")


def test_loaded_sets_run_from_folders_of_any_name():
    ops, sets = embedded(), []
    for name, rows in (("model @ best", ROWS[:50]), ("hash", ROWS[50:])):
        shutil.move(fit(pa.Table.from_pylist(rows), ranker(), "sets/s").folder, name)
        sets.append((FeatureSet.load(name), ByHand(rows).features(ROWS)))
    for client in (ops, ops, None):
        client = client or pickle.loads(pickle.dumps(ops))
        for fitted, expected in sets:
            assert of_result(client.transform(TABLE.to_pandas(), fitted)) == expected


def test_a_set_that_cannot_run_here_is_refused():
    fitted = fit(TABLE, ranker(), "sets/s")
    with pytest.raises(TensorOpsError, match="needs a fitted set"):
        embedded().transform(ROWS, ranker())
    with pytest.raises(TensorOpsError, match=r"name one, .* or give the FeatureSet to"):
        Client(f"http+unix://{Path.cwd()}/unused").transform(ROWS, fitted)
    with pytest.raises(TensorOpsError, match=r"name one, .* or give the FeatureSet to"):
        AsyncClient(f"http+unix://{Path.cwd()}/unused").transform(ROWS, fitted)
    Path(fitted.folder, "item.parquet").unlink()
    with pytest.raises(TensorOpsError, match=r"item\.parquet"):
        embedded().transform(ROWS, fitted)
