"""fit and transform of whole data sets, in bounded memory, here or on a Dask cluster.

What they need is imported when they are called, since every use of the package imports this.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Unpack, overload

from tensorops.errors import InvalidArgumentError
from tensorops.features.feature_set import FeatureSet
from tensorops.ops.transform import Transform, read_outputs
from tensorops.sdk.transports.base import Endpoint
from tensorops.wire.calls import FilePath
from tensorops_server import extras
from tensorops_server.jobs import tally
from tensorops_server.jobs.reading.dialect import Keywords, read_dialect

if TYPE_CHECKING:
    from tensorops_server.jobs.running.runners import Starter
    from tensorops_server.jobs.transforming.drift import Drift, Lookups
    from tensorops_server.jobs.transforming.task import Executor


class ArrowStream(Protocol):
    """An Arrow table, or a pandas or Polars frame."""

    def __arrow_c_stream__(self) -> object: ...


Source: TypeAlias = FilePath | Sequence[FilePath] | ArrowStream


class FitOptions(Keywords, total=False):
    min_count: int
    top_k: int | None
    overwrite: bool
    extend: FilePath | None
    tables: Mapping[str, Any] | None
    table_options: Mapping[str, Keywords] | None
    transform_to: FilePath | None
    keep: str | Sequence[str]
    on_drift: Callable[["Drift"], object] | None
    memory_budget: int | str | None
    scratch: FilePath | None
    cluster: str | None
    progress: bool | None


@overload
def fit(
    source: Source, columns: str | Sequence[str], output: FilePath, **options: Unpack[FitOptions]
) -> dict[str, int]: ...
@overload
def fit(
    source: Source = ...,
    columns: FeatureSet | None = None,
    output: FilePath = ...,
    **options: Unpack[FitOptions],
) -> FeatureSet: ...
def fit(
    source: Source = (),
    columns: str | Sequence[str] | FeatureSet | None = None,
    output: FilePath = "",
    *,
    extend: FilePath | None = None,
    tables: Mapping[str, Any] | None = None,
    table_options: Mapping[str, Keywords] | None = None,
    transform_to: FilePath | None = None,
    keep: str | Sequence[str] = (),
    on_drift: Callable[["Drift"], object] | None = None,
    min_count: int = 1,
    top_k: int | None = None,
    overwrite: bool = False,
    memory_budget: int | str | None = None,
    scratch: FilePath | None = None,
    cluster: str | None = None,
    progress: bool | None = None,
    **written_as: Unpack[Keywords],
) -> dict[str, int] | FeatureSet:
    """Write `output/<column>.parquet`, the vocabulary of each column, and return their sizes.

    Given a `FeatureSet`, or only a version to `extend`, write the set's next version in `output`
    and return that. Given both, keep the version's ids and constants where the set is unchanged.
    `source` is a file, a folder or a glob, or several, or a frame. The keywords are the flags of
    `tensorops fit`. Progress is shown on a terminal unless `progress` is given.

    `tables` gives each side table as paths or as a frame, and `table_options` the keywords that say
    how its files are written. With `extend` and `tables`, there need be no `source`.

    With `transform_to`, also write there what `transform` would write of `source` by the new
    version. `keep` and `on_drift` are then that function's keywords.
    """
    with _advising():
        from tensorops_server.jobs.fitting import encoding, of_columns, of_sets
    from tensorops_server.jobs import set_files
    from tensorops_server.jobs.locations import Location
    from tensorops_server.jobs.reading.frames import frame_or_paths
    from tensorops_server.jobs.reading.listing import list_files

    given, report = frame_or_paths(source), tally.Report()
    dialect, start = read_dialect(**written_as), _starter(cluster, memory_budget, progress, report)
    if not (given or (extend and tables)):
        raise InvalidArgumentError("give the data to fit on, or else both --extend and --table")
    if transform_to is None and keep:
        raise InvalidArgumentError("--keep goes only with --transform-to")
    if transform_to is not None and not given:
        raise InvalidArgumentError("--transform-to needs the data to fit on and to transform")
    if not isinstance(columns, FeatureSet | None):
        if tables or table_options:
            raise InvalidArgumentError("--table goes only with a feature set")
        if transform_to is not None:
            raise InvalidArgumentError("--transform-to goes only with a feature set")
        sizes = of_columns.fit(
            list_files(given),
            dialect,
            [columns] if isinstance(columns, str) else columns,
            Location.of(output),
            start,
            min_count=min_count,
            top_k=top_k,
            scratch=scratch,
            overwrite=overwrite,
            extend=None if extend is None else Location.of(extend),
        )
        report.tell()
        return sizes
    if (min_count, top_k, overwrite) != (1, None, False):
        raise InvalidArgumentError(
            "--min-count, --top-k and --overwrite are for --columns; a feature set has its "
            "limits under vocabularies, and each fit makes a new version"
        )
    base = None if extend is None else set_files.fitted(extend)
    if not (described := columns or (base[0] if base else None)):
        raise InvalidArgumentError("give one of --columns, --feature-set and --extend of a version")
    if described.digest and not base:
        raise InvalidArgumentError(
            "the feature set is fitted already; --extend it, or fit its description for new ids"
        )
    listing, encoded = list_files(given) if given else None, None
    if listing and transform_to is not None:
        keep = [keep] if isinstance(keep, str) else keep
        encoded = encoding.Encoding(listing, dialect, Location.of(transform_to), keep, on_drift)
    folder, fitted = of_sets.fit(
        listing,
        dialect,
        described,
        Location.of(output),
        start,
        scratch=scratch,
        extend=base,
        tables=tables or {},
        table_options=table_options or {},
        encoding=encoded,
    )
    report.tell()
    # A URL keeps the endpoint and the keys, without which it would mean another store.
    path, mark, query = os.fspath(output).partition("?")
    url = f"{path.rstrip('/')}/{folder.name}{mark}{query}"
    fitted.folder = folder.path if folder.is_local else url
    return fitted


def transform(
    source: Source,
    features: Mapping[str, object] | FeatureSet | FilePath,
    output: FilePath,
    *,
    vocabularies: FilePath | None = None,
    keep: str | Sequence[str] = (),
    outputs: Sequence[str] | None = None,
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
    on_lookups: Callable[[Mapping[str, "Lookups"]], object] | None = None,
    on_drift: Callable[["Drift"], object] | None = None,
    **written_as: Unpack[Keywords],
) -> int:
    """Write a Parquet file of features for each file of `source`, and return the number of rows.

    `source` may be a frame, as in `fit`, which is one file with the name `frame`.
    `features` is what `Client.transform` takes or a JSON file of it, or a fitted `FeatureSet` or
    its folder. The keywords are the flags of `tensorops transform`. `on_lookups` is given, by
    vocabulary, how many values were `known`, `unknown` and `null`. `on_drift` is given those too,
    and a set's counts for each of its `features` and `inputs`.
    """
    from tensorops_server.jobs import set_files
    from tensorops_server.jobs.locations import Location
    from tensorops_server.jobs.reading.data_set import DataSet
    from tensorops_server.jobs.reading.frames import frame_or_paths
    from tensorops_server.jobs.reading.listing import list_files
    from tensorops_server.jobs.transforming import destinations, planning, remote
    from tensorops_server.jobs.transforming.outputs import open_for_set

    report = tally.Report()
    dialect, start = read_dialect(**written_as), _starter(cluster, memory_budget, progress, report)
    folder = None if vocabularies is None else Location.of(vocabularies)
    digests, other_inputs = dict[str, str](), list[Location]()
    keep, chosen = [keep] if isinstance(keep, str) else keep, read_outputs(outputs)
    op: Transform
    if isinstance(features, Mapping) or not (
        isinstance(features, FeatureSet) or Location.of(features).is_folder
    ):
        if chosen:
            raise InvalidArgumentError("--outputs goes only with a feature set")
        op, listing = planning.read_features(features), list_files(frame_or_paths(source))
        other_inputs = [] if isinstance(features, Mapping) else [Location.of(features)]
        data = DataSet.open(listing, list(dict.fromkeys([*op.columns, *keep])), dialect)
    else:
        if url or folder:
            raise InvalidArgumentError(
                "a feature set has its own vocabularies and runs here, so it goes with neither "
                "--vocabularies nor --url"
            )
        fitted, folder = set_files.fitted(features)
        listing = list_files(frame_or_paths(source))
        op, data = open_for_set(listing, dialect, fitted, chosen, keep)
        digests = {name: each.digest for name, each in fitted.fitted.items()}
    executor: Executor
    if url and folder:
        raise InvalidArgumentError("--vocabularies does not go with --url: a server has its own")
    if url:
        executor = remote.Remote(op, Endpoint(url, token, ca_file, cert_file, key_file), timeout)
    else:
        with _advising():
            from tensorops_server.jobs.engine import Engine
        executor = Engine(device, planning.vocabularies_in(folder, op) if folder else {}, digests)
    other_inputs += executor.files.values()
    destination = destinations.find(listing, data, Location.of(output), other_inputs)
    rows, drift = planning.transform(data, op, destination, start, executor, keep)
    report.tell()
    if on_lookups:
        on_lookups(drift.vocabularies)
    if on_drift:
        on_drift(drift)
    return rows


def _starter(
    cluster: str | None,
    memory_budget: int | str | None,
    progress: bool | None,
    report: tally.Report,
) -> "Starter":
    from tensorops_server.jobs.running import runners

    budget = runners.read_budget(memory_budget)
    if cluster is None:
        return lambda *needs: nullcontext(runners.Threads(budget, progress, report, *needs))
    try:
        from tensorops_server.jobs.running.cluster import connected
    except ModuleNotFoundError as error:
        raise InvalidArgumentError(extras.advice(error.name, "cluster")) from None
    return partial(connected, cluster, budget, progress, report)


@contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(extras.to_compute(error.name), name=error.name) from None
