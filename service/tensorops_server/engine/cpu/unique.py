"""unique: reduce every form of it to grouping elements, rows or strings."""

import math

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops.data.tensor import Outputs, Spec, Tensor
from tensorops.ops import Unique
from tensorops.ops.unique import is_narrow
from tensorops_server.engine.cpu.grouping import histogram, records, rows, scalars
from tensorops_server.engine.cpu.grouping.groups import Groups, Want, take
from tensorops_server.engine.cpu.grouping.keys import FLIPS, keys_of
from tensorops_server.engine.cpu.strided import contiguous
from tensorops_server.engine.cpu.unique_sequences import unique_sequences

HISTOGRAM_FROM = 1 << 14
_RANKS = Want(sorted=True, counts=False, first=False)


def unique(op: Unique, x: Tensor) -> Outputs:
    if op.of_sequences:
        return unique_sequences(op, x, unique)
    if x.nulls is not None:
        return _skipping_nulls(op, x)
    # An integer can be had back from its key. Any other value is copied from its first place,
    # which also keeps the first zero's sign and each NaN's bits.
    exact = x.dtype in ("bool", *dtypes.INTEGERS) or dtypes.kind(x.dtype) in dtypes.TEMPORAL
    from_keys = is_plain(op) and (exact or _is_tallied(x.data, x.dtype))
    first = op.return_index or not from_keys
    want = Want(op.sorted, op.return_inverse, op.return_counts, first, op.index_dtype)
    groups, lengths = _groups(op, x, want)

    values: Array | Strings
    if from_keys:
        values = groups.keys.astype(f"u{x.data.itemsize}", copy=False).view(x.data.dtype)
    else:
        values = _items(x, groups.first, op.axis)
    counts = groups.counts.astype(op.index_dtype, copy=False) if op.return_counts else None
    indices = groups.first.astype(op.index_dtype, copy=False) if op.return_index else None
    inverse = groups.inverse() if op.return_inverse else None
    return op.assemble(x, values, inverse, counts, indices, lengths)


def is_plain(op: Unique) -> bool:
    """Whether it compares every element with every other."""
    return op.axis is None and not (op.consecutive or op.per_sequence or op.of_sequences)


def is_of_ids(op: Unique, x: Spec) -> bool:
    """Whether it is of the usual kind, which a program can hold."""
    return is_plain(op) and x.dtype in FLIPS and not op.skip_nulls


def _skipping_nulls(op: Unique, x: Tensor) -> Outputs:
    kept, lod = op.present(x)
    outputs = unique(op, Tensor(_items(x, kept, op.axis), x.dtype, lod))
    if op.return_inverse:
        inverse = np.full(x.shape if op.axis is None else x.shape[op.axis], -1, op.index_dtype)
        inverse.reshape(-1)[kept] = outputs["inverse"].data
        outputs["inverse"] = Tensor(inverse, op.index_dtype, x.lod)
    if op.return_index:
        outputs["indices"].data[...] = kept[outputs["indices"].data]
    return outputs


def _items(x: Tensor, positions: Array, axis: int | None) -> Array | Strings:
    """The elements, or the slices along an axis, at these positions."""
    if isinstance(x.data, Strings):
        if axis is not None:
            positions = _slices(np.arange(x.data.size).reshape(x.shape), positions, axis)
        return x.data.take(positions)
    return take(x.data.reshape(-1), positions) if axis is None else _slices(x.data, positions, axis)


def _slices(array: Array, positions: Array, axis: int) -> Array:
    if array.size:
        return array.take(positions, axis)
    # `take` would loop over the axes before `axis`, which in an empty array may be of any length.
    shape = list(array.shape)
    shape[axis] = positions.size
    return np.empty(shape, array.dtype)


def _groups(op: Unique, x: Tensor, want: Want) -> tuple[Groups, Array | None]:
    items, dtype = x.data, dtypes.storage(x.dtype)
    if dtypes.is_strings(x.dtype):
        if is_plain(op):
            return records.group(items, want), None
        items, dtype = records.group(items, _RANKS).inverse().reshape(x.shape), "int32"
    if op.axis is None:
        items = items.reshape(-1)
    else:
        slices = contiguous(np.moveaxis(items, op.axis, 0))
        items = slices.reshape(len(slices), math.prod(slices.shape[1:]))
    if not op.per_sequence:
        return (_neighbours if op.consecutive else _group)(items, dtype, op.equal_nan, want), None

    # Each item becomes the pair of its sequence and its rank among all items.
    sizes = op.items_per_sequence(x)
    sequence = np.repeat(np.arange(sizes.size), sizes)
    ranks = _group(items, dtype, op.equal_nan, _RANKS).inverse()
    pairs = sequence * (int(ranks.max(initial=0)) + 1) + ranks
    groups = (_neighbours if op.consecutive else _group)(pairs, "int64", False, want)
    return groups, np.bincount(sequence[groups.first], minlength=sizes.size)


def _is_tallied(items: Array, dtype: str) -> bool:
    return is_narrow(dtype) and bool(items.size >= HISTOGRAM_FROM)


def _group(items: Array, dtype: str, equal_nan: bool, want: Want) -> Groups:
    if items.ndim == 2:
        return rows.group(items, dtype, equal_nan, want)
    if _is_tallied(items, dtype):
        return histogram.group(items, dtype, equal_nan, want)
    return scalars.group(*keys_of(items, dtype, equal_nan), want)


def _neighbours(items: Array, dtype: str, equal_nan: bool, want: Want) -> Groups:
    with np.errstate(invalid="ignore"):
        differs = items[1:] != items[:-1]
        if equal_nan and dtype in dtypes.FLOATS:
            nan = np.isnan(items)
            differs &= ~(nan[1:] & nan[:-1])
    starts = np.ones(len(items), bool)
    starts[1:] = differs if items.ndim == 1 else differs.any(axis=1)
    first = np.flatnonzero(starts)
    ids = np.cumsum(starts if want.inverse else starts[:0], dtype=want.index_dtype)
    ids -= 1
    return Groups(first[:0], first, np.diff(first, append=len(items)), ids)
