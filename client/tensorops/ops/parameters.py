"""An op's parameters: strict types, other spellings, and errors that name the parameter."""

import operator
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted

SPELLINGS = {"dim": "axis", "dimension": "axis", "hash_size": "mod_by"}


def from_numpy(value: Any) -> Any:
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


FromNumpy = BeforeValidator(from_numpy)
Flag = Annotated[bool, FromNumpy]
Axis = Annotated[int, Field(ge=-(2**31), lt=2**31), FromNumpy]
Count = Annotated[int, Field(ge=0, lt=2**63), FromNumpy]
Positive = Annotated[int, Field(ge=1, lt=2**63), FromNumpy]


class Parameters(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, use_attribute_docstrings=True
    )

    name: ClassVar[str]

    if not TYPE_CHECKING:  # Type checkers derive the signature from the fields.

        def __init__(self, /, **params):
            try:
                super().__init__(**self._respelled(params))
            except ValidationError as failure:
                raise self._explained(failure).within(self.name) from None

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
        if isinstance(cause, TensorOpsError):  # Raised again, it and `failure` would be a cycle.
            return type(cause)(*cause.args).with_traceback(cause.__traceback__)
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
