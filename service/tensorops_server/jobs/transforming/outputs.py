"""Which of a feature set's outputs go into files, and opening the columns that they need."""

import warnings
from collections.abc import Sequence

from tensorops.errors import quoted
from tensorops.features.calls import Version
from tensorops.features.feature_set import FeatureSet
from tensorops_server.jobs.reading.data_set import AbsentColumnError, DataSet
from tensorops_server.jobs.reading.dialect import Dialect
from tensorops_server.jobs.reading.listing import Listing


def open_for_set(
    listing: Listing,
    dialect: Dialect,
    fitted: FeatureSet,
    outputs: Sequence[str] | None,
    keep: Sequence[str],
) -> tuple[Version, DataSet]:
    """Without `outputs`, it is each feature, and each label whose inputs the files have."""

    def opened(op: Version) -> tuple[Version, DataSet]:
        columns = list(dict.fromkeys([*op.columns, *keep]))
        unread = fitted.inputs.keys() - columns
        return op, DataSet.open(listing, columns, dialect.for_inputs(fitted, unread))

    if outputs:
        return opened(_chosen(fitted, outputs))
    labels = list(fitted.labels)
    while True:
        try:
            return opened(Version.of("", fitted, [*fitted.features, *labels], groups={}))
        except AbsentColumnError as error:
            if error.column in (*fitted.feature_inputs, *keep):
                raise
            for name in [each for each in labels if error.column in fitted.inputs_of([each])]:
                labels.remove(name)
                warnings.warn(
                    f"the label {quoted(name)} is left out, since the files have no column "
                    f"{quoted(error.column)}",
                    stacklevel=3,
                )


def _chosen(fitted: FeatureSet, outputs: Sequence[str]) -> Version:
    """A matrix is one column. A jagged group has no rows, so it stands for its features."""
    groups = {name: fitted.groups[name] for name in outputs if name in fitted.groups}
    matrices = {name: group for name, group in groups.items() if group.layout == "matrix"}
    jagged = {name: group.features for name, group in groups.items() if name not in matrices}
    names = [each for name in outputs for each in jagged.get(name, [name])]
    return Version.of("", fitted, names, matrices)
