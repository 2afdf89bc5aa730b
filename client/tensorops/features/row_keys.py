"""Finding inputs among the keys of a row, by one rule for calls and for JSON Lines files.

The input `u.x` is the key "u.x" or, failing that, the key "x" of the object under "u". An input
that a row lacks is null, unless the row has a key that looks like a misspelling of it.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any

from tensorops.errors import InvalidArgumentError, quoted

# Shorter names, such as "id" and "ip", are one letter apart without being misspelt.
_LETTERS_FOR_A_TYPO = 4


def roots(name: str) -> list[str]:
    """The keys under which `a.b.c` could lie as a field."""
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts))]


def cell(row: Any, name: str) -> Any:
    """A row's value for an input. Where an object should be and is not, no input takes it."""
    if isinstance(row, list):
        return [cell(each, name) for each in row]
    if not isinstance(row, Mapping):
        return None if row is None else {}
    if name in row:
        return row[name]
    found = (cell(row[root], rest) for root, rest in _splits(name, row))
    return next((each for each in found if each is not None), None)


def column(rows: Sequence[Mapping[str, Any]], name: str) -> list[Any]:
    return [cell(row, name) for row in rows] if "." in name else [row.get(name) for row in rows]


class Spelling:
    """Refuses a row that lacks an input and has a key near that input's name.

    Near keys differ only in case and punctuation, and in one letter that is added, dropped, changed
    or moved. A key with other digits, as "c27" has beside "c2", is another column.
    """

    def __init__(self, inputs: Collection[str], others: Container[str] = ()) -> None:
        """`others` are keys that are known to be no misspelling."""
        self._others = others
        self._roots = {root for name in inputs for root in roots(name)}
        self._inputs = set(inputs)
        self._longest = max(map(len, inputs), default=0)
        self._inputs_by_variant: dict[str, list[str]] = defaultdict(list)
        for name in inputs:
            for variant in set().union(*map(self._variants, [name, *roots(name)])):
                self._inputs_by_variant[variant].append(name)

    def check(self, row: Any, place: str, prefix: str = "") -> None:
        """`place` starts the message, as "row 3" does. `prefix` is the path to an inner object."""
        if isinstance(row, list):
            for each in row:
                self.check(each, place, prefix)
        if not isinstance(row, Mapping) or (not prefix and row.keys() >= self._inputs):
            return
        for key in row if prefix else sorted(row.keys() - self._inputs, key=str):
            path = f"{prefix}{key}"
            if path in self._roots:
                self.check(row[key], place, f"{path}.")
            elif path not in self._inputs:
                for name in self._inputs_near(path):
                    if name.startswith(prefix) and not _has(row, name.removeprefix(prefix)):
                        raise InvalidArgumentError(
                            f"{place} lacks {quoted(name)} and has {quoted(path)}, which is no "
                            "input; if that is no misspelling, give the input as null"
                        )

    def is_doubtful(self, key: object) -> bool:
        """Whether `check` could refuse a row for having this key."""
        return key not in self._inputs and bool(self._inputs_near(str(key)))

    def _inputs_near(self, key: str) -> list[str]:
        if key in self._others:
            return []
        found = (self._inputs_by_variant.get(variant, ()) for variant in self._variants(key))
        return sorted(set().union(*found))

    def _variants(self, name: str) -> set[str]:
        """Two names are near if they share one of these."""
        plain = "".join(filter(str.isalnum, name.casefold()))
        if not _LETTERS_FOR_A_TYPO <= len(plain) <= self._longest + 1:
            return {plain}
        letters = [at for at, each in enumerate(plain) if not each.isdigit()]
        return {plain, *(plain[:at] + plain[at + 1 :] for at in letters)}


def _has(row: Any, name: str) -> bool:
    """A null or a list in place of an object stands for all of that object's keys."""
    if not isinstance(row, Mapping) or name in row:
        return True
    return any(_has(row[root], rest) for root, rest in _splits(name, row))


def _splits(name: str, row: Mapping[Any, Any]) -> list[tuple[str, str]]:
    """The ways to read `name` as a key of the row and a path in its value, the longest first."""
    return [(root, name[len(root) + 1 :]) for root in reversed(roots(name)) if root in row]
