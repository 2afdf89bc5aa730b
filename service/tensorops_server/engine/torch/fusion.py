"""Whether the fused hash kernel can run on a device, which only a launch can tell.

Triton builds its launcher when it is first used. That takes a C compiler, `Python.h`,
`libcuda.so.1` and a writable cache, and some builds of torch come without Triton.
"""

import logging
from collections.abc import Callable
from functools import cache

import torch

log = logging.getLogger(__name__)

HashRows = Callable[[torch.Tensor, int, int], torch.Tensor]


def hash_rows_on(device: torch.device) -> HashRows | None:
    return launched(device) if device.type == "cuda" else None


@cache
def launched(device: torch.device) -> HashRows | None:
    row = torch.zeros((1, 1), dtype=torch.int64, device=device)
    try:
        from tensorops_server.engine.torch.fused_hash import hash_rows

        hash_rows(row, 1, 2)
    except torch.OutOfMemoryError:
        raise  # It passes, so the next call tries again.
    except Exception as error:
        log.warning("Triton cannot start, so hash takes a slower path: %r", error)
        return None
    return hash_rows
