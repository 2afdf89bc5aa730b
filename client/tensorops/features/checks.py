"""What can be known of a feature set from its description, before any data is read."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.data import dtypes
from tensorops.data.tensor import Spec
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.features import statistics
from tensorops.features.conversion import arrow_types
from tensorops.features.groups import Group
from tensorops.ops import Feature, Step
from tensorops.ops.base import Chain, Stage
from tensorops.ops.plan import stages_of

_ROWS = 1 << 12


class StepPlace(NamedTuple):
    """Where a step is in a feature set."""

    feature: str
    position: int


def probe(kind: pa.DataType) -> Spec:
    """Some rows of an input of this type."""
    empty = arrow_types.to_tensor(pa.nulls(0, kind))
    lod = (np.ones(_ROWS, np.int64),) * len(empty.lod)
    return Spec(empty.dtype, (_ROWS, *empty.shape[1:]), lod, _ROWS * dtypes.is_strings(empty.dtype))


def _runnable(step: Step) -> Step:
    statistic = statistics.lacked_by(step)
    return statistic.stand_in() if statistic else step


def stages(name: str, feature: Feature, types: Mapping[str, pa.DataType]) -> list[Stage] | None:
    """As they will be once it is fitted. None if that depends on a type that is not declared."""
    chain = Feature(feature.columns, *map(_runnable, feature.steps)).chain(name)
    if all(column in types for column in feature.columns):
        return stages_of(chain, [probe(types[column]) for column in feature.columns])
    _try_any_type(chain, types)
    return None


def _try_any_type(chain: Chain, types: Mapping[str, pa.DataType]) -> None:
    """Refuse steps that fit no column, of values or of lists."""

    def attempt(kind: pa.DataType) -> None:
        inputs = [probe(types.get(name, kind)) for name in chain.inputs]
        for name, x in zip(chain.inputs, inputs, strict=True):
            x.only_nulls = name not in types
        stages_of(chain, inputs)

    for element in (pa.int64(), pa.float64()):
        for kind in (pa.list_(pa.list_(element)), pa.list_(element), pa.list_(element, 1 << 8)):
            with suppress(TensorOpsError):
                return attempt(kind)
    return attempt(pa.int64())


def check_rows(name: str, planned: list[Stage], why: str) -> None:
    for stage in planned:
        if not stage.step.keeps_rows(stage.x):
            raise InvalidArgumentError(
                f"features[{quoted(name)}]: {stage.step.name} does not give a row for each row, "
                f"from that row alone, which {why} needs"
            )


def plans(
    features: Mapping[str, Feature], types: Mapping[str, pa.DataType]
) -> dict[str, list[Stage]]:
    """The stages of each feature whose columns all have a type."""
    return {name: found for name, each in features.items() if (found := stages(name, each, types))}


def check(
    features: Mapping[str, Feature], types: Mapping[str, pa.DataType], groups: Mapping[str, Group]
) -> dict[str, Spec]:
    """Returns what a call gives, as far as the types tell."""
    planned = plans(features, types)
    for name, feature_stages in planned.items():
        fitted = [at for at, step in enumerate(features[name].steps) if statistics.lacked_by(step)]
        check_rows(name, feature_stages[: max(fitted, default=0)], "a later step that is fitted")
    vocabulary_dtypes(features, planned)
    list(passes(features))
    grouped = {name for group in groups.values() for name in group.features}
    outputs = {
        f"{name}.{key}": spec
        for name in planned
        if name not in grouped
        for key, spec in planned[name][-1].outputs.items()
    }
    for name, group in groups.items():
        try:
            if name in features.keys() - grouped:
                raise InvalidArgumentError("a feature outside the groups has the same name")
            for each in group.features:
                if each not in features:
                    raise InvalidArgumentError(f"there is no feature {quoted(each)}")
                if len(features[each].chain(each).steps[-1].asked) > 1:
                    raise InvalidArgumentError(f"{quoted(each)} has several outputs")
                check_rows(each, planned.get(each, []), "a group")
            if known := {
                each: planned[each][-1].output for each in group.features if each in planned
            }:
                outputs[f"{name}.output"] = group.plan(known)
        except TensorOpsError as error:
            raise error.within(f"groups[{quoted(name)}]") from None
    return outputs


def vocabularies_of(steps: Iterable[Step]) -> list[str]:
    """The names of those that these steps look values up in."""
    lacked = filter(None, map(statistics.lacked_by, steps))
    return [statistic.vocabulary for statistic in lacked if statistic.vocabulary]


def lookups(features: Mapping[str, Feature]) -> dict[str, list[StepPlace]]:
    """By vocabulary, the steps that use it."""
    found: dict[str, list[StepPlace]] = {}
    for name, feature in features.items():
        for position, step in enumerate(feature.steps):
            for vocabulary in vocabularies_of([step]):
                found.setdefault(vocabulary, []).append(StepPlace(name, position))
    return found


def refuses_nulls(feature: Feature) -> bool:
    """Whether a null in its column reaches its output, or a step that takes none."""
    for step in feature.steps:
        if step.null_advice or not step.passes_nulls:
            return bool(step.null_advice)
    return True


def vocabulary_dtypes(
    features: Mapping[str, Feature], planned: Mapping[str, list[Stage]]
) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, places in lookups(features).items():
        for feature, position in (each for each in places if each.feature in planned):
            try:
                dtype = planned[feature][position].x.dtype
                found[name] = common_dtype(found.get(name, dtype), dtype)
            except TensorOpsError as error:
                raise error.within(f"vocabulary {quoted(name)}") from None
    return found


def common_dtype(first: str, second: str) -> str:
    """That of a vocabulary which holds both."""
    both = {first, second}
    if len(both) == 1:
        return first
    if both == {dtypes.STRING, dtypes.BYTES}:
        return dtypes.BYTES
    if both <= {*dtypes.INTEGERS} - {"uint64"}:
        return "int64"
    raise InvalidTypeError(f"it would hold both {first} and {second}; give them one type")


def passes(features: Mapping[str, Feature]) -> Iterator[dict[str, list[StepPlace]]]:
    """For each pass over the data, what it fits: by a name for each statistic, its steps.

    A step is fitted in the first pass in which all steps before it have been.
    """
    waiting: dict[str, list[StepPlace]] = {}
    for feature, each in features.items():
        for position, step in enumerate(each.steps):
            if statistic := statistics.lacked_by(step):
                # No vocabulary's name has a slash.
                name = statistic.vocabulary or f"{feature}/{position}"
                waiting.setdefault(name, []).append(StepPlace(feature, position))
    while waiting:
        unfitted = sorted(place for places in waiting.values() for place in places)
        first = set({place.feature: place for place in reversed(unfitted)}.values())
        ready = {name: places for name, places in waiting.items() if first.issuperset(places)}
        if not ready:
            name = next(name for name, places in waiting.items() if first.intersection(places))
            raise InvalidArgumentError(f"vocabulary {quoted(name)} would be fitted on its own ids")
        yield ready
        waiting = {name: places for name, places in waiting.items() if name not in ready}
