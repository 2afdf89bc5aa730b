"""What a pass of fit looks at: the values that the earlier steps give to a fitted one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import InstanceOf

from tensorops.data.strings import Strings
from tensorops.data.tensor import Tensor
from tensorops.features.checks import StepPlace
from tensorops.features.conversion import arrays
from tensorops.features.statistics import Statistic
from tensorops.ops import Op
from tensorops.ops.base import Chain, inputs_of
from tensorops_server.jobs import batches
from tensorops_server.jobs.batches import Columns, Session
from tensorops_server.jobs.engine import Engine


class Feed(NamedTuple):
    target: str
    """The name of what is fitted. Several feeds may share a vocabulary."""
    place: StepPlace
    """Where the step is that is fitted."""
    chain: Chain
    """The steps before it. There may be none."""
    statistic: Statistic[Any]
    dtype: str
    """That of the values. The feed of a vocabulary, which has a type itself, may lack it."""
    upstream: Sequence[Chain]
    """The derived columns that the chain depends on."""

    @property
    def columns(self) -> list[str]:
        return inputs_of([*self.upstream, self.chain])

    @property
    def is_of_an_input(self) -> bool:
        """Whether it gives an input's values as they are."""
        return self.place.position == 0 and not self.upstream


class _EarlierSteps(Op):
    """The chains of some feeds, as an op that the engine can run."""

    name = "fit"
    takes_table = True

    parts: Sequence[InstanceOf[Chain]]

    @property
    def columns(self) -> Sequence[str]:
        return inputs_of(self.parts)

    def chains(self, inputs: Iterable[str]) -> Sequence[Chain]:
        return self.parts


class Feeder:
    """Runs the feeds for one task. A batch may have only some of the columns."""

    def __init__(self, feeds: Sequence[Feed], engine: Engine, batch_bytes: int) -> None:
        self._feeds, self._engine, self._batch_bytes = feeds, engine, batch_bytes
        self._sessions: dict[tuple[str, ...], tuple[Session, list[Feed]]] = {}

    def values(self, columns: Columns) -> Iterator[tuple[Feed, Tensor]]:
        """Those of each feed that reads these columns, with their nulls."""
        if (names := tuple(columns)) not in self._sessions:
            feeds = [feed for feed in self._feeds if feed.columns[0] in columns]
            derived = {chain.defines: chain for feed in feeds for chain in feed.upstream}
            op = _EarlierSteps(parts=[*derived.values(), *(feed.chain for feed in feeds)])
            self._sessions[names] = self._engine.open(op), feeds
        session, feeds = self._sessions[names]
        if not feeds:
            return
        schema = pa.schema([(name, column.type) for name, column in columns.items()])
        for _, call in batches.in_slices(session, schema, columns, self._batch_bytes):
            outputs = call.run()
            for feed in feeds:
                x = outputs[f"{feed.chain.prefix}values"]
                yield feed, _without(x, feed.statistic.ignored_value)


def _without(x: Tensor, value: int | str | None) -> Tensor:
    if value is None:
        return x
    if isinstance(x.data, Strings):
        is_ignored = pc.is_in(x.data.to_arrow(), arrays.texts([str(value)]))
        return x.with_nulls(arrays.numbers(is_ignored)[0].reshape(x.shape))
    return x.with_nulls(np.asarray(x.data == value))
