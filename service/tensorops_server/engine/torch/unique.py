"""unique, from a stable sort or a histogram. `torch.unique` cannot give these answers."""

import math
from typing import NamedTuple

import torch

from tensorops.data import dtypes
from tensorops.data.tensor import Outputs, Tensor
from tensorops.ops import Unique
from tensorops.ops.unique import is_narrow
from tensorops_server.engine.hash_constants import INFINITY_BITS
from tensorops_server.engine.torch.unique_sequences import unique_sequences


class _Groups(NamedTuple):
    inverse: torch.Tensor
    counts: torch.Tensor
    first: torch.Tensor


def unique(op: Unique, x: Tensor) -> Outputs:
    if op.of_sequences:
        return unique_sequences(op, x, unique)
    device = x.data.device
    items = x.data.reshape(-1) if op.axis is None else x.data.movedim(op.axis, 0)
    count, kept, sequences = len(items), None, None
    if x.nulls is not None:
        positions, lod = op.present(x)
        kept, sequences = torch.tensor(positions, device=device), lod[-1] if lod else None
        items = items[kept]
    keys = _keys(items.reshape(-1), dtypes.storage(x.dtype), op.equal_nan)
    if op.axis is not None:
        keys = _row_keys(keys.reshape(len(items), math.prod(items.shape[1:])))
    if op.per_sequence:
        sizes = torch.tensor(
            op.items_per_sequence(x) if sequences is None else sequences, device=device
        )
        sequence = torch.repeat_interleave(sizes, output_size=len(keys))
        keys = sequence * len(keys) + _by_sorting(keys).inverse

    if op.consecutive:
        groups = _neighbours(keys)
    else:
        tallied = is_narrow(x.dtype) and op.axis is None and not op.per_sequence and len(keys)
        groups = _by_histogram(keys) if tallied else _by_sorting(keys)
        if not op.sorted:
            first, order = groups.first.sort()
            groups = _Groups(order.argsort()[groups.inverse], groups.counts[order], first)

    values = items[groups.first]
    if op.axis is not None:
        values = values.movedim(0, op.axis).contiguous()
    lengths = None
    if op.per_sequence:
        lengths = torch.bincount(sequence[groups.first], minlength=len(sizes)).cpu().numpy()
    if kept is not None:
        inverse = kept.new_full((count,), -1).index_copy_(0, kept, groups.inverse)
        groups = _Groups(inverse, groups.counts, kept[groups.first])
    inverse, counts, indices = (each.to(getattr(torch, op.index_dtype)) for each in groups)
    return op.assemble(x, values, inverse, counts, indices, lengths)


def _keys(bits: torch.Tensor, dtype: str, equal_nan: bool) -> torch.Tensor:
    """int64 keys that compare as the elements are to."""
    width = 8 * bits.element_size()
    if dtype == "uint64":
        return bits ^ -(2**63)
    if dtype not in dtypes.FLOATS:
        return bits.long() & (1 << width) - 1 if dtype.startswith("u") else bits.long()
    magnitude = bits & (1 << width - 1) - 1
    keys = torch.where(bits < 0, -magnitude, magnitude).long()
    nan = magnitude > INFINITY_BITS[dtype]
    if not nan.any():
        return keys
    return torch.where(nan, INFINITY_BITS[dtype] + (1 if equal_nan else nan.cumsum(0)), keys)


def _row_keys(keys: torch.Tensor) -> torch.Tensor:
    """One key a row: neighbouring columns are ranked as pairs, until one column is left."""
    if not keys.numel():
        return keys.new_zeros(len(keys))
    while keys.shape[1] > 1:
        ranks = _by_sorting(keys.reshape(-1)).inverse.reshape(keys.shape)
        keys = ranks[:, 0::2] * ranks.numel()
        keys[:, : ranks.shape[1] // 2] += ranks[:, 1::2]
    return keys[:, 0]


def _neighbours(keys: torch.Tensor) -> _Groups:
    starts = torch.ones_like(keys, dtype=torch.bool)
    starts[1:] = keys[1:] != keys[:-1]
    first = starts.nonzero()[:, 0]
    return _Groups(starts.cumsum(0) - 1, first.diff(append=first.new_tensor([len(keys)])), first)


def _by_sorting(keys: torch.Tensor) -> _Groups:
    ordered, order = keys.sort(stable=True)
    ids, counts, first = _neighbours(ordered)
    return _Groups(torch.empty_like(ids).scatter_(0, order, ids), counts, order[first])


def _by_histogram(keys: torch.Tensor) -> _Groups:
    bins = keys - keys.min()
    tally = torch.bincount(bins)
    places = torch.arange(len(keys), device=keys.device)
    first = torch.full_like(tally, len(keys)).scatter_reduce_(0, bins, places, "amin")
    present = tally > 0
    return _Groups((present.cumsum(0) - 1)[bins], tally[present], first[present])
