"""Running one node on the executor, for tensors of any shape. It sees them as flat columns."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from tensorops.data import dtypes
from tensorops.data.strings import Strings
from tensorops.data.tensor import Outputs, Spec, Tensor
from tensorops.features.graph import lowering
from tensorops.features.graph.functions import FUNCTIONS
from tensorops.features.graph.nodes import Graph, Node
from tensorops.features.graph.types import Type
from tensorops.features.joins import TypedJoin
from tensorops.ops.base import Stage
from tensorops.ops.plan import stage_of
from tensorops_server.engine.backend import Backend
from tensorops_server.engine.cpu import row_major
from tensorops_server.engine.programs.code import Code
from tensorops_server.engine.programs.outputs import Deliveries


class SingleNodes:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._codes: dict[Hashable, tuple[list[Type], Code]] = {}
        """For each use of the executor, the last types that it had, and the code for those."""

    def apply(
        self, place: Hashable, stage: Stage, inputs: Sequence[Tensor], checks: lowering.Checks
    ) -> Outputs:
        """The stage's outputs must be planned to their exact shapes."""
        specs = stage.outputs
        if not any(spec.size for spec in specs.values()):  # It may have any number of empty rows.
            return {name: _empty(spec) for name, spec in specs.items()}

        def lower(graph: Graph, *operands: Node) -> Node:
            example = stage_of(stage.step, [each.type.example() for each in operands])
            return lowering.lower_step(graph, example, operands, checks)

        if isinstance(stage.step, TypedJoin):
            place = place, stage.step.room
        elif isinstance(stage.step, lowering.LowersItself):  # It takes and gives whole columns.
            (output,) = self.execute(place, lower, list(map(row_major, inputs)), is_typed=True)
            return {"output": output}
        flatten = _sequences if FUNCTIONS[stage.step.name].takes_sequences else flat
        results = self.execute((place, checks), lower, list(map(flatten, inputs)))
        outputs = {}
        for (name, spec), x in zip(specs.items(), results, strict=True):
            outputs[name] = x.reshape(spec.shape)
            outputs[name].lod = spec.lod
        return outputs

    def execute(
        self,
        place: Hashable,
        lower: Callable[..., Node],
        columns: Sequence[Tensor],
        *,
        is_typed: bool = False,
        is_wanted: bool = True,
    ) -> list[Tensor]:
        """The results of the node that `lower` makes of a graph and its inputs, if wanted."""
        inputs = {str(position): x for position, x in enumerate(columns)}
        types = [Type.of(x.spec, is_typed=is_typed) for x in columns]
        known = self._codes.get(place)
        if known is None or known[0] != types:
            graph, wanted = Graph(), Deliveries()
            node = lower(graph, *map(graph.input, inputs, types))
            wanted.nodes.append(node)
            for result in range(len(node.types) if is_wanted else 0):
                wanted.add(str(result), node, result, with_nulls=True)
            known = self._codes[place] = types, Code(wanted, [*inputs], [*inputs], self._backend)
        measured = known[1].measure(inputs)
        assert measured
        return list(known[1].run(measured).values())


def flat(x: Tensor) -> Tensor:
    return row_major(x).reshape((x.data.size,))


def _sequences(x: Tensor) -> Tensor:
    """With one level, of its innermost sequences or else of its rows."""
    if x.lod:
        return Tensor(row_major(x).data, x.dtype, x.lod[-1:], x.nulls)
    count, length, *rest = x.shape if x.shape[1:] else (*x.shape, 1)
    lists = row_major(x).reshape((count * length, *rest))
    lists.lod = (np.full(count, length, np.int64),)
    return lists


def _empty(spec: Spec) -> Tensor:
    if dtypes.is_strings(spec.dtype):
        return Tensor(Strings.blank(spec.dtype, spec.shape), spec.dtype, spec.lod)
    data = np.empty(spec.shape, dtypes.NUMPY[dtypes.storage(spec.dtype)])
    return Tensor(data, spec.dtype, spec.lod)
