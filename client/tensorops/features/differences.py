"""What differs between two versions, and which outputs of the older one that spoils."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorops.errors import quoted
from tensorops.features import numbering, stored
from tensorops.features.feature_set import FeatureSet
from tensorops.features.meanings import Meanings
from tensorops.ops import Keep, Lookup, OneHot
from tensorops.ops.base import Chain, PassThrough

_MOST_SHOWN = 100
_GREATEST_EXACT = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}


class Differences(NamedTuple):
    changes: list[str]
    """A line for each part that is not the same."""
    broken: dict[str, str]
    """Each output of the older version that does not keep its meaning, with the reason."""


def between(old: FeatureSet, new: FeatureSet, renumbered: Collection[str]) -> Differences:
    """`renumbered` are the vocabularies of `new` that do not start with those of `old`."""
    changes = [*_changes("", _shown(old), _shown(new)), *_changed_files(old, new, renumbered)]
    if needed := [name for name in new.feature_inputs if name not in old.feature_inputs]:
        changes.append(f"a call that does not choose its outputs now needs {quoted(needed)}")
    if not changes and old.digest != new.digest:
        changes = ["only the order of the description differs"]
    return Differences(changes, _broken(old, new, renumbered))


def _shown(version: FeatureSet) -> dict[str, Any]:
    """The description, in which an expression has only its text and the values of its constants."""
    sections = version.description()
    for key in ("tables", "derived", "labels", "zones"):
        sections.setdefault(key, {})
    for name, column in sections["derived"].items():
        if "sql" in column:
            constants = [each["value"] for each in column["constants"]]
            sections["derived"][name] = {"sql": column["sql"], "constants": constants}
    return sections


def _changes(path: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict) and old.get("op", 0) == new.get("op", 0):
        for key in old | new:
            place = f"{path}[{quoted(key)}]" if path else key
            if key in old and key in new:
                yield from _changes(place, old[key], new[key])
            elif key in old:
                yield f"{place}: removed"
            else:
                yield f"{place}: added {_short(new[key])}"
    elif path.endswith("['steps']") and isinstance(old, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from _changes(f"{path}[{position}]", *pair)
    elif json.dumps(old) != json.dumps(new):
        yield f"{path}: {_short(old)} -> {_short(new)}"


def _short(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= _MOST_SHOWN else f"{text[:_MOST_SHOWN]}..."


def _changed_files(old: FeatureSet, new: FeatureSet, renumbered: Collection[str]) -> Iterator[str]:
    for name in {**old.fitted, **new.fitted}:
        before, after = old.fitted.get(name), new.fitted.get(name)
        if name.startswith(stored.TABLE_PREFIX):
            file, noun, verdict = (
                f"table {name.removeprefix(stored.TABLE_PREFIX)}",
                "rows",
                "refreshed",
            )
        else:
            file, noun = f"vocabulary {name}", "values"
            verdict = "with other ids" if name in renumbered else "every id kept"
        if before and after and before != after:
            yield f"{file}: {before.size:,} -> {after.size:,} {noun}, {verdict}"
        elif before != after:
            yield f"{file}: {'added' if after else 'removed'}"


def _broken(old: FeatureSet, new: FeatureSet, renumbered: Collection[str]) -> dict[str, str]:
    rezoned = any(new.zones.get(name, offsets) != offsets for name, offsets in old.zones.items())
    before, after = Meanings(old), Meanings(new, renumbered=renumbered, rezoned=rezoned)
    added = _added_ids(old, new)
    successors = {chain.feature: chain for chain in new.chains if chain.is_output}

    def fault_of_feature(chain: Chain) -> str | None:
        name = str(chain.feature)
        if not (successor := successors.get(name)):
            return "it is gone"
        if before.of(chain) != after.of(successor):
            return "its inputs, steps, constants or ids differ"
        if chain.steps[-1].asked != successor.steps[-1].asked:
            return "its tensors have other names"
        return _stricter_input(name, old, new) or added[name].fault

    faults = {str(each.feature): fault_of_feature(each) for each in old.chains if each.is_output}
    outputs = {name: _fault_of_group(name, old, new, faults, added) for name in old.groups}
    for name in _returned(old) - _returned(new) - old.groups.keys():
        faults[name] = faults[name] or "a call no longer returns it, unless it asks for it"
    for name in new.groups.keys() - old.groups.keys():
        if name in faults:
            faults[name] = faults[name] or "its name now stands for a group"
    return {name: fault for name, fault in [*faults.items(), *outputs.items()] if fault}


def _returned(version: FeatureSet) -> set[str]:
    """What a call gives if it does not choose."""
    grouped = {name for group in version.groups.values() for name in group.features}
    return (version.features.keys() - grouped) | version.groups.keys()


def _stricter_input(output: str, old: FeatureSet, new: FeatureSet) -> str | None:
    known = old.inputs_of([output])
    for name in sorted(new.inputs_of([output])):
        if name not in known:
            return f"it now needs the input {quoted(name)}"
        before, after = old.declared[name], new.declared[name]
        if after.text_only and not before.text_only:
            return f"the input {quoted(name)} no longer takes a number"
        if (before.invalid, after.invalid) == ("null", "refuse"):
            return f"the input {quoted(name)} now refuses an invalid value"
    return None


class _AddedIds(NamedTuple):
    """The ids that a column can now hold and could not before."""

    ids: range = range(0)
    fault: str | None = None
    """Why a model would not see them as new ids."""


def _added_ids(old: FeatureSet, new: FeatureSet) -> dict[str, _AddedIds]:
    """Those of each feature and label of `new`."""
    sizes = {
        name: range(old.fitted[name].size, each.size)
        for name, each in new.fitted.items()
        if name in old.fitted
    }
    derived: dict[str, _AddedIds] = {}
    outputs = {}
    for chain in new.chains:
        added = _followed(chain, [derived[x] for x in chain.inputs if x in derived], sizes)
        if chain.defines:
            derived[chain.defines] = added
        else:
            outputs[str(chain.feature)] = added
    return outputs


def _followed(chain: Chain, taken: Sequence[_AddedIds], rows: Mapping[str, range]) -> _AddedIds:
    """`rows` are those that each vocabulary has gained."""
    for each in taken:
        if each.fault:
            return each
    spans = [each.ids for each in taken if each.ids] or [range(0)]
    ids = range(min(each.start for each in spans), max(each.stop for each in spans))
    for step in chain.steps:
        if ids and isinstance(step, numbering.REARRANGING):
            if ids.start <= (filler := numbering.filler_of(step)) < ids.stop:
                return _AddedIds(fault=f"{step.name} fills in {filler}, which is now a value's id")
        elif ids and not isinstance(step, Keep | PassThrough | OneHot):
            return _AddedIds(fault=f"new ids reach {step.name}, which does not keep them apart")
        if isinstance(step, OneHot):
            ids = range(0)
        elif isinstance(step, Lookup):
            gained, first = rows.get(step.vocabulary, range(0)), 1 + step.oov_buckets
            ids = range(first + gained.start, first + gained.stop)
    return _AddedIds(ids)


def _fault_of_group(
    name: str,
    old: FeatureSet,
    new: FeatureSet,
    faults: Mapping[str, str | None],
    added: Mapping[str, _AddedIds],
) -> str | None:
    if (group := old.groups[name]) != new.groups.get(name):
        return (
            "its features, their order, its layout or its dtype differ"
            if name in new.groups
            else "it is gone"
        )
    for member in group.features:
        if faults[member]:
            return f"it holds {quoted(member)}"
        if group.dtype and (ids := added[member].ids):
            greatest = _GREATEST_EXACT.get(group.dtype) or np.iinfo(group.dtype).max
            if ids[-1] > greatest:
                return f"{group.dtype} cannot hold the new ids of {quoted(member)}"
    return None
