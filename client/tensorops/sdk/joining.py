"""Sequences that are NumPy arrays, end to end. Their rows must be alike: a hash depends on it."""

from typing import Any

import numpy as np

from tensorops.core.dtypes import Array
from tensorops.core.errors import InvalidTypeError


def joined(filled: list[Any]) -> Array | None:
    """None unless all are arrays, and of no objects."""
    if not filled or not all(isinstance(a, np.ndarray) and a.dtype != object for a in filled):
        return None
    forms = {(a.dtype.kind if a.dtype.kind in "SU" else a.dtype, a.shape[1:]) for a in filled}
    require_alike({f"{dtype} {list(row)}" for dtype, row in forms})
    masked = any(isinstance(each, np.ma.MaskedArray) for each in filled)
    rows: Array = (np.ma.concatenate if masked else np.concatenate)(filled)
    return rows


def require_alike(rows: set[str]) -> None:
    if len(rows) > 1:
        raise InvalidTypeError(f"the sequences mix rows of {' and '.join(sorted(rows)[:2])}")
