"""What a call will take, which is known before it runs."""

from operator import add
from typing import NamedTuple


class Cost(NamedTuple):
    reply: int
    """The most bytes that the outputs have."""
    least_reply: int
    """The bytes of those outputs whose size is known not to depend on the data."""
    memory: int
    """The most bytes that are allocated beside the input."""
    kept: int
    """The part of that which the outputs keep."""
    views: int
    """How many outputs keep their input too."""
    effort: int
    """The bytes that are read and written: a measure of time."""

    def plus(self, other: "Cost") -> "Cost":
        return Cost(*map(add, self, other))
