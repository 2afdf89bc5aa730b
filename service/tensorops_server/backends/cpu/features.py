"""A column to its buckets, and perhaps on to their unique, with its Python done beforehand.

Between kernels, Python runs on caches that they have emptied, and queues for the GIL. So a batch's
features are all prepared first, and all named afterwards.
"""

from collections.abc import Sequence

import numpy as np

from tensorops.core.dtypes import Array
from tensorops.core.ops import HashBucket, Unique
from tensorops.core.ops.base import Stage
from tensorops.core.tensor import Outputs, Tensor
from tensorops_server.backends.cpu import buckets, pool, unique
from tensorops_server.backends.cpu.grouping import compact
from tensorops_server.backends.cpu.grouping.groups import Groups
from tensorops_server.backends.cpu.grouping.keys import FLIPS


class Bucketed:
    _buckets: Array

    def __init__(self, x: Tensor, fill: buckets.Filler) -> None:
        self._x, self._fill, self._size = x, fill, x.data.size

    def run(self) -> None:
        self._fill(out := np.empty(self._size, np.int64))
        self._buckets = out

    def outputs(self) -> Outputs:
        return {"buckets": Tensor(self._buckets.reshape(self._x.shape), "int64", self._x.lod)}


class Grouped:
    _groups: Groups

    def __init__(self, x: Tensor, fill: buckets.Filler, op: Unique) -> None:
        self._x, self._fill, self._size = x, fill, x.data.size
        self._op, self._want = op, unique.want_of_ids(op)
        self._ids = compact.ids_for(self._size, self._want)

    def run(self) -> None:
        self._fill(out := np.empty(self._size, np.int64))
        self._groups = compact.group(out.view(np.uint64), FLIPS["int64"], self._want, self._ids)

    def outputs(self) -> Outputs:
        like = Tensor(self._x.data, "int64", self._x.lod)  # Only its shape is read.
        return unique.assemble_ids(self._op, like, self._groups)


def prepare(stages: Sequence[Stage], x: Tensor) -> Bucketed | Grouped | None:
    """None for other steps, and for a column that is worth several threads."""
    first, last = stages[0], stages[-1].step
    if type(first.step) is not HashBucket or len(stages) > 2 or first.x.size >= pool.GRAIN:
        return None
    if (fill := buckets.filler(first.step, x)) is None:
        return None
    if len(stages) == 1:
        return Bucketed(x, fill)
    return Grouped(x, fill, last) if type(last) is Unique and unique.is_plain(last) else None
