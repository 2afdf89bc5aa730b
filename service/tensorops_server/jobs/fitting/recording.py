"""The record of a version: the nulls and the range that fit sees of each input."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.features import records
from tensorops.features.conversion import arrays, arrow_types
from tensorops.features.feature_set import FeatureSet
from tensorops.features.meanings import Meanings
from tensorops.features.records import InputRecord, Range, Record
from tensorops.wire.codecs.arrow import elements
from tensorops_server.jobs.locations import Location


class Seen(NamedTuple):
    """What some rows have of one input. The values of a list are its elements."""

    rows: int = 0
    values: int = 0
    nulls: int = 0
    empty_lists: int = 0
    """Those that are null too. The record counts each as one null, as a server does."""
    range: Range | None = None

    @classmethod
    def of(cls, column: pa.Array, null_values: Sequence[str]) -> Self:
        values, empty_lists = column, 0
        if not pa.types.is_dictionary(column.type) or pa.types.is_nested(column.type.value_type):
            values = arrays.decoded(column)
        while pa.types.is_nested(values.type):
            lengths, _ = arrays.numbers(pc.list_value_length(values).drop_null())
            empty_lists += len(values) - int(np.count_nonzero(lengths))
            values = values.flatten()
        nulls = _null_count(values, null_values)
        has_range = nulls < len(values) and records.has_range(arrow_types.plain(values.type))
        found = _range(arrays.decoded(values)) if has_range else None
        return cls(len(column), len(values), nulls, empty_lists, found)

    def plus(self, other: Self) -> Self:
        return type(self)(
            self.rows + other.rows,
            self.values + other.values,
            self.nulls + other.nulls,
            self.empty_lists + other.empty_lists,
            _covering(self.range, other.range),
        )


def record(
    fitted: FeatureSet, seen: Mapping[str, Seen], extended: tuple[FeatureSet, Location] | None
) -> Record:
    """Ranges also cover the parent's, and an input that was not seen keeps the parent's entry.

    Neither holds for an input that is now read otherwise: its old range may end at a null marker.
    """
    parent_name, inherited = None, dict[str, InputRecord]()
    if extended:
        parent, folder = extended
        parent_name = f"{folder.parent.name}/{folder.name}@{parent.digest}"
        before, now = Meanings(parent), Meanings(fitted)
        for name, entry in parent.record.inputs.items() if parent.record else ():
            if before.of_column(name) == now.of_column(name):
                inherited[name] = entry
    inputs = {}
    for name, kind in fitted.types.items():
        found, earlier = seen.get(name, Seen()), inherited.get(name)
        if found.rows:
            share = (found.nulls + found.empty_lists) / (found.values + found.empty_lists)
            whole = _covering(found.range, records.stored_range(earlier, kind) if earlier else None)
            inputs[name] = InputRecord.of(share, whole, kind)
        elif earlier:
            inputs[name] = earlier
    return Record(
        parent=parent_name,
        time=datetime.now(UTC).replace(microsecond=0),
        rows=max([each.rows for each in seen.values()], default=0),
        inputs=inputs,
    )


def _null_count(values: pa.Array, markers: Sequence[str]) -> int:
    """NaN and the markers are nulls too. A dictionary is not decoded, since that is slow."""
    if isinstance(values, pa.DictionaryArray):
        if not _null_count(values.dictionary, markers):
            return int(values.indices.null_count)
        is_null = arrays.without(values.dictionary, markers).is_null(nan_is_null=True)
        return len(values) - int(is_null.take(values.indices).false_count)
    if pa.types.is_floating(values.type):
        return int(values.is_null(nan_is_null=True).true_count)
    nulls = int(values.null_count)
    if arrow_types.plain(values.type) in (pa.string(), pa.binary()):
        if "" in markers:  # The usual one, which the lengths tell more quickly.
            nulls += _empty_count(values)
        for marker in arrays.texts([*{*markers} - {""}]).cast(values.type):
            nulls += pc.equal(values, marker).true_count
    return nulls


def _empty_count(texts: pa.Array) -> int:
    if texts.type not in (pa.string(), pa.binary()):
        texts = texts.cast(pa.binary())
    offsets = elements.view(texts, "int32", more=1)
    is_empty = offsets[1:] == offsets[:-1]
    if texts.null_count:
        is_empty &= arrays.numbers(texts.is_valid())[0]
    return int(np.count_nonzero(is_empty))


def _range(values: pa.Array) -> Range | None:
    """That of the finite values, as the engine holds them."""
    numbers, _ = arrays.numbers(values.drop_null())
    if not np.isfinite([least := numbers.min(), most := numbers.max()]).all():
        if not (numbers := numbers[np.isfinite(numbers)]).size:
            return None
        least, most = numbers.min(), numbers.max()
    return least.item(), most.item()


def _covering(first: Range | None, second: Range | None) -> Range | None:
    if first and second:
        return min(first[0], second[0]), max(first[1], second[1])
    return first or second
