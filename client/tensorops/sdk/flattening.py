"""Lists of sequences, as their rows end to end and their levels of lengths."""

import sys
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from tensorops.data import dtypes, lists
from tensorops.data.dtypes import Array
from tensorops.data.tensor import check_levels
from tensorops.errors import InvalidTypeError, quoted
from tensorops.sdk import inputs


def flatten(sequences: Iterable[object]) -> tuple[object, list[Array]]:
    """The rows are an array; or a list, where they hold nulls or are neither numbers nor text."""
    if not isinstance(sequences, Iterable):
        raise InvalidTypeError(f"{quoted(sequences)} must be a list of sequences")
    items: list[Any] = list(sequences)
    levels: list[Array] = []
    absent = lists.null_types()
    while not levels or any(map(_is_sequence, _one_of_each_type(items))):
        check_levels(len(levels) + 1)
        levels.append(_lengths(items, absent, len(levels)))
        present = [item for item in items if type(item) not in absent]
        if (joined := _joined(present)) is not None:
            return joined, levels
        items = list(chain.from_iterable(present))
    tensor = lists.to_tensor(items)
    if tensor.nulls is None and tensor.dtype in (*dtypes.NUMERIC, dtypes.STRING):
        is_text = tensor.dtype == dtypes.STRING
        return tensor.data.to_numpy() if is_text else tensor.data, levels
    return items, levels


def _one_of_each_type(items: list[Any]) -> Iterable[object]:
    return dict(zip(map(type, items), items, strict=True)).values()


def _is_sequence(item: Any) -> bool:
    if isinstance(item, np.ndarray) or inputs.is_torch(item):
        return bool(item.ndim)
    return isinstance(item, list | tuple | range)


def _lengths(items: list[Any], absent: set[type], depth: int) -> Array:
    for position, item in enumerate(items):
        if type(item) not in absent and not _is_sequence(item):
            raise InvalidTypeError(
                f"item {position} at depth {depth} is {quoted(item)}, not a list or an array"
            )
    return np.array([0 if type(item) in absent else len(item) for item in items], np.int64)


def _joined(sequences: list[Any]) -> object:
    """Arrays end to end, or None for lists. An empty one says nothing of the dtype."""
    filled = [each for each in sequences if len(each)] or sequences[:1]
    if any(map(inputs.is_torch, filled)):
        if not all(map(inputs.is_torch, filled)):
            raise InvalidTypeError("the sequences must all be torch tensors, or none be")
        _require_alike({f"{each.dtype} {list(each.shape[1:])} on {each.device}" for each in filled})
        return sys.modules["torch"].cat(filled)
    if not filled or not all(isinstance(a, np.ndarray) and a.dtype != object for a in filled):
        return None
    forms = {(a.dtype.kind if a.dtype.kind in "SU" else a.dtype, a.shape[1:]) for a in filled}
    _require_alike({f"{dtype} {list(row)}" for dtype, row in forms})
    masked = any(isinstance(each, np.ma.MaskedArray) for each in filled)
    return (np.ma.concatenate if masked else np.concatenate)(filled)


def _require_alike(rows: set[str]) -> None:
    if len(rows) > 1:
        raise InvalidTypeError(f"the sequences mix rows of {' and '.join(sorted(rows)[:2])}")
