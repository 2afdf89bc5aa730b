"""What the SDK hands back besides plain arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

from tensorops.errors import InvalidArgumentError
from tensorops.ops import Unique

Values_co = TypeVar("Values_co", covariant=True)
Inverse_co = TypeVar("Inverse_co", covariant=True)


class _NotAskedError(InvalidArgumentError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` tells which outputs are there."""


class UniqueResult(Generic[Values_co, Inverse_co]):
    """The outputs of unique. It unpacks to those that were asked for, in the order below."""

    __slots__ = ("_names", "_outputs")

    def __init__(self, names: Sequence[str], outputs: Any) -> None:
        """`outputs` is a tuple, or the only one."""
        self._names, self._outputs = names, outputs if type(outputs) is tuple else (outputs,)

    @property
    def values(self) -> Values_co:
        """The distinct elements or slices."""
        return self._get("values")  # type: ignore[no-any-return]

    @property
    def inverse(self) -> Inverse_co:
        """For each element or slice of the input, its position in `values`."""
        return self._get("inverse")  # type: ignore[no-any-return]

    @property
    def counts(self) -> Values_co:
        """How often each value occurs."""
        return self._get("counts")  # type: ignore[no-any-return]

    @property
    def indices(self) -> Values_co:
        """Where each value first occurs."""
        return self._get("indices")  # type: ignore[no-any-return]

    def _get(self, name: str) -> Any:
        if name not in self._names:
            raise _NotAskedError(f"{name} was not asked for: pass {Unique.flags[name]}=True")
        return self._outputs[self._names.index(name)]

    def __iter__(self) -> Iterator[Values_co | Inverse_co]:
        return iter(self._outputs)

    def __repr__(self) -> str:
        fields = ", ".join(
            f"{name}={value!r}" for name, value in zip(self._names, self, strict=True)
        )
        return f"UniqueResult({fields})"
