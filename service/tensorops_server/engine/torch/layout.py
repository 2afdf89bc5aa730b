"""unstack, stack, unfold and fold."""

import math

import numpy as np
import torch

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Outputs, Tensor, offsets_of
from tensorops.ops import Fold, Stack, Unfold, Unstack
from tensorops.ops.layout import around
from tensorops.ops.padding import filler
from tensorops_server.engine.torch import transfer

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def unstack(op: Unstack, x: Tensor) -> Outputs:
    return {"pieces": Tensor(x.data.movedim(op.axis, 0).contiguous(), x.dtype)}


def stack(op: Stack, x: Tensor) -> Outputs:
    return {"output": Tensor(x.data.movedim(0, op.axis).contiguous(), x.dtype)}


def unfold(op: Unfold, x: Tensor) -> Outputs:
    planned = op.plan(x.spec)["windows"]
    if not planned.size:
        return {"windows": Tensor(x.data.new_empty(planned.shape), x.dtype, planned.lod)}
    shape = x.shape or (1,)
    outer, length, inner = around(shape, op.axis % len(shape))
    data = x.data.reshape(outer, length, inner)
    fill = transfer.upload(filler(op.pad_value, x.dtype), data.device)
    if op.is_view(x):
        if any(added := (op.pad_before, op.after(length))):
            before, after = (fill.expand(outer, n, inner) for n in added)
            data = torch.cat([before, data, after], dim=1)
        windows = data.unfold(1, op.size, min(op.step, data.shape[1]))
    else:
        lengths = x.lod[-1] if x.lod else np.full(outer, length)
        counts = planned.lod[-1] if x.lod else np.full(outer, op.count(length))
        rows = torch.cat([data.reshape(outer * length, inner), fill.expand(1, inner)])
        windows = rows[_places(op, lengths, counts, data.device)].transpose(1, 2).contiguous()
    return {"windows": Tensor(windows.view(planned.shape), x.dtype, planned.lod)}


def _places(op: Unfold, lengths: Array, counts: Array, device: torch.device) -> torch.Tensor:
    """The row of each element of each window; -1, where the filler is, for padding."""
    starts, firsts = (torch.tensor(offsets_of(each), device=device) for each in (lengths, counts))
    sequence = torch.repeat_interleave(firsts.diff())
    lo, hi = starts[sequence, None], starts[sequence + 1, None]
    window = torch.arange(len(sequence), device=device) - firsts[sequence]
    places = lo - op.pad_before + window[:, None] * op.step + torch.arange(op.size, device=device)
    return places.masked_fill_((places < lo) | (places >= hi), -1)


def fold(op: Fold, x: Tensor) -> Outputs:
    planned = op.plan(x.spec)["output"]
    if not x.data.numel():
        return {"output": Tensor(x.data.new_zeros(planned.shape), x.dtype)}
    # The fifth axis is for the two parts of a complex number.
    shape = (*around(x.shape[:-1], op.axis % len(planned.shape)), x.shape[-1], -1)
    if x.dtype in dtypes.INTEGERS:
        out = _summed(op, x.data.reshape(shape))
    else:
        kind = getattr(torch, x.dtype).to_real()
        windows = x.data.reshape(-1).view(kind).reshape(shape)
        sums = _summed(op, windows.to(torch.promote_types(kind, torch.float32)))
        if op.reduce == "mean":
            sums /= torch.tensor(op.overlaps(x.shape[-1])).to(sums)[:, None, None]
        # Processors differ in which NaN a sum gives.
        nan = np.array(math.nan, str(kind).removeprefix("torch.")).view(f"i{kind.itemsize}")
        out = sums.to(kind).view(_INTEGERS[kind.itemsize]).masked_fill_(sums.isnan(), int(nan))
    return {"output": Tensor(out.reshape(-1).view(x.data.dtype).reshape(planned.shape), x.dtype)}


def _summed(op: Fold, windows: torch.Tensor) -> torch.Tensor:
    """Both loops add to each place in window order. The shorter one is taken."""
    outer, count, inner, size, parts = windows.shape
    step = min(op.step, op.length)
    out = windows.new_zeros(outer, max(op.length, (count - 1) * step + size), inner, parts)
    if count <= size:
        for w in range(count):
            out[:, w * step : w * step + size] += windows[:, w].transpose(1, 2)
    else:
        for k in reversed(range(size)):
            out[:, k : k + (count - 1) * step + 1 : step] += windows[:, :, :, k]
    return out[:, : op.length].contiguous()
