"""What `fit` saw when it made a version. It is a file of its own, outside the version's digest."""

import logging
from collections.abc import Callable
from datetime import datetime

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

log = logging.getLogger(__name__)

FILE = "record.json"


class InputRecord(BaseModel, frozen=True):
    """The values of one input. Those of a list are its elements."""

    nulls: float = Field(ge=0, le=1)
    """The share of the values that were null."""
    least: int | FiniteFloat | str | None = None
    """A number, or a time as ISO 8601 text. Text has no range, since it may be personal data."""
    most: int | FiniteFloat | str | None = None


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
