"""Between torch tensors and NumPy arrays. Imported only where torch already is."""

from typing import Any

import torch
from torch._C import _functorch as functorch
from torch._utils import _functionalize_sync

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Tensor
from tensorops.errors import InvalidTypeError


def dtype_name(tensor: torch.Tensor) -> str:
    return dtypes.checked(str(tensor.dtype).removeprefix("torch."))


def to_tensor(tensor: torch.Tensor) -> Tensor:
    """A jagged nested tensor is ragged."""
    dense = Tensor.from_numpy(to_numpy(rows(tensor)))
    return dense.with_lod([to_numpy(_lengths(tensor))]) if tensor.is_nested else dense


def rows(tensor: Any) -> torch.Tensor:
    """A dense tensor as it is, or the sequences of a jagged one end to end."""
    if not tensor.is_nested:
        return tensor  # type: ignore[no-any-return]
    if tensor.layout != torch.jagged or isinstance(tensor.shape[1], int):
        raise InvalidTypeError(
            "a nested tensor must have layout=torch.jagged, and vary in length along axis 1"
        )
    values: torch.Tensor = tensor.values()
    starts, lengths = tensor.offsets().long(), _lengths(tensor)
    if int(lengths.sum()) == len(values) and torch.equal(starts[:-1], lengths.cumsum(0) - lengths):
        return values
    # It is a view of more rows than its own, as `torch.nested.narrow` makes.
    shifts = torch.repeat_interleave(starts[:-1] - lengths.cumsum(0) + lengths, lengths)
    return values[shifts + torch.arange(len(shifts), device=shifts.device)]


def _lengths(nested: Any) -> torch.Tensor:
    lengths: torch.Tensor | None = nested.lengths()
    return (nested.offsets().diff() if lengths is None else lengths).long()


def to_numpy(tensor: torch.Tensor) -> Array:
    """A view of a CPU tensor, or a copy of one from another device."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise InvalidTypeError("the torch tensor must be dense and hold data")
    if _is_recorded():  # The trace would hold this input's result as a constant.
        raise unreadable("a trace")
    tensor = _unwrapped(tensor)
    try:
        with torch._C._DisableFuncTorch():  # Or each view made here would be wrapped again.
            if dtype_name(tensor) == "bfloat16":
                bits = tensor.detach().resolve_neg().view(torch.int16)
                return bits.numpy(force=True).view(dtypes.NUMPY["bfloat16"])
            return tensor.numpy(force=True)
    except RuntimeError as error:  # A subclass, such as a masked or a fake tensor.
        raise InvalidTypeError(f"the {type(tensor).__name__} cannot be read: {error}") from None


def is_watched() -> bool:
    """Whether a transform or a tracer must see all that is done to a tensor."""
    return torch._C._are_functorch_transforms_active() or _is_recorded()


def unreadable(under: str) -> InvalidTypeError:
    return InvalidTypeError(
        f"the torch tensor cannot be read under {under}, where only a Client's unstack, stack, "
        "unfold and fold of dense tensors work; make this call outside of it"
    )


def _is_recorded() -> bool:
    proxy = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    return proxy is not None or torch._C._is_tracing()


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """`torch.func` wraps every argument, even ids, which have no derivative to lose."""
    while functorch.is_functorch_wrapped_tensor(tensor):
        if functorch.is_batchedtensor(tensor) or tensor.is_floating_point() or tensor.is_complex():
            raise unreadable("torch.func")
        if functorch.is_functionaltensor(tensor):
            _functionalize_sync(tensor)  # type: ignore[no-untyped-call]
        tensor = functorch.get_unwrapped(tensor)
    return tensor


def from_numpy(array: Array) -> torch.Tensor:
    """A view of a writable array."""
    if array.dtype == dtypes.NUMPY["bfloat16"]:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)
