"""The list of all steps, and reading a chain of them."""

from collections.abc import Sequence

from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.ops.base import Step
from tensorops.ops.hashing import Cross, Hash, HashBucket
from tensorops.ops.join import Join
from tensorops.ops.layout import Fold, Stack, Unfold, Unstack
from tensorops.ops.lookup import Lookup
from tensorops.ops.minhash import MinHash
from tensorops.ops.numbers import Bucketize, Clip, FillNull, Log, Standardize
from tensorops.ops.one_hot import OneHot
from tensorops.ops.padding import Pad
from tensorops.ops.text import Lower, Split, StripPunctuation
from tensorops.ops.unique import Unique

MAX_STEPS = 16
# "x-ref" names a schema of the OpenAPI document.
STEPS_SCHEMA = {"type": "array", "items": {"x-ref": "Step"}, "minItems": 1, "maxItems": MAX_STEPS}

_KINDS: tuple[type[Step], ...] = (
    Unique,
    Unstack,
    Stack,
    Unfold,
    Fold,
    Pad,
    Hash,
    HashBucket,
    Cross,
    Lookup,
    FillNull,
    Clip,
    Log,
    Standardize,
    Bucketize,
    Lower,
    StripPunctuation,
    Split,
    MinHash,
    OneHot,
)
STEPS = {kind.name: kind for kind in _KINDS}


def read_steps(steps: object) -> tuple[Step, ...]:
    """Each step is a model, or what `write_steps` makes of one."""
    if not isinstance(steps, list | tuple):
        raise InvalidTypeError(f"steps={quoted(steps)} must be a list of ops")
    if not 1 <= len(steps) <= MAX_STEPS:
        raise InvalidArgumentError(f"steps has {len(steps)} ops, but must have 1 to {MAX_STEPS}")
    checked: list[Step] = []
    for step in steps:
        try:
            checked.append(read_step(step))
        except TensorOpsError as error:
            raise error.within(f"steps[{len(checked)}]") from None
    return tuple(checked)


def write_steps(steps: Sequence[Step]) -> list[dict[str, object]]:
    return [{"op": step.name, **step.given()} for step in steps]


def read_step(step: object) -> Step:
    if isinstance(step, Step):
        return step
    if not isinstance(step, dict) or not all(isinstance(key, str) for key in step):
        raise InvalidTypeError(f'{quoted(step)} must be an op, in JSON as {{"op": "hash"}}')
    params = dict(step)
    name = params.pop("op", None)
    if name == Join.name:  # It is no op, since only a feature set has tables.
        return Join(**params)
    if not isinstance(name, str) or name not in STEPS:
        raise InvalidArgumentError(f"op={quoted(name)} must be one of {', '.join(STEPS)}")
    return STEPS[name](**params)
