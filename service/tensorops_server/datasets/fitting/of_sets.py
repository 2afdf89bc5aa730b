"""fit of a feature set: a pass over the data for each level of steps that wait for another."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from tensorops.core import dtypes, vocabulary_files
from tensorops.core.calls import FilePath
from tensorops.core.conversion import arrow_types
from tensorops.core.errors import InvalidArgumentError, TensorOpsError, TooLargeError, quoted
from tensorops.core.feature_sets import checks, stored
from tensorops.core.feature_sets.checks import StepPlace
from tensorops.core.feature_sets.feature_set import FeatureSet, Limits, written
from tensorops.core.ops import OPS, Bucketize, Feature, Lookup, Standardize, Step
from tensorops.core.ops.base import Chain
from tensorops_server.datasets import set_files
from tensorops_server.datasets.fitting import phases, statistics
from tensorops_server.datasets.fitting.feeds import Feed, Feeds
from tensorops_server.datasets.fitting.job import FitJob, Target
from tensorops_server.datasets.fitting.ordering import Run
from tensorops_server.datasets.fitting.statistics import Moments
from tensorops_server.datasets.locations import Location, on_disk
from tensorops_server.datasets.reading.data_set import DataSet
from tensorops_server.datasets.reading.dialect import Dialect
from tensorops_server.datasets.reading.listing import Listing
from tensorops_server.datasets.running.runners import Advance, Phase, Runner, Starter
from tensorops_server.datasets.transforming import executors, unstated_types
from tensorops_server.datasets.writing import guards, staging


def fit(
    listing: Listing,
    dialect: Dialect,
    described: FeatureSet,
    output: Location,
    start: Starter,
    *,
    scratch: FilePath | None,
    extend: Location | None,
) -> tuple[Location, FeatureSet]:
    """With `extend`, `described` is the fitted set in that folder."""
    if not stored.NAME.fullmatch(output.name) or (output / stored.FILE).exists:
        raise InvalidArgumentError(
            f"{output} must be the folder of all the set's versions, such as sets/ranker, "
            "named with letters, digits, _, . and -"
        )
    if output.name in OPS:
        raise InvalidArgumentError(
            f"{output}: {quoted(output.name)} is the name of an op, so no server would load the "
            "set; give its folder another name"
        )
    guards.check_spares_inputs(output, [], listing)
    for name in described.fitted if extend else ():
        assert extend
        set_files.check(extend, described, name)
    if not extend:
        markers = dict.fromkeys([*described.null_values, *dialect.null_values])
        described = _changed(described, null_values=list(markers))
    data = DataSet.open(listing, described.columns, dialect.for_inputs(described))
    typed = _with_types(described, data)
    dialect = dialect.for_inputs(typed)
    together = any(len(each.columns) > 1 for each in typed.features.values())
    held = data.held_bytes(together=together)
    with (
        start(phases.least_share(held), 0) as runner,
        staging.stage(output, runner) as stage,
        staging.scratch(scratch, stage, runner) as folder,
    ):
        blank = FitJob(
            folder, {}, Feeds([]), runner.share - held - folder.writing_bytes, runner.threads
        )
        unstated_types.check(typed.features, data, blank.reading(1)._replace(together=True))
        fitting = _Fitting(typed, dict(typed.features), stage.folder, extend)
        for counted, measured in checks.passes(typed.features):
            job = fitting.job(blank, counted, measured)
            fitting.run(job, runner, data.of(list(job.feeds.columns), dialect), measured)
        text = fitting.document()
        with (stage.folder / stored.FILE).create() as file:
            file.write(text)
        names = [*(f"{name}.parquet" for name in fitting.vocabularies), stored.FILE]
        version = stage.publish_version({name: stage.folder / name for name in names})
    for remark in fitting.remarks:
        warnings.warn(remark, stacklevel=3)
    return version, FeatureSet.parse(text)


def _with_types(described: FeatureSet, data: DataSet) -> FeatureSet:
    """With the stored type of each input that it does not declare."""
    inputs = {}
    for name in described.columns:
        if arrow_types.is_open(kind := data.schema.field(name).type):
            raise InvalidArgumentError(f"column {quoted(name)} has only nulls; declare its type")
        if data.schema.field(name).metadata:
            raise InvalidArgumentError(f"column {quoted(name)} has a dtype that no input can have")
        inputs[name] = described.declared.get(name, kind)
    try:
        return _changed(described, inputs=inputs)
    except TensorOpsError as error:
        if untyped := [name for name in data.untyped if name not in described.inputs]:
            error.args = (f"{error}. Text files have no types: declare those of {quoted(untyped)}",)
        raise


def _changed(described: FeatureSet, **changes: Any) -> FeatureSet:
    return FeatureSet(**described.description() | changes)


def _target_name(place: StepPlace) -> str:
    return f"{place.feature}/{place.position}"  # No vocabulary's name has a slash.


@dataclass
class _Fitting:
    typed: FeatureSet
    features: dict[str, Feature]
    """With all that has been fitted so far."""
    folder: Location
    extend: Location | None
    vocabularies: dict[str, dict[str, Any]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def job(
        self,
        blank: FitJob,
        counted: Mapping[str, Sequence[StepPlace]],
        measured: Sequence[StepPlace],
    ) -> FitJob:
        types = self.typed.types
        planned = {
            name: checks.stages(name, each, types) or [] for name, each in self.features.items()
        }
        targets, feeds = {}, []
        for name, dtype in checks.vocabulary_dtypes(self.features, planned).items():
            if name in counted:
                known = self.extend and self.extend / f"{name}.parquet"
                limits = self.typed.vocabularies.get(name, Limits())
                targets[name] = Target(arrow_types.read_type(name, dtype), limits, known)
                feeds += [self._feed(name, place) for place in counted[name]]
        for place in measured:
            feeds.append(self._feed(name := _target_name(place), place))
            dtype = planned[place.feature][place.position].x.dtype
            if isinstance(self._step(place), Bucketize):
                kind = "float64" if dtype in dtypes.FLOATS else dtype
                targets[name] = Target(pa.type_for_alias(kind), None)
        steps = [step for feed in feeds for step in feed.chain.steps]
        used = {step.vocabulary for step in steps if isinstance(step, Lookup)}
        earlier = executors.embedded(used, "cpu", self.folder, {}) if used else None
        share = blank.share - (earlier.nbytes if earlier else 0)
        if share < blank.share // 2:
            raise TooLargeError(
                f"the steps before a fitted one look values up in {quoted(sorted(used))}, which "
                "take more than half of a thread's memory; raise --memory-budget"
            )
        return replace(blank, targets=targets, feeds=Feeds(feeds, earlier), share=share)

    def _step(self, place: StepPlace) -> Step:
        return self.features[place.feature].steps[place.position]

    def _feed(self, target: str, place: StepPlace) -> Feed:
        feature, step = self.features[place.feature], self._step(place)
        steps = feature.steps[: place.position]
        chain = Chain(steps, feature.columns, True, place.feature, self.typed.null_values)
        return Feed(target, chain, step.mask_value if isinstance(step, Lookup) else None)

    def run(
        self, job: FitJob, runner: Runner, data: DataSet, measured: Sequence[StepPlace]
    ) -> None:
        runs, moments = phases.count(job, runner, data)
        from_text = {
            feed.target
            for feed in job.feeds.feeds
            if not feed.chain.steps and data.is_delimited(feed.chain.inputs[0])
        }
        files = phases.write(job, runner, runs, self.folder, from_text, in_set=True)
        tasks = [partial(_named, each.location, f"{name}.parquet") for name, each in files.items()]
        digests = runner.run(Phase("digest", len(tasks), " files"), tasks)
        for (name, each), digest in zip(files.items(), digests, strict=True):
            self.vocabularies[name] = {"size": each.size, "digest": digest}
            self.remarks += each.remarks
        fits = []
        for place in measured:
            if not (own := moments.get(name := _target_name(place), Moments())).size:
                raise InvalidArgumentError(
                    f"features[{quoted(place.feature)}]: there is no value to fit "
                    f"{self._step(place).name} on"
                )
            fits.append(partial(_fitted, job, self._step(place), own, runs.get(name, [])))
        rows = sum(run.rows for name in map(_target_name, measured) for run in runs.get(name, ()))
        found = runner.run(Phase("quantiles", rows, " values"), fits)
        for (name, position), step in zip(measured, found, strict=True):
            steps = self.features[name].steps
            own_steps = *steps[:position], step, *steps[position + 1 :]
            self.features[name] = Feature(self.features[name].columns, *own_steps)

    def document(self) -> bytes:
        whole = _changed(self.typed, features=self.features)
        order = checks.lookups(self.features)
        fitted = {name: self.vocabularies[name] for name in order}
        return written(stored.sealed(whole.description(), fitted))


def _named(staged: Location, name: str, advance: Advance) -> str:
    """Give a vocabulary's file its name, and tell its digest. It may run again after a fault."""
    if staged.exists:
        staged.system.move(staged.path, (staged.parent / name).path)
    with on_disk([staged.parent / name]) as (path,):
        digest = vocabulary_files.digest(path)
    advance(1)
    return digest


def _fitted(
    job: FitJob, step: Step, moments: Moments, runs: Sequence[Run], advance: Advance
) -> Step:
    if isinstance(step, Standardize):
        mean = moments.mean if step.mean is None else step.mean
        return Standardize(mean=mean, std=moments.std if step.std is None else step.std)
    assert isinstance(step, Bucketize)
    boundaries = statistics.quantiles(job, runs, moments.size, step.quantiles or 1, advance)
    return Bucketize(boundaries=boundaries, mask=step.mask)
