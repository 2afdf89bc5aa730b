"""The `outputs` of a call, which choose some of a set's features, groups and labels."""

from collections.abc import Callable, Collection, Sequence
from typing import Generic, TypeVar

from tensorops.errors import InvalidArgumentError, quoted

T = TypeVar("T")

MOST_KEPT = 32


def chosen(outputs: Sequence[str], known: Collection[str]) -> list[str]:
    """These names in the set's order, each once."""
    wanted = set(outputs)
    for name in sorted(wanted.difference(known)):
        raise InvalidArgumentError(
            f"outputs: there is no feature, group or label {quoted(name)}, "
            f"only {quoted(list(known))}"
        )
    return [name for name in known if name in wanted]


class Selections(Generic[T]):
    """What has been built for the last few choices of outputs. Any thread may use it."""

    def __init__(self) -> None:
        self._kept: dict[frozenset[str], T] = {}

    def find(self, outputs: Sequence[str], build: Callable[[Sequence[str]], T]) -> T:
        key = frozenset(outputs)
        if (found := self._kept.get(key)) is None:
            found = build(outputs)
            self._kept = {**(self._kept if len(self._kept) < MOST_KEPT else {}), key: found}
        return found
