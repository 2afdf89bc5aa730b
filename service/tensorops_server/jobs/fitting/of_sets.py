"""fit of a feature set, which writes its next version."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.features import checks, derived, stored, vocabulary_files
from tensorops.features.conversion import arrow_types
from tensorops.features.feature_set import FeatureSet, Limits, written
from tensorops.ops import OPS
from tensorops.wire.calls import FilePath
from tensorops_server.jobs import set_files
from tensorops_server.jobs.fitting.job import Target
from tensorops_server.jobs.fitting.passes import Fitting
from tensorops_server.jobs.fitting.profiles import Profile
from tensorops_server.jobs.locations import Location, on_disk
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.dialect import Dialect
from tensorops_server.jobs.reading.listing import Listing
from tensorops_server.jobs.running.runners import Advance, Phase, Runner, Starter
from tensorops_server.jobs.writing import guards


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
    if extend:
        for name in described.fitted:
            set_files.check(extend, described, name)
    else:
        markers = dict.fromkeys([*described.null_values, *dialect.null_values])
        described = _changed(described, null_values=list(markers))
    data = DataSet.open(listing, described.columns, dialect.for_inputs(described))
    typed = _with_types(described, data)
    data = replace(data.of(typed.columns, dialect.for_inputs(typed)), untyped=data.untyped)
    fitting = Fitting(
        data,
        list(typed.chains),
        _vocabularies(typed, extend),
        typed.null_values,
        _profiles(typed),
    )
    with fitting.run(start, output, scratch) as (runner, stage):
        text = _document(typed, fitting, runner)
        with (stage.folder / stored.FILE).create() as file:
            file.write(text)
        files = {f"{name}.parquet": each.location for name, each in fitting.written.items()}
        version = stage.publish_version(files | {stored.FILE: stage.folder / stored.FILE})
    _warn_of_nulls(typed, fitting.profiles)
    return version, FeatureSet.parse(text)


def _with_types(described: FeatureSet, data: DataSet) -> FeatureSet:
    """With the stored type of each input that it does not declare, and with its zones."""
    inputs = {}
    for name in described.columns:
        if arrow_types.is_open(kind := data.schema.field(name).type):
            raise InvalidArgumentError(f"column {quoted(name)} has only nulls; declare its type")
        if data.schema.field(name).metadata:
            raise InvalidArgumentError(f"column {quoted(name)} has a dtype that no input can have")
        inputs[name] = described.declared.get(name, kind)
    zones = derived.zones_used(checks.plans(described.chains, described.types))
    try:
        return _changed(described, inputs=inputs, zones=zones)
    except TensorOpsError as error:
        if untyped := [name for name in data.untyped if name not in described.inputs]:
            error.args = (f"{error}. Text files have no types: declare those of {quoted(untyped)}",)
        raise


def _changed(described: FeatureSet, **changes: Any) -> FeatureSet:
    return FeatureSet(**described.description() | changes)


def _vocabularies(typed: FeatureSet, extend: Location | None) -> dict[str, Target]:
    dtypes = checks.vocabulary_dtypes(typed.chains, checks.plans(typed.chains, typed.types))
    return {
        name: Target(
            arrow_types.read_type(name, dtype),
            typed.vocabularies.get(name, Limits()),
            extend and extend / f"{name}.parquet",
        )
        for name, dtype in dtypes.items()
    }


def _profiles(typed: FeatureSet) -> dict[str, Profile]:
    """For the inputs that are text, or in which a null would be refused."""
    without_nulls = {name for name, _ in checks.null_refusals(typed.chains)}
    return {
        name: Profile(typed.null_values, counts_nulls=name in without_nulls)
        for name, kind in typed.types.items()
        if name in without_nulls or arrow_types.element(kind) == pa.string()
    }


def _document(typed: FeatureSet, fitting: Fitting, runner: Runner) -> bytes:
    files = {name: fitting.written[name] for name in checks.lookups(typed.chains)}
    tasks = [partial(_digest, each.location) for each in files.values()]
    digests = runner.run(Phase("digest", len(tasks), " files"), tasks)
    fitted = {
        name: {"size": each.size, "digest": digest}
        for (name, each), digest in zip(files.items(), digests, strict=True)
    }
    inputs = dict(typed.declared)
    for name, profile in fitting.profiles.items():
        if profile.has_odd_numerals:
            inputs[name] = replace(inputs[name], text_only=True)
    whole = _changed(typed, inputs=inputs, **typed.with_steps_of(fitting.chains))
    return written(stored.sealed(whole.description(), fitted))


def _digest(vocabulary: Location, advance: Advance) -> str:
    with on_disk([vocabulary]) as (path,):
        digest = vocabulary_files.digest(path)
    advance(1)
    return digest


def _warn_of_nulls(typed: FeatureSet, profiles: Mapping[str, Profile]) -> None:
    for column, chain in checks.null_refusals(typed.chains):
        if nulls := profiles[column].nulls:
            reader = "derived column" if chain.defines else "feature"
            warnings.warn(
                f"column {quoted(column)} has {nulls:,} null{'s' * (nulls != 1)}, which "
                f"transform will refuse, since the {reader} {quoted(chain.feature)} does nothing "
                "about them; give it fill_null, or a mask, and fit again",
                stacklevel=4,
            )
