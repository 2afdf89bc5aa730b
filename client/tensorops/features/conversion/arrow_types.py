"""Arrow's types: by their names, without their layouts, and inside their lists."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.data import dtypes
from tensorops.data.strings import arrow_numbers
from tensorops.data.tensor import Tensor
from tensorops.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.wire.codecs.arrow import read_column
from tensorops.wire.codecs.arrow.fields import is_list
from tensorops.wire.codecs.reading import Allowance, ReadOptions

_ALIASES = {dtypes.DATE: "date32", dtypes.BYTES: "binary"}


def map_elements(column: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """The same lists, if any, around what `function` makes of all their elements."""
    if not is_list(column.type):
        return function(column)
    lengths = to_tensor(pc.list_value_length(column))
    counts = lengths.data if lengths.nulls is None else lengths.data * ~lengths.nulls
    offsets = arrow_numbers(np.append(0, counts).cumsum()).cast(pa.int32())
    values = map_elements(column.flatten(), function)
    return pa.ListArray.from_arrays(offsets, values, mask=column.is_null())


def plain(kind: pa.DataType) -> pa.DataType:
    """The same values in their usual layout. Types agree if this is equal."""
    types = pa.types
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.bool8":
            return pa.bool_()
        whole = kind.extension_name in ("arrow.uuid", "arrow.fixed_shape_tensor")
        return kind if whole else plain(kind.storage_type)
    if types.is_fixed_size_list(kind):
        return pa.list_(plain(kind.value_type), kind.list_size)
    if is_list(kind):
        return pa.list_(plain(kind.value_type))
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(kind):
        return pa.binary()
    return pa.date32() if kind == pa.date64() else kind


def element(kind: pa.DataType) -> pa.DataType:
    """The type of what is left when all lists are flattened."""
    nested = is_list(kind) or isinstance(kind, pa.FixedShapeTensorType)
    return element(kind.value_type) if nested else kind


def depth(kind: pa.DataType) -> int:
    return 1 + depth(kind.value_type) if is_list(kind) else 0


def in_lists(kind: pa.DataType, count: int) -> pa.DataType:
    return pa.list_(in_lists(kind, count - 1)) if count else kind


def has_zone(kind: pa.DataType | None) -> bool:
    return kind is not None and bool(getattr(element(kind), "tz", None))


def is_open(kind: pa.DataType) -> bool:
    """Whether the type only says that no value was seen."""
    return bool(element(plain(kind)) == pa.null())


def to_tensor(column: pa.Array) -> Tensor:
    return read_column(column, ReadOptions(in_table=True), Allowance())


def shown(kind: pa.DataType) -> str:
    return str(kind).replace("item: ", "")


def read_type(name: str, given: str | pa.DataType) -> pa.DataType:
    """A type as Arrow prints it or as `type_name` does, for the column of that name."""
    if isinstance(given, pa.DataType):
        return given
    text = str(given).strip()
    if found := re.fullmatch(r"list<(.*?)(?:, *([1-9]\d{0,5}))?>", text):
        return pa.list_(read_type(name, found[1]), int(found[2] or -1))
    if found := re.fullmatch(r"timestamp\[(s|ms|us|ns), *(?:tz=)?(\S+)\]", text):
        return pa.timestamp(*found.groups())
    try:
        if found := re.fullmatch(r"decimal\[(\d\d?), *(-?\d\d?)\]", text):
            digits, scale = map(int, found.groups())
            return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
        return pa.uuid() if text == dtypes.UUID else pa.type_for_alias(_ALIASES.get(text, text))
    except ValueError:
        raise InvalidArgumentError(
            f"{quoted(text)}, given for {quoted(name)}, is not a type such as "
            "string, int64, date32, timestamp[us], timestamp[us,UTC] or list<int64>"
        ) from None


def type_name(kind: pa.DataType) -> str:
    """With the names of our dtypes. A type that has none is refused."""
    kind = plain(kind)
    if isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) == 1:
        kind = kind.storage_type
    if is_list(kind):
        size = f", {kind.list_size}" if isinstance(kind, pa.FixedSizeListType) else ""
        return f"list<{type_name(kind.value_type)}{size}>"
    if kind == pa.null() or len((empty := to_tensor(pa.nulls(0, kind))).shape) > 1:
        raise InvalidTypeError(f"the type {kind} cannot be that of an input")
    return empty.dtype
