"""What can be known of a feature set from its description, before any data is read.

Derived columns and features are both chains here, each after all that it reads.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.data import dtypes
from tensorops.data.tensor import Spec
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.features import derived, statistics
from tensorops.features.conversion import arrow_types
from tensorops.features.groups import Group
from tensorops.features.sql.compute import Compute
from tensorops.features.sql.expression import null_sources
from tensorops.ops import OneHot, Step
from tensorops.ops.base import Chain, Stage, inputs_of
from tensorops.ops.one_hot import MAX_SIZE
from tensorops.ops.plan import stages_of

_ROWS = 1 << 12


class StepPlace(NamedTuple):
    """Where a step is in a feature set."""

    chain: int
    position: int


def probe(kind: pa.DataType) -> Spec:
    """Some rows of an input of this type."""
    empty = arrow_types.to_tensor(pa.nulls(0, kind))
    lod = (np.ones(_ROWS, np.int64),) * len(empty.lod)
    return Spec(empty.dtype, (_ROWS, *empty.shape[1:]), lod, _ROWS * dtypes.is_strings(empty.dtype))


def _runnable(step: Step) -> Step:
    if isinstance(step, OneHot) and step.size is None:
        return OneHot(size=MAX_SIZE)
    statistic = statistics.lacked_by(step)
    return statistic.stand_in() if statistic else step


def plans(chains: Sequence[Chain], types: Mapping[str, pa.DataType]) -> dict[int, list[Stage]]:
    """By its number, the stages that each chain will have once it is fitted.

    Those that depend on a type which is not declared are left out.
    """
    columns = {name: probe(types[name]) for name in inputs_of(chains) if name in types}
    planned = {}
    for number, chain in enumerate(chains):
        runnable = replace(chain, steps=[*map(_runnable, chain.steps)])
        if not all(name in columns for name in chain.inputs):
            _try_any_type(runnable, columns)
            continue
        planned[number] = stages_of(runnable, [columns[name] for name in chain.inputs])
        if chain.defines:
            columns[chain.defines] = planned[number][-1].output
    return planned


def _try_any_type(chain: Chain, known: Mapping[str, Spec]) -> None:
    """Refuse steps that fit no column, of values or of lists."""

    def attempt(kind: pa.DataType) -> None:
        unknown = probe(kind)
        unknown.only_nulls = True
        stages_of(chain, [known.get(name, unknown) for name in chain.inputs])

    for element in (pa.int64(), pa.float64()):
        for kind in (pa.list_(pa.list_(element)), pa.list_(element), pa.list_(element, 1 << 8)):
            with suppress(TensorOpsError):
                return attempt(kind)
    return attempt(pa.int64())


def _check_rows(chain: Chain, stages: Sequence[Stage], why: str) -> None:
    for stage in stages:
        if not stage.step.keeps_rows(stage.x):
            error = InvalidArgumentError(
                f"{stage.step.name} does not give a row for each row, from that row alone, "
                f"which {why} needs"
            )
            raise chain.blame_feature(error)


def check(
    chains: Sequence[Chain], types: Mapping[str, pa.DataType], groups: Mapping[str, Group]
) -> dict[str, Spec]:
    """Returns what a call gives, as far as the types tell."""
    all_planned = plans(chains, types)
    for number, stages in all_planned.items():
        chain = chains[number]
        fitted = [at for at, step in enumerate(chain.steps) if statistics.lacked_by(step)]
        _check_rows(chain, stages[: max(fitted, default=0)], "a later step that is fitted")
        if chain.defines:
            _check_rows(chain, stages, "a derived column")
    derived.check_sizes(chains, all_planned)
    vocabulary_dtypes(chains, all_planned)
    list(passes(chains))
    features = {str(chain.feature): chain for chain in chains if chain.section == "features"}
    planned = {
        str(chains[number].feature): stages
        for number, stages in all_planned.items()
        if chains[number].section == "features"
    }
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
                if len(features[each].steps[-1].asked) > 1:
                    raise InvalidArgumentError(f"{quoted(each)} has several outputs")
                _check_rows(features[each], planned.get(each, []), "a group")
            if known := {
                each: planned[each][-1].output for each in group.features if each in planned
            }:
                outputs[f"{name}.output"] = group.plan(known)
        except TensorOpsError as error:
            raise error.within(f"groups[{quoted(name)}]") from None
    return outputs


def lookups(chains: Sequence[Chain]) -> dict[str, list[StepPlace]]:
    """By vocabulary, the steps that use it."""
    found: dict[str, list[StepPlace]] = {}
    for number, chain in enumerate(chains):
        for position, step in enumerate(chain.steps):
            if (statistic := statistics.lacked_by(step)) and statistic.vocabulary:
                found.setdefault(statistic.vocabulary, []).append(StepPlace(number, position))
    return found


def null_refusals(chains: Sequence[Chain]) -> Iterator[tuple[str, Chain]]:
    """Each input with each chain in which its nulls reach an output, or a step that takes none."""
    nulls_from = {name: [name] for name in inputs_of(chains)}
    for chain in chains:
        columns, steps = chain.inputs, chain.steps
        if isinstance(steps[0], Compute):
            columns, steps = null_sources(steps[0].tree), steps[1:]
        inputs = list({name: None for column in columns for name in nulls_from[column]})
        decisive = [step for step in steps if step.null_advice or not step.passes_nulls]
        if decisive[0].null_advice if decisive else chain.is_output:
            yield from ((name, chain) for name in inputs)
        if chain.defines:
            nulls_from[chain.defines] = [] if decisive else inputs


def vocabulary_dtypes(
    chains: Sequence[Chain], planned: Mapping[int, list[Stage]]
) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, places in lookups(chains).items():
        for number, position in (each for each in places if each.chain in planned):
            try:
                dtype = planned[number][position].x.dtype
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


def passes(chains: Sequence[Chain]) -> Iterator[dict[str, list[StepPlace]]]:
    """For each pass over the data, what it fits: by a name for each statistic, its steps.

    A step is fitted in the first pass in which all steps that lead up to it have been.
    """
    waiting: dict[str, list[StepPlace]] = {}
    for number, chain in enumerate(chains):
        for position, step in enumerate(chain.steps):
            if statistic := statistics.lacked_by(step):
                # No vocabulary's name has a slash.
                name = statistic.vocabulary or f"{number}/{position}"
                waiting.setdefault(name, []).append(StepPlace(number, position))
    while waiting:
        first = _first_of(chains, [place for places in waiting.values() for place in places])
        ready = {name: places for name, places in waiting.items() if first.issuperset(places)}
        if not ready:
            name = next(name for name, places in waiting.items() if first.intersection(places))
            raise InvalidArgumentError(f"vocabulary {quoted(name)} would be fitted on its own ids")
        yield ready
        waiting = {name: places for name, places in waiting.items() if name not in ready}


def _first_of(chains: Sequence[Chain], unfitted: Iterable[StepPlace]) -> set[StepPlace]:
    """Those that none of the others leads up to."""
    earliest = {place.chain: place for place in sorted(unfitted, reverse=True)}
    unknown_columns: set[str] = set()
    first = set()
    for number, chain in enumerate(chains):
        has_inputs = unknown_columns.isdisjoint(chain.inputs)
        if has_inputs and number in earliest:
            first.add(earliest[number])
        if chain.defines and (number in earliest or not has_inputs):
            unknown_columns.add(chain.defines)
    return first
