"""The SDK's transport for an engine in the caller's own process."""

import os
from multiprocessing.context import get_spawning_popen
from typing import Self

import numpy as np

from tensorops.core.errors import InvalidArgumentError, TensorOpsError, TooLargeError
from tensorops.core.tensor import Outputs, Tensor
from tensorops.sdk.transports.base import FilePath, Info, Request
from tensorops_server import backends
from tensorops_server.backends.cpu import strided
from tensorops_server.backends.vocabularies import Vocabularies
from tensorops_server.engine import compute


class EmbeddedTransport:
    def __init__(
        self,
        device: str,
        backend: str,
        max_reply_bytes: int,
        vocabularies: Vocabularies | FilePath | None = None,
    ) -> None:
        self._arguments = (device, backend, max_reply_bytes)
        self._process = os.getpid()
        device = backends.choose_device(device)
        backend = backends.choose_backend(backend, device)
        if not isinstance(vocabularies, Vocabularies):
            vocabularies = backends.load_vocabularies(vocabularies)
        self._backend = backends.create(backend, device, 0, None, vocabularies)
        self._max_reply_bytes = max_reply_bytes

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """Only a process that is being spawned can be handed memory. Any other loads its own."""
        held = self._backend.vocabularies
        return type(self), (*self._arguments, held if get_spawning_popen() else held.folder)

    def _adopt(self) -> None:
        """Make what a fork inherited usable."""
        if self._backend.device != "cpu":
            raise InvalidArgumentError(
                'CUDA cannot survive a fork; use multiprocessing_context="spawn"'
            )
        if self._backend.name == "torch":
            import torch

            torch.set_num_threads(1)  # OpenMP would wait for threads that only the parent has.
        self._process = os.getpid()

    def call(self, request: Request, timeout: float | None) -> Outputs:
        if self._process != os.getpid():
            self._adopt()
        op, inputs = request.op, request.inputs
        try:
            compute.check(self._backend, request.plan, self._max_reply_bytes)
            outputs = compute.run(self._backend, request.plan, inputs)
            for chain, stages in request.plan.chains:
                is_fresh = chain.steps[-1].name in self._backend.fresh_outputs
                for name in stages[-1].outputs:
                    output = outputs[key := chain.prefix + name]
                    if output.lod or not is_fresh:
                        outputs[key] = _detached(output, [inputs[each] for each in chain.inputs])
            return outputs
        except TensorOpsError as error:
            raise error.within(op.name) from None
        except MemoryError:
            raise TooLargeError(f"{op.name}: this process has too little memory") from None

    def info(self, timeout: float | None) -> Info:
        return compute.describe(self._backend, {"max_reply_bytes": self._max_reply_bytes})

    def close(self) -> None:
        """Nothing is open."""


def _detached(output: Tensor, inputs: list[Tensor]) -> Tensor:
    """What the wire would make of an output: row-major, and sharing nothing with an input."""
    data, lod = output.data, output.lod
    if isinstance(data, np.ndarray):
        apart = data.flags.c_contiguous
        for x in inputs:
            apart &= not (isinstance(x.data, np.ndarray) and np.may_share_memory(data, x.data))
        data = data if apart else strided.copy(data)
    if lod:
        given = {id(level) for x in inputs for level in x.lod}
        lod = tuple(level.copy() if id(level) in given else level for level in lod)
    return Tensor(data, output.dtype, lod)
