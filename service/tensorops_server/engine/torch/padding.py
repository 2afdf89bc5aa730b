"""pad."""

import math

import torch

from tensorops.data.tensor import Outputs, Tensor
from tensorops.ops import Pad
from tensorops.ops.padding import filler
from tensorops_server.engine.torch import transfer


def pad(op: Pad, x: Tensor) -> Outputs:
    planned, device = op.plan(x.spec)["padded"], x.data.device
    if not planned.size and not op.return_lengths:  # It may declare any number of sequences.
        return op.assemble(x, x.data.new_empty(planned.shape), None)
    firsts, kept, places = (torch.from_numpy(each).to(device) for each in op.spans(x))
    if not planned.size:
        return op.assemble(x, x.data.new_empty(planned.shape), kept)
    width = math.prod(planned.shape[2:])
    fill = transfer.upload(filler(op.pad_value, x.dtype), device)
    rows = torch.cat([x.data.reshape(-1, width), fill.expand(1, width)])
    at = torch.arange(op.length, device=device) - places[:, None]
    is_padding = (at < 0) | (at >= kept[:, None])
    sources = at.add_(firsts[:, None]).masked_fill_(is_padding, -1)  # The filler is the last row.
    return op.assemble(x, rows[sources].view(planned.shape), kept)
