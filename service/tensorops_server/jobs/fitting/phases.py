"""fit: count parts of the data set, add up the counts by hash bin, and merge the sorted results."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from tensorops.features.statistics import Moments
from tensorops_server.jobs.fitting import counting, ordering, vocabulary
from tensorops_server.jobs.fitting.counting import Counted
from tensorops_server.jobs.fitting.job import FitJob
from tensorops_server.jobs.fitting.ordering import Run
from tensorops_server.jobs.fitting.profiles import Profile
from tensorops_server.jobs.fitting.remarks import Remarks
from tensorops_server.jobs.fitting.spills import Spill
from tensorops_server.jobs.fitting.vocabulary import Written
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.running import runners
from tensorops_server.jobs.running.runners import Phase, Runner

# A larger part repeats fewer values in its spills, but is more to do again if its worker dies.
_PART_BYTES = 2 << 30
_LEAST_SHARED_BYTES = 4 << 20
# Opening such files is most of the work, and holds the GIL, so more threads take longer.
_TINY_FILE_BYTES = 8 << 10


def count(
    job: FitJob, runner: Runner, data: DataSet
) -> tuple[dict[str, list[Run]], dict[str, Moments], dict[str, Profile]]:
    """One pass: each target's sorted counts in a few files, its moments, and the profiles."""
    spills: dict[str, list[Spill]] = {}
    moments: dict[str, Moments] = {}
    profiles = dict(job.profiles)
    for each in _counted(job, runner, data):
        for spill in each.spills:
            spills.setdefault(spill.column, []).append(spill)
        for name, more_moments in each.moments:
            moments[name] = moments.get(name, Moments()).plus(more_moments)
        for name, profile in each.profiles:
            if name in profiles:
                profiles[name] = profiles[name].plus(profile)
    runs = _few_runs(job, runner, _sorted_runs(job, runner, list(spills.values())))
    return runs, moments, profiles


def write(
    job: FitJob,
    runner: Runner,
    runs: Mapping[str, Sequence[Run]],
    folder: Location,
    remarks: Mapping[str, Remarks],
) -> dict[str, Written]:
    """The vocabularies among the targets. The largest start first."""
    rows = {name: _merged_rows(job, runs[name]) for name in runs if job.targets[name].limits}
    names = sorted(rows, key=lambda name: -rows[name])
    tasks = [
        partial(vocabulary.write, job, name, runs[name], folder, remarks[name]) for name in names
    ]
    results = runner.run(Phase("write", sum(rows.values()), " values"), tasks)
    written = dict(zip(names, results, strict=True))
    return {name: written[name] for name in rows}


def least_share(held: int) -> int:
    """An eighth of the usual least may go to what an open file holds."""
    return runners.LEAST_SHARE + max(held - runners.LEAST_SHARE // 8, 0)


def _counted(job: FitJob, runner: Runner, data: DataSet) -> list[Counted]:
    rounds = max(-(-data.size // (runner.slots * _PART_BYTES)), 1)
    salt = secrets.randbits(64)
    parts = data.split(rounds * runner.slots)
    cores = runner.cores_for([part.size for part in parts])
    is_local = data.files[0].location.is_local and not runner.is_remote
    if is_local and data.size < _TINY_FILE_BYTES * len(data.files):
        parts, cores = [data.whole(*data.files)], [1]
    tasks = [
        partial(counting.count_part, job, salt, *each) for each in zip(parts, cores, strict=True)
    ]
    known = [partial(counting.count_known, job, salt, n) for n, t in job.targets.items() if t.known]
    return runner.run(Phase("count", data.size, "B"), tasks + known, cores + [1] * len(known))


def _sorted_runs(job: FitJob, runner: Runner, groups: list[list[Spill]]) -> list[Run]:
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


def _few_runs(job: FitJob, runner: Runner, runs: list[Run]) -> dict[str, list[Run]]:
    """By column. They are merged until each column's can all be open at once."""
    while True:
        by_column: dict[str, list[Run]] = {name: [] for name in job.targets}
        for run in runs:
            by_column[run.column].append(run)
        groups, runs = [], []
        for column_runs in by_column.values():
            if (count := -(-len(column_runs) // job.fan_in)) <= 1:
                runs += column_runs
            else:
                count = max(count, min(runner.slots, job.fan_in // 2))
                groups += [column_runs[i::count] for i in range(count)]
        if not groups:
            return by_column
        phase = Phase("merge", sum(_merged_rows(job, group) for group in groups), " values")
        runs += runner.run(phase, [partial(ordering.merge_runs, job, group) for group in groups])
        _delete({run.location for group in groups for run in group})


def _merged_rows(job: FitJob, runs: Sequence[Run]) -> int:
    rows = sum(run.rows for run in runs)
    return min(rows, job.top_k(runs[0].column) or rows) if runs else 0


def _delete(locations: Iterable[Location]) -> None:
    """To make room early. What cannot be deleted is told of when its folder is."""
    with suppress(OSError):
        for location in locations:
            location.system.delete_file(location.path)
