import signal

import pyarrow as pa
import pytest

from tensorops_server import fit, transform
from tests.support.data_sets import COLUMNS, FEATURES, clicks, write
from tests.support.ranker import ranker, rows_of


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in a folder of its own, and may run the command in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TENSOROPS_URL", raising=False)
    handlers = {each: signal.getsignal(each) for each in (signal.SIGTERM, signal.SIGHUP)}
    yield tmp_path
    for each, handler in handlers.items():
        signal.signal(each, handler)


@pytest.fixture(scope="module")
def dask():
    from tests.support.cluster import Cluster  # The other tests also run without Dask's tools.

    # No test's S3 client is to look for an instance's credentials.
    with Cluster(env={"AWS_EC2_METADATA_DISABLED": "true"}) as cluster:
        yield cluster


@pytest.fixture
def cluster(dask):
    dask.grow_to(2)
    return dask


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """A data set, with what one machine makes of it."""
    folder = tmp_path_factory.mktemp("alone")
    clicks(folder / "in", 600_000)
    fit(folder / "in", COLUMNS, folder / "vocab")
    transform(folder / "in", FEATURES, folder / "encoded", vocabularies=folder / "vocab")
    return folder


@pytest.fixture(scope="module")
def set_alone(tmp_path_factory):
    """The same for a feature set, whose versions are in `ranker`. The second is of `later`."""
    folder = tmp_path_factory.mktemp("set_alone")
    for number in range(8):
        rows = pa.Table.from_pylist(rows_of(2000, number, items=3000))
        write(rows, folder / f"in/{number}.parquet")
    write(pa.Table.from_pylist(rows_of(2000, 8, items=6000)), folder / "later/0.parquet")
    first = fit(folder / "in", ranker(), folder / "ranker")
    fit(folder / "later", output=folder / "ranker", extend=first.folder)
    transform(folder / "in", first, folder / "encoded")
    return folder
