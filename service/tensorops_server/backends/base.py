"""What the engine asks of a backend."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Protocol

from tensorops.core.ops import STEPS, Lookup, Step
from tensorops.core.ops.base import Stage
from tensorops.core.tensor import Outputs, Tensor
from tensorops_server.backends.vocabularies import NONE, Vocabularies

Implementation = Callable[..., Outputs]
"""Takes a step, and then each of its inputs."""

# By float dtype, the bits of +infinity. Any greater magnitude is a NaN.
INFINITY_BITS = {
    "float16": 0x7C00,
    "bfloat16": 0x7F80,
    "float32": 0x7F80_0000,
    "float64": 0x7FF0_0000_0000_0000,
}


class Prepared(Protocol):
    """A chain that cannot fail, and that holds no more than its outputs before it runs."""

    def run(self) -> None: ...
    def outputs(self) -> Outputs: ...


class Backend:
    """Runs ops whose input the model has already checked. All backends give the same bits."""

    name: ClassVar[str]
    device: str
    memory: int | None = None
    """The device's own memory in bytes, if it has any."""
    quick_when_small = False
    """Whether a call on a few kilobytes is sure to take microseconds."""
    fresh_outputs: ClassVar[frozenset[str]] = frozenset()
    """The steps whose outputs' data is always row-major, and never a view of an input."""
    vocabularies: Vocabularies = NONE

    def accept(self, stage: Stage) -> None:
        """Refuse, before any of the call runs, what the step's model cannot know to be wrong."""
        if isinstance(stage.step, Lookup):
            self.vocabularies.find(stage.step.vocabulary, stage.x)

    def apply(self, op: Step, *inputs: Tensor) -> Outputs:
        """An input is on the host or is an earlier output. The outputs stay on the device."""
        raise NotImplementedError

    def prepare(self, stages: Sequence[Stage], x: Tensor) -> Prepared | None:
        """For one of several chains, a faster way than `apply`. `x` is its first input."""
        return None

    def to_host(self, tensor: Tensor) -> Tensor:
        """An output as NumPy data, which may be strided and may be a view of the input."""
        return tensor

    def scratch(self, stage: Stage) -> int:
        """The most memory that `apply` takes beside its inputs and outputs."""
        raise NotImplementedError

    def lanes(self, chains: int, elements: int) -> int:
        """How many of a call's chains, which have that many elements in all, run side by side."""
        return 1

    def in_lanes(self, task: Callable[[], None], lanes: int) -> None:
        """Run `task` once in each lane."""
        task()

    def warm(self) -> None:
        """Do now whatever would make a first call slow."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise if the device no longer works."""

    def run(self, work: Callable[[], Outputs], stages: Sequence[Stage]) -> Outputs:
        """Do the `work` of `stages`, from the host and back to it.

        The device's passing faults become errors that a caller can act on.
        """
        return work()


def implementations(functions: Mapping[type[Step], Implementation]) -> dict[str, Implementation]:
    """A backend's functions by the name of their step. A missing one fails the backend's start."""
    if missing := [name for name, kind in STEPS.items() if kind not in functions]:
        raise TypeError(f"the backend has no function for {', '.join(missing)}")
    return {kind.name: function for kind, function in functions.items()}
