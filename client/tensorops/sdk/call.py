"""One call of the SDK, apart from its I/O: from the caller's input to the caller's result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorops.core import buffers, dtypes
from tensorops.core.calls import Request
from tensorops.core.errors import TensorOpsError
from tensorops.core.ops import INPUT, Op, Stack, Unique, Unstack
from tensorops.core.ops.base import Chain, Stage
from tensorops.core.ops.plan import plan
from tensorops.core.tensor import Outputs, Tensor
from tensorops.sdk import inputs, table_inputs
from tensorops.sdk.arrays import to_array
from tensorops.sdk.ragged import Ragged
from tensorops.sdk.results import UniqueResult

if TYPE_CHECKING:
    from tensorops.sdk.linear import Sender

_NARROW_FROM = 1 << 16


class PreparedCall:
    def __init__(self, op: Op, x: Any, *, remote: bool) -> None:
        try:
            tensors, given = table_inputs.read(op, x) if op.takes_table else _one_input(op, x)
            planned = plan(op, tensors)
            self._chains = [_ChainResult(*each, given) for each in planned.chains]
        except TensorOpsError as error:
            raise error.within(op.name) from None
        # Widening positions here is faster than the wire.
        narrow = remote and sum([s[-1].x.size for _, s in planned.chains]) >= _NARROW_FROM
        self.request = Request(op.derived(_narrowed) if narrow else op, tensors, planned)

    def result(self, outputs: Outputs, blocking: Callable[[], Sender]) -> Any:
        """`blocking` gives the client that a backward pass is to call."""
        if (first := self._chains[0]).feature is None:
            return first.build(outputs, blocking)
        return {each.feature: each.build(outputs, blocking) for each in self._chains}


def _narrowed(op: Op) -> Op:
    return op.narrowed().for_reuse()


def _takes_pieces(op: Op) -> bool:
    (chain,) = op.chains([INPUT])
    return isinstance(chain.steps[0], Stack)


def _one_input(op: Op, x: Any) -> table_inputs.Table:
    x = inputs.stacked(x) if op.derived(_takes_pieces) else x
    return table_inputs.Table({INPUT: inputs.to_tensor(x)}, {INPUT: x})


class _ChainResult:
    """Gives a chain's outputs the form of its first input: NumPy or torch, with its gradient."""

    def __init__(self, chain: Chain, stages: list[Stage], given: Mapping[str, object]) -> None:
        self.feature = chain.feature
        self._chain, self._steps, self._stages = chain, chain.steps, stages
        x = given.get(chain.inputs[0])
        values = x.values if isinstance(x, Ragged) else x
        is_plain = values is None or type(values) is np.ndarray
        self._torch: Any = values if not is_plain and inputs.is_torch(values) else None
        try:
            self._differentiable = self._torch is not None and self._wants_gradient()
        except TensorOpsError as error:
            raise chain.blame_feature(error) from None

    def _wants_gradient(self) -> bool:
        from tensorops.sdk import autograd

        return autograd.is_wanted(self._torch, self._stages)

    def build(self, of_call: Outputs, blocking: Callable[[], Sender]) -> Any:
        results: dict[str, Any] = {}
        for name, spec in self._stages[-1].outputs.items():
            tensor = of_call[self._chain.prefix + name]
            array = self._array(tensor, spec.dtype)
            if self._differentiable and not results:
                from tensorops.sdk import autograd

                array = autograd.attach(self._torch, array, self._stages, blocking)
            results[name] = Ragged(array, tensor.lod) if tensor.lod else array
        last = self._steps[-1]
        if isinstance(last, Unique):
            return UniqueResult(results)
        first, *others = results.values()
        if isinstance(last, Unstack):
            # Iterating over a vector would give NumPy's scalars, not 0-d arrays.
            vector = isinstance(first, np.ndarray) and first.ndim == 1
            return [first[i, ...] for i in range(len(first))] if vector else list(first)
        return (first, *others) if others else first

    def _array(self, tensor: Tensor, dtype: str) -> Any:
        if dtype not in dtypes.NUMPY:
            return to_array(tensor)
        array = tensor.data
        if tensor.dtype != dtype or not array.flags.writeable:
            array = buffers.converted(array.reshape(-1), dtype).reshape(array.shape)
        if self._torch is None:
            return array
        from tensorops.sdk import torch_arrays

        return torch_arrays.from_numpy(array).to(self._torch.device)
