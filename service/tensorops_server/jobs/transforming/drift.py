"""What a transform tells of its data: unknown values, and how its inputs differ from the fit's."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tensorops.features.records import Record, percent
from tensorops_server.engine.series import InputSeries, LookupSeries
from tensorops_server.jobs.batches import Totals


class Lookups(NamedTuple):
    """How some lookups went. A high share of unknown values calls for a new fit."""

    known: int
    unknown: int
    null: int

    @property
    def unknown_share(self) -> float:
        return self.unknown / (self.known + self.unknown or 1)


class InputValues(NamedTuple):
    """How many of an input's values had each result."""

    null: int
    invalid: int
    outside: int
    usual: int


class Drift(NamedTuple):
    vocabularies: dict[str, Lookups]
    features: dict[str, dict[str, Lookups]]
    """By vocabulary, the lookups of each feature of a set."""
    inputs: dict[str, InputValues]

    @classmethod
    def of(cls, totals: Totals, vocabularies: Iterable[str]) -> "Drift":
        found = cls({}, {name: {} for name in vocabularies}, {})
        for series in dict.fromkeys(series for series, _ in totals):
            if isinstance(series, InputSeries):
                amounts = [max(totals[series, result], 0) for result in InputValues._fields]
                found.inputs[series.input] = InputValues(*amounts)
            else:
                found.features[series.vocabulary][series.feature] = _lookups(totals, [series])
        for name, by_feature in found.features.items():
            found.vocabularies[name] = _lookups(totals, [LookupSeries(name, f) for f in by_feature])
            by_feature.pop("", None)
        return found

    def lines(self, record: Record | None) -> Iterator[str]:
        """The report for a person, with the fitted shares of nulls where `record` has them."""
        for name, lookups in self.vocabularies.items():
            yield f"{name}: {percent(lookups.unknown_share)} of its values are unknown"
            if len(by_feature := self.features[name]) > 1:
                for feature, each in by_feature.items():
                    yield f"  in {feature}: {percent(each.unknown_share)}"
        if not self.inputs:
            return
        width = max(map(len, ["input", *self.inputs]))
        table = [["input", "null at fit", *InputValues._fields]]
        for name, values in self.inputs.items():
            entry = record.inputs.get(name) if record else None
            shares = {k: percent(n / (sum(values) or 1)) for k, n in values._asdict().items()}
            if not entry or entry.least is None:
                shares["outside"] = "-"
            table.append([name, percent(entry.nulls) if entry else "-", *shares.values()])
        for name, fitted, *cells in table:
            yield f"{name:<{width}}  {fitted:>11}" + "".join(f"{each:>9}" for each in cells)


def _lookups(totals: Totals, series: list[LookupSeries]) -> Lookups:
    return Lookups(*(sum(totals[each, result] for each in series) for result in Lookups._fields))
