"""How many of a data set's values each vocabulary knows. A high share of others calls for a fit."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tensorops.core.feature_sets.calls import Version
from tensorops.core.ops import Feature, Lookup, Transform
from tensorops.core.tensor import Outputs


class Lookups(NamedTuple):
    known: int = 0
    unknown: int = 0
    null: int = 0


class Watch(NamedTuple):
    vocabulary: str
    output: str
    oov_buckets: int

    def of(self, outputs: Outputs) -> tuple[str, Lookups]:
        ids = outputs[self.output].data
        known, present = np.count_nonzero(ids > self.oov_buckets), np.count_nonzero(ids)
        return self.vocabulary, Lookups(int(known), int(present - known), int(ids.size - present))


def watched(op: Transform, names: Container[str]) -> tuple[Transform, list[Watch]]:
    """With a further feature for the ids of each lookup that is not its feature's last step."""
    features, watches = dict(op.features), []
    for name, feature in op.features.items():
        for position, step in enumerate(feature.steps):
            if isinstance(step, Lookup):
                own = name
                while position < len(feature.steps) - 1 and own in features:
                    own = f"ids {len(features)}" if own == name else f"{own}_"
                features.setdefault(own, Feature(feature.columns, *feature.steps[: position + 1]))
                plain = (
                    step.vocabulary
                    if step.vocabulary in names
                    else step.vocabulary.rpartition("@")[0]
                )
                watches.append(Watch(plain, f"{own}.ids", step.oov_buckets))
    changes: dict[str, object] = {"features": features}
    if isinstance(op, Version):  # It returns only the outputs that it lists.
        changes["alone"] = [*op.alone, *(watch.output for watch in watches)]
    return op.model_copy(update=changes), watches


def total(parts: Iterable[Mapping[str, Lookups]]) -> dict[str, Lookups]:
    found: dict[str, Lookups] = {}
    for part in parts:
        add(found, part.items())
    return found


def add(to: dict[str, Lookups], counts: Iterable[tuple[str, Lookups]]) -> None:
    for name, own in counts:
        to[name] = Lookups(*map(sum, zip(to.get(name, Lookups()), own, strict=True)))
