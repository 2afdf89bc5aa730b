"""What `fit` saw when it made a version. It is a file of its own, outside the version's digest."""

import logging
from collections.abc import Callable
from datetime import datetime
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from tensorops.data import dtypes
from tensorops.features.conversion import arrow_types

log = logging.getLogger(__name__)

FILE = "record.json"

Range: TypeAlias = tuple[float, float]
"""The least and the most of some values, as the engine holds them: a time counts its unit."""


class InputRecord(BaseModel, frozen=True):
    """The values of one input. Those of a list are its elements, or one null if it has none."""

    nulls: float = Field(ge=0, le=1)
    """The share of the values that were null."""
    least: int | FiniteFloat | str | None = None
    """A number, or a time as ISO 8601 text. Text has no range, since it may be personal data."""
    most: int | FiniteFloat | str | None = None

    @classmethod
    def of(cls, nulls: float, found: Range | None, kind: pa.DataType) -> Self:
        if found is None:
            return cls(nulls=nulls)
        if (time := _time_of(kind)) is None:
            return cls(nulls=nulls, least=found[0], most=found[1])
        times = np.array(found, np.int64).view(f"M8[{time.unit}]")
        least, most = np.datetime_as_string(times, timezone="UTC" if time.zone else "naive")
        return cls(nulls=nulls, least=str(least), most=str(most))


class Record(BaseModel, frozen=True):
    parent: str | None
    """The version that was extended, such as ranker/2@9f86d081884c7d65."""
    time: datetime
    rows: int
    """How many rows this fit read, without those of its parent."""
    inputs: dict[str, InputRecord]


def read(file: object, read_bytes: Callable[[], bytes]) -> Record | None:
    """None if the file is absent or damaged, since a version gives the same results without it."""
    try:
        return Record.model_validate_json(read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError):
        log.warning("%s is damaged or cannot be read, so the fitted ranges are unknown", file)
        return None


def percent(share: float) -> str:
    """A share for a person to read, which is 0.0% or 100.0% only if it is exactly that."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def has_range(element: pa.DataType) -> bool:
    """Whether the values are numbers, dates or timestamps."""
    return pa.types.is_integer(element) or pa.types.is_floating(element) or bool(_time_of(element))


def stored_range(entry: InputRecord, kind: pa.DataType) -> Range | None:
    """The range of an input of this type. None if the entry has none that suits the type."""
    least, most = entry.least, entry.most
    try:
        if isinstance(least, str) and isinstance(most, str) and (time := _time_of(kind)):
            times = np.array([least.removesuffix("Z"), most.removesuffix("Z")], f"M8[{time.unit}]")
            least, most = times.view(np.int64).tolist()
        if isinstance(least, int | float) and isinstance(most, int | float):
            return (least, most) if float(least) <= float(most) else None
    except (ValueError, OverflowError):
        pass
    return None


def _time_of(kind: pa.DataType) -> dtypes.Described | None:
    element = arrow_types.element(kind)
    is_time = pa.types.is_date(element) or pa.types.is_timestamp(element)
    return dtypes.describe(arrow_types.type_name(element)) if is_time else None
