"""Sequences of different lengths, as callers pass and get them."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Generic, TypeVar

from tensorops.core import lists
from tensorops.core.dtypes import Array

Values_co = TypeVar("Values_co", covariant=True)


class Ragged(Generic[Values_co]):
    """Sequences of different lengths: their rows end to end, and `lod`, the levels of lengths.

    `Ragged(ids, lod=[[2, 6]])` is two sequences, of 2 and 6 rows. A level may be a NumPy array.
    """

    __slots__ = ("_levels", "_values")

    def __init__(self, values: Values_co, lod: Sequence[Sequence[int] | Array]) -> None:
        self._values = values
        self._levels = lod

    @property
    def values(self) -> Values_co:
        return self._values

    @property
    def lod(self) -> list[list[int]]:
        """The levels of sequence lengths, outermost first."""
        return [level.tolist() for level in lists.to_lod(self._levels)]

    def __repr__(self) -> str:
        return f"Ragged({self._values!r}, lod={reprlib.repr(self.lod)})"
