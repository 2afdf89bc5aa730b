"""Fitting features: a pass over the data for each level of steps that wait for another."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from tensorops.data import dtypes
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TooLargeError, quoted
from tensorops.features import checks, statistics
from tensorops.features.checks import StepPlace
from tensorops.features.conversion import arrays
from tensorops.features.statistics import Moments, Summary
from tensorops.ops import Feature, Step
from tensorops.ops.base import Chain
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
from tensorops_server.jobs.running.runners import Advance, Phase, Runner, Starter
from tensorops_server.jobs.transforming import unstated_types
from tensorops_server.jobs.writing import staging
from tensorops_server.jobs.writing.staging import Staging


@dataclass
class Fitting:
    """The fit of a feature set. Plain vocabularies are a set of one lookup for each column."""

    data: DataSet
    features: dict[str, Feature]
    """Each step that has been fitted is replaced by one with its constants."""
    vocabularies: Mapping[str, Target]
    null_values: Sequence[str] | None = None
    """None for plain vocabularies."""
    profiles: dict[str, Profile] = field(default_factory=dict)
    """By input, what the first pass is to look for, and then what it has found."""
    written: dict[str, Written] = field(default_factory=dict)

    @contextmanager
    def run(
        self, start: Starter, output: Location, scratch: FilePath | None
    ) -> Iterator[tuple[Runner, Staging]]:
        """Fit everything, and leave it to the `with` block to publish the staged files."""
        for name in self.data.untyped:
            self.profiles[name] = replace(self.profiles.get(name, Profile()), counts_numerals=True)
        has_cross = any(len(each.columns) > 1 for each in self.features.values())
        held = self.data.held_bytes(together=has_cross)
        with (
            start(phases.least_share(held), 0) as runner,
            staging.stage(output, runner) as stage,
            staging.scratch(scratch, stage, runner) as folder,
        ):
            share = runner.share - held - folder.writing_bytes
            blank = FitJob(folder, share, runner.threads, Engine("cpu", {}, {}))
            reading = blank.reading(1)._replace(together=True)
            unstated_types.check(self.features, self.data, reading)
            first, *later = [*checks.passes(self.features)] or [{}]
            self._run_pass(self._job(replace(blank, profiles=self.profiles), first), runner, stage)
            for places in later:
                self._run_pass(self._job(blank, places), runner, stage)
            yield runner, stage
        for each in self.written.values():
            for remark in each.remarks:
                warnings.warn(remark, stacklevel=5)

    def _job(self, blank: FitJob, places: Mapping[str, Sequence[StepPlace]]) -> FitJob:
        feeds = [self._feed(name, place) for name in places for place in places[name]]
        targets = {name: self.vocabularies[name] for name in places if name in self.vocabularies}
        for feed in feeds:
            if feed.statistic.needs_counts and feed.target not in targets:
                dtype = self._dtype(feed)
                kind = pa.float64() if dtype in dtypes.FLOATS else pa.type_for_alias(dtype)
                targets[feed.target] = Target(kind, None)
        used = {name for feed in feeds for name in checks.vocabularies_of(feed.chain.steps)}
        engine = Engine("cpu", {name: self.written[name].location for name in used}, {})
        if engine.nbytes > blank.share // 2:
            raise TooLargeError(
                f"the steps before a fitted one look values up in {quoted(sorted(used))}, which "
                "take more than half of a thread's memory; raise --memory-budget"
            )
        share = blank.share - engine.nbytes
        return replace(blank, share=share, engine=engine, feeds=feeds, targets=targets)

    def _feed(self, target: str, place: StepPlace) -> Feed:
        feature = self.features[place.feature]
        statistic = statistics.lacked_by(feature.steps[place.position])
        assert statistic
        steps = feature.steps[: place.position]
        chain = Chain(
            steps, feature.columns, True, place.feature, self.null_values, is_output=False
        )
        return Feed(target, place, chain, statistic)

    def _dtype(self, feed: Feed) -> str:
        """That of the values which it gives."""
        name, position = feed.place
        types = dict(zip(self.data.schema.names, self.data.schema.types, strict=True))
        stages = checks.stages(name, self.features[name], types)
        assert stages
        return stages[position].x.dtype

    def _run_pass(self, job: FitJob, runner: Runner, stage: Staging) -> None:
        if not job.columns:
            return
        data = self.data
        if len(job.columns) < len(data.schema):
            data = data.of(job.columns, data.dialect)
        runs, moments, profiles = phases.count(job, runner, data)
        self.profiles |= profiles
        self._check_spellings()
        self.written |= phases.write(job, runner, runs, stage.folder, self._remarks(job))
        feeds = [feed for feed in job.feeds if feed.target not in self.vocabularies]
        tasks = []
        for feed in feeds:
            if feed.target not in moments:
                error = InvalidArgumentError(
                    f"there is no value to fit {feed.statistic.step.name} on"
                )
                raise feed.chain.blame_feature(error)
            found = self._dtype(feed), moments[feed.target], runs.get(feed.target, [])
            tasks.append(partial(_fitted_step, job, feed, *found))
        rows = sum(run.rows for feed in feeds for run in runs.get(feed.target, ()))
        steps = runner.run(Phase("statistics", rows, " values"), tasks) if tasks else []
        for feed, step in zip(feeds, steps, strict=True):
            name, position = feed.place
            before = self.features[name].steps
            after = *before[:position], step, *before[position + 1 :]
            self.features[name] = Feature(self.features[name].columns, *after)

    def _remarks(self, job: FitJob) -> dict[str, Remarks]:
        from_csv = {
            feed.target
            for feed in job.feeds
            if feed.place.position == 0 and self.data.is_delimited(feed.chain.inputs[0])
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


def _fitted_step(
    job: FitJob, feed: Feed, dtype: str, moments: Moments, runs: Sequence[Run], advance: Advance
) -> Step:
    def counts() -> Iterator[tuple[dtypes.Array, dtypes.Array]]:
        for batch in ordering.merged(job, runs, advance):
            keys, times = batch.columns
            values = counted.values_of(keys, job.targets[feed.target].kind)
            yield arrays.numbers(values)[0], counted.numbers_of(times)

    return feed.statistic.fitted(Summary(dtype, moments, counts()))
