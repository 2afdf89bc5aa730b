"""The methods for numbers and text. Most give each element a value of its own."""

from collections.abc import Sequence
from typing import Any, Never, ParamSpec, Protocol, TypeVar

from tensorops.core import ops
from tensorops.sdk import signatures as returns
from tensorops.sdk.models import ABSENT
from tensorops.sdk.ragged import Ragged
from tensorops.sdk.signatures import Definition, Later, Method

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class OnAll(Protocol[P, R_co]):
    def __call__(self, x: object, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


def _ragged(method: Definition[P]) -> Method[OnAll[P, Ragged[Any]], OnAll[P, Later[Ragged[Any]]]]:
    return method  # type: ignore[return-value]


def _dense_or_ragged(method: Definition[P]) -> Method[OnAll[P, Any], OnAll[P, Later[Any]]]:
    """Which it is depends on the input's number of levels, which no type tells."""
    return method  # type: ignore[return-value]


class ValueMethods:
    def _call(self, kind: type[ops.Op], x: Any, /, **params: Any) -> Any:
        raise NotImplementedError

    @returns.any_tensor
    def fill_null(self, x: Any, /, value: float | str = ABSENT, **unknown: Never) -> Any:
        """`x` with `value` in place of each null and each NaN."""
        return self._call(ops.FillNull, x, value=value, **unknown)

    @returns.any_tensor
    def clip(
        self, x: Any, /, min: float | None = None, max: float | None = None, **unknown: Never
    ) -> Any:
        """Each number, raised to at least `min` and lowered to at most `max`."""
        return self._call(ops.Clip, x, min=min, max=max, **unknown)

    @returns.any_tensor
    def log(self, x: Any, /, offset: float = 0, **unknown: Never) -> Any:
        """ln(x + offset) as float32, with the same bits on every machine."""
        return self._call(ops.Log, x, offset=offset, **unknown)

    @returns.any_tensor
    def standardize(
        self, x: Any, /, mean: float | None = None, std: float | None = None, **unknown: Never
    ) -> Any:
        """(x - mean) / max(std, 1e-7) as float32."""
        return self._call(ops.Standardize, x, mean=mean, std=std, **unknown)

    @returns.any_tensor
    def bucketize(
        self,
        x: Any,
        /,
        boundaries: Sequence[float] | None = None,
        *,
        quantiles: int | None = None,
        mask: bool = False,
        **unknown: Never,
    ) -> Any:
        """For each number, how many `boundaries` are at most that. `mask` keeps 0 for nulls."""
        return self._call(
            ops.Bucketize, x, boundaries=boundaries, quantiles=quantiles, mask=mask, **unknown
        )

    @returns.any_tensor
    def lower(self, x: Any, /, **unknown: Never) -> Any:
        """Each string with A to Z in lower case."""
        return self._call(ops.Lower, x, **unknown)

    @returns.any_tensor
    def strip_punctuation(self, x: Any, /, **unknown: Never) -> Any:
        """Each string without its ASCII punctuation."""
        return self._call(ops.StripPunctuation, x, **unknown)

    @_ragged
    def split(self, x: Any, /, separator: str | None = None, **unknown: Never) -> Any:
        """A `Ragged` of each string's pieces: by default its words, and with "" its characters."""
        return self._call(ops.Split, x, separator=separator, **unknown)

    @_dense_or_ragged
    def minhash(self, x: Any, /, num_perm: int = 128, seed: int = 1, **unknown: Never) -> Any:
        """datasketch's signature of each innermost sequence, or of each row of a dense input."""
        return self._call(ops.MinHash, x, num_perm=num_perm, seed=seed, **unknown)
