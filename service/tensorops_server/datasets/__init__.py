"""fit and transform of whole data sets, in bounded memory, here or on a Dask cluster.

What they need is imported when they are called, since every use of the package imports this.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import pyarrow as pa

from tensorops_server import extras

PathLike: TypeAlias = str | os.PathLike[str]


def fit(
    source: PathLike | Sequence[PathLike],
    columns: str | Sequence[str],
    output: PathLike,
    *,
    min_count: int = 1,
    top_k: int | None = None,
    format: str | None = None,
    types: Mapping[str, str | pa.DataType] | None = None,
    names: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    memory_budget: int | str | None = None,
    scratch: PathLike | None = None,
    cluster: str | None = None,
    progress: bool | None = None,
) -> dict[str, int]:
    """Write `output/<column>.parquet`, the vocabulary of each column, and return their sizes.

    `source` is a file, a folder or a glob, or several. The keywords are the flags of
    `tensorops fit`. Progress is shown on a terminal unless `progress` says otherwise.
    """
    with _advising():
        from tensorops_server.datasets import fitting, formats, locations, runners

    dialect = formats.Dialect.of(format, types, names, delimiter, encoding)
    budget = runners.read_budget(memory_budget)
    listing = locations.list_files(source)
    with runners.runner(cluster, budget, progress) as runner:
        return fitting.fit(
            listing,
            dialect,
            [columns] if isinstance(columns, str) else columns,
            locations.Location.of(output),
            runner,
            min_count=min_count,
            top_k=top_k,
            scratch=scratch,
        )


@contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(extras.to_compute(error.name), name=error.name) from None
