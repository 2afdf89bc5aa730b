"""Finding a column in a file's schema, and the one type that it has in all files."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core.codecs.arrow import read_column
from tensorops.core.codecs.arrow.fields import Fields, field_of, is_list
from tensorops.core.codecs.arrow.writing import DTYPE_KEY, EXTENSION_KEY
from tensorops.core.codecs.reading import Allowance, ReadOptions
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.core.strings import arrow_numbers
from tensorops.core.tensor import Tensor

_DTYPE_KEYS = (DTYPE_KEY, EXTENSION_KEY)


class Place(NamedTuple):
    """Where a file has a column."""

    path: tuple[str, ...]
    """A name in the file's schema, and then those of fields in structs."""
    lists: tuple[int, ...]
    """How many lists are around each of those structs."""
    type: pa.DataType
    """With those lists around it: `e.id`, where `e` is a list of structs, is a list of ids."""
    metadata: Mapping[bytes, bytes]
    """What its field says of its dtype, where Arrow has no type for that."""


def find(schema: pa.Schema, names: Iterable[str]) -> dict[str, Place]:
    """The places of those names that the schema has."""
    fields, found = Fields(schema), {}
    for name in names:
        try:
            found[name] = _place(schema, fields.find(name))
        except InvalidArgumentError as error:
            if name in schema.names:
                raise error.within(f"column {quoted(name)}") from None
    return found


def _place(schema: pa.Schema, positions: Sequence[int]) -> Place:
    field = schema.field(positions[0])
    path, lists = [field.name], []
    for position in positions[1:]:
        lists.append(depth(field.type))
        field = element(field.type).field(position)
        path.append(field.name)
    about = {key: text for key, text in (field.metadata or {}).items() if key in _DTYPE_KEYS}
    return Place(tuple(path), tuple(lists), in_lists(field.type, sum(lists)), about)


def roots(name: str) -> Iterator[str]:
    """The names of the columns in which `find` could find this one."""
    parts = name.split(".")
    return (".".join(parts[:count]) for count in range(len(parts), 0, -1))


def pick(column: pa.Array, names: Sequence[str]) -> pa.Array:
    """A field of a field of the column's structs. It is null where one of them is."""
    for name in names:
        position = element(column.type).get_field_index(name)
        column = field_of(column, position, Allowance())
    return column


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


def is_open(kind: pa.DataType) -> bool:
    """Whether the type only says that no value was seen."""
    return bool(element(plain(kind)) == pa.null())


def to_tensor(column: pa.Array) -> Tensor:
    return read_column(column, ReadOptions(in_table=True), Allowance())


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
                f"column {quoted(name)} is {shown(found)} in {source}, but {shown(kind)} in "
                f"{file}; --types converts it to one type"
            )
    return found


def _covers(kind: pa.DataType, other: pa.DataType) -> bool:
    if pa.types.is_list(other) and is_list(kind) and is_open(other):
        return _covers(kind.value_type, other.value_type)
    return other in (kind, pa.null())


def shown(kind: pa.DataType) -> str:
    return str(kind).replace("item: ", "")
