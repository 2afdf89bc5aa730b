"""Loading the versions in a folder of feature sets, and noticing those that come or go."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tensorops.core import vocabulary_files
from tensorops.core.errors import InvalidArgumentError, TensorOpsError, TooLargeError
from tensorops.core.feature_sets import stored
from tensorops.core.feature_sets.feature_set import FeatureSet
from tensorops.core.ops import OPS
from tensorops_server.backends.vocabularies import Vocabularies, Vocabulary

log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    fitted: FeatureSet
    vocabularies: Vocabularies


class Folder:
    """For one thread."""

    def __init__(self, path: str | os.PathLike[str], room: int) -> None:
        """`room` is the most bytes that all vocabularies may take."""
        self.path, self.room = Path(path).absolute(), room
        if not self.path.is_dir():
            raise InvalidArgumentError(f"feature sets: {path} is not a folder")
        self.versions: Mapping[str, Loaded] = {}
        """By name and version, in order. A scan replaces it."""
        self._stamps: dict[str, object] = {}
        self._too_large: set[str] = set()

    @property
    def nbytes(self) -> int:
        return sum(each.memory.bytes.size for each in _held(self.versions).values())

    def scan(self) -> bool:
        """Whether the versions have changed. One that failed is tried again when its files have."""
        try:
            stamps = {name: _stamp(self.path / name) for name in self._references()}
        except OSError as error:  # A folder that is being removed, or a mount that is away.
            log.debug("the feature sets cannot be listed", extra={"detail": str(error)})
            return False
        before = self.versions
        versions = {name: each for name, each in before.items() if name in stamps}
        for name in before.keys() - stamps.keys():
            log.info("feature set removed", extra={"feature_set": name})
        for name, stamp in stamps.items():
            has_room_now = name in self._too_large and len(versions) < len(before)
            if stamp != self._stamps.get(name) or has_room_now:
                self._try(name, versions)
        self._stamps = stamps
        self.versions = {name: versions[name] for name in stamps if name in versions}
        return list(map(id, self.versions.values())) != list(map(id, before.values()))

    def _references(self) -> list[str]:
        names = sorted(each.name for each in self.path.iterdir() if each.is_dir())
        return [
            f"{name}/{version}"
            for name in filter(stored.NAME.fullmatch, names)
            for version in sorted(
                map(int, filter(stored.VERSION.fullmatch, os.listdir(self.path / name)))
            )
            if (self.path / name / str(version) / stored.FILE).exists()
        ]

    def _try(self, name: str, versions: dict[str, Loaded]) -> None:
        """A version that is served stays so until its folder goes, or is another whole version."""
        self._too_large.discard(name)
        try:
            fitted = FeatureSet.load(self.path / name)
            if name not in versions or fitted.digest != versions[name].fitted.digest:
                versions[name] = self._load(name, fitted, _held(versions))
                log.info("feature set loaded", extra={"feature_set": name, "digest": fitted.digest})
        except (TensorOpsError, MemoryError) as error:
            if isinstance(error, TooLargeError | MemoryError):
                self._too_large.add(name)
            log.error("feature set not loaded", extra={"feature_set": name, "detail": str(error)})

    def _load(self, name: str, fitted: FeatureSet, held: dict[str, Vocabulary]) -> Loaded:
        from tensorops_server.backends.cpu.lookup import loading

        if fitted.digest is None:
            raise InvalidArgumentError(f"{stored.FILE} is a description that was not fitted")
        if name.partition("/")[0] in OPS:
            raise InvalidArgumentError("an op has that name")
        paths = {key: self.path / name / f"{key}.parquet" for key in fitted.fitted}
        keys = {key: _key(fitted.fitted[key].digest, path) for key, path in paths.items()}
        new = {keys[key]: path for key, path in paths.items() if keys[key] not in held}
        size = loading.estimate(new.values()) + sum(
            each.memory.bytes.size for each in held.values()
        )
        if size > self.room:
            raise TooLargeError(
                f"with it the feature sets would take {size >> 20} MiB, "
                f"but there are {max(self.room, 0) >> 20} MiB beside the memory budget"
            )
        for key, path in paths.items():
            if keys[key] in held:  # A damaged copy would fail only at the next start.
                found = vocabulary_files.digest(path)
            else:
                held[keys[key]] = loading.build([path])[0]
                found = held[keys[key]].digest
            vocabulary_files.check_digest(path, found, fitted.fitted[key].digest)
        return Loaded(fitted, Vocabularies(None, {key: held[own] for key, own in keys.items()}))


def _key(digest: str, path: Path) -> str:
    """A digest does not tell UUIDs from strings, which take different inputs."""
    with vocabulary_files.blaming(path):
        return f"{digest}{vocabulary_files.read(path).dtype == 'uuid'}"


def _held(versions: Mapping[str, Loaded]) -> dict[str, Vocabulary]:
    return {
        f"{each.digest}{each.dtype == 'uuid'}": each
        for loaded in versions.values()
        for each in loaded.vocabularies.by_name.values()
    }


def _stamp(folder: Path) -> object:
    found = {each.name: each.stat() for each in os.scandir(folder)}
    return {name: (each.st_ino, each.st_size, each.st_mtime_ns) for name, each in found.items()}
