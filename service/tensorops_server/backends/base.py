"""What the engine asks of a backend."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from tensorops.core import dtypes
from tensorops.core.ops import Op, Unfold
from tensorops.core.tensor import Outputs, Spec, Tensor

Implementation = Callable[[Any, Tensor], Outputs]

# By float dtype, the bits of +infinity. Any greater magnitude is a NaN.
INFINITY_BITS = {
    "float16": 0x7C00,
    "bfloat16": 0x7F80,
    "float32": 0x7F80_0000,
    "float64": 0x7FF0_0000_0000_0000,
}


class Backend:
    """Runs ops whose input the model has already checked. All backends give the same bits."""

    name: ClassVar[str]
    device: str
    memory: int | None = None
    """The device's own memory in bytes, if it has any."""
    quick_when_small = False
    """Whether a call on a few kilobytes is sure to take microseconds."""

    def apply(self, op: Op[Any], x: Tensor) -> Outputs:
        """`x` is on the host or is an earlier output. The outputs stay on the device."""
        raise NotImplementedError

    def to_host(self, tensor: Tensor) -> Tensor:
        """An output as NumPy data, which may be strided and may be a view of the input."""
        return tensor

    def scratch(self, op: Op[Any], x: Spec, outputs: Mapping[str, Spec]) -> int:
        """The most memory that `apply` takes beside its input and outputs."""
        raise NotImplementedError

    def warm(self) -> None:
        """Do now whatever would make a first call slow."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise if the device no longer works."""

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Turn the device's passing faults into errors that a caller can act on."""
        yield


def windows_are_a_view(op: Unfold, x: Spec | Tensor) -> bool:
    """Whether unfold pads the axis and views it, instead of gathering each window.

    A view costs nothing per window, but far-apart windows may need little of a vast padding.
    """
    if x.lod:
        return False
    if not op.padding:
        return True
    length = x.shape[op.axis]
    return length + op.padding <= op.count(length) * op.size


def padded_bytes(op: Unfold, x: Spec) -> int:
    """The size of the padded copy that such a view looks at."""
    if not op.padding:
        return 0
    shape = list(x.shape)
    shape[op.axis] += op.padding
    return Spec(x.dtype, tuple(shape)).nbytes


def is_narrow(dtype: str) -> bool:
    """Whether a histogram can hold a bin for every value."""
    return dtype != dtypes.STRING and dtypes.NUMPY[dtype].itemsize <= 2
