"""An expression as a stored set holds it, so that no later parser can change its meaning."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Any, TypeAlias

from pydantic import TypeAdapter, ValidationError

from tensorops.data import dtypes
from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted

NAIVE_TIME, UTC_TIME = "timestamp[us]", "timestamp[us,UTC]"
AGGREGATES = ("min", "max", "avg", "stddev_pop", "median", "quantile_disc", "mode")
_SHOWN = 40


@dataclass(frozen=True)
class Column:
    column: str
    at: int = field(compare=False)
    """Its position in the text, from 0."""


@dataclass(frozen=True)
class Literal:
    value: bool | int | float | str | None
    """A time is the count of its units."""
    dtype: str | None
    """None for NULL."""
    at: int = field(compare=False)


@dataclass(frozen=True)
class Call:
    """A function or an operator. The last operand of a cast is the name of its dtype."""

    function: str
    operands: tuple[Tree, ...]
    at: int = field(compare=False)


Tree: TypeAlias = Column | Literal | Call
_JSON: TypeAdapter[Tree] = TypeAdapter(Tree)


def to_json(tree: Tree) -> Any:
    return _JSON.dump_python(tree, mode="json")


def from_json(document: Any) -> Tree:
    try:
        return _JSON.validate_python(document)
    except ValidationError:
        raise InvalidArgumentError(f"{quoted(document)} is not an expression's tree") from None


def walk(tree: Tree) -> Iterator[Tree]:
    yield tree
    for operand in tree.operands if isinstance(tree, Call) else ():
        yield from walk(operand)


def columns_of(tree: Tree) -> tuple[str, ...]:
    return tuple({each.column: None for each in walk(tree) if isinstance(each, Column)})


def time_literal(text: str, at: int) -> Literal:
    """A date, or a timestamp with or without an offset, as the text has it."""
    try:
        if len(text) == len("2024-03-01"):
            return Literal((date.fromisoformat(text) - date(1970, 1, 1)).days, dtypes.DATE, at)
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidArgumentError(
            f"{quoted(text)} is not a time such as '2024-03-01' or '2024-03-01 08:30:00+01:00'"
        ) from None
    since = time - datetime(1970, 1, 1, tzinfo=UTC if time.tzinfo else None)
    return Literal(since // timedelta(microseconds=1), UTC_TIME if time.tzinfo else NAIVE_TIME, at)


def located(error: TensorOpsError, sql: str, at: int) -> TensorOpsError:
    """Put the expression, or the part of it around this position, before the message."""
    start, stop = max(at - _SHOWN, 0), at + _SHOWN
    shown = "..." * (start > 0) + sql[start:stop] + "..." * (stop < len(sql))
    return error.within(f"at character {at + 1} of {shown!r}")


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not known."""
    by_lower_case = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0)
    return f"; the nearest is {quoted(by_lower_case[nearest[0]])}" if nearest else ""
