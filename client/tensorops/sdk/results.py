"""What the SDK hands back besides plain arrays."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from tensorops.core import lists
from tensorops.core.dtypes import Array
from tensorops.core.errors import InvalidArgumentError

Values_co = TypeVar("Values_co", covariant=True)
Inverse_co = TypeVar("Inverse_co", covariant=True)

UNIQUE_FLAGS = {"inverse": "return_inverse", "counts": "return_counts", "indices": "return_index"}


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


class _NotAskedError(InvalidArgumentError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` tells which outputs are there."""


class UniqueResult(Generic[Values_co, Inverse_co]):
    """The outputs of unique. It unpacks to those that were asked for, in the order below."""

    __slots__ = ("_outputs",)

    def __init__(self, outputs: Mapping[str, Any]) -> None:
        self._outputs = outputs

    @property
    def values(self) -> Values_co:
        """The distinct elements or slices."""
        return self._get("values")  # type: ignore[no-any-return]

    @property
    def inverse(self) -> Inverse_co:
        """For each element or slice of the input, its position in `values`."""
        return self._get("inverse")  # type: ignore[no-any-return]

    @property
    def counts(self) -> Values_co:
        """How often each value occurs."""
        return self._get("counts")  # type: ignore[no-any-return]

    @property
    def indices(self) -> Values_co:
        """Where each value first occurs."""
        return self._get("indices")  # type: ignore[no-any-return]

    def _get(self, name: str) -> Any:
        if name not in self._outputs:
            raise _NotAskedError(f"{name} was not asked for: pass {UNIQUE_FLAGS[name]}=True")
        return self._outputs[name]

    def __iter__(self) -> Iterator[Values_co | Inverse_co]:
        return iter(self._outputs.values())

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._outputs.items())
        return f"UniqueResult({fields})"
