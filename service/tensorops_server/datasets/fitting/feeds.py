"""What a fit looks at: columns as they are, or what a feature's earlier steps make of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.core.codecs.arrow import read_column
from tensorops.core.codecs.reading import Allowance, ReadOptions
from tensorops.core.errors import TensorOpsError, quoted
from tensorops.core.ops.base import Chain
from tensorops.core.ops.plan import stage_of
from tensorops.core.tensor import Tensor
from tensorops_server.backends.base import Backend
from tensorops_server.backends.cpu import CpuBackend
from tensorops_server.datasets.transforming.executors import Embedded
from tensorops_server.programs import stepwise


class Feed(NamedTuple):
    target: str
    chain: Chain
    """The steps before the one that is fitted. There may be none."""
    left_out: int | str | None = None
    """A lookup's mask value."""


@dataclass(frozen=True)
class Feeds:
    feeds: Sequence[Feed]
    earlier: Embedded | None = None
    """Has the vocabularies that were fitted in earlier passes, if a step needs one."""
    by_column: dict[str, list[Feed]] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        for feed in self.feeds:
            self.by_column.setdefault(feed.chain.inputs[0], []).append(feed)

    @property
    def columns(self) -> list[str]:
        return list({name: None for feed in self.feeds for name in feed.chain.inputs})

    @property
    def has_cross(self) -> bool:
        return any(len(feed.chain.inputs) > 1 for feed in self.feeds)

    @property
    def has_steps(self) -> bool:
        """Of those that can make a column many times larger."""
        return any(
            not step.passes_nulls and step.name != "fill_null"
            for feed in self.feeds
            for step in feed.chain.steps
        )

    def backend(self) -> Backend:
        return CpuBackend(self.earlier.vocabularies()) if self.earlier else CpuBackend()

    def values(
        self, backend: Backend, columns: Mapping[str, pa.Array]
    ) -> Iterator[tuple[str, Tensor]]:
        """By target, for the feeds of these columns. They keep their nulls."""
        for feed in [feed for name in columns for feed in self.by_column.get(name, ())]:
            chain = feed.chain
            inputs = [_read(name, columns[name], chain) for name in chain.inputs]
            for position, step in enumerate(chain.steps):
                try:
                    stage = stage_of(step, [x.spec for x in inputs])
                    stage = backend.counted(stage, inputs[0]) if step.counts_first else stage
                    inputs = list(backend.apply(stage, *inputs).values())
                except TensorOpsError as error:
                    raise chain.blame(error, position) from None
            yield feed.target, _without(inputs[0], feed.left_out)


def _read(name: str, column: pa.Array, chain: Chain) -> Tensor:
    try:
        x = read_column(column, ReadOptions(in_table=True), Allowance())
    except TensorOpsError as error:
        raise error.within(f"column {quoted(name)}") from None
    return stepwise.blanked(x, chain.null_values, Allowance())


def _without(x: Tensor, value: int | str | None) -> Tensor:
    if isinstance(value, str):
        return stepwise.blanked(x, [value], Allowance())
    return x if value is None else x.with_nulls(np.asarray(x.data == value))
