"""What can be known of a feature set from its description, before any data is read."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.core import dtypes
from tensorops.core.conversion import arrow_types
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.core.feature_sets.groups import Group
from tensorops.core.ops import Bucketize, Feature, Lookup, Standardize, Step
from tensorops.core.ops.base import Chain, Stage
from tensorops.core.ops.plan import stages_of
from tensorops.core.tensor import Spec

_ROWS = 1 << 12


class StepPlace(NamedTuple):
    """Of a step in a feature set."""

    feature: str
    position: int


def probe(kind: pa.DataType) -> Spec:
    """Some rows of an input of this type."""
    empty = arrow_types.to_tensor(pa.nulls(0, kind))
    lod = (np.ones(_ROWS, np.int64),) * len(empty.lod)
    return Spec(empty.dtype, (_ROWS, *empty.shape[1:]), lod, _ROWS * dtypes.is_strings(empty.dtype))


def lacks_statistics(step: Step) -> bool:
    if isinstance(step, Standardize):
        return step.mean is None or step.std is None
    return isinstance(step, Bucketize) and step.boundaries is None


def _runnable(step: Step) -> Step:
    if not lacks_statistics(step):
        return step
    return (
        Bucketize(boundaries=(), mask=step.mask)
        if isinstance(step, Bucketize)
        else Standardize(mean=0, std=1)
    )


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


def check_rows(name: str, own: list[Stage], why: str) -> None:
    for stage in own:
        if not stage.step.keeps_rows(stage.x):
            raise InvalidArgumentError(
                f"features[{quoted(name)}]: {stage.step.name} does not give a row for each row, "
                f"from that row alone, which {why} needs"
            )


def check(
    features: Mapping[str, Feature], types: Mapping[str, pa.DataType], groups: Mapping[str, Group]
) -> dict[str, Spec]:
    """Returns what a call gives, as far as the types tell."""
    planned = {name: own for name, each in features.items() if (own := stages(name, each, types))}
    for name, own in planned.items():
        steps = enumerate(features[name].steps)
        fitted = [at for at, step in steps if isinstance(step, Lookup) or lacks_statistics(step)]
        check_rows(name, own[: max(fitted, default=0)], "a later step that is fitted")
    vocabulary_dtypes(features, planned)
    list(passes(features))
    grouped = {name for group in groups.values() for name in group.features}
    outputs = {
        f"{name}.{key}": spec
        for name, own in planned.items()
        if name not in grouped
        for key, spec in own[-1].outputs.items()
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


def lookups(features: Mapping[str, Feature]) -> dict[str, list[StepPlace]]:
    """By vocabulary."""
    found: dict[str, list[StepPlace]] = {}
    for name, feature in features.items():
        for position, step in enumerate(feature.steps):
            if isinstance(step, Lookup):
                found.setdefault(step.vocabulary, []).append(StepPlace(name, position))
    return found


def vocabulary_dtypes(
    features: Mapping[str, Feature], planned: Mapping[str, list[Stage]]
) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, places in lookups(features).items():
        for feature, position in (each for each in places if each.feature in planned):
            try:
                own = planned[feature][position].x.dtype
                found[name] = common_dtype(found.get(name, own), own)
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


def passes(
    features: Mapping[str, Feature],
) -> Iterator[tuple[dict[str, list[StepPlace]], list[StepPlace]]]:
    """For each pass over the data: the vocabularies, and the other steps, that it fits.

    A step is fitted in the first pass in which all steps before it have been.
    """
    vocabularies = lookups(features)
    left = {
        StepPlace(name, position)
        for name, feature in features.items()
        for position, step in enumerate(feature.steps)
        if isinstance(step, Lookup) or lacks_statistics(step)
    }
    while left:
        ready = {StepPlace(*each) for each in dict(sorted(left, reverse=True)).items()}
        counted = {name: own for name, own in vocabularies.items() if ready.issuperset(own)}
        measured = sorted(ready.difference(*vocabularies.values()))
        if not (counted or measured):
            name = next(name for name, own in vocabularies.items() if ready & {*own})
            raise InvalidArgumentError(f"vocabulary {quoted(name)} would be fitted on its own ids")
        yield counted, measured
        left = left.difference(measured, *counted.values())
