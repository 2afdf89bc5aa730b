"""Finding a column in a file's schema, and the one type that it has in all files."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core import dtypes
from tensorops.core.codecs.arrow import read_column
from tensorops.core.codecs.arrow.tables import Fields
from tensorops.core.codecs.reading import Allowance, ReadOptions
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.core.tensor import Tensor

FieldPath: TypeAlias = tuple[str, ...]
"""A column's name, and then those of fields in structs."""

_TEXTS = (pa.string(), pa.binary())


def find(schema: pa.Schema, name: str) -> tuple[FieldPath, pa.DataType] | None:
    """The column or struct field that a server would read by this name."""
    try:
        positions = Fields(schema).find(name)
    except InvalidArgumentError as error:
        if name in schema.names:
            raise error.within(f"column {quoted(name)}") from None
        return None
    path, owner = [], schema
    for position in positions:
        path.append(owner.field(position).name)
        owner = owner.field(position).type
    return tuple(path), owner


def roots(name: str) -> Iterator[str]:
    """The names of the columns in which `find` could find this one."""
    parts = name.split(".")
    return (".".join(parts[:count]) for count in range(len(parts), 0, -1))


def read_type(name: str, given: str | pa.DataType) -> pa.DataType:
    """A type as Arrow prints it, or `list<type>`."""
    if isinstance(given, pa.DataType):
        return given
    text = str(given).strip()
    if text.startswith("list<") and text.endswith(">"):
        return pa.list_(read_type(name, text[5:-1]))
    try:
        return pa.type_for_alias(text)
    except ValueError:
        raise InvalidArgumentError(
            f"{quoted(text)}, given for {quoted(name)}, is not a type such as "
            "string, int64, date32, timestamp[us] or list<int64>"
        ) from None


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
    if _is_list(kind):
        return pa.list_(plain(kind.value_type))
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(kind):
        return pa.binary()
    return pa.date32() if kind == pa.date64() else kind


def element(kind: pa.DataType) -> pa.DataType:
    """The type of what is left when all of a plain type's lists are flattened."""
    nested = _is_list(kind) or isinstance(kind, pa.FixedShapeTensorType)
    return element(kind.value_type) if nested else kind


def is_open(kind: pa.DataType) -> bool:
    """Whether the type only says that no value was seen."""
    return bool(element(plain(kind)) == pa.null())


def to_tensor(column: pa.Array) -> Tensor:
    """Binary is always bytes here: whether it is all UTF-8 could differ from batch to batch."""
    dtype = dtypes.BYTES if element(plain(column.type)) == pa.binary() else None
    return read_column(column, ReadOptions(dtype), Allowance())


def converted(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A cast that fails where it would change a value, or where a float already may have."""
    types, source, target = pa.types, element(plain(column.type)), element(plain(kind))
    if types.is_floating(source) and target in _TEXTS:  # Or an id could be spelt 1.2e+10.
        return converted(column, _of_integers(kind)).cast(kind)
    if types.is_floating(source) and types.is_integer(target):
        present = _present(column)
        if (abs(present) >= 2.0 ** (np.finfo(present.dtype).nmant + 1)).any():
            raise InvalidArgumentError(f"it has numbers too large for a {source} to hold exactly")
    if types.is_date(target) and getattr(column.type, "tz", None):  # The cast back would use UTC.
        column = pc.local_timestamp(column)
    result = column.cast(kind)
    unchecked = types.is_boolean(target) or types.is_floating(target) or types.is_date(target)
    if unchecked and source not in (*_TEXTS, pa.null()) and not types.is_decimal(source):
        back = result.cast(plain(column.type))
        if not np.array_equal(_present(back), _present(column), equal_nan=True):
            raise InvalidArgumentError(f"it has a {source} that would change as a {target}")
    return result


def _of_integers(kind: pa.DataType) -> pa.DataType:
    return pa.list_(_of_integers(kind.value_type)) if _is_list(kind) else pa.int64()


def _present(column: pa.Array) -> dtypes.Array:
    numbers = to_tensor(column)
    return np.asarray(numbers.data if numbers.nulls is None else numbers.data[~numbers.nulls])


def agreed(name: str, by_file: Mapping[str, pa.DataType]) -> pa.DataType:
    """The type of a column, given what each file says. It is plain if their layouts differ."""
    first, *others = by_file.values()
    if all(other == first for other in others):
        return first
    source, found = "", pa.null()
    for file, own in by_file.items():
        kind = plain(own)
        if _covers(kind, found):
            source, found = (source if kind == found else file), kind
        elif not _covers(found, kind):
            raise InvalidTypeError(
                f"column {quoted(name)} is {_shown(found)} in {source}, but {_shown(kind)} in "
                f"{file}; --types converts it to one type"
            )
    return found


def _covers(kind: pa.DataType, other: pa.DataType) -> bool:
    if pa.types.is_list(other) and _is_list(kind) and is_open(other):
        return _covers(kind.value_type, other.value_type)
    return other in (kind, pa.null())


def _is_list(kind: pa.DataType) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)
    return isinstance(kind, (*lists, pa.FixedSizeListType)) and not pa.types.is_map(kind)


def _shown(kind: pa.DataType) -> str:
    return str(kind).replace("item: ", "")
