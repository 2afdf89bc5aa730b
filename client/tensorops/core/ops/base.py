"""What all op models share: strict parameters, other spellings, and checks on the input."""

import operator
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.core.tensor import Spec

Result_co = TypeVar("Result_co", covariant=True)

SPELLINGS = {"dim": "axis", "dimension": "axis", "hash_size": "mod_by"}


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "__index__") and np.ndim(value) == 0:
        try:
            return operator.index(value)
        except TypeError:
            return value
    return value


FromNumpy = BeforeValidator(_plain)
Flag = Annotated[bool, FromNumpy]
Axis = Annotated[int, Field(ge=-(2**31), lt=2**31), FromNumpy]
Count = Annotated[int, Field(ge=0, lt=2**63), FromNumpy]
Positive = Annotated[int, Field(ge=1, lt=2**63), FromNumpy]


class Op(BaseModel, Generic[Result_co]):
    """An op with its parameters. The type argument is its result on a dense NumPy input."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, use_attribute_docstrings=True
    )

    name: ClassVar[str]
    outputs: ClassVar[tuple[str, ...]]
    """Every output that the op can have, in order."""

    if not TYPE_CHECKING:  # Type checkers derive the signature from the fields.

        def __init__(self, /, **params):
            try:
                super().__init__(**self._respelled(params))
            except ValidationError as failure:
                raise self._explained(failure).within(self.name) from None

    def plan(self, x: Spec) -> dict[str, Spec]:
        """Check the input against the parameters, and describe or bound each output."""
        raise NotImplementedError

    @property
    def chain(self) -> Sequence["Op[Any]"]:
        """The ops that a backend runs for this one."""
        return (self,)

    def stages(self, x: Spec) -> list["Stage"]:
        """Each op of the chain with its planned input and outputs."""
        return [(self, x, self.plan(x))]

    def blame(self, error: TensorOpsError, position: int) -> TensorOpsError:
        """Name the op at this position of the chain in `error`, if there are several."""
        return error

    def work(self, x: Spec) -> int:
        """The bytes that the op reads, counting each time that it reads them."""
        return x.nbytes

    def given(self) -> dict[str, Any]:
        """The parameters that differ from their defaults."""
        defaults = self._defaults()
        return {
            name: value
            for name, value in self.__dict__.items()
            # By type too: a pad_value of -0.0 is not the default 0.
            if (type(value), value) != defaults[name]
        }

    @classmethod
    @cache
    def _defaults(cls) -> dict[str, tuple[type, Any]]:
        return {name: (type(each.default), each.default) for name, each in cls.model_fields.items()}

    @classmethod
    def _respelled(cls, params: Mapping[str, Any]) -> Mapping[str, Any]:
        if params.keys().isdisjoint(SPELLINGS):
            return params
        spelled: dict[str, str] = {}
        for key in params:
            name = SPELLINGS[key] if SPELLINGS.get(key) in cls.model_fields else key
            if name in spelled:
                raise InvalidArgumentError(
                    f"{cls.name}: {spelled[name]} and {key} are the same parameter; give one"
                )
            spelled[name] = key
        return {name: params[key] for name, key in spelled.items()}

    @classmethod
    def _explained(cls, failure: ValidationError) -> TensorOpsError:
        # A misspelt name also makes the right one go missing, so it is the better thing to report.
        errors = sorted(failure.errors(), key=lambda error: error["type"] == "missing")
        error = errors[0]
        cause = error.get("ctx", {}).get("error")
        if isinstance(cause, TensorOpsError):
            return cause
        if error["type"] in ("extra_forbidden", "string_unicode") and (
            not error["loc"] or error["loc"][0] not in cls.model_fields
        ):
            name = error["loc"][0] if error["loc"] else error["input"]
            known = ", ".join(cls.model_fields)
            return InvalidArgumentError(f"unknown parameter {quoted(name)}; it takes {known}")
        name, value = error["loc"][0], error["input"]
        if error["type"] == "missing":
            return InvalidArgumentError(f"{name} is required")
        wrong_type = error["type"].endswith("_type") or (
            error["type"] == "literal_error" and not isinstance(value, str)
        )
        kind = InvalidTypeError if wrong_type else InvalidArgumentError
        return kind(f"{name}={quoted(value)} {error['msg'].replace('Input should', 'must')}")


Stage = tuple[Op[Any], Spec, dict[str, Spec]]


def require_dtype(x: Spec, allowed: Sequence[str]) -> None:
    if x.dtype not in allowed:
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
