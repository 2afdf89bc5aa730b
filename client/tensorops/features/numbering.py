"""What a feature's ids stand for, and how many there are."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tensorops import ops
from tensorops.data import dtypes, lists
from tensorops.data.strings import arrow_numbers
from tensorops.data.tensor import offsets_of
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.features.conversion import arrow_types
from tensorops.ops.base import Chain, PassThrough
from tensorops.ops.one_hot import MAX_SIZE
from tensorops.wire.tables import cells

REARRANGING = ops.Pad | ops.Unfold | ops.Unique | ops.Stack | ops.Unstack | ops.FillNull
_NUMBERING = ops.Lookup | ops.Bucketize | ops.HashBucket | ops.Cross | ops.Hash


def steps_up_to(chain: Chain, position: int, chains: Sequence[Chain]) -> list[ops.Step]:
    """Those before this position, after those of the derived columns that lead up to the chain."""
    defining = {each.defines: each for each in chains}
    steps = [*chain.steps[:position]]
    while chain.inputs[0] in defining:
        chain = defining[chain.inputs[0]]
        steps[:0] = chain.steps
    return [step for step in steps if not isinstance(step, ops.Keep | PassThrough)]


def _numbering(steps: Sequence[ops.Step]) -> tuple[ops.Step | None, int]:
    """The step that makes the ids, and the greatest id that a later one adds."""
    added = 0
    for step in reversed(steps):
        if not isinstance(step, REARRANGING):
            return step, added
        added = max(added, filler_of(step))
    return None, added


def filler_of(step: ops.Step) -> int:
    """The id that a rearranging step puts where there is none."""
    value = getattr(step, "pad_value", getattr(step, "value", 0))
    return int(value) if isinstance(value, int | float) else 0


def _count(steps: Sequence[ops.Step], sizes: Mapping[str, int]) -> int | None:
    step, added = _numbering(steps)
    if isinstance(step, ops.HashBucket | ops.Cross | ops.Hash):
        return max(step.mod_by, added + 1)
    if isinstance(step, ops.Bucketize) and step.boundaries is not None:
        return max(step.mask + len(step.boundaries), added) + 1
    if isinstance(step, ops.Lookup) and step.vocabulary in sizes:
        return max(step.oov_buckets + sizes[step.vocabulary], added) + 1
    return None


def count(feature: str, steps: Sequence[ops.Step], sizes: Mapping[str, int]) -> int:
    if (found := _count(steps, sizes)) is not None:
        return found
    is_unfitted = isinstance(_numbering(steps)[0], _NUMBERING)
    why = "is not fitted yet" if is_unfitted else "gives no ids: it has no lookup, hash or buckets"
    raise InvalidArgumentError(f"the feature {quoted(feature)} {why}")


def with_one_hot_sizes(chains: Sequence[Chain], sizes: Mapping[str, int]) -> list[Chain]:
    """Give each one_hot the number of ids before it, if that is known with these vocabularies."""
    sized = list(chains)
    for number, chain in enumerate(chains):
        steps = [*chain.steps]
        for position, step in enumerate(steps):
            if isinstance(step, ops.OneHot):
                try:
                    steps[position] = _sized(step, steps_up_to(chain, position, chains), sizes)
                except TensorOpsError as error:
                    raise chain.blame(error, position) from None
                sized[number] = replace(chain, steps=tuple(steps))
    return sized


def _sized(step: ops.OneHot, before: Sequence[ops.Step], sizes: Mapping[str, int]) -> ops.OneHot:
    source, size = _numbering(before)[0], step.size or _count(before, sizes)
    if size is None and not isinstance(source, _NUMBERING):
        raise InvalidArgumentError(
            "give size, or put lookup, bucketize, hash_bucket or cross before it"
        )
    if size is not None and size > MAX_SIZE:
        raise InvalidArgumentError(
            f"there are {size} ids, past its limit of {MAX_SIZE}; lower mod_by, or the "
            "vocabulary's top_k, or give the ids to an embedding table"
        )
    # A later version of a vocabulary has more ids, and the width must stay.
    may_grow = isinstance(source, ops.Lookup) and size != 1
    unknown_id = 1 if may_grow and step.unknown_id is None else step.unknown_id
    return ops.OneHot(size=size, unknown_id=unknown_id)


def lookup_of(feature: str, steps: Sequence[ops.Step]) -> ops.Lookup:
    if not isinstance(step := _numbering(steps)[0], ops.Lookup):
        raise InvalidArgumentError(f"the ids of {quoted(feature)} do not come from a lookup")
    return step


def decoded(ids: Any, values: pa.Array, step: ops.Lookup, count: int) -> pa.Array:
    if hasattr(ids, "to_arrow"):  # A `Ragged`, or a Polars column.
        ids = ids.to_arrow()
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        x = arrow_types.to_tensor(ids)
    elif isinstance(ids, list | tuple):
        x = cells.to_tensor(ids)
    else:
        x = lists.from_array(np.atleast_1d(ids.cpu() if hasattr(ids, "cpu") else ids))
    if x.dtype not in dtypes.INTEGERS:
        raise InvalidTypeError(f"the ids are {x.dtype}, but must be integers")
    numbers = (x.data if x.nulls is None else x.data * ~x.nulls).reshape(-1)
    if numbers.size and not 0 <= numbers.min() <= numbers.max() < count:
        raise InvalidArgumentError(
            f"the ids must lie in [0, {count}); are they of another version?"
        )
    rows = numbers.astype(np.int64) - 1 - step.oov_buckets
    found = values.take(arrow_numbers(rows, (rows < 0) | (rows >= len(values))))
    for axis in range(len(x.shape) - 1, 0, -1):
        kind = pa.list_(found.type, x.shape[axis])
        found = pa.Array.from_buffers(kind, math.prod(x.shape[:axis]), [None], children=[found])
    for lengths in reversed(x.lod):
        found = pa.LargeListArray.from_arrays(arrow_numbers(offsets_of(lengths)), found)
    return found
