"""fit and transform of whole data sets, in bounded memory, here or on a Dask cluster.

What they need is imported when they are called, since every use of the package imports this.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Unpack

from tensorops.core.calls import FilePath
from tensorops.core.errors import InvalidArgumentError
from tensorops.sdk.transports.base import Endpoint
from tensorops_server import extras
from tensorops_server.datasets.reading.dialect import Keywords, read_dialect

if TYPE_CHECKING:
    from tensorops_server.datasets.running.runners import Starter


def fit(
    source: FilePath | Sequence[FilePath],
    columns: str | Sequence[str],
    output: FilePath,
    *,
    min_count: int = 1,
    top_k: int | None = None,
    overwrite: bool = False,
    memory_budget: int | str | None = None,
    scratch: FilePath | None = None,
    cluster: str | None = None,
    progress: bool | None = None,
    **written_as: Unpack[Keywords],
) -> dict[str, int]:
    """Write `output/<column>.parquet`, the vocabulary of each column, and return their sizes.

    `source` is a file, a folder or a glob, or several. The keywords are the flags of
    `tensorops fit`. Progress is shown on a terminal unless `progress` says otherwise.
    """
    with _advising():
        from tensorops_server.datasets.fitting import phases
    from tensorops_server.datasets.locations import Location
    from tensorops_server.datasets.reading.listing import list_files

    dialect, start = read_dialect(**written_as), _starter(cluster, memory_budget, progress)
    return phases.fit(
        list_files(source),
        dialect,
        [columns] if isinstance(columns, str) else columns,
        Location.of(output),
        start,
        min_count=min_count,
        top_k=top_k,
        scratch=scratch,
        overwrite=overwrite,
    )


def transform(
    source: FilePath | Sequence[FilePath],
    features: Mapping[str, object] | FilePath,
    output: FilePath,
    *,
    vocabularies: FilePath | None = None,
    keep: str | Sequence[str] = (),
    memory_budget: int | str | None = None,
    cluster: str | None = None,
    progress: bool | None = None,
    device: str = "cpu",
    url: str | None = None,
    token: str | None = None,
    timeout: float | None = None,
    ca_file: FilePath | None = None,
    cert_file: FilePath | None = None,
    key_file: FilePath | None = None,
    **written_as: Unpack[Keywords],
) -> int:
    """Write a Parquet file of features for each file of `source`, and return the number of rows.

    `features` is what `Client.transform` takes, or a JSON file of it. The keywords are the flags
    of `tensorops transform`.
    """
    from tensorops_server.datasets.locations import Location
    from tensorops_server.datasets.reading.listing import list_files
    from tensorops_server.datasets.transforming import executors, planning

    op = planning.read_features(features)
    dialect, start = read_dialect(**written_as), _starter(cluster, memory_budget, progress)
    listing = list_files(source)
    others = [] if isinstance(features, Mapping) else [Location.of(features)]
    with _advising():
        endpoint = Endpoint(url, token, ca_file, cert_file, key_file) if url else None
        executor = executors.choose(op, endpoint, timeout, device, vocabularies)
    return planning.transform(
        listing,
        dialect,
        op,
        Location.of(output),
        start,
        executor,
        keep=[keep] if isinstance(keep, str) else keep,
        other_inputs=[*others, *executor.inputs],
    )


def _starter(
    cluster: str | None, memory_budget: int | str | None, progress: bool | None
) -> "Starter":
    from tensorops_server.datasets.running import runners

    budget = runners.read_budget(memory_budget)
    if cluster is None:
        return lambda least, held: nullcontext(runners.Threads(budget, least, held, progress))
    try:
        from tensorops_server.datasets.running.cluster import connected
    except ModuleNotFoundError as error:
        raise InvalidArgumentError(extras.advice(error.name, "cluster")) from None
    return partial(connected, cluster, budget, progress=progress)


@contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(extras.to_compute(error.name), name=error.name) from None
