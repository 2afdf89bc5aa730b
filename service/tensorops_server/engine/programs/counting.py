"""The counts of inputs' values and of lookups, which tell when data drifts from a fit.

A compiled graph has a node for each count. The way for tensors may compute while it plans, and may
be planned again, so it notes its lookups in `NotedLookups`, which are added once the call has run.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorops.data.dtypes import Array
from tensorops.data.tensor import Tensor
from tensorops.features import records, stored
from tensorops.features.feature_set import FeatureSet
from tensorops.features.graph.nodes import Graph, Node
from tensorops.ops import Lookup
from tensorops.ops.base import Chain
from tensorops_server.engine.cpu import counts
from tensorops_server.engine.cpu.native.addresses import address_of
from tensorops_server.engine.series import (
    INPUT_RESULTS,
    LOOKUP_RESULTS,
    InputSeries,
    LookupSeries,
    Series,
)
from tensorops_server.engine.vocabularies import Vocabularies

NotedLookups: TypeAlias = dict[tuple[str | None, str | None, int], tuple[str, list[int]]]
"""By a chain's feature, what it defines and a step's position: a vocabulary, and its counts."""


class _Row(NamedTuple):
    results: Sequence[str]
    counted: Array
    told: Array


class Counts:
    """Those of one process, for a feature set's version or, without `fitted`, for plain ops."""

    def __init__(self, vocabularies: Vocabularies, fitted: FeatureSet | None = None) -> None:
        self._vocabularies, self._fitted = vocabularies, fitted
        self._rows: dict[Series, _Row] = {}
        self._announced: set[Series] = set()

    @property
    def has_inputs(self) -> bool:
        """Only a feature set's inputs are counted."""
        return self._fitted is not None

    def input_node(self, graph: Graph, x: Node, name: str) -> Node:
        """The node that counts this input's values. Its nulls must be marked."""
        assert self._fitted
        record = self._fitted.record
        entry = record.inputs.get(name) if record else None
        fitted_range = records.stored_range(entry, self._fitted.types[name]) if entry else None
        detail = counts.CountValues(self._address(InputSeries(name)), fitted_range)
        return graph.call("count_values", [x], [x.type], detail)

    def lookup_nodes(
        self, graph: Graph, paths: Sequence[tuple[Chain, Sequence[Node], Node]]
    ) -> list[Node]:
        """The nodes that count the lookups of chains, each given with its operands and its result.

        Joins on the same keys share one lookup, which counts for the first of them.
        """
        nodes, joined = [], set[Node]()
        for chain, operands, result in paths:
            for ids in _lookups_between(operands, result):
                if ids in joined:
                    continue
                if ids.detail.vocabulary.startswith(stored.TABLE_PREFIX):
                    joined.add(ids)
                address = self._address(self._lookup_series(ids.detail.vocabulary, chain.feature))
                detail = counts.CountIds(address, ids.detail.oov_buckets)
                nodes.append(graph.call("count_ids", [ids], [ids.type], detail))
        return nodes

    def add(self, series: Series, result: str, amount: int) -> None:
        counts.add(self._address(series) + 8 * self._row(series).results.index(result), amount)

    def add_to_inputs(self, result: str, amounts: Mapping[str, int], sign: int = 1) -> None:
        for name, amount in amounts.items():
            self.add(InputSeries(name), result, sign * amount)

    def add_lookups(self, noted: NotedLookups) -> None:
        for (feature, _, _), (vocabulary, amounts) in noted.items():
            for result, amount in zip(LOOKUP_RESULTS, amounts, strict=True):
                self.add(self._lookup_series(vocabulary, feature), result, amount)

    def new(self) -> Iterator[tuple[Series, str, int]]:
        """What was counted since the last time. A new series is told of even if that is 0."""
        for series, (results, counted, told) in list(self._rows.items()):
            is_new = series not in self._announced
            self._announced.add(series)
            # A count of nulls is too low for a moment, while a call with invalid values runs.
            for position, amount in enumerate(np.maximum(counted - told, 0).tolist()):
                if amount or is_new:
                    told[position] += amount
                    yield series, results[position], amount

    def _lookup_series(self, reference: str, feature: str | None) -> LookupSeries:
        label = feature if feature and self._fitted else ""
        return LookupSeries(self._vocabularies.name_of(reference), label)

    def _row(self, series: Series) -> _Row:
        if row := self._rows.get(series):
            return row
        results = INPUT_RESULTS if isinstance(series, InputSeries) else LOOKUP_RESULTS
        return self._rows.setdefault(series, _Row(results, *np.zeros((2, len(results)), np.int64)))

    def _address(self, series: Series) -> int:
        return address_of(self._row(series).counted)


def note(noted: NotedLookups, chain: Chain, position: int, step: Lookup, result: Tensor) -> None:
    """Keep what came of the lookup at this position of a chain."""
    ids = np.asarray(result.data)
    known, present = int(np.count_nonzero(ids > step.oov_buckets)), int(np.count_nonzero(ids))
    amounts = [known, present - known, ids.size - present]
    noted[chain.feature, chain.defines, position] = step.vocabulary, amounts


def _lookups_between(operands: Sequence[Node], result: Node) -> list[Node]:
    seen, waiting, found = set(operands), [result], []
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += node.needs
            if node.function.name == "lookup":
                found.append(node)
    return found
