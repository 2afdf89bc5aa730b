"""The constants that `fit` learns for an expression, such as `median(age) OVER ()`."""

import math
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Spec
from tensorops.errors import InvalidArgumentError, InvalidTypeError
from tensorops.features.sql.compute import Compute
from tensorops.features.sql.tree import Literal
from tensorops.features.statistics import Moments, Statistic, Summary, moments_of
from tensorops.ops.base import Step

_LEAVE_OUT = "leave such values out of its argument with CASE"


class Aggregate(Step):
    """Gives every row one value, which `fit` learns. It then puts an expression in its place."""

    name = "aggregate"
    outputs = ("output",)
    example: ClassVar[dict[str, object]] = {}
    shares_rows: ClassVar[bool] = True

    function: str
    fraction: float | None = None
    """The second argument of `quantile_disc`."""

    @property
    def null_advice(self) -> None:
        return None

    def keeps_rows(self, x: Spec) -> bool:
        return True

    def statistic(self) -> "_Constant":
        return _CONSTANTS[self.function](self)

    def plan(self, x: Spec) -> dict[str, Spec]:
        if x.lod:
            raise InvalidTypeError(f"{self.function} takes single values, but is given lists")
        return {"output": Spec(self.statistic().dtype(x.dtype), x.shape, (), x.text_bytes)}


class _Constant(Statistic[Aggregate]):
    """One of the values, unless it `computes` a float64 from numbers."""

    computes: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return self.step.function

    def dtype(self, taken: str) -> str:
        is_number = taken in (*dtypes.INTEGERS, *dtypes.FLOATS)
        if taken in dtypes.FLOATS or (is_number and self.computes):
            return "float64"
        if is_number:
            return "uint64" if taken == "uint64" else "int64"
        others = "bool", dtypes.STRING, dtypes.DATE, dtypes.TIMESTAMP
        if not self.computes and dtypes.kind(taken) in others:
            return taken
        takes = "integers and floats" + ", booleans, texts and times" * (not self.computes)
        raise InvalidTypeError(f"{self.name} takes {takes}, but is given {taken}")

    def value(self, summary: Summary) -> Any:
        raise NotImplementedError

    def fitted(self, summary: Summary) -> Step:
        value, dtype = self.value(summary), self.dtype(summary.dtype)
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidArgumentError(f"{self.name} would be {value}; {_LEAVE_OUT}")
        if dtype == "float64":
            value += 0.0  # Whether 0.0 or -0.0 came first depends on the split of the data.
        literal = Literal(bool(value) if dtype == "bool" else value, dtype, 0)
        return Compute(sql=self.name, tree=literal, reads=("argument",))


class Least(_Constant):
    def measure(self, values: Array | pa.Array) -> Moments:
        if isinstance(values, pa.Array):
            least, most = (each.as_py() for each in pc.min_max(values).values())
        else:
            least, most = values.min().item(), values.max().item()
        return Moments(len(values), least=least, most=most)

    def value(self, summary: Summary) -> Any:
        return summary.moments.least


class Greatest(Least):
    def value(self, summary: Summary) -> Any:
        return summary.moments.most


class Mean(_Constant):
    computes = True

    def measure(self, values: Array) -> Moments:
        return Moments(values.size, _exact_sum(values))

    def value(self, summary: Summary) -> float:
        return float(summary.moments.total / summary.moments.size)


def _exact_sum(values: Array) -> Fraction:
    """A rounded sum can lose all its digits where positive and negative values cancel."""
    if values.dtype.kind != "f":
        wide = values if values.dtype == np.uint64 else values.astype(np.int64)
        return Fraction((int((wide >> 32).sum()) << 32) + int((wide & 0xFFFF_FFFF).sum()))
    total, rest = Fraction(), values.astype(np.float64)
    while greatest := float(np.abs(rest).max()):
        if not greatest < 2.0**960:
            raise InvalidArgumentError(f"avg cannot add up {greatest}; {_LEAVE_OUT}")
        # Adding this rounds each value to so few digits that their sum has no error.
        coarse = math.ldexp(2.0, math.frexp(greatest)[1] + values.size.bit_length())
        leading = (rest + coarse) - coarse
        total += Fraction(float(leading.sum()))
        rest -= leading
    return total


class Deviation(_Constant):
    computes = True

    def measure(self, values: Array) -> Moments:
        origin = 0
        if values.dtype.kind != "f":  # A float64 can hold their distances, if not themselves.
            origin = values.min().item()
            values = values.astype(np.uint64) - np.uint64(origin % 2**64)
        return moments_of(values, f"stddev_pop cannot square {{}}; {_LEAVE_OUT}", origin)

    def value(self, summary: Summary) -> float:
        moments = summary.moments
        return 0.0 if moments.least == moments.most else moments.deviation


class Median(_Constant):
    computes = True
    needs_counts = True

    def value(self, summary: Summary) -> float:
        size = summary.moments.size
        low, high = _ranked(summary, [(size + 1) // 2, size // 2 + 1])
        if math.isinf(low) or math.isinf(high):
            return float(low + high)
        return float((Fraction(low) + Fraction(high)) / 2)


class Quantile(_Constant):
    """The least value that at least this fraction of all are no greater than."""

    needs_counts = True

    def value(self, summary: Summary) -> Any:
        fraction = Fraction(str(self.step.fraction))  # As it was written: 0.1 is a tenth.
        return _ranked(summary, [max(math.ceil(fraction * summary.moments.size), 1)])[0]


def _ranked(summary: Summary, ranks: list[int]) -> list[Any]:
    """The values at these places, counted from 1 for the least."""
    found, unseen = {}, summary.moments.size
    for values, times in summary.counts:
        below = unseen - times.cumsum()
        for rank in ranks:
            if below[-1] < rank <= unseen:
                found[rank] = values.item(np.argmax(below < rank))
        unseen = int(below[-1])
    return [found[rank] for rank in ranks]


class Mode(_Constant):
    needs_counts = True

    def value(self, summary: Summary) -> Any:
        mode, most_times = None, 0
        for values, times in summary.counts:
            last = times.size - 1 - int(times[::-1].argmax())
            if times[last] >= most_times:  # Lesser values come later, and so win a tie.
                mode, most_times = values.item(last), times[last]
        return mode


_CONSTANTS: dict[str, type[_Constant]] = {
    "min": Least,
    "max": Greatest,
    "avg": Mean,
    "stddev_pop": Deviation,
    "median": Median,
    "quantile_disc": Quantile,
    "mode": Mode,
}
