"""A column that is given cell by cell, in JSON or as Python's objects."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from tensorops.data import lists
from tensorops.data.tensor import Tensor, check_levels
from tensorops.errors import InvalidTypeError


def to_tensor(
    cells: Sequence[Any],
    dtype: str | None = None,
    *,
    json: bool = False,
    promotes: bool = False,
    depth: int = 0,
) -> Tensor:
    """Cells that are lists or arrays are sequences, as in Arrow, and a null is an empty one.

    With `promotes`, arrays of different dtypes are given one.
    """
    absent = lists.null_types()
    kinds = set(map(type, cells)) - absent
    may_nest = bool(kinds) and all(issubclass(k, list | tuple | range | np.ndarray) for k in kinds)
    if not (may_nest and all(type(c) in absent or lists.is_sequence(c) for c in cells)):
        return lists.to_tensor(list(cells), dtype, json=json)
    check_levels(depth + 1)
    lengths = np.array([0 if type(cell) in absent else len(cell) for cell in cells])
    # An empty cell says nothing of the dtype, unless all are empty.
    filled = [cell for cell, length in zip(cells, lengths.tolist(), strict=True) if length]
    filled = filled or [next(cell for cell in cells if type(cell) not in absent)]
    forms = {type(cell) is np.ndarray and cell.ndim == 1 and cell.dtype for cell in filled}
    if len(forms) == 1 and isinstance(form := next(iter(forms)), np.dtype) and form.kind != "O":
        values = lists.from_array(np.concatenate(filled))
    else:
        values = to_tensor(
            list(chain.from_iterable(filled)), dtype, json=json, promotes=promotes, depth=depth + 1
        )
        if not promotes:
            _check_one_width(filled, values.dtype)
    return values.with_lod([lengths, *values.lod])


def _check_one_width(cells: Sequence[Any], found: str) -> None:
    """Some hashes tell widths apart, so promoting one would make a row depend on its batch."""
    given = {cell.dtype for cell in cells if isinstance(cell, np.ndarray)}
    names = {found, *(dtype.name for dtype in given if dtype.kind in "iuf")}
    if len(names) > 1:
        raise InvalidTypeError(
            f"its rows mix {' and '.join(sorted(names))}; give them all one dtype"
        )
