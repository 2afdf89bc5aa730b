"""Several features in one output, as a model takes them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from tensorops.data import dtypes
from tensorops.data.tensor import Spec, Tensor
from tensorops.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.features.graph.nodes import Graph, Node
from tensorops.features.sql import numbers
from tensorops.features.sql.scope import Scope
from tensorops.ops.base import Chain, Step

GroupDtype: TypeAlias = Literal[
    "float16", "bfloat16", "float32", "float64",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32",
]  # fmt: skip


class Convert(Step):
    """The last step of a feature in a group that has a `dtype`."""

    name = "group_dtype"
    outputs = ("output",)
    example: ClassVar[dict[str, object]] = {}
    shares_rows: ClassVar[bool] = True

    dtype: GroupDtype

    @property
    def purpose(self) -> str:
        return f"the group's dtype {self.dtype}"

    @property
    def null_advice(self) -> str:
        return "no output may have one, so give the feature the step fill_null"

    def keeps_rows(self, x: Spec) -> bool:
        return True

    def plan(self, x: Spec) -> dict[str, Spec]:
        return {"output": Spec(self.dtype, x.shape, x.lod, exact=x.exact)}

    def lower(self, graph: Graph, operands: Sequence[Node]) -> Node:
        (x,) = operands
        return numbers.cast(Scope(graph, x, {}), x, self.dtype, or_null=False, narrow=True)


class Group(NamedTuple):
    layout: Literal["matrix", "jagged"]
    features: tuple[str, ...]
    dtype: GroupDtype | None = None

    def description(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value is not None}

    def member(self, feature: Chain) -> Chain:
        """The chain that gives a feature as this group has it."""
        if self.dtype is None:
            return feature
        converted = replace(feature, steps=(*feature.steps, Convert(dtype=self.dtype)))
        converted.prefix = f"{feature.feature}\n{self.dtype}."  # No feature has such a name.
        return converted

    def plan(self, members: Mapping[str, Spec]) -> Spec:
        """Check the features, or those of them whose types are known."""
        (first, like), *_ = members.items()
        for name, x in members.items():
            if x.dtype not in dtypes.REAL:
                raise InvalidTypeError(f"{quoted(name)} is {x.dtype}, but must be numbers")
            if x.dtype != like.dtype and self.dtype is None:
                raise InvalidTypeError(
                    f"{quoted(first)} is {like.dtype}, but {quoted(name)} is {x.dtype}; "
                    "give the group a dtype"
                )
            if self.layout == "matrix" and x.lod:
                raise InvalidArgumentError(f"{quoted(name)} has lists; end it with pad")
            if len(x.lod) > 1 or (x.lod and math.prod(x.shape[1:]) != 1):
                raise InvalidArgumentError(f"{quoted(name)} has more than a list of ids a row")
        dtype = self.dtype or like.dtype
        if self.layout == "jagged":
            return Spec(dtype, (0,), (np.empty(0, np.int64),))
        return Spec(dtype, (0, sum(math.prod(x.shape[1:]) for x in members.values())))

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
