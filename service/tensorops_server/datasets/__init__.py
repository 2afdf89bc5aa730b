"""fit and transform of whole data sets, in bounded memory, here or on a Dask cluster.

What they need is imported when they are called, since every use of the package imports this.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

import pyarrow as pa

from tensorops.core.errors import InvalidArgumentError
from tensorops.sdk.transports.base import Endpoint, FilePath
from tensorops_server import extras, machine

if TYPE_CHECKING:
    from tensorops_server.datasets.running.runners import Runner


def fit(
    source: FilePath | Sequence[FilePath],
    columns: str | Sequence[str],
    output: FilePath,
    *,
    min_count: int = 1,
    top_k: int | None = None,
    format: str | None = None,
    types: Mapping[str, str | pa.DataType] | None = None,
    names: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    quoting: bool = True,
    memory_budget: int | str | None = None,
    scratch: FilePath | None = None,
    cluster: str | None = None,
    progress: bool | None = None,
) -> dict[str, int]:
    """Write `output/<column>.parquet`, the vocabulary of each column, and return their sizes.

    `source` is a file, a folder or a glob, or several. The keywords are the flags of
    `tensorops fit`. Progress is shown on a terminal unless `progress` says otherwise.
    """
    with _advising():
        from tensorops_server.datasets import locations
        from tensorops_server.datasets.fitting import phases
        from tensorops_server.datasets.reading import formats
        from tensorops_server.datasets.running import runners

    dialect = formats.read_dialect(format, types, names, delimiter, encoding, quoting)
    budget = runners.read_budget(memory_budget)
    listing = locations.list_files(source)
    with _runner(cluster, budget, progress, runners.LEAST_SHARE, 0) as runner:
        return phases.fit(
            listing,
            dialect,
            [columns] if isinstance(columns, str) else columns,
            locations.Location.of(output),
            runner,
            min_count=min_count,
            top_k=top_k,
            scratch=scratch,
        )


def transform(
    source: FilePath | Sequence[FilePath],
    features: Mapping[str, object] | FilePath,
    output: FilePath,
    *,
    vocabularies: FilePath | None = None,
    keep: str | Sequence[str] = (),
    format: str | None = None,
    types: Mapping[str, str | pa.DataType] | None = None,
    names: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    quoting: bool = True,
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
) -> int:
    """Write a Parquet file of features for each file of `source`, and return the number of rows.

    `features` is what `Client.transform` takes, or a JSON file of it. The keywords are the flags
    of `tensorops transform`.
    """
    from tensorops_server.datasets import locations
    from tensorops_server.datasets.reading import formats
    from tensorops_server.datasets.running import runners
    from tensorops_server.datasets.transforming import engines, planning

    op = planning.read_features(features)
    dialect = formats.read_dialect(format, types, names, delimiter, encoding, quoting)
    budget = runners.read_budget(memory_budget)
    listing = locations.list_files(source)
    kept = [keep] if isinstance(keep, str) else keep
    others = [] if isinstance(features, Mapping) else [locations.Location.of(features)]
    with _advising():
        endpoint = Endpoint(url, token, ca_file, cert_file, key_file) if url else None
        engine = engines.choose(op, endpoint, timeout, device, vocabularies)
    least = planning.least_share(len({*op.columns, *kept}) + len(op.features))
    with _runner(cluster, budget, progress, least, engine.nbytes) as runner:
        return planning.transform(
            listing,
            dialect,
            op,
            locations.Location.of(output),
            runner,
            engine,
            keep=kept,
            other_inputs=[*others, *engine.inputs],
        )


def _runner(
    cluster: str | None, budget: int | None, progress: bool | None, least_share: int, held: int
) -> "AbstractContextManager[Runner]":
    """`held` is what a process's vocabularies take of its budget."""
    from tensorops_server.datasets.running import runners

    if cluster is None:
        left = runners.left_of(budget, machine.memory(), held)
        return nullcontext(runners.Threads(left, least_share, progress))
    try:
        from tensorops_server.datasets.running.cluster import connected
    except ModuleNotFoundError as error:
        raise InvalidArgumentError(extras.advice(error.name, "cluster")) from None
    return connected(cluster, budget, held, progress)


@contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(extras.to_compute(error.name), name=error.name) from None
