"""One call of the SDK, apart from its I/O: from the caller's input to the caller's result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorops.data import buffers, dtypes
from tensorops.data.tensor import Inputs, Outputs, Tensor
from tensorops.errors import TensorOpsError
from tensorops.ops import INPUT, Op, Stack, Unique, Unstack
from tensorops.ops.base import Chain, Stage
from tensorops.ops.plan import check_nulls, stages_of
from tensorops.sdk import inputs, table_inputs
from tensorops.sdk.arrays import to_array
from tensorops.sdk.ragged import Ragged
from tensorops.sdk.results import UniqueResult
from tensorops.wire.calls import Request
from tensorops.wire.codecs.arrow import Batch

if TYPE_CHECKING:
    from tensorops.sdk.linear import Sender

_NARROW_FROM = 1 << 16


class PreparedCall:
    def __init__(self, op: Op, x: Any, *, remote: bool) -> None:
        self._op = op
        try:
            tensors, given = table_inputs.read(op, x) if op.takes_table else _one_input(op, x)
            self._torch = _of_torch(op, tensors, given) if given else ()
            if remote and given:
                _check_given_nulls(op, tensors)
        except TensorOpsError as error:
            raise error.within(op.name) from None
        # Widening positions here is faster than the wire.
        self._narrow = remote and _elements(tensors) >= _NARROW_FROM
        self.request = Request(op.derived(type(op).narrowed) if self._narrow else op, tensors)

    def result(self, outputs: Outputs, blocking: Callable[[], Sender]) -> Any:
        """`blocking` gives the client that a backward pass is to call."""
        forms, positions = self._op.derived(_result_forms)
        if self._narrow:
            outputs |= {name: _converted(outputs[name], "int64") for name in positions}
        arrays = containers(outputs)
        for each in self._torch:
            arrays |= each.results(outputs, blocking)
        return results(forms, arrays)


def containers(outputs: Outputs) -> dict[str, Any]:
    return {
        name: x.data
        if x.dtype in dtypes.NUMPY and not x.lod and x.data.flags.writeable
        else _container(x)
        for name, x in outputs.items()
    }


def results(forms: Sequence[ResultForm], arrays: Mapping[str, Any]) -> Any:
    found = {
        feature: build(names, pick(arrays)) if build else pick(arrays)
        for feature, names, pick, build in forms
    }
    return found.get(None, found)


def _takes_pieces(op: Op) -> bool:
    (chain,) = op.chains([INPUT])
    return isinstance(chain.steps[0], Stack)


def _one_input(op: Op, x: Any) -> tuple[Inputs, Mapping[str, object]]:
    x = inputs.stacked(x) if op.derived(_takes_pieces) else x
    given = {} if type(x) is np.ndarray and x.dtype.kind != "O" else {INPUT: x}
    return {INPUT: inputs.to_tensor(x)}, given


def _check_given_nulls(op: Op, tensors: Inputs) -> None:
    """A refusal says whether a null was `None` or a masked element, which the wire does not."""
    read = tensors.tensors if isinstance(tensors, Batch) else tensors
    if all(x.null_form == "column" for x in read.values()):
        return
    for chain in op.chains(tensors):
        try:
            if chain.steps[0].null_advice:
                check_nulls(chain.steps[0], [tensors[name].spec for name in chain.inputs])
        except TensorOpsError as error:
            raise chain.blame(error, 0) from None


def _elements(tensors: Inputs) -> int:
    if isinstance(tensors, Batch):
        return int(tensors.table.num_rows * len(tensors))
    return sum([x.data.size for x in tensors.values()])


class ResultForm(NamedTuple):
    """How a feature's result, or that of a lone op, is made of the call's outputs."""

    feature: str | None
    names: Sequence[str]
    pick: Callable[[Mapping[str, Any]], Any]
    """Gives the one output, or a tuple of several."""
    build: Callable[[Sequence[str], Any], Any] | None


def form_of(feature: str | None, names: Sequence[str]) -> ResultForm:
    keys = [name if feature is None else f"{feature}.{name}" for name in names]
    build: Any = {Unique.outputs[0]: UniqueResult, Unstack.outputs[0]: _pieces}.get(names[0])
    return ResultForm(feature, names, itemgetter(*keys), build)


def _result_forms(op: Op) -> tuple[list[ResultForm], list[str]]:
    """Also the outputs that `narrowed` turns from int64 to int32."""
    forms, positions = [], []
    for chain in op.chains([INPUT]):
        forms.append(form_of(chain.feature, (last := chain.steps[-1]).asked))
        if isinstance(last, Unique) and last.index_dtype == "int64":
            positions += [chain.prefix + name for name in last.asked[1:]]
    return forms, positions


def _pieces(names: Sequence[str], array: Any) -> list[Any]:
    # Iterating over a vector would give NumPy's scalars, not 0-d arrays.
    is_vector = isinstance(array, np.ndarray) and array.ndim == 1
    return [array[i, ...] for i in range(len(array))] if is_vector else list(array)


def _converted(x: Tensor, dtype: str) -> Tensor:
    return x.with_data(buffers.converted(x.data.reshape(-1), dtype).reshape(x.shape), dtype)


def _array(x: Tensor) -> Any:
    if x.dtype not in dtypes.NUMPY:
        return to_array(x)
    return (x if x.data.flags.writeable else _converted(x, x.dtype)).data


def _container(x: Tensor) -> Any:
    return Ragged(_array(x), x.lod) if x.lod else _array(x)


class _OfTorch(NamedTuple):
    """A chain whose first input is a torch tensor, and whose results are then too."""

    chain: Chain
    x: Any
    stages: Sequence[Stage]
    """Those to differentiate, if any."""

    def results(self, outputs: Outputs, blocking: Callable[[], Sender]) -> dict[str, Any]:
        from tensorops.sdk import autograd, torch_arrays

        found: dict[str, Any] = {}
        for name in self.chain.steps[-1].asked:
            tensor = outputs[key := self.chain.prefix + name]
            if tensor.dtype in dtypes.NUMPY:
                array = torch_arrays.from_numpy(_array(tensor)).to(self.x.device)
                if self.stages and not found:
                    array = autograd.attach(self.x, array, self.stages, blocking)
                found[key] = Ragged(array, tensor.lod) if tensor.lod else array
        return found


def _of_torch(op: Op, tensors: Inputs, given: Mapping[str, Any]) -> list[_OfTorch]:
    values = {name: x.values if isinstance(x, Ragged) else x for name, x in given.items()}
    if not any(map(inputs.is_torch, values.values())):
        return []
    from tensorops.sdk import autograd

    found = []
    for chain in op.chains(tensors):
        if inputs.is_torch(x := values[chain.inputs[0]]):
            stages = stages_of(chain, [tensors[name].spec for name in chain.inputs])
            try:
                found.append(_OfTorch(chain, x, stages if autograd.is_wanted(x, stages) else ()))
            except TensorOpsError as error:
                raise chain.blame_feature(error) from None
    return found
