"""fit: count parts of the data set, add up the counts by hash bin, and merge the sorted results."""

import secrets
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa

from tensorops.core.calls import FilePath
from tensorops.core.conversion import arrow_types
from tensorops.core.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops_server.datasets.fitting import counted, counting, ordering, vocabulary
from tensorops_server.datasets.fitting.job import Job
from tensorops_server.datasets.fitting.ordering import Run
from tensorops_server.datasets.fitting.spills import Spill
from tensorops_server.datasets.locations import Location
from tensorops_server.datasets.reading.data_set import DataSet
from tensorops_server.datasets.reading.dialect import Dialect
from tensorops_server.datasets.reading.listing import Listing
from tensorops_server.datasets.running import runners
from tensorops_server.datasets.running.runners import Phase, Runner, Starter
from tensorops_server.datasets.writing import guards, staging

# A larger part repeats fewer values in its spills, but is more to do again if its worker dies.
_PART_BYTES = 2 << 30
_LEAST_SHARED_BYTES = 4 << 20
# Opening such files is most of the work, and holds the GIL, so more threads take longer.
_TINY_FILE_BYTES = 8 << 10


def fit(
    listing: Listing,
    dialect: Dialect,
    names: Sequence[str],
    output: Location,
    start: Starter,
    *,
    min_count: int,
    top_k: int | None,
    scratch: FilePath | None,
    overwrite: bool,
) -> dict[str, int]:
    _check_positive("--min-count", min_count)
    if top_k is not None:
        _check_positive("--top-k", top_k)
    files = {name: _file_name(name) for name in names}
    if not files:
        raise InvalidArgumentError("--columns must name at least one column")
    guards.check_spares_inputs(output, [output / file for file in files.values()], listing)
    guards.check_no_twins(output, files.values())
    data = DataSet.open(listing, list(files), dialect)
    kinds = {field.name: _kind(field) for field in data.schema}
    held = data.held_bytes(together=False)
    with (
        start(_least_share(held), 0) as runner,
        staging.stage(output, runner) as stage,
        staging.scratch(scratch, stage, runner) as folder,
    ):
        share = runner.share - held - folder.writing_bytes
        job = Job(folder, kinds, share, runner.threads, min_count, top_k)
        runs = _few_runs(job, runner, _sorted_runs(job, runner, _spills(job, runner, data)))
        tasks = [
            partial(vocabulary.write, job, name, runs[name], stage.folder, data.is_delimited(name))
            for name in files
        ]
        rows = sum(_merged_rows(job, each) for each in runs.values())
        written = dict(zip(files, runner.run(Phase("write", rows, " values"), tasks), strict=True))
        staged = {files[name]: each.location for name, each in written.items()}
        stage.publish(staged, None if overwrite else guards.check_keeps_ids)
    for each in written.values():
        for remark in each.remarks:
            warnings.warn(remark, stacklevel=3)
    return {name: each.size for name, each in written.items()}


def _least_share(held: int) -> int:
    """An eighth of the usual least may go to what an open file holds."""
    return runners.LEAST_SHARE + max(held - runners.LEAST_SHARE // 8, 0)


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
    kind = arrow_types.element(arrow_types.plain(field.type))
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
    parts = data.split(rounds * runner.slots)
    cores = runner.cores_for([part.size for part in parts])
    is_local = data.files[0].location.is_local and not runner.is_remote
    if is_local and data.size < _TINY_FILE_BYTES * len(data.files):
        parts, cores = [data.whole(*data.files)], [1]
    tasks = [partial(count, *each) for each in zip(parts, cores, strict=True)]
    by_column: Mapping[str, list[Spill]] = {name: [] for name in data.schema.names}
    for spills in runner.run(Phase("count", data.size, "B"), tasks, cores):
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
        _delete({spill.location for group in groups for spill in group})
        runs += [result for result in results if isinstance(result, Run) and result.rows]
        groups = [result for result in results if not isinstance(result, Run)]
    return runs


def _few_runs(job: Job, runner: Runner, runs: list[Run]) -> dict[str, list[Run]]:
    """By column. They are merged until each column's can all be open at once."""
    while True:
        by_column: dict[str, list[Run]] = {name: [] for name in job.kinds}
        for run in runs:
            by_column[run.column].append(run)
        groups, runs = [], []
        for own in by_column.values():
            if (count := -(-len(own) // job.fan_in)) <= 1:
                runs += own
            else:
                count = max(count, min(runner.slots, job.fan_in // 2))
                groups += [own[i::count] for i in range(count)]
        if not groups:
            return by_column
        phase = Phase("merge", sum(_merged_rows(job, group) for group in groups), " values")
        runs += runner.run(phase, [partial(ordering.merge_runs, job, group) for group in groups])
        _delete({run.location for group in groups for run in group})


def _merged_rows(job: Job, runs: Sequence[Run]) -> int:
    rows = sum(run.rows for run in runs)
    return min(rows, job.top_k or rows)


def _delete(locations: Iterable[Location]) -> None:
    """To make room early. What cannot be deleted is told of when its folder is."""
    with suppress(OSError):
        for location in locations:
            location.system.delete_file(location.path)
