"""What a changed description takes over from the version that it extends."""

import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from tensorops.errors import InvalidTypeError, quoted
from tensorops.features import checks
from tensorops.features.conversion.input import Input
from tensorops.features.feature_set import FeatureSet
from tensorops.features.meanings import Meaning, Meanings
from tensorops.features.sql.expression import Expression
from tensorops.ops import Bucketize, Join, OneHot, Standardize, Step
from tensorops.ops.base import Chain


def with_inputs_of(parent: FeatureSet, described: FeatureSet) -> FeatureSet:
    """With the types, the `text_only` and the null markers that an earlier fit may have found."""
    inputs = dict(described.declared)
    for name in described.columns:
        if before := parent.declared.get(name):
            now = inputs.setdefault(name, Input(before.type))
            if before.text_only and now.type == before.type:
                inputs[name] = replace(now, text_only=True)
    if others := [each for each in parent.null_values if each not in described.null_values]:
        _warn(f"the set keeps the null_values {quoted(others)} of the version that it extends")
    markers = dict.fromkeys([*parent.null_values, *described.null_values])
    return described.changed(inputs=inputs, null_values=list(markers))


def tables_kept(parent: FeatureSet, described: FeatureSet) -> list[str]:
    """Those whose stored copy is what a fit of this description would store."""

    def joins_key(each: FeatureSet, table: str) -> bool:
        steps = [step for chain in each.chains for step in chain.steps if isinstance(step, Join)]
        return (table, each.tables[table].key) in {(step.table, step.column) for step in steps}

    return [
        name
        for name, table in described.tables.items()
        if table == parent.tables.get(name)
        and joins_key(described, name) <= joins_key(parent, name)
        and {*described.null_values} == {*parent.null_values}
    ]


def with_constants_of(parent: FeatureSet, typed: FeatureSet) -> tuple[FeatureSet, list[str]]:
    """The set with the constants of all that is unchanged, and the vocabularies that it keeps."""
    kept = _vocabularies_kept(parent, typed)
    old = Meanings(parent)
    new = Meanings(typed, renumbered=checks.lookups(typed.chains).keys() - kept)
    predecessors = {_key(chain): chain for chain in parent.chains}
    chains, expressions = [], {}
    for chain in typed.chains:
        name = str(chain.feature)
        column = typed.derived[name] if chain.defines else None
        if not isinstance(column, Expression):
            if predecessor := predecessors.get(_key(chain)):
                chain = _with_steps_of(predecessor, chain, old, new)
            chains.append(chain)
        elif chain.defines == name:  # The others are the hidden columns of its aggregates.
            expressions[name] = _with_aggregates_of(parent.derived.get(name), column, old, new)
            if expressions[name].constants is not None:
                whole = expressions[name].features(name, typed.zones)[name]
                chain = replace(chain, steps=whole.steps, inputs=whole.columns)
        new.define(chain)
    sections = typed.with_steps_of(chains)
    sections["derived"] |= expressions
    zones = {name: parent.zones.get(name, offsets) for name, offsets in typed.zones.items()}
    inheritor = typed.changed(**sections, zones=zones)
    _warn_of_other_feeds(_feeds(parent, old), _feeds(inheritor, Meanings(inheritor)), kept)
    return inheritor, kept


def _key(chain: Chain) -> tuple[bool, str | None]:
    """A derived column may have a feature's name, while a feature may become a label."""
    return chain.is_output, chain.defines or chain.feature


def _vocabularies_kept(parent: FeatureSet, typed: FeatureSet) -> list[str]:
    """Those with the same name, and with the same type or a wider one."""
    before, now = (
        checks.vocabulary_dtypes(each.chains, checks.plans(each.chains, each.types))
        for each in (parent, typed)
    )
    kept = []
    for name in (name for name in now if name in before):
        with suppress(InvalidTypeError):
            if checks.common_dtype(before[name], now[name]) == now[name]:
                kept.append(name)
        if name not in kept:
            _warn(
                f"vocabulary {quoted(name)} held {before[name]} and now holds {now[name]}, so it "
                "is fitted anew, with other ids"
            )
    return kept


def _with_steps_of(predecessor: Chain, chain: Chain, old: Meanings, new: Meanings) -> Chain:
    """A step inherits from one that the same values reached, whatever its position was."""
    fitted = {
        (old.taken_by(predecessor, position), step.name): step
        for position, step in enumerate(predecessor.steps)
    }
    for position, step in enumerate(chain.steps):
        before = fitted.get((new.taken_by(chain, position), step.name))
        if before and _completes(before, step):
            _warn_of_fewer_buckets(before, step, chain)
            steps = *chain.steps[:position], _inherited(before, step), *chain.steps[position + 1 :]
            chain = replace(chain, steps=steps)
    return chain


def _completes(before: Step, step: Step) -> bool:
    """Whether `fit` could have made the earlier step of this one."""
    if isinstance(before, Bucketize) and isinstance(step, Bucketize):
        return len(before.boundaries or ()) < (step.quantiles or 0)
    return isinstance(step, Standardize | OneHot) and step.given().items() <= before.given().items()


def _inherited(before: Step, step: Step) -> Step:
    if isinstance(before, Bucketize) and isinstance(step, Bucketize):
        return Bucketize(boundaries=before.boundaries, mask=step.mask)
    return before


def _warn_of_fewer_buckets(before: Step, step: Step, chain: Chain) -> None:
    """A version does not tell whether it had fewer quantiles, or dropped repeated boundaries."""
    if isinstance(before, Bucketize) and isinstance(step, Bucketize):
        buckets = len(before.boundaries or ()) + 1
        if buckets != step.quantiles:
            _warn(
                f"{chain.section}[{quoted(chain.feature)}] keeps its {buckets} buckets, although "
                f"it has quantiles={step.quantiles}; to fit them anew, give it another name"
            )


def _with_aggregates_of(
    before: object, now: Expression, old: Meanings, new: Meanings
) -> Expression:
    """An expression keeps its constants unless one of its aggregates is new."""
    known = {}
    if isinstance(before, Expression):
        known = dict(zip(map(old.of_tree, before.aggregates), before.constants or (), strict=True))
    needed = [*map(new.of_tree, now.aggregates)]
    if now.constants is not None or not all(each in known for each in needed):
        return now
    return replace(now, constants=tuple(known[each] for each in needed))


def _feeds(of_set: FeatureSet, meanings: Meanings) -> dict[str, set[tuple[Meaning, ...]]]:
    """By vocabulary, what is looked up in it."""
    return {
        name: {meanings.taken_by(of_set.chains[number], position) for number, position in places}
        for name, places in checks.lookups(of_set.chains).items()
    }


def _warn_of_other_feeds(
    before: Mapping[str, set[tuple[Meaning, ...]]],
    now: Mapping[str, set[tuple[Meaning, ...]]],
    kept: Collection[str],
) -> None:
    for name in kept:
        if before[name] - now[name] and now[name] - before[name]:
            _warn(
                f"vocabulary {quoted(name)} keeps its ids, but what feeds it has changed, so they "
                "may stand for other things; to fit it anew, give it another name"
            )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
