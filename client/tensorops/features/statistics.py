"""What `fit` learns from the values that reach a step, and the constants that it leaves there.

A new statistic is a subclass of `Statistic`, listed in `_STATISTICS`, or else in sql/aggregates.py.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from tensorops.data.dtypes import Array
from tensorops.errors import InvalidArgumentError
from tensorops.ops import Bucketize, Lookup, Standardize, Step

S = TypeVar("S", bound=Step)

_GREATEST_SQUARED = 1e150
# Numbers that are this many units in the last place apart may be one number, computed in two ways.
_ROUNDING_ULPS = 8


class Moments(NamedTuple):
    """Sums of some numbers. They add up exactly, so it hardly matters how the data is split."""

    size: int = 0
    total: Fraction = Fraction()
    squares: Fraction = Fraction()
    least: Any = math.inf
    most: Any = -math.inf
    """These two are texts where the values are."""

    def plus(self, other: "Moments") -> "Moments":
        if not self.size:
            return other
        sums = self.size + other.size, self.total + other.total, self.squares + other.squares
        return Moments(*sums, min(self.least, other.least), max(self.most, other.most))

    @property
    def deviation(self) -> float:
        return math.sqrt(max(float(self.squares / self.size - (self.total / self.size) ** 2), 0.0))


def moments_of(values: Array, refusal: str, origin: int = 0) -> Moments:
    """Of `origin` plus each value. They are summed around their mean, to lose the fewest digits."""
    values = values.astype(np.float64)
    least, most = float(values.min()), float(values.max())
    if abs(extreme := max(least, most, key=abs)) >= _GREATEST_SQUARED:
        raise InvalidArgumentError(refusal.format(extreme))
    values -= (centre := float(values.mean()))
    shift, total = origin + Fraction(centre), Fraction(float(values.sum()))
    squares = Fraction(float(np.square(values, out=values).sum()))
    squares += 2 * shift * total + values.size * shift**2
    extremes = (origin + int(least), origin + int(most)) if origin else (least, most)
    return Moments(values.size, total + values.size * shift, squares, *extremes)


class Summary(NamedTuple):
    """What a pass has found of the values that reach a step. There is at least one value."""

    dtype: str
    moments: Moments
    """The sum of what the statistic has measured of each batch."""
    counts: Iterable[tuple[Array, Array]]
    """If it `needs_counts`: blocks of distinct values, the greatest first, with their counts."""


class Statistic(Generic[S]):
    """That which one step lacks before it can run."""

    step_type: ClassVar[type[Step]]
    needs_counts: ClassVar[bool] = False

    def __init__(self, step: S) -> None:
        self.step = step

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def is_given(self) -> bool:
        """Whether the step has its constants already."""
        return False

    @property
    def vocabulary(self) -> str | None:
        """The name of the file that it is stored as. Steps with the same name are fitted as one."""
        return None

    @property
    def ignored_value(self) -> int | str | None:
        """A value that counts as a null."""
        return None

    def stand_in(self) -> Step:
        """The step with any constants, which tells the type and the shape of its output."""
        return self.step

    def measure(self, values: Array) -> Moments:
        """Sum up a batch's values, of which none is null or NaN. Texts are an Arrow array."""
        return Moments(len(values))

    def fitted(self, summary: Summary) -> Step:
        """The step with the constants that it lacked."""
        raise NotImplementedError


class FrequentValues(Statistic[Lookup]):
    """A vocabulary, which is too large to be a constant of its step."""

    step_type = Lookup
    needs_counts = True

    @property
    def vocabulary(self) -> str:
        return self.step.vocabulary

    @property
    def ignored_value(self) -> int | str | None:
        return self.step.mask_value


class MeanAndDeviation(Statistic[Standardize]):
    step_type = Standardize

    @property
    def is_given(self) -> bool:
        return self.step.mean is not None and self.step.std is not None

    def stand_in(self) -> Step:
        return Standardize(mean=0, std=1)

    def measure(self, values: Array) -> Moments:
        return moments_of(values, "cannot standardize {}; put clip before standardize")

    def fitted(self, summary: Summary) -> Step:
        size, total, _, least, most = summary.moments
        mean = least if least == most else float(total / size)
        std = summary.moments.deviation
        if most - least <= _rounding_error(max(abs(least), abs(most)), summary.dtype):
            std = 1.0
        return Standardize(**{"mean": mean, "std": std} | self.step.given())


def _rounding_error(magnitude: float, dtype: str) -> float:
    """It is never less than that of a float64 near 1, such as 0.1 + 0.2 - 0.3 leaves."""
    precision = float(np.finfo("float32" if dtype == "float32" else "float64").eps)
    return _ROUNDING_ULPS * max(precision * magnitude, math.ulp(1))


class Quantiles(Statistic[Bucketize]):
    """For each k, the gap between two distinct values with the nearest to k/n of all below it."""

    step_type = Bucketize
    needs_counts = True

    @property
    def is_given(self) -> bool:
        return self.step.boundaries is not None

    def stand_in(self) -> Step:
        return Bucketize(boundaries=(), mask=self.step.mask)

    def fitted(self, summary: Summary) -> Step:
        parts, size = self.step.quantiles or 1, summary.moments.size
        goals = size * np.arange(1, parts)  # Times `parts`, so that all stays an integer.
        distances = np.full(goals.size, np.iinfo(np.int64).max)
        boundaries, unseen = np.full(goals.size, None), size
        for values, times in summary.counts:
            below = unseen - times.cumsum()
            unseen -= int(times.sum())
            is_gap = (below > 0) & np.isfinite(values)
            if not is_gap.any():
                continue
            values, gaps = values[is_gap][::-1], parts * below[is_gap][::-1]
            after = gaps.searchsorted(goals)
            for nearby in (after.clip(max=gaps.size - 1), (after - 1).clip(min=0)):
                distance = abs(gaps[nearby] - goals)
                is_nearest = distance <= distances  # Lower gaps come later, and so win a tie.
                distances[is_nearest] = distance[is_nearest]
                boundaries[is_nearest] = values[nearby[is_nearest]].tolist()
        return Bucketize(boundaries=sorted({*boundaries} - {None}), mask=self.step.mask)


_STATISTICS: dict[type[Step], type[Statistic[Any]]] = {
    kind.step_type: kind for kind in (FrequentValues, MeanAndDeviation, Quantiles)
}


def lacked_by(step: Step) -> Statistic[Any] | None:
    """What `fit` must learn for this step, if anything."""
    if hasattr(step, "statistic"):  # An aggregate of SQL, which picks its own.
        return step.statistic()  # type: ignore[no-any-return]
    kind = _STATISTICS.get(type(step))
    return None if kind is None or kind(step).is_given else kind(step)
