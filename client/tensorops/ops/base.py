"""What an op must declare. Routes, RPCs, flags, documents and budgets all follow from it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, Self, TypeVar

from tensorops.data import dtypes
from tensorops.data.tensor import Outputs, Spec
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError
from tensorops.ops.parameters import Parameters

T = TypeVar("T")

INPUT = "input"
"""The name of the input of an op that takes one tensor."""
MAX_COLUMNS = 1024
"""The most columns that one step takes."""


class Op(Parameters):
    """What a call asks for: one step, or chains of them."""

    __slots__ = ("_derived",)  # So that no copy, pickle or comparison sees it.

    flags: ClassVar[Mapping[str, str]] = {}
    """For each output after the first, the parameter that asks for it."""
    example: ClassVar[Mapping[str, object]]
    """The JSON body of a typical call."""
    takes_table: ClassVar[bool] = False
    """Whether the input is named columns, not one tensor."""

    @property
    def columns(self) -> Sequence[str] | None:
        """The columns of a table that the op reads. None stands for all of them."""
        return None

    @property
    def shares_rows(self) -> bool:
        """Whether the outputs have their rows in common, and so can be columns side by side."""
        raise NotImplementedError

    def chains(self, inputs: Iterable[str]) -> Sequence[Chain]:
        """What a backend runs for this op, given the names of the inputs."""
        raise NotImplementedError

    def grouped(self, outputs: Outputs) -> Outputs:
        """What the call returns, given the outputs of its chains."""
        return outputs

    def narrowed(self) -> Self:
        """The op with the same values in narrower dtypes, for a caller who widens them again."""
        return self

    def derived(self, derive: Callable[[Self], T]) -> T:
        """`derive(self)`, which depends on the parameters alone, and so is worked out once."""
        try:
            kept: dict[object, T] = _DERIVED.__get__(self)
        except AttributeError:
            _DERIVED.__set__(self, kept := {})
        return kept[derive] if derive in kept else kept.setdefault(derive, derive(self))

    def spelt(self) -> str:
        """Equal only for equal ops. Unlike `==`, it tells 0 from -0.0 and 1 from True."""
        return f"{self.name}{self.given()}"


_DERIVED = Op.__dict__["_derived"]


class Scratch(NamedTuple):
    """By backend, the most bytes that a step allocates beside its inputs and outputs."""

    cpu: int
    torch: int


class Step(Op):
    """An op that is one function of a backend. Whatever a model leaves out fails its import."""

    outputs: ClassVar[tuple[str, ...]]
    """Every output that the step can have, in order."""
    refuses_gradient: ClassVar[bool] = False
    """Whether an input that needs a gradient is an error, as the caller may count on one."""
    fewest_columns: ClassVar[int] = 2
    """Of a step that takes a table."""

    @property
    def purpose(self) -> str | None:
        """What an error calls a step that is in no description."""
        return None

    @property
    def passes_nulls(self) -> bool:
        """Whether a null stays one, for a later step to deal with."""
        return False

    def plan(self, x: Spec, /) -> dict[str, Spec]:
        """Check the input against the parameters, and describe or bound each output.

        A step that takes a table adds `*others` for the columns after the first.
        """
        raise NotImplementedError

    def scratch(self, stage: Stage) -> Scratch:
        return Scratch(cpu=0, torch=0)

    @property
    def asked(self) -> Sequence[str]:
        """The outputs that the parameters ask for."""
        first, *others = self.outputs
        return [first, *(name for name in others if getattr(self, self.flags[name]))]

    @property
    def null_advice(self) -> str | None:
        """What a caller with nulls is to do, or None if the step takes them as it stands."""
        return "put fill_null before it, or drop the nulls"

    def work(self, x: Spec) -> int:
        """The bytes of an input that the step reads, counting each time that it reads them."""
        return x.nbytes

    def is_view(self, x: Spec) -> bool:
        """Whether the output only looks at the input, and is laid out as it is sent."""
        return False

    def keeps_rows(self, x: Spec) -> bool:
        """Whether each row of each output follows from the same row of the input alone.

        A row of a ragged tensor is an outermost sequence.
        """
        return False

    def chains(self, inputs: Iterable[str]) -> Sequence[Chain]:
        return (Chain((self,), tuple(inputs), numbered=False),)

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: object) -> None:
        if cls.__module__ == __name__:  # A base for several steps.
            return
        for name in ("name", "outputs", "example", "shares_rows", "plan"):
            if inspect.getattr_static(cls, name, None) is inspect.getattr_static(Step, name, None):
                raise TypeError(f"{cls.__name__} must declare {name}")
        for output in cls.outputs[1:]:
            if cls.flags.get(output) not in cls.model_fields:
                raise TypeError(f"{cls.__name__}.flags must name the parameter for {output}")


class Elementwise(Step):
    """A step that gives each element a value of its own, and a null another null."""

    shares_rows: ClassVar[bool] = True
    refuses_gradient: ClassVar[bool] = True

    @property
    def null_advice(self) -> None:
        return None

    @property
    def passes_nulls(self) -> bool:
        return True

    def keeps_rows(self, x: Spec) -> bool:
        return True

    def scratch(self, stage: Stage) -> Scratch:
        """Flags for the nulls that it may find, and its result before that is checked or masked."""
        nbytes = 10 * stage.x.size
        return Scratch(cpu=nbytes, torch=nbytes)


class PassThrough(Step):
    """The end of a chain that is no output. It gives its input as it is, with any nulls."""

    name = "values"
    outputs = ("values",)
    shares_rows: ClassVar[bool] = True

    @property
    def null_advice(self) -> None:
        return None

    @property
    def passes_nulls(self) -> bool:
        return True

    def plan(self, x: Spec) -> dict[str, Spec]:
        return {"values": x}

    def is_view(self, x: Spec) -> bool:
        return True

    def keeps_rows(self, x: Spec) -> bool:
        return True


_PASS_THROUGH = PassThrough()


@dataclass(slots=True)
class Stage:
    """A step with its planned inputs and outputs."""

    step: Step
    inputs: Sequence[Spec]
    outputs: dict[str, Spec]
    x: Spec = field(init=False)
    """The first input, and for most steps the only one."""
    nbytes: int = field(init=False)
    """Of all the outputs."""

    def __post_init__(self) -> None:
        self.x, self.nbytes = self.inputs[0], 0
        for spec in self.outputs.values():
            self.nbytes += spec.nbytes

    @property
    def output(self) -> Spec:
        """The first output, which the next step takes."""
        return next(iter(self.outputs.values()))

    @property
    def scratch(self) -> Scratch:
        return self.step.scratch(self)


@dataclass(slots=True)
class Chain:
    """Steps that run one after another. Each takes the first output of the one before."""

    steps: Sequence[Step]
    inputs: Sequence[str]
    """The names of what the first step takes."""
    numbered: bool = True
    """Whether an error says which step it came from."""
    feature: str | None = None
    """The chain's name, where a call has several."""
    null_values: Sequence[str] | None = None
    """In a feature set: the texts that mean null in its inputs. NaN then does too."""
    is_output: bool = True
    """False for a derived column, and for `values` that `fit` looks at. Nulls then stay in it."""
    section: Literal["features", "derived", "labels"] = "features"
    """The part of a description in which an error finds `feature`."""
    defines: str | None = None
    """The name by which later chains read the result, which the call then does not return."""
    prefix: str = field(init=False)
    """What the call's name for each of its outputs starts with."""

    def __post_init__(self) -> None:
        self.prefix = "" if self.feature is None else f"{self.feature}."
        if not self.is_output and _PASS_THROUGH not in self.steps[-1:]:
            self.steps = (*self.steps, _PASS_THROUGH)

    def blame(self, error: TensorOpsError, position: int) -> TensorOpsError:
        """Name the feature, and its step at this position, in `error`."""
        if (step := self.steps[position]).purpose:
            error.within(step.purpose)
        elif self.numbered and step is not _PASS_THROUGH:
            error.within(step.name).within(f"steps[{position}]")
        return self.blame_feature(error)

    def blame_feature(self, error: TensorOpsError) -> TensorOpsError:
        return error if self.feature is None else error.within(f"{self.section}[{self.feature!r}]")


def inputs_of(chains: Sequence[Chain]) -> list[str]:
    """The names that these chains read, and that none of them defines."""
    defined = {chain.defines for chain in chains}
    return list({name: None for chain in chains for name in chain.inputs if name not in defined})


def require_dtype(x: Spec, allowed: Sequence[str]) -> None:
    """`allowed` names kinds: "timestamp" stands for every unit and zone."""
    if x.dtype not in allowed and dtypes.kind(x.dtype) not in allowed:
        raise InvalidTypeError(f"the input is {x.dtype}, but must be one of {', '.join(allowed)}")


def require_dense(x: Spec) -> None:
    if x.lod:
        raise InvalidArgumentError("the input has a lod, but this op takes only dense tensors")


def resolve_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        valid = f"it must lie in [{-rank}, {rank - 1}]" if rank else "a 0-d tensor has no axis"
        raise InvalidArgumentError(f"axis={axis} is out of range: {valid}")
    return axis % rank
