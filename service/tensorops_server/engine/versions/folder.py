"""Loading the versions in a folder of feature sets, and noticing those that come or go."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tensorops.errors import InvalidArgumentError, TensorOpsError, TooLargeError
from tensorops.features import stored, vocabulary_files
from tensorops.features.feature_set import FeatureSet
from tensorops.ops import OPS
from tensorops_server.engine.versions import layout
from tensorops_server.engine.vocabularies import Vocabularies, Vocabulary

log = logging.getLogger(__name__)

# A piece of shared memory takes two file descriptors, and is freed only as a whole. So a version's
# largest vocabularies get a piece each, and the others share one.
_MOST_ALONE = 7


class Loaded(NamedTuple):
    fitted: FeatureSet
    vocabularies: Vocabularies


class Folder:
    """Loads every version that a scan finds. It is for one thread."""

    def __init__(self, path: str | os.PathLike[str], room: int) -> None:
        """`room` is the most bytes that all vocabularies may take."""
        self.path, self.room = Path(path).absolute(), room
        layout.check_level(Path(path))
        self.versions: Mapping[str, Loaded] = {}
        """By name and version, in order. A scan replaces it."""
        self._seen = layout.Survey({}, {})
        self._failed: set[str] = set()

    @property
    def nbytes(self) -> int:
        return _nbytes(_held(self.versions))

    def scan(self) -> bool:
        """Whether the versions have changed.

        One that failed is tried again when its files change, or when another makes room.
        """
        seen, before = layout.survey(self.path), self.versions
        for name, error in seen.faults.items():
            if name not in self._seen.faults:
                self._report(name, f"{self.path / name}: {error.strerror}")
        versions = {name: each for name, each in before.items() if not seen.lacks(name)}
        for name in before.keys() - versions.keys():
            log.info("feature set removed", extra={"feature_set": name})
        retried = self._failed.copy() if len(versions) < len(before) else set()
        for name, stamp in seen.stamps.items():
            if stamp != self._seen.stamps.get(name) or name in retried:
                self._failed.discard(name)
                try:
                    self._notice(name, self._describe(name), versions)
                except (TensorOpsError, MemoryError, OSError) as error:
                    self._failed.add(name)
                    self._report(name, str(error))
        self._seen = seen
        self.versions = {name: versions[name] for name in sorted(versions, key=layout.order)}
        return list(map(id, self.versions.values())) != list(map(id, before.values()))

    def _describe(self, name: str) -> FeatureSet:
        fitted = FeatureSet.load(self.path / name)
        if fitted.digest is None:
            raise InvalidArgumentError(f"{stored.FILE} is a description that was not fitted")
        if name.partition("/")[0] in OPS:
            raise InvalidArgumentError("an op has that name")
        return fitted

    def _notice(self, name: str, fitted: FeatureSet, versions: dict[str, Loaded]) -> None:
        """A version that is served stays so until its folder goes, or is another whole version."""
        if name not in versions or fitted.digest != versions[name].fitted.digest:
            versions[name] = load(self.path / name, fitted, versions, self.room)
            log.info("feature set loaded", extra={"feature_set": name, "digest": fitted.digest})

    def _report(self, name: str, cause: str) -> None:
        log.error("feature set not loaded", extra={"feature_set": name, "detail": cause})


class LazyFolder(Folder):
    """A scan reads only the descriptions. A version is loaded when it is called for."""

    def __init__(self, path: str | os.PathLike[str], room: int) -> None:
        super().__init__(path, room)
        self.described: dict[str, FeatureSet] = {}
        """All versions, loaded or not."""

    def scan(self) -> bool:
        changed = super().scan()
        names = sorted(self.described, key=layout.order)
        self.described = {
            name: self.described[name] for name in names if not self._seen.lacks(name)
        }
        return changed

    def load(self, name: str) -> None:
        if name in self.versions or name not in self.described:
            return
        try:
            loaded = load(self.path / name, self.described[name], self.versions, self.room)
        except OSError as error:
            raise InvalidArgumentError(f"{self.path / name}: {error.strerror}") from None
        self.versions = {**self.versions, name: loaded}

    def _notice(self, name: str, fitted: FeatureSet, versions: dict[str, Loaded]) -> None:
        self.described[name] = fitted
        if name in versions and fitted.digest != versions[name].fitted.digest:
            del versions[name]

    def _report(self, name: str, cause: str) -> None:
        log.warning("the feature set %s cannot be used: %s", name, cause)


def load(folder: Path, fitted: FeatureSet, others: Mapping[str, Loaded], room: int) -> Loaded:
    """Load one version. It shares the vocabularies that it has in common with the `others`."""
    from tensorops_server.engine.cpu.lookup import loading

    held = _held(others)
    paths = {key: folder / stored.file_name(key) for key in fitted.fitted}
    keys = {key: _key(fitted.fitted[key].digest, path) for key, path in paths.items()}
    new = {keys[key]: path for key, path in paths.items() if keys[key] not in held}
    sizes = {key: loading.estimate([path]) for key, path in new.items()}
    size = sum(sizes.values()) + _nbytes(held)
    if size > room:
        raise TooLargeError(
            f"with it the feature sets would take {size >> 20} MiB, "
            f"but there are {max(room, 0) >> 20} MiB beside the memory budget"
        )
    largest_first = sorted(new, key=sizes.__getitem__, reverse=True)
    alone, together = largest_first[:_MOST_ALONE], largest_first[_MOST_ALONE:]
    for piece in [*([key] for key in alone), together]:
        held.update(zip(piece, loading.build([new[key] for key in piece]), strict=True))
    for key, path in paths.items():
        was_read = new.get(keys[key]) == path  # A damaged copy would fail the next start.
        found = held[keys[key]].digest if was_read else vocabulary_files.digest(path)
        vocabulary_files.check_digest(path, found, fitted.fitted[key].digest)
    return Loaded(fitted, Vocabularies(None, {name: held[key] for name, key in keys.items()}))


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


def _nbytes(held: Mapping[str, Vocabulary]) -> int:
    return Vocabularies(None, held).nbytes
