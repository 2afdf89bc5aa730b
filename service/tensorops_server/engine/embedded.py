"""The SDK's transport for an engine in the caller's own process."""

import numpy as np

from tensorops.core import dtypes
from tensorops.core.errors import TensorOpsError, TooLargeError
from tensorops.core.tensor import Outputs, Tensor
from tensorops.sdk.transports.base import Info, Request
from tensorops_server import backends
from tensorops_server.backends.cpu import strided
from tensorops_server.engine import compute


class EmbeddedTransport:
    def __init__(self, device: str, backend: str, max_reply_bytes: int) -> None:
        device = backends.choose_device(device)
        self._backend = backends.create(backends.choose_backend(backend, device), device)
        self._max_reply_bytes = max_reply_bytes

    def call(self, request: Request, timeout: float | None) -> Outputs:
        op, x = request.op, request.x
        try:
            compute.plan(self._backend, op, x.spec, self._max_reply_bytes)
            outputs = compute.run(self._backend, op, x)
            return {name: _detached(tensor, x) for name, tensor in outputs.items()}
        except TensorOpsError as error:
            raise error.within(op.name) from None
        except MemoryError:
            raise TooLargeError(f"{op.name}: this process has too little memory") from None

    def info(self, timeout: float | None) -> Info:
        return compute.describe(self._backend, {"max_reply_bytes": self._max_reply_bytes})

    def close(self) -> None:
        """Nothing is open."""


def _detached(output: Tensor, x: Tensor) -> Tensor:
    """What the wire would make of an output: row-major, and sharing nothing with the input."""
    data = output.data
    if output.dtype != dtypes.STRING:
        shared = x.dtype != dtypes.STRING and np.may_share_memory(data, x.data)
        if shared or not data.flags.c_contiguous:
            data = strided.copy(data)
    lod = tuple(
        level.copy() if any(level is own for own in x.lod) else level for level in output.lod
    )
    return Tensor(data, output.dtype, lod)
