"""A method's arguments as the model of its op. A loader passes the same ones with every batch."""

import pickle
from collections.abc import Hashable, Mapping
from typing import Any

from tensorops.ops import INPUT, Feature, Op, Pipeline, Transform


class _Absent:
    """The default of a parameter that has other spellings, to tell which one was given."""

    def __repr__(self) -> str:
        return "..."


ABSENT: Any = _Absent()
# Ops that are made anew for each call never come again, so what they can pile up is bounded.
_MOST_KEPT_STEPS = 4096
_LEAST_STEPS = 16
_kept: dict[Hashable, Op] = {}
_kept_steps = 0


def model(kind: type[Op], params: Mapping[str, Any]) -> Op:
    global _kept_steps
    key = _key(kind, params)
    if (op := _kept.get(key)) is not None:
        return op
    op = kind(**{name: value for name, value in params.items() if value is not ABSENT})
    if key is not None:
        steps = max(sum(len(chain.steps) for chain in op.chains([INPUT])), _LEAST_STEPS)
        if (_kept_steps := _kept_steps + steps) > _MOST_KEPT_STEPS:
            _kept.clear()
            _kept_steps = steps
        _kept[key] = op
    return op


def _key(kind: type[Op], params: Mapping[str, Any]) -> Hashable:
    """Equal only for the same arguments, or None.

    Steps and features are frozen and their op keeps them alive, so their addresses will do.
    """
    if kind is Pipeline and all(isinstance(step, Op) for step in params["steps"]):
        return kind, *map(id, params["steps"])
    features = params["features"] if kind is Transform and len(params) == 1 else None
    if type(features) is dict and set(map(type, features.values())) == {Feature}:
        return kind, *features, *map(id, features.values())
    try:
        return kind, pickle.dumps(params)  # Unlike `==`, this tells 0 from -0.0 and 1 from True.
    except Exception:  # The model will say what is wrong with them.
        return None
