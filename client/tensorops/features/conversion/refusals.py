"""The refusal of a value: what it is, what its type takes, and the option that would help."""

import re

import numpy as np
import pyarrow as pa

from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.features.conversion import arrow_types
from tensorops.features.conversion.table import NUMBERS, Kind, Values, kind_of

_TAKES = {
    Kind.BOOLEAN: "true, false, t, f, yes, no, y, n, 1 and 0",
    Kind.FLOAT: "numbers within its range, such as 1.5 and 2e-3",
    Kind.DECIMAL: "numbers that fit its digits, and of floats only those with up to 15",
    Kind.TEXT: "text, and whole numbers that have kept their digits",
    Kind.BYTES: "bytes, text, and whole numbers that have kept their digits",
    Kind.UUID: "32 hexadecimal digits, or 16 bytes",
    Kind.TIME_OF_DAY: "times such as 12:30:00",
    Kind.DURATION: "durations, and ISO 8601 such as PT1.5S",
}
_LONGEST_SHOWN = 60


class BadValueError(InvalidArgumentError):
    """A value cannot be read. `reason` quotes it, so it is for the caller and not for a log."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(f"row {row}: {reason}")
        self.row, self.reason = row, reason

    def __reduce__(self) -> tuple[type[InvalidArgumentError], tuple[str]]:
        return InvalidArgumentError, (str(self),)


def shown(values: Values, position: int) -> str:
    """A value as a message has it, cut short. Only text stands in quotes."""
    kind, one = values.kind, values.array.slice(position, 1)
    if kind in (Kind.TEXT, Kind.BYTES):
        return quoted(one[0].as_py())
    try:
        text = str(one[0].as_py() if kind == Kind.FLOAT else one.cast(pa.string())[0].as_py())
    except pa.ArrowException:
        text = f"a value of type {arrow_types.shown(one.type)}"
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def name_of(target: pa.DataType) -> str:
    try:
        return arrow_types.type_name(target)
    except TensorOpsError:  # `--types` takes some types that no input can have.
        return arrow_types.shown(target)


def takes(target: pa.DataType, format: str | None) -> str:
    """The end of a sentence that says which values a type takes."""
    if arrow_types.depth(target):
        size = f" of {target.list_size} values" if hasattr(target, "list_size") else ""
        return f"lists{size}, and their JSON text such as [1, 2]"
    if pa.types.is_integer(target):
        limits = np.iinfo(str(target))
        floats = ", and floats only if they have kept their digits" * (target.bit_width == 64)
        return f"whole numbers from {limits.min} to {limits.max}{floats}"
    if format:
        return f"the format {quoted(format)}"
    if pa.types.is_date(target):
        return "days such as 2025-03-09 and 9 Mar 2025, with no time but midnight"
    if pa.types.is_timestamp(target):
        years = " from 1678 to 2261" if target.unit == "ns" else ""
        if target.tz:
            return f"times with a zone{years}, such as 2025-03-09T12:30:00Z"
        return f"times with no zone{years}, such as 2025-03-09T12:30:00"
    return _TAKES.get(kind_of(target), "only values of that type")


def remedy(kind: Kind, value: str, target: pa.DataType, *, in_set: bool) -> str:
    """The options that would help. `value` is as it is shown."""
    advice = "if it stands for null, give it in --null-values"
    if in_set:
        advice = (
            'if it stands for null, add it to the null_values of its Input, or set invalid="null"'
        )
    if kind_of(target) == Kind.MOMENT and kind in (Kind.TEXT, *NUMBERS) and re.search(r"\d", value):
        where = "its Input" if in_set else "an Input of a feature set"
        return (
            f'for another spelling give {where} a format, such as "%d/%m/%Y" or "epoch_s"; {advice}'
        )
    return advice
