"""Between torch tensors and NumPy arrays. Imported only where torch already is."""

import torch

from tensorops.core import dtypes
from tensorops.core.dtypes import Array
from tensorops.core.errors import InvalidTypeError


def dtype_name(tensor: torch.Tensor) -> str:
    return dtypes.checked(str(tensor.dtype).removeprefix("torch."))


def to_numpy(tensor: torch.Tensor) -> Array:
    """A view of a CPU tensor, or a copy of one from another device."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise InvalidTypeError("the torch tensor must be dense and hold data")
    if dtype_name(tensor) == "bfloat16":
        return to_numpy(tensor.detach().view(torch.int16)).view(dtypes.NUMPY["bfloat16"])
    try:
        return tensor.numpy(force=True)
    except RuntimeError as error:  # Inside torch.func's transforms, for one, a tensor has no data.
        raise InvalidTypeError(f"the torch tensor cannot be read: {error}") from None


def from_numpy(array: Array) -> torch.Tensor:
    """A view of a writable array."""
    if array.dtype == dtypes.NUMPY["bfloat16"]:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)
