"""unique of whole sequences: each is halved, pair by pair, down to one key that sorts as it did."""

import math
from collections.abc import Callable

import torch

from tensorops.data.tensor import Outputs, Tensor, rows_of
from tensorops.ops import Unique


def unique_sequences(op: Unique, x: Tensor, unique: Callable[[Unique, Tensor], Outputs]) -> Outputs:
    """`unique` is that of elements."""

    def ranked(data: torch.Tensor, dtype: str) -> torch.Tensor:
        inverse: torch.Tensor = unique(op.ranking(), Tensor(data, dtype))["inverse"].data
        return inverse.reshape(-1).long() + 1  # 0 stands for what is past a sequence's end.

    lengths, width, device = x.lod[-1], math.prod(x.shape[1:]), x.data.device
    ranks = ranked(x.data, x.dtype)
    sizes = torch.tensor(lengths * width, device=device)
    while len(ranks) > sizes.count_nonzero():
        ranks, sizes = _pairs(ranks, sizes)
        ranks = ranked(ranks, "int64")
    if width:
        keys = torch.zeros_like(sizes).masked_scatter_(sizes > 0, ranks)
    else:  # Empty rows differ only in their number, which may be vast.
        keys = torch.tensor(lengths, device=device)
    found = unique(op.of_keys(), Tensor(keys, "int64").with_nulls(op.null_sequences(x)))
    first = found["indices"].data.cpu().numpy()
    rows = torch.from_numpy(rows_of(lengths, first if width else first[:0])).to(device)
    values = x.data[rows].reshape(int(lengths[first].sum()), *x.shape[1:])
    return op.assemble_sequences(x, Tensor(values, x.dtype, (lengths[first],)), found)


def _pairs(ranks: torch.Tensor, sizes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A key for each two neighbours in a sequence, and how many keys each sequence has."""
    odd = sizes % 2
    places = (odd.cumsum(0) - odd).repeat_interleave(sizes, output_size=len(ranks))
    places += torch.arange(len(ranks), device=ranks.device)
    evened = ranks.new_zeros(len(ranks) + int(odd.sum())).index_copy_(0, places, ranks)
    return evened[0::2] * (len(ranks) + 1) + evened[1::2], (sizes + odd) // 2
