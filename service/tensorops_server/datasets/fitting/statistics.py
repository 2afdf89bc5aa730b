"""Means, deviations and quantiles that do not depend on how the data is split."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tensorops.core.dtypes import Array
from tensorops.core.errors import InvalidArgumentError
from tensorops.core.strings import arrow_numbers
from tensorops.core.tensor import Tensor
from tensorops_server.datasets.fitting import counted, ordering
from tensorops_server.datasets.fitting.job import FitJob
from tensorops_server.datasets.fitting.ordering import Run
from tensorops_server.datasets.running.runners import Advance


class Moments(NamedTuple):
    """A batch's sums are taken around its own mean. Those of batches then add up exactly."""

    size: int = 0
    total: Fraction = Fraction()
    squares: Fraction = Fraction()
    least: float = math.inf
    most: float = -math.inf

    @classmethod
    def of(cls, x: Tensor) -> "Moments":
        if not (values := counted.present(x).astype(np.float64)).size:
            return cls()
        least, most = float(values.min()), float(values.max())
        if not -1e150 < least <= most < 1e150:
            raise InvalidArgumentError("a value is infinite or vast; put clip before standardize")
        values -= (centre := float(values.mean()))
        shift, total = Fraction(centre), Fraction(float(values.sum()))
        squares = Fraction(float(np.square(values, out=values).sum()))
        squares += 2 * shift * total + values.size * shift**2
        return cls(values.size, total + values.size * shift, squares, least, most)

    def plus(self, other: "Moments") -> "Moments":
        sums = self.size + other.size, self.total + other.total, self.squares + other.squares
        return Moments(*sums, min(self.least, other.least), max(self.most, other.most))

    @property
    def mean(self) -> float:
        return self.least if self.least == self.most else float(self.total / self.size)

    @property
    def std(self) -> float:
        variance = self.squares / self.size - (self.total / self.size) ** 2
        return 1.0 if self.least == self.most else math.sqrt(max(float(variance), 0.0))


def quantiles(
    job: FitJob, runs: Sequence[Run], size: int, parts: int, advance: Advance
) -> list[int | float]:
    """Of `size` values, by NumPy's method inverted_cdf. Repeats and infinities are left out."""
    places = np.ceil(size * (np.arange(1, parts) / parts) - 1).astype(np.int64).clip(0)
    from_top, passed, found = size - 1 - places[::-1], 0, list[Array]()
    for batch in ordering.merged(job, runs, advance):  # The greatest values come first.
        keys, times = map(counted.numbers_of, batch.columns)
        ends = passed + times.cumsum()
        passed, own = int(ends.max(initial=passed)), from_top[from_top >= passed]
        found.append(keys[ends.searchsorted(own[own < passed], "right")])
    kind = job.targets[runs[0].column].kind
    values = counted.values_of(arrow_numbers(np.unique(np.concatenate(found))), kind).to_pylist()
    return [each for each in values if math.isfinite(each)]
