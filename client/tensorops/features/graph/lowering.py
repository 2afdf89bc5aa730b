"""From steps to nodes. A chain becomes a path in the graph, with its checks as nodes too."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from tensorops import ops
from tensorops.data import dtypes, lists
from tensorops.data.dtypes import Array
from tensorops.data.tensor import NullForm, Spec
from tensorops.errors import InvalidArgumentError, TensorOpsError
from tensorops.features.graph.nodes import Graph, Node, Origin
from tensorops.features.graph.types import Type
from tensorops.ops.base import Chain, Elementwise, PassThrough, Stage


@runtime_checkable
class LowersItself(Protocol):
    """A step that only a feature set makes, such as an SQL expression."""

    def lower(self, graph: Graph, operands: Sequence[Node]) -> Node: ...


class Checks(NamedTuple):
    """What a step's result must not have, since that would reach an output."""

    infinity: bool = False
    nulls: bool = False


class NullRefusal(NamedTuple):
    """The detail of a `refuse_nulls` node. It has no advice where the column is an output."""

    advice: str | None = None
    form: NullForm = "column"
    column: int | None = None
    """Which of a step's several columns it is."""

    def at(self, position: int) -> TensorOpsError:
        if self.advice is None:
            return InvalidArgumentError(
                f"element {position} is null or NaN, which no output may be; "
                "put fill_null before or after it"
            )
        error = Spec("bool", (), first_null=position, null_form=self.form).null_error(self.advice)
        return error if self.column is None else error.within(f"column {self.column}")


def lower_chain(
    graph: Graph, chain: Chain, stages: Sequence[Stage], inputs: Sequence[Node]
) -> Node:
    """The node whose results are the chain's outputs. The inputs' nulls must be marked."""
    operands = inputs
    for position, stage in enumerate(stages):
        graph.origin = Origin(chain, position)
        checks = checks_after(chain, position, stages[-1].output.dtype)
        operands = [lower_step(graph, stage, operands, checks)]
    return operands[0]


def has_markers(dtype: str, null_values: Sequence[str] | None) -> bool:
    """In a feature set, NaN and certain texts are nulls too."""
    if null_values is None:
        return False
    is_text = dtype in (dtypes.STRING, dtypes.BYTES)
    return bool(null_values) if is_text else dtype in ("float16", "float32", "float64")


def mark_nulls(graph: Graph, x: Node, null_values: Sequence[str] | None) -> Node:
    if not has_markers(x.type.dtype, null_values):
        return x
    graph.origin = None
    return graph.call("mark_nulls", [x], [x.type], tuple(null_values or ()))


def checks_after(chain: Chain, position: int, output_dtype: str) -> Checks:
    step, later = chain.steps[position], chain.steps[position + 1 :]
    if not chain.is_output:
        return Checks()
    # The other steps for numbers refuse an infinity by themselves, or make an integer of it.
    lets_infinity_out = (
        isinstance(step, ops.FillNull | ops.Clip)
        and output_dtype in dtypes.FLOATS
        and not any(isinstance(each, Elementwise) for each in later)
    )
    return Checks(lets_infinity_out, not later)


def lower_step(graph: Graph, stage: Stage, operands: Sequence[Node], checks: Checks) -> Node:
    step = stage.step
    if (advice := step.null_advice) is not None:
        operands = [
            _without_nulls(graph, x, NullRefusal(advice, spec.null_form, column))
            for x, spec, column in zip(operands, stage.inputs, _columns(stage), strict=True)
        ]
    node = _step(graph, stage, operands)
    if checks.infinity and node.type.dtype in dtypes.FLOATS:
        node = graph.scalar("finite", node)
    return _without_nulls(graph, node, NullRefusal()) if checks.nulls else node


def _columns(stage: Stage) -> Sequence[int | None]:
    return range(len(stage.inputs)) if stage.step.takes_table else [None]


def _without_nulls(graph: Graph, x: Node, refusal: NullRefusal) -> Node:
    return graph.call("refuse_nulls", [x], [x.type], refusal) if x.may_have_nulls else x


def _step(graph: Graph, stage: Stage, operands: Sequence[Node]) -> Node:
    """Each step rounds by itself, so no two are ever fused."""
    step, x, dtype = stage.step, operands[0], stage.output.dtype
    types = [Type.of(spec) for spec in stage.outputs.values()]

    def number(value: float | None) -> Node:
        return graph.constant(np.array([value], np.float64), "float64")

    match step:
        case ops.Keep() | PassThrough():
            return x
        case LowersItself():
            return step.lower(graph, operands)
        case ops.FillNull() if dtypes.is_strings(dtype):
            return graph.call("fill_text", operands, types, step)
        case ops.FillNull():
            return graph.scalar("fill_null", x, graph.constant(step.filler(dtype), dtype))
        case ops.Clip():
            low, high = step.bounds(dtype).reshape(2, 1)
            return graph.scalar("clip", x, graph.constant(low, dtype), graph.constant(high, dtype))
        case ops.Log():
            return graph.scalar("log", x, number(step.offset))
        case ops.Standardize():
            return graph.scalar(
                "standardize", x, number(step.mean), number(max(step.std or 0, 1e-7))
            )
        case ops.Bucketize():
            boundaries = _boundaries(step, x.type.dtype)
            buckets = graph.scalar(
                "bucketize", x, graph.constant(boundaries, boundaries.dtype.name)
            )
            zero = graph.constant(np.zeros(1, np.int64), "int64")
            return graph.scalar("fill_null", buckets, zero) if step.mask else buckets
    return graph.call(step.name, operands, types, step)


def _boundaries(step: ops.Bucketize, dtype: str) -> Array:
    """Those that a number of this dtype can reach. With a mask, all numbers reach the first."""
    given = [-math.inf] * step.mask + list(step.boundaries or ())
    if dtype in dtypes.FLOATS:
        return lists.rounded(np.array(given, np.float64), dtype).astype(np.float64)
    limits = np.iinfo(dtype)
    reached = [math.ceil(max(each, limits.min)) for each in given if each <= limits.max]
    return np.array(reached, np.uint64 if dtype == "uint64" else np.int64)
