"""What a program asks of a backend."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from tensorops import __version__
from tensorops.data.tensor import Outputs, Tensor
from tensorops.features.graph.nodes import Node
from tensorops.ops import OPS, Lookup
from tensorops.ops.base import Stage
from tensorops.wire.calls import Info
from tensorops_server.engine.vocabularies import NONE, Vocabularies


class Backend:
    """Runs ops whose input the model has already checked. All backends give the same bits."""

    name: ClassVar[str]
    device: str
    memory: int | None = None
    """The device's own memory in bytes, if it has any."""
    quick_when_small = False
    """Whether a call on a few kilobytes is sure to take microseconds."""

    def __init__(self, vocabularies: Vocabularies = NONE) -> None:
        self.vocabularies = vocabularies

    def having(self, vocabularies: Vocabularies) -> Self:
        """The same device, for a feature set's own vocabularies."""
        other = copy.copy(self)
        other.vocabularies = vocabularies
        return other

    def describe(self, limits: dict[str, int]) -> Info:
        return {
            "version": __version__,
            "device": self.device,
            "backend": self.name,
            "ops": list(OPS),
            "limits": limits,
            "vocabularies": self.vocabularies.listings(),
        }

    def accept(self, stage: Stage) -> None:
        """Refuse, before any of the call runs, what the step's model cannot know to be wrong."""
        if isinstance(stage.step, Lookup):
            self.vocabularies.find(stage.step.vocabulary, stage.x)

    def compiles(self, stage: Stage) -> bool:
        """Whether the step can be part of a compiled program, which runs on the CPU."""
        raise NotImplementedError

    def instructions(self, node: Node) -> Sequence[Any]:
        raise NotImplementedError

    def applies(self, stage: Stage) -> bool:
        """Whether the step is one for `apply`. Any other is a function of the executor."""
        raise NotImplementedError

    def apply(self, stage: Stage, *inputs: Tensor) -> Outputs:
        """An input is on the host or is an earlier output. The outputs stay on the device."""
        raise NotImplementedError

    def to_host(self, tensor: Tensor) -> Tensor:
        """An output as NumPy data, which may be strided and may be a view of the input."""
        return tensor

    def scratch(self, stage: Stage) -> int:
        """The most memory that `apply` takes beside its inputs and outputs."""
        raise NotImplementedError

    def lanes(self, chains: int, elements: int) -> int:
        """How many of a call's chains, which have that many elements in all, run side by side."""
        return 1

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
