"""Small tools for Arrow arrays, which the conversions and the readers of files share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops.features.conversion import arrow_types
from tensorops.wire.codecs.arrow.fields import is_list


def texts(values: Sequence[str]) -> pa.Array:
    """As `pa.array`, which would take a third of a second to import pandas."""
    return Strings.from_text(values, (len(values),)).to_arrow().cast(pa.string())


def numbers(values: pa.Array) -> tuple[Array, Array]:
    """The values in NumPy, with anything in a null's place, and which of them are null."""
    x = arrow_types.to_tensor(values)
    return x.data, np.zeros(len(values), bool) if x.nulls is None else x.nulls


def only(values: pa.Array, mask: pa.Array) -> pa.Array:
    """The values with nulls outside the mask."""
    return pc.if_else(mask, values, pa.nulls(1, values.type)[0])


def without(column: pa.Array, markers: Sequence[str]) -> pa.Array:
    """The column with nulls in place of these texts."""
    if not markers or arrow_types.element(kind := arrow_types.plain(column.type)) != pa.string():
        return column
    blank = partial(without_texts, markers=markers)
    return arrow_types.map_elements(decoded(column), blank).cast(kind)


def without_texts(values: pa.Array, markers: Sequence[str]) -> pa.Array:
    """Flat strings or bytes, with nulls in place of these texts."""
    if (pc.min(pc.binary_length(values)).as_py() or 0) > max(len(m.encode()) for m in markers):
        return values
    return only(values, pc.invert(pc.is_in(values, texts(markers).cast(values.type))))


def decoded(column: pa.Array) -> pa.Array:
    """The values in plain lists, which are built anew since pyarrow casts a list view wrongly."""

    def decode(values: pa.Array) -> pa.Array:
        if isinstance(values, pa.ExtensionArray) and is_list(values.storage.type):
            return decoded(values.storage)
        if isinstance(values, pa.RunEndEncodedArray):
            return decoded(pc.run_end_decode(values))
        if isinstance(values, pa.DictionaryArray):
            return decoded(values.dictionary).take(values.indices)
        return values.cast(arrow_types.plain(values.type))

    return arrow_types.map_elements(column, decode)


def in_layout(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """The same values in the layout of a type that differs from theirs in nothing else."""
    return column if column.type == kind else decoded(column).cast(kind)


def in_utc(column: pa.Array) -> pa.Array:
    """The column with UTC as the zone of timestamps that have none."""
    element = arrow_types.element(column.type)
    if not pa.types.is_timestamp(element) or element.tz:
        return column
    return arrow_types.map_elements(
        column, lambda each: each.cast(pa.timestamp(element.unit, "UTC"))
    )


def map_distinct(values: pa.Array, read: Callable[[Any], object], target: pa.DataType) -> pa.Array:
    """Call `read` once for each distinct value. Where it raises `ValueError`, give null."""

    def read_or_null(value: object) -> object:
        try:
            return read(value)
        except (ValueError, ArithmeticError):
            return None

    encoded = values.dictionary_encode()
    results = [read_or_null(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(results, target).take(encoded.indices)
