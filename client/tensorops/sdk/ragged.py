"""Sequences of different lengths, as callers pass and get them."""

from __future__ import annotations

import operator
import reprlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Generic, SupportsIndex, TypeAlias, TypeVar, overload

import numpy as np
import pyarrow as pa

from tensorops.data import dtypes, lists
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Lod, Tensor, offsets_of, rows_of
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.sdk import inputs
from tensorops.sdk.flattening import flatten
from tensorops.wire.codecs.arrow import writing

Values = TypeVar("Values")
Values_co = TypeVar("Values_co", covariant=True)
Integers: TypeAlias = Sequence[int] | Array | inputs.TorchLike


class Ragged(inputs.Container, Generic[Values_co]):
    """Sequences of different lengths: their rows end to end, and `lod`, the levels of lengths.

    `Ragged(ids, lod=[[2, 6]])` is two sequences, of 2 and 6 rows. A level may be a NumPy array or
    a torch tensor. `len`, indexing and iteration go by the outermost level.
    """

    __slots__ = ("_bounds", "_levels", "_values")

    def __init__(self, values: Values_co, lod: Sequence[Integers]) -> None:
        self._values = values
        self._levels = lod

    @staticmethod
    def from_offsets(values: Values, offsets: Integers) -> Ragged[Values]:
        """Sequence i is `values[offsets[i]:offsets[i + 1]]`."""
        try:
            tensor = inputs.to_tensor(offsets)
        except TensorOpsError as error:
            raise error.within("offsets") from None
        flat = len(tensor.shape) == 1 and not tensor.lod
        if tensor.dtype not in dtypes.INTEGERS or tensor.nulls is not None or not flat:
            raise InvalidTypeError("offsets must be a flat list of integers")
        bounds, rows = tensor.data, _count(values)
        if not bounds.size or bounds[0] or bounds[-1] != rows or (bounds[1:] < bounds[:-1]).any():
            raise InvalidArgumentError(
                f"offsets must rise from 0 to the number of rows, {rows}, "
                "and so have one entry more than there are sequences"
            )
        return Ragged(values, [np.diff(bounds.astype(np.int64))])

    @staticmethod
    def from_lists(sequences: Iterable[object]) -> Ragged[Any]:
        """Of lists, NumPy arrays or torch tensors. `None` is an empty sequence.

        Each further depth of lists is a level, but an array's further axes are those of its rows.
        """
        return Ragged(*flatten(sequences))

    @property
    def values(self) -> Values_co:
        return self._values

    @property
    def lod(self) -> list[list[int]]:
        """The levels of sequence lengths, outermost first."""
        return [level.tolist() for level in self._lod()]

    @property
    def offsets(self) -> Values_co:
        """Where each innermost sequence starts in `values`, and where the last one ends.

        They are int64: torch's, on the same device, if `values` are, and otherwise NumPy's.
        """
        offsets: Any = offsets_of(self._checked_lod()[-1])
        values: Any = self._values
        if inputs.is_torch(values):
            offsets = sys.modules["torch"].from_numpy(offsets).to(values.device)
        return offsets  # type: ignore[no-any-return]

    def to_arrow(self) -> pa.Array:
        """A List array, with a depth of lists for each level."""
        tensor = self._to_tensor()
        if tensor.dtype in ("bfloat16", *dtypes.COMPLEX):
            raise InvalidTypeError(f"Arrow has no {tensor.dtype}; convert the values first")
        array = writing.to_array(replace(tensor, lod=()))
        for lengths in reversed(tensor.lod):
            kind = pa.ListArray if len(array) < 2**31 else pa.LargeListArray
            array = kind.from_arrays(offsets_of(lengths), array)
        return array

    def __len__(self) -> int:
        return len(self._offsets()[0]) - 1

    @overload
    def __getitem__(self, index: slice | Integers) -> Ragged[Values_co]: ...
    @overload
    def __getitem__(self, index: SupportsIndex) -> Values_co: ...
    def __getitem__(self, index: Any) -> Any:
        """One sequence, as a view of `values`; with more levels, or of several, a `Ragged`."""
        count = len(self)
        if isinstance(index, slice) and index.step in (None, 1):
            start, stop, _ = index.indices(count)
            return self._span(start, max(start, stop), 0)
        if isinstance(index, slice | list) or getattr(index, "ndim", 0) > 0:
            return self._taken(np.arange(count)[_on_host(index)])
        if not -count <= (position := operator.index(index)) < count:
            raise IndexError(f"index {position} is out of range for {count} sequences")
        start, stop = self._offsets()[0][position % count :][:2].tolist()
        return self._span(start, stop, 1)

    def __iter__(self) -> Iterator[Values_co]:
        return (self._span(*bounds, 1) for bounds in pairwise(self._offsets()[0].tolist()))

    def __repr__(self) -> str:
        return f"Ragged({self._values!r}, lod={reprlib.repr(self.lod)})"

    def _to_tensor(self) -> Tensor:
        values = inputs.to_tensor(self._values)
        if values.lod:
            raise InvalidArgumentError("the values of a Ragged must be dense; give lod more levels")
        return values.with_lod(self._lod())

    def _lod(self) -> Lod:
        levels = _on_host(self._levels)
        return lists.to_lod(
            list(map(_on_host, levels)) if isinstance(levels, list | tuple) else levels
        )

    def _checked_lod(self) -> Lod:
        rows = Tensor(np.empty((_count(self._values), 0)), "float64")
        if not (lod := rows.with_lod(self._lod()).lod):
            raise InvalidArgumentError("lod has no levels, so there are no sequences")
        return lod

    def _offsets(self) -> list[Array]:
        """Those of each level. They are kept, so that indexing takes no time per sequence."""
        if not hasattr(self, "_bounds"):
            self._bounds = list(map(offsets_of, self._checked_lod()))
        return self._bounds

    def _span(self, start: int, stop: int, depth: int) -> Any:
        """The items from `start` to `stop` of the level at this depth, which may be the rows."""
        levels = []
        for offsets in self._offsets()[depth:]:
            levels.append(np.diff(offsets[start : stop + 1]))
            start, stop = int(offsets[start]), int(offsets[stop])
        values = _by_position(self._values)[start:stop]
        return Ragged(values, levels) if levels else values

    def _taken(self, chosen: Array) -> Ragged[Any]:
        if chosen.ndim != 1:
            raise IndexError("an array that picks sequences must have one axis")
        levels = []
        for lengths in map(np.diff, self._offsets()):
            levels.append(lengths[chosen])
            chosen = rows_of(lengths, chosen)
        values = _by_position(self._values)
        if isinstance(values, Sequence):
            return Ragged([values[row] for row in chosen.tolist()], levels)
        is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
        return Ragged(values.take(chosen) if is_arrow else values[chosen], levels)


def _on_host(x: Any) -> Any:
    return inputs.to_tensor(x).data if inputs.is_torch(x) else x


def _by_position(values: object) -> Any:
    return getattr(values, "iloc", values)  # pandas would go by label.


def _count(values: Any) -> int:
    try:
        return len(values)
    except TypeError:
        raise InvalidTypeError(f"the values, {quoted(values)}, have no rows") from None
