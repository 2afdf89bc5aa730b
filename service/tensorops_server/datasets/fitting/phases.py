"""fit: count parts of the data set, add up the counts by hash bin, and merge the sorted results."""

import secrets
from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from tensorops.core.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.sdk.transports.base import FilePath
from tensorops_server.datasets.fitting import counted, counting, ordering
from tensorops_server.datasets.fitting.counting import Spill
from tensorops_server.datasets.fitting.job import Job
from tensorops_server.datasets.fitting.ordering import Run
from tensorops_server.datasets.locations import Listing, Location
from tensorops_server.datasets.reading import columns
from tensorops_server.datasets.reading.data_set import DataSet
from tensorops_server.datasets.reading.formats.base import Dialect
from tensorops_server.datasets.running.runners import Phase, Runner
from tensorops_server.datasets.writing import staging

# A larger part repeats fewer values in its spills, but is more to do again if its worker dies.
_PART_BYTES = 2 << 30
_LEAST_SHARED_BYTES = 4 << 20


def fit(
    listing: Listing,
    dialect: Dialect,
    names: Sequence[str],
    output: Location,
    runner: Runner,
    *,
    min_count: int,
    top_k: int | None,
    scratch: FilePath | None,
) -> dict[str, int]:
    _check_positive("--min-count", min_count)
    if top_k is not None:
        _check_positive("--top-k", top_k)
    files = {name: _file_name(name) for name in names}
    if not files:
        raise InvalidArgumentError("--columns must name at least one column")
    staging.check_spares_inputs(output, [output / file for file in files.values()], listing)
    data = DataSet.open(listing, list(files), dialect)
    kinds = {field.name: _kind(field) for field in data.schema}
    with (
        staging.stage(output, runner) as stage,
        staging.scratch(scratch, stage, runner) as folder,
    ):
        job = Job(folder, runner.share, runner.threads, min_count, top_k)
        runs = _few_runs(job, runner, _sorted_runs(job, runner, _spills(job, runner, data)))
        own = {name: [run for run in runs if run.column == name] for name in files}
        tasks = [
            partial(ordering.write_vocabulary, job, own[name], kinds[name], stage.folder)
            for name in files
        ]
        rows = sum(_merged_rows(job, each) for each in own.values())
        written = dict(zip(files, runner.run(Phase("write", rows, " values"), tasks), strict=True))
        stage.publish({files[name]: location for name, (location, _) in written.items()})
    return {name: size for name, (_, size) in written.items()}


def _check_positive(flag: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 < value < 2**63:
        raise InvalidArgumentError(f"{flag} {quoted(value)} must be a positive integer")


def _file_name(column: str) -> str:
    if not column or column.startswith(".") or {"/", "\0"} & {*column}:
        raise InvalidArgumentError(
            f"column {quoted(column)} cannot name a file: it is empty, starts with a dot or has a /"
        )
    return f"{column}.parquet"


def _kind(field: pa.Field) -> pa.DataType:
    kind = columns.element(columns.plain(field.type))
    try:
        if kind == pa.null():
            raise InvalidArgumentError("it has only nulls, and so no type; --types can give one")
        counted.check_countable(kind)
    except TensorOpsError as error:
        raise error.within(f"column {quoted(field.name)}") from None
    return kind


def _spills(job: Job, runner: Runner, data: DataSet) -> list[list[Spill]]:
    """By column."""
    rounds = max(-(-data.size // (runner.slots * _PART_BYTES)), 1)
    count = partial(counting.count_part, job, secrets.randbits(64))
    tasks = [partial(count, part) for part in data.split(rounds * runner.slots)]
    by_column: Mapping[str, list[Spill]] = {name: [] for name in data.schema.names}
    for spills in runner.run(Phase("count", data.size, "B"), tasks):
        for spill in spills:
            by_column[spill.column].append(spill)
    return [spills for spills in by_column.values() if spills]


def _sorted_runs(job: Job, runner: Runner, groups: list[list[Spill]]) -> list[Run]:
    """The spills of one group share their bins. A range that does not fit gives a new group."""
    runs = []
    while groups:
        sizes = [sum(spill.nbytes for spill in group) for group in groups]
        fair = max(sum(sizes) / runner.slots, _LEAST_SHARED_BYTES)
        ranges = [
            bins
            for group, size in zip(groups, sizes, strict=True)
            for bins in counting.split(job, group, round(size / fair))
        ]
        tasks = [partial(counting.count_bins, job, secrets.randbits(64), bins) for bins in ranges]
        results = runner.run(Phase("add up", sum(bins.rows for bins in ranges), " values"), tasks)
        _delete([spill.location for group in groups for spill in group])
        runs += [result for result in results if isinstance(result, Run) and result.rows]
        groups = [result for result in results if not isinstance(result, Run)]
    return runs


def _few_runs(job: Job, runner: Runner, runs: list[Run]) -> list[Run]:
    """Merge until each column's runs can all be open at once."""
    while True:
        by_column: dict[str, list[Run]] = {}
        for run in runs:
            by_column.setdefault(run.column, []).append(run)
        groups, runs = [], []
        for own in by_column.values():
            if (count := -(-len(own) // job.fan_in)) == 1:
                runs += own
            else:
                count = max(count, min(runner.slots, job.fan_in // 2))
                groups += [own[i::count] for i in range(count)]
        if not groups:
            return runs
        phase = Phase("merge", sum(_merged_rows(job, group) for group in groups), " values")
        runs += runner.run(phase, [partial(ordering.merge_runs, job, group) for group in groups])
        _delete([run.location for group in groups for run in group])


def _merged_rows(job: Job, runs: Sequence[Run]) -> int:
    rows = sum(run.rows for run in runs)
    return min(rows, job.top_k or rows)


def _delete(locations: Sequence[Location]) -> None:
    for location in locations:
        location.system.delete_file(location.path)
