"""Data that has only some of a set's inputs, which is enough to extend what those feed."""

import warnings
from collections.abc import Container, Mapping, Sequence

from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.features import derived, statistics
from tensorops.features.feature_set import FeatureSet
from tensorops.ops.base import Chain, inputs_of
from tensorops_server.jobs.reading.data_set import AbsentColumnError, DataSet
from tensorops_server.jobs.reading.dialect import Dialect
from tensorops_server.jobs.reading.listing import Listing


def open_present(
    listing: Listing | None,
    dialect: Dialect,
    described: FeatureSet,
    encoded_with: Sequence[str] | None,
    *,
    is_extension: bool,
) -> tuple[DataSet | None, dict[str, TensorOpsError]]:
    """The inputs that the data has, and for each other one the error to raise if it is needed.

    If a transform follows, `encoded_with` are the columns that it keeps, which are opened too.
    """
    absent: dict[str, TensorOpsError] = {}
    needed = (
        () if encoded_with is None else {*encoded_with, *described.inputs_of(described.features)}
    )
    while listing and (present := [name for name in described.columns if name not in absent]):
        names = list(dict.fromkeys([*present, *(encoded_with or ())]))
        try:
            return DataSet.open(listing, names, dialect.for_inputs(described, absent)), absent
        except AbsentColumnError as error:
            if error.column in needed or not (is_extension and error.column in described.declared):
                raise
            absent[error.column] = error
    if listing:
        raise next(iter(absent.values()))
    for name in described.columns:
        absent[name] = InvalidArgumentError(f"give data with the column {quoted(name)} to fit on")
        if name not in described.declared:
            raise absent[name]
    return None, absent


def chains_fed(
    typed: FeatureSet, absent: Mapping[str, TensorOpsError], kept: Container[str]
) -> list[Chain]:
    """Those that read no absent input. Any other may only look up in vocabularies that are kept."""
    fed, has_work = [], False
    for chain in typed.chains:
        inputs = inputs_of([*derived.needed_by([chain], typed.chains), chain]) if absent else []
        lacked = [each for each in map(statistics.lacked_by, chain.steps) if each]
        if not (missing := [name for name in inputs if name in absent]):
            fed.append(chain)
            has_work |= bool(lacked)
        elif any(each.vocabulary not in kept for each in lacked):
            raise chain.blame_feature(absent[missing[0]])
    if absent and len(absent) < len(typed.columns):
        if not has_work:
            raise next(iter(absent.values())).within("the data would extend no vocabulary")
        warnings.warn(
            f"the data lacks the inputs {quoted(list(absent))}, so only the others add values",
            stacklevel=4,
        )
    return fed
