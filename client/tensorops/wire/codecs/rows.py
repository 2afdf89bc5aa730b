"""Picking the rows of a tensor, as dictionaries, run ends and list views ask for."""

import math

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops.data.tensor import Tensor, check_shape, offsets_of
from tensorops.wire.codecs.reading import Allowance

DECODED = "the decoded column"


def spans(starts: Array, lengths: Array, allowance: Allowance) -> Array:
    """The positions in each span, end to end."""
    total = int(lengths.sum(dtype=np.float64))
    allowance.expand(8 * total, DECODED)
    allowance.spend(8 * total + 24 * lengths.size)
    positions = np.repeat(starts - offsets_of(lengths)[:-1], lengths)
    positions += np.arange(total)
    return positions


def take(x: Tensor, positions: Array, missing: Array | None, allowance: Allowance) -> Tensor:
    """The rows at `positions`. Where `missing` is true: nulls, or else an empty sequence."""
    if missing is not None:
        allowance.spend(positions.nbytes)
        positions = np.where(missing, 0, positions)
        x = x if x.rows else _blank_row(x, allowance)
    lod = []
    for level in x.lod:
        allowance.spend(8 * level.size + 24 * positions.size)
        lengths = level[positions] if missing is None else level[positions] * ~missing
        positions, missing = spans(offsets_of(level)[positions], lengths, allowance), None
        lod.append(lengths)
    shape = check_shape((positions.size, *x.shape[1:]))
    allowance.expand(math.prod(shape) * dtypes.width(x.dtype), DECODED)
    allowance.spend(2 * math.prod(shape) + 8 * positions.size * (positions.itemsize < 8))
    nulls = None if missing is None else spread(missing, shape)
    if isinstance(x.data, Strings):
        data = _strings(x.data, positions, None if x.dtype == dtypes.UUID else nulls, allowance)
    else:
        data = x.data.take(positions, axis=0)
    taken = Tensor(data, x.dtype, tuple(lod)).with_nulls(nulls)
    return taken if x.nulls is None else taken.with_nulls(x.nulls.take(positions, axis=0))


def spread(nulls: Array, shape: tuple[int, ...]) -> Array:
    """The nulls of whole rows as those of their elements."""
    if len(shape) == 1:
        return nulls
    return np.broadcast_to(nulls.reshape(-1, *[1] * (len(shape) - 1)), shape)


def _strings(
    strings: Strings, positions: Array, blank: Array | None, allowance: Allowance
) -> Strings:
    if len(strings.shape) > 1:
        allowance.spend(8 * strings.size + 8 * positions.size * math.prod(strings.shape[1:]))
        positions = np.arange(strings.size).reshape(strings.shape).take(positions, axis=0)
    if math.isfinite(allowance.limit):  # Measuring takes a pass.
        allowance.spend(8 * strings.size + 8 * positions.size)
        wanted = True if blank is None else ~blank
        size = int(strings.lengths[positions].sum(where=wanted))
        allowance.expand(size, DECODED)
        allowance.spend(size)  # Arrow doubles its buffer as it goes.
    return strings.take(positions, blank)


def _blank_row(x: Tensor, allowance: Allowance) -> Tensor:
    """A row to stand under the nulls of a column that has no values at all."""
    if x.lod:
        return Tensor(x.data, x.dtype, (np.zeros(1, np.int64), *x.lod[1:]))
    shape = (1, *x.shape[1:])
    allowance.expand(24 * math.prod(shape), DECODED)
    if isinstance(x.data, Strings):
        return Tensor(Strings.blank(x.dtype, shape), x.dtype)
    return Tensor(np.zeros(shape, x.data.dtype), x.dtype)
