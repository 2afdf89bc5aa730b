"""Several features in one output, as a model takes them."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorops.data import dtypes
from tensorops.data.tensor import Spec, Tensor
from tensorops.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.ops.base import Chain


class Group(NamedTuple):
    layout: Literal["matrix", "jagged"]
    features: tuple[str, ...]

    def description(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value is not None}

    def member(self, feature: Chain) -> Chain:
        return feature

    def plan(self, members: Mapping[str, Spec]) -> Spec:
        """Check the features, or those of them whose types are known."""
        (first, like), *_ = members.items()
        for name, x in members.items():
            if x.dtype not in dtypes.REAL:
                raise InvalidTypeError(f"{quoted(name)} is {x.dtype}, but must be numbers")
            if x.dtype != like.dtype:
                raise InvalidTypeError(
                    f"{quoted(first)} is {like.dtype}, but {quoted(name)} is {x.dtype}"
                )
            if self.layout == "matrix" and x.lod:
                raise InvalidArgumentError(f"{quoted(name)} has lists; end it with pad")
            if len(x.lod) > 1 or (x.lod and math.prod(x.shape[1:]) != 1):
                raise InvalidArgumentError(f"{quoted(name)} has more than a list of ids a row")
        if self.layout == "jagged":
            return Spec(like.dtype, (0,), (np.empty(0, np.int64),))
        return Spec(like.dtype, (0, sum(math.prod(x.shape[1:]) for x in members.values())))

    def joined(self, members: list[Tensor]) -> Tensor:
        arrays, rows = [x.data for x in members], members[0].rows
        is_flat = not [x for x in members if x.lod or x.data.ndim > 1]
        if self.layout == "matrix" and is_flat:
            data = np.concatenate(arrays).reshape(len(arrays), rows).T.copy()
            return Tensor(data, members[0].dtype)
        if self.layout == "matrix":
            blocks = [each.reshape(rows, math.prod(each.shape[1:])) for each in arrays]
            return Tensor(np.concatenate(blocks, axis=1), members[0].dtype)
        lengths = np.ones((len(members), rows), np.int64)
        for at, x in enumerate(() if is_flat else members):
            lengths[at] = x.lod[0] if x.lod else math.prod(x.data.shape[1:])
        return Tensor(np.concatenate(arrays, axis=None), members[0].dtype, (lengths.reshape(-1),))
