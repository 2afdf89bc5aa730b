"""Finding `a.b`: the column of that name or, failing that, the field `b` of the struct `a`.

Where `a` holds lists of structs, `a.b` holds lists of that field.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tensorops.data import lists
from tensorops.data.tensor import MAX_RANK
from tensorops.errors import InvalidArgumentError, quoted


class Columns:
    """Those of a table, or the fields of a struct. None is read before it is asked for."""

    def __init__(self, names: Sequence[str], get: Callable[[int], Any]) -> None:
        self._get = get
        self.positions: dict[str, int | None] = {}
        """None for a name that several have."""
        for position, name in enumerate(names):
            self.positions[name] = None if name in self.positions else position

    @classmethod
    def of(cls, mapping: Mapping[Any, Any]) -> Columns:
        return cls(list(map(str, mapping)), list(mapping.values()).__getitem__)

    def find(self, name: str, fields_of: Callable[[Any, str], Columns | None]) -> Any:
        """`fields_of` gives a column's fields, if it is of structs. It is told which is sought."""
        if name in self.positions:
            if (position := self.positions[name]) is None:
                raise InvalidArgumentError("the table has several columns of that name")
            return self._get(position)
        for struct, field in splits(name, self.positions):
            if (fields := fields_of(self.find(struct, fields_of), field)) is not None:
                return fields.find(field, fields_of)
        raise absent(self.positions)


def absent(names: Collection[str]) -> InvalidArgumentError:
    return InvalidArgumentError(f"the table has no such column, only {quoted(list(names))}")


def splits(name: str, names: Collection[str]) -> list[tuple[str, str]]:
    """The ways to read `name` as `<struct>.<field>` with one of `names`, the longest first."""
    structs = [each for each in names if name.startswith(f"{each}.")]
    return [(each, name[len(each) + 1 :]) for each in sorted(structs, key=len, reverse=True)]


def fields_of_objects(
    cells: Sequence[Any], wanted: str, column: Callable[[list[Any]], Any] = list
) -> Columns | None:
    """Of cells that are mappings, or lists of them. Where all are null, so is any field."""
    nulls, level, is_seen = lists.null_types(), cells, False
    keys: dict[Any, None] = {}
    for _ in range(MAX_RANK):
        present = [cell for cell in level if type(cell) not in nulls]
        if all(isinstance(cell, Mapping) for cell in present):
            keys, is_seen = {key: None for cell in present for key in cell}, bool(present)
            break
        if not all(map(lists.is_sequence, present)):
            return None
        level = [each for cell in present for each in cell]
    else:
        return None

    def field(cell: Any, key: Any) -> Any:
        if type(cell) in nulls:
            return None
        return cell.get(key) if isinstance(cell, Mapping) else [field(each, key) for each in cell]

    names = list(keys) if is_seen else [wanted]
    return Columns(list(map(str, names)), lambda at: column([field(c, names[at]) for c in cells]))
