"""diff of two versions, which reads their files to see whether every id is kept."""

from tensorops.features import checks, differences, stored, vocabulary_files
from tensorops.features.differences import Differences
from tensorops.features.feature_set import FeatureSet, Fitted
from tensorops.wire.calls import FilePath
from tensorops_server.jobs import set_files
from tensorops_server.jobs.locations import Location, on_disk


def diff(older: FeatureSet | FilePath, newer: FeatureSet | FilePath) -> Differences:
    """The newer version's files are checked, since it is the one that is to be served."""
    old, _ = set_files.fitted(older)
    new, folder = set_files.fitted(newer)
    for name in new.fitted:
        set_files.check(folder, new, name)
    renumbered = [
        name
        for name in checks.lookups(new.chains)
        if old.fitted.get(name, new.fitted[name]) != new.fitted[name]
        and not _starts_with(folder / stored.file_name(name), old.fitted[name])
    ]
    return differences.between(old, new, renumbered)


def _starts_with(vocabulary: Location, earlier: Fitted) -> bool:
    with on_disk([vocabulary]) as (path,), vocabulary_files.blaming(path):
        return vocabulary_files.digest_of_values(path, first=earlier.size) == earlier.digest
