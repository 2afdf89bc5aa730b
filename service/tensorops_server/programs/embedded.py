"""The SDK's transport for an engine in the caller's own process."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from multiprocessing.context import get_spawning_popen
from pathlib import Path

import numpy as np

from tensorops.core.calls import FilePath, Info, Request
from tensorops.core.codecs.reading import Allowance
from tensorops.core.errors import InvalidArgumentError, TensorOpsError, TooLargeError, quoted
from tensorops.core.tensor import Outputs, Tensor
from tensorops_server import backends
from tensorops_server.backends.cpu import strided
from tensorops_server.backends.vocabularies import Vocabularies
from tensorops_server.programs.program import Programs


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
        self._programs = Programs(self._backend)
        self._max_reply_bytes = max_reply_bytes

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        """Only a process that is being spawned can be handed memory. Any other loads its own."""
        held = self._backend.vocabularies
        if get_spawning_popen() or held.folder is None:
            return type(self), (*self._arguments, held if held.folder else None)
        digests = {name: each["digest"] for name, each in held.listings().items()}
        return _Copy, (self._arguments, held.folder, digests)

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
            program = self._programs.find(op, inputs, allowance := Allowance())
            job = program.prepare(inputs, self._max_reply_bytes, allowance)
            outputs = job.run()
            for chain, own, stages in job.planned:
                for name in stages[-1].outputs:
                    outputs[chain.prefix + name] = _detached(outputs[chain.prefix + name], own)
            return outputs
        except TensorOpsError as error:
            raise error.within(op.name) from None
        except MemoryError:
            raise TooLargeError(f"{op.name}: this process has too little memory") from None

    def info(self, timeout: float | None) -> Info:
        return self._backend.describe({"max_reply_bytes": self._max_reply_bytes})

    def close(self) -> None:
        """Nothing is open."""


class _Copy:
    """Reads the vocabularies again when it is first used, and refuses any that have changed.

    An error while it is unpickled would kill a pool's worker, and leave the caller waiting.
    """

    def __init__(
        self, arguments: tuple[str, str, int], folder: Path, digests: Mapping[str, str]
    ) -> None:
        self._arguments, self._folder, self._digests = arguments, folder, digests

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return type(self), (self._arguments, self._folder, self._digests)

    @cached_property
    def _loaded(self) -> EmbeddedTransport:
        found = backends.load_vocabularies(self._folder, self._digests)
        digests = {name: each["digest"] for name, each in found.listings().items()}
        for name, digest in self._digests.items():
            if digests.get(name) != digest:
                raise InvalidArgumentError(
                    f"the vocabulary {quoted(name)} in {self._folder} has changed since this "
                    "client was made, and a pickled copy reads it again; make a new client"
                )
        return EmbeddedTransport(*self._arguments, found)

    def call(self, request: Request, timeout: float | None) -> Outputs:
        return self._loaded.call(request, timeout)

    def info(self, timeout: float | None) -> Info:
        return self._loaded.info(timeout)

    def close(self) -> None:
        """Nothing is open."""


def _detached(output: Tensor, inputs: Sequence[Tensor]) -> Tensor:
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
