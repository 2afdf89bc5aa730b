"""Never run: mypy checks it. An ignored error that no longer occurs fails the check too."""

from typing import Any, assert_type

import numpy as np
import torch
from numpy.typing import NDArray

from tensorops import AsyncClient, Client, Hash, Ragged, Unique, UniqueResult, Unstack

Array = NDArray[Any]


def blocking(ops: Client, x: NDArray[np.int64], t: torch.Tensor) -> None:
    assert_type(ops.hash(x, 8), Array)
    assert_type(ops.hash([1, 2], hash_size=8), Array)
    assert_type(ops.hash(t), torch.Tensor)
    assert_type(ops.hash(Ragged([1, 2], [[2]])), Ragged[Array])
    assert_type(ops.unfold(Ragged(t, [[2]]), 0, 2).values, torch.Tensor)
    assert_type(ops.unstack(x), list[Array])
    assert_type(ops.unstack(t, -1), list[torch.Tensor])
    assert_type(ops.stack([t, None]), torch.Tensor)
    assert_type(ops.stack([x, None]), Array)
    assert_type(ops.unique(t).counts, torch.Tensor)
    assert_type(ops.unique(Ragged(x, [[2]])), UniqueResult[Array, Ragged[Array]])
    assert_type(ops.unique(Ragged(x, [[2]]), per_sequence=True).values, Ragged[Array])
    assert_type(ops.hash_bucket(["a"], 8, scheme="sklearn"), Array)
    assert_type(ops.hash_bucket(["a"], 8, scheme="sklearn", return_signs=True), tuple[Array, Array])
    assert_type(ops.pipeline(x, Hash(), Unique()), UniqueResult[Array, Array])
    assert_type(ops.pipeline(x, Unique(), Unstack()), list[Array])
    assert_type(ops.unique(Ragged(x, [[2]]), of_sequences=True).values, Ragged[Array])
    assert_type(ops.unique(Ragged(t, [[2]]), of_sequences=True).counts, torch.Tensor)
    assert_type(Ragged.from_offsets(t, t).offsets, torch.Tensor)
    assert_type(Ragged(x, [t])[0], NDArray[np.int64])
    assert_type(Ragged(t, [x])[1:], Ragged[torch.Tensor])
    assert_type(ops.pad(Ragged(x, [[2]]), 4, keep="last"), Array)
    assert_type(ops.pad(Ragged(t, [[2]]), 4, return_lengths=True)[1], torch.Tensor)
    ops.pad(x, 4, side="top")  # type: ignore[call-overload]
    ops.hash(x, "8")  # type: ignore[call-overload]
    ops.fold(x, 0, 4, reduce="max")  # type: ignore[call-overload]
    Hash(mod_by="8")  # type: ignore[arg-type]


async def awaited(ops: AsyncClient, x: NDArray[np.int64], t: torch.Tensor) -> None:
    assert_type(await ops.hash(x), Array)
    assert_type(await ops.unstack(t), list[torch.Tensor])
    assert_type((await ops.unique(x)).values, Array)
    assert_type(await ops.pipeline(x, Unique(), Hash()), Array)
