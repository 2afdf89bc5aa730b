"""Fitting features: a pass over the data for each level of steps that wait for another."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorops.data import dtypes
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TooLargeError, quoted
from tensorops.features import checks, derived, joins, numbering, statistics
from tensorops.features.checks import StepPlace
from tensorops.features.conversion import arrays
from tensorops.features.statistics import Moments, Summary
from tensorops.ops import Step
from tensorops.ops.base import Chain, Stage, inputs_of
from tensorops.wire.calls import FilePath
from tensorops_server.jobs.engine import Engine
from tensorops_server.jobs.fitting import counted, ordering, phases
from tensorops_server.jobs.fitting.feeds import Feed
from tensorops_server.jobs.fitting.job import FitJob, Target
from tensorops_server.jobs.fitting.ordering import Run
from tensorops_server.jobs.fitting.profiles import Profile
from tensorops_server.jobs.fitting.remarks import Remarks
from tensorops_server.jobs.fitting.vocabulary import Written
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.decoded import DecodedRows
from tensorops_server.jobs.running.runners import LEAST_SHARE, Advance, Phase, Runner, Starter
from tensorops_server.jobs.transforming import unstated_types
from tensorops_server.jobs.writing import staging
from tensorops_server.jobs.writing.staging import Staging


class Workspace(NamedTuple):
    runner: Runner
    stage: Staging
    scratch: Location
    decoded: DecodedRows


@contextmanager
def workspace(
    start: Starter, held: int, output: Location, scratch: FilePath | None
) -> Iterator[Workspace]:
    """`held` is the most that an open file takes. The `with` block publishes the staged files."""
    with (
        start(phases.least_share(held), 0) as runner,
        staging.stage(output, runner) as stage,
        staging.scratch(scratch, stage, runner) as folder,
    ):
        yield Workspace(runner, stage, folder, DecodedRows())


def warn_of_remarks(written: Mapping[str, Written]) -> None:
    for each in written.values():
        for remark in each.remarks:
            warnings.warn(remark, stacklevel=4)


@dataclass
class Fitting:
    """The fit of a feature set. Plain vocabularies are a set of one lookup for each column."""

    data: DataSet
    chains: list[Chain]
    """Each step that has been fitted is replaced by one with its constants."""
    vocabularies: Mapping[str, Target]
    null_values: Sequence[str] | None = None
    """None for plain vocabularies."""
    profiles: dict[str, Profile] = field(default_factory=dict)
    """By input, what the first pass is to look for, and then what it has found."""
    written: dict[str, Written] = field(default_factory=dict)
    """The side tables that the chains join, and each vocabulary once it is fitted."""
    is_read_again: bool = False
    """Whether a transform follows. The data may then have columns that only it needs."""

    @property
    def held_bytes(self) -> int:
        together = any(
            len(inputs_of([*derived.needed_by([chain], self.chains), chain])) > 1
            for chain in self.chains
            if len(chain.inputs) > 1
        )
        return self.data.held_bytes(together=together)

    def run(self, work: Workspace) -> None:
        runner, _, folder, _ = work
        for name in self.data.untyped:
            self.profiles[name] = replace(self.profiles.get(name, Profile()), counts_numerals=True)
        share = runner.share - self.held_bytes - folder.writing_bytes
        blank = FitJob(folder, share, runner.threads, Engine("cpu", {}, {}))
        unstated_types.check(self.chains, self.data, blank.reading(1)._replace(together=True))
        first, *later = [*checks.passes(self.chains)] or [{}]
        job = self._job(replace(blank, profiles=self.profiles), first)
        self._run_pass(self._keeping_rows(job, work) or _beside_rows(job, work), work)
        for places in later:
            self._run_pass(_beside_rows(self._job(blank, places), work), work)

    def _keeping_rows(self, job: FitJob, work: Workspace) -> FitJob | None:
        """The first pass, if it is to give a part of its memory to the rows that it decodes."""
        if not self.is_read_again or work.runner.is_remote:
            return None
        share = job.share - (self.data.held_bytes(together=True) - self.held_bytes)
        spare = _spare(share)
        # To keep only a few of the rows would gain less than counting in less memory loses.
        if not 0 < self.data.least_decoded_bytes <= spare * work.runner.slots:
            return None
        work.decoded.open(spare * work.runner.slots)
        self.data = replace(self.data, decoded=work.decoded)
        return replace(job, share=share - spare, keeps_rows=True)

    def _job(self, blank: FitJob, places: Mapping[str, Sequence[StepPlace]]) -> FitJob:
        types = dict(zip(self.data.schema.names, self.data.schema.types, strict=True))
        needs_types = not places.keys() <= self.vocabularies.keys()
        planned = checks.plans(self.chains, types) if needs_types else {}
        feeds = [self._feed(name, place, planned) for name in places for place in places[name]]
        targets = {name: self.vocabularies[name] for name in places if name in self.vocabularies}
        for feed in feeds:
            if feed.statistic.needs_counts and feed.target not in targets:
                targets[feed.target] = Target(counted.kind_for(feed.dtype), None)
        earlier = [chain for feed in feeds for chain in (*feed.upstream, feed.chain)]
        names = *checks.lookups(earlier), *joins.tables_read(earlier)
        used = {name: self.written[name] for name in names}
        engine = Engine(
            "cpu",
            {name: each.location for name, each in used.items()},
            {name: each.digest for name, each in used.items()},
        )
        held = engine.nbytes // blank.threads  # The threads of a process share one copy.
        if held > blank.share // 2:
            raise TooLargeError(
                f"the steps before a fitted one look values up in {quoted(sorted(used))}, which "
                "take more than half of the memory; raise --memory-budget"
            )
        share = blank.share - held
        return replace(blank, share=share, engine=engine, feeds=feeds, targets=targets)

    def _feed(self, target: str, place: StepPlace, planned: Mapping[int, list[Stage]]) -> Feed:
        number, position = place
        whole = self.chains[number]
        statistic = statistics.lacked_by(whole.steps[position])
        assert statistic
        chain = replace(whole, steps=whole.steps[:position], is_output=False, defines=None)
        chain.prefix = f"{number}."  # A derived column may have a feature's name.
        dtype = planned[number][position].x.dtype if planned else ""
        return Feed(target, place, chain, statistic, dtype, derived.needed_by([chain], self.chains))

    def _run_pass(self, job: FitJob, work: Workspace) -> None:
        if not job.columns:
            return
        data, (runner, stage, *_) = self.data, work
        if len(job.columns) < len(data.schema) and not job.keeps_rows:
            data = data.of(job.columns, data.dialect)
        runs, moments, profiles = phases.count(job, runner, data)
        self.profiles |= profiles
        self._check_spellings()
        self.written |= phases.write(job, runner, runs, stage.folder, self._remarks(job))
        feeds = [feed for feed in job.feeds if feed.target not in self.vocabularies]
        tasks = []
        for feed in feeds:
            if feed.target not in moments:
                error = InvalidArgumentError(f"there is no value to fit {feed.statistic.name} on")
                raise feed.chain.blame_feature(error)
            found = moments[feed.target], runs.get(feed.target, [])
            tasks.append(partial(_fitted_step, job, feed, *found))
        rows = sum(run.rows for feed in feeds for run in runs.get(feed.target, ()))
        steps = runner.run(Phase("statistics", rows, " values"), tasks) if tasks else []
        for feed, step in zip(feeds, steps, strict=True):
            number, position = feed.place
            before = self.chains[number].steps
            after = *before[:position], step, *before[position + 1 :]
            self.chains[number] = replace(self.chains[number], steps=after)
        sizes = {name: each.size for name, each in self.written.items()}
        self.chains = numbering.with_one_hot_sizes(self.chains, sizes)

    def _remarks(self, job: FitJob) -> dict[str, Remarks]:
        from_csv = {
            feed.target
            for feed in job.feeds
            if feed.is_of_an_input and self.data.is_delimited(feed.chain.inputs[0])
        }
        in_set = self.null_values is not None
        return {
            name: Remarks(name, in_set=in_set, from_csv=name in from_csv) for name in job.targets
        }

    def _check_spellings(self) -> None:
        for name in self.data.untyped:
            if self.profiles[name].has_two_spellings:
                remedy = f"give --types {name}=int64, or {name}=string"
                if self.null_values is not None:
                    remedy = "declare it in the set's inputs as int64, or as string"
                raise InvalidTypeError(
                    f"column {quoted(name)} has no type, and has whole numbers written both as 7 "
                    f"and as 7.0, which would be two values; {remedy} to keep them apart"
                )


def _spare(share: int) -> int:
    """What a task can do without, for decoded rows."""
    return min(share // 2, share - LEAST_SHARE)


def _beside_rows(job: FitJob, work: Workspace) -> FitJob:
    """A pass that leaves their memory to the rows that are kept, or else has them dropped."""
    slots = work.runner.slots
    kept = work.decoded.close_within(_spare(job.share) * slots)
    return replace(job, share=job.share - kept // slots)


def _fitted_step(
    job: FitJob, feed: Feed, moments: Moments, runs: Sequence[Run], advance: Advance
) -> Step:
    def counts() -> Iterator[tuple[dtypes.Array, dtypes.Array]]:
        for batch in ordering.merged(job, runs, advance):
            keys, times = batch.columns
            values = counted.values_of(keys, job.targets[feed.target].kind)
            if len(values):
                is_text = counted.is_text(values.type)
                array = (
                    np.array(values.to_pylist(), object) if is_text else arrays.numbers(values)[0]
                )
                yield array, counted.numbers_of(times)

    try:
        return feed.statistic.fitted(Summary(feed.dtype, moments, counts()))
    except InvalidArgumentError as error:
        raise feed.chain.blame_feature(error) from None
