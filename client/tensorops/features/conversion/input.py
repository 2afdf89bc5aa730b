"""The `Input` that users write: a type, and the options that say what a value means."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal, TypeAlias

import pyarrow as pa

from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features.conversion import arrow_types, to_times

Marker: TypeAlias = str | int | float


@dataclass(frozen=True)
class Input:
    """An input of a feature set that has options. A type's name alone stands for one with none.

    `format` says how a date or a timestamp is written: as for `strptime`, or "epoch_s" or
    "epoch_ms". `null_values` add to those of the set. With `invalid="null"`, a value that cannot be
    read is null and is counted. With `text_only`, a string takes no number for its digits.
    """

    type: str | pa.DataType
    _: KW_ONLY
    format: str | None = None
    null_values: Sequence[Marker] = ()
    invalid: Literal["refuse", "null"] = "refuse"
    text_only: bool = False

    def __post_init__(self) -> None:
        kind = arrow_types.read_type("type", self.type)
        object.__setattr__(self, "type", arrow_types.type_name(kind))
        object.__setattr__(self, "null_values", checked_markers(self.null_values))
        element = arrow_types.element(self.arrow_type)
        if self.invalid not in ("refuse", "null"):
            raise InvalidArgumentError(f'invalid={quoted(self.invalid)} must be "refuse" or "null"')
        if not isinstance(self.text_only, bool) or (self.text_only and element != pa.string()):
            raise InvalidArgumentError("text_only must be true or false, and is only for a string")
        try:
            if self.format is not None:
                to_times.check_format(str(self.format), element)
        except ValueError as error:
            raise InvalidArgumentError(f"format={quoted(self.format)}: {error}") from None

    @classmethod
    def of(cls, given: "Input | Mapping[str, Any] | str | pa.DataType") -> "Input":
        """Read any of the ways in which a description may give an input."""
        if not isinstance(given, Mapping):
            return given if isinstance(given, Input) else cls(given)
        keys = [each.name for each in fields(cls)]
        if "type" not in given or not given.keys() <= {*keys}:
            raise InvalidArgumentError(
                f"it has the keys {quoted(list(given))}, but takes {', '.join(keys)}, "
                "and needs type"
            )
        return cls(**given)

    @property
    def arrow_type(self) -> pa.DataType:
        return arrow_types.read_type("type", self.type)

    def options(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON has them."""
        found = {
            each.name: list(value) if isinstance(value, tuple) else value
            for each in fields(self)
            if (value := getattr(self, each.name)) != each.default
        }
        del found["type"]
        return found

    def description(self) -> str | dict[str, Any]:
        """Its JSON form, which is only the type's name if it has no options."""
        return {"type": self.type, **options} if (options := self.options()) else self.type


def marker_text(marker: Marker) -> str:
    """The text of a null marker, in which -1.0 is -1."""
    return str(int(marker) if isinstance(marker, float) and marker.is_integer() else marker)


def checked_markers(given: object) -> tuple[Marker, ...]:
    def is_marker(value: object) -> bool:
        return type(value) in (str, int) or (type(value) is float and math.isfinite(value))

    if not isinstance(given, list | tuple) or not all(map(is_marker, given)):
        raise InvalidArgumentError(
            f"null_values={quoted(given)} must be a list of texts and finite numbers"
        )
    return tuple(given)
