"""Finding a column in a file's schema, and the one type that it has in all files."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from tensorops.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.features.conversion.arrow_types import (
    depth,
    element,
    in_lists,
    is_open,
    plain,
    shown,
)
from tensorops.wire.codecs.arrow.fields import Fields, field_of, is_list, struct_in
from tensorops.wire.codecs.arrow.writing import DTYPE_KEY, EXTENSION_KEY
from tensorops.wire.codecs.reading import Allowance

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


def find(
    schema: pa.Schema, names: Iterable[str], in_any_case: Container[str] = ()
) -> dict[str, Place]:
    """The places of those names that the schema has, or has `in_any_case` if it lacks them."""
    fields, found = Fields(schema), {}
    for name in names:
        try:
            found[name] = _place(schema, fields.find(name))
        except InvalidArgumentError as error:
            if name in schema.names:
                raise error.within(f"column {quoted(name)}") from None
            if name in in_any_case and (place := _find_folded(schema, name)):
                found[name] = place
    return found


def folded(name: str) -> str:
    return name.strip().casefold()


def _find_folded(schema: pa.Schema, name: str) -> Place | None:
    matches = [path for path, _ in paths(schema) if folded(path) == folded(name)]
    if len(matches) > 1:
        raise InvalidArgumentError(
            f"column {quoted(name)} could be any of {quoted(matches)}; ask for one as it is spelt"
        )
    return _place(schema, Fields(schema).find(matches[0])) if matches else None


def paths(owner: pa.Schema | pa.StructType, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Each column and each field below it, and whether it is known to have no fields."""
    for field in owner:
        struct = struct_in(field.type)
        yield prefix + field.name, struct is None and not is_open(field.type)
        yield from paths(struct, f"{prefix}{field.name}.") if struct is not None else ()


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


def agreed(name: str, by_file: Mapping[str, pa.DataType]) -> pa.DataType:
    """The type of a column, given what each file says. It is plain if their layouts differ."""
    first, *others = by_file.values()
    if all(other == first for other in others):
        return first
    source, found = "", pa.null()
    for file, stored_type in by_file.items():
        kind = plain(stored_type)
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
