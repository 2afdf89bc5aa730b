"""A feature set that `fit` or `transform` is given: an object, a file, or a version's folder."""

from tensorops.errors import InvalidArgumentError
from tensorops.features import records, stored, vocabulary_files
from tensorops.features.feature_set import FeatureSet
from tensorops.wire.calls import FilePath
from tensorops_server.jobs.locations import Location, on_disk
from tensorops_server.jobs.reading.files import blaming


def read(given: FilePath) -> FeatureSet:
    """Unlike `FeatureSet.load`, also from S3."""
    location = Location.of(given)
    if location.is_local:
        return FeatureSet.load(location.path)
    file = location / stored.FILE if location.is_folder else location
    with blaming(file):
        found = FeatureSet.parse(_bytes_of(file))
    if found.digest:
        record_file = file.parent / records.FILE
        found.record = records.read(record_file, lambda: _bytes_of(record_file))
    return found


def _bytes_of(file: Location) -> bytes:
    with file.system.open_input_stream(file.path) as stream:
        return bytes(stream.read())


def fitted(given: FeatureSet | FilePath) -> tuple[FeatureSet, Location]:
    found = given if isinstance(given, FeatureSet) else read(given)
    path = found.folder if isinstance(given, FeatureSet) else found.folder or given
    if not (found.digest and path):
        raise InvalidArgumentError(
            "the feature set is not fitted; give a version's folder, such as sets/ranker/1"
        )
    location = Location.of(path)
    return found, location if location.is_folder else location.parent


def check(folder: Location, fitted: FeatureSet, vocabulary: str) -> None:
    with on_disk([folder / stored.file_name(vocabulary)]) as (path,):
        vocabulary_files.check_digest(
            path, vocabulary_files.digest(path), fitted.fitted[vocabulary].digest
        )
