"""The names of what the engine counts, which the server's metrics and the jobs' reports share."""

from typing import NamedTuple

INPUT_RESULTS = ("usual", "null", "outside", "invalid")
LOOKUP_RESULTS = ("known", "unknown", "null")


class InputSeries(NamedTuple):
    """The values of one input of a feature set."""

    input: str


class LookupSeries(NamedTuple):
    """The lookups in one vocabulary, or among the keys of one side table."""

    vocabulary: str
    feature: str
    """It is empty outside a feature set, where callers could make up any number of names."""


Series = InputSeries | LookupSeries
