"""A column that has no type, since it is empty or all null, takes the one that its steps need."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tensorops.data.tensor import Inputs, Spec, Tensor
from tensorops.errors import TensorOpsError
from tensorops.ops import Op
from tensorops.ops.base import Chain

# Steps are tried on these and not on the column, so that the answer is the same for any batch.
# Every step takes an int64 that has only nulls for whichever dtype it needs.
_ROWS = 1 << 20
_FLAT = Spec("int64", (_ROWS,), only_nulls=True)
_LISTS = replace(_FLAT, lod=(np.array([_ROWS]),))


def settled(op: Op, columns: Inputs, untyped: Collection[str]) -> dict[str, Tensor]:
    """Those of `untyped` whose steps work only on lists, as empty lists."""
    found = {}
    for chain in op.chains(columns) if untyped else ():
        name, *others = chain.inputs
        is_flat = name in untyped and not others and not columns[name].lod
        if is_flat and not _takes(chain, _FLAT) and _takes(chain, _LISTS):
            lengths = np.zeros(columns[name].shape[0], np.int64)
            found[name] = Tensor(np.empty(0, np.int64), "int64", (lengths,))
    return found


def is_blank(x: Tensor) -> bool:
    """Whether a column that came with no type has no value to tell one by."""
    return x.dtype == "int64" and len(x.shape) == 1 and not x.lod and x.spec.is_untyped


def _takes(chain: Chain, x: Spec) -> bool:
    try:
        for step in chain.steps:
            x = next(iter(step.plan(x).values()))
    except TensorOpsError:
        return False
    return True
