"""Where a transform computes. A task takes one of these to whichever process runs it."""

import secrets
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import TypeAlias

from pyarrow import fs

from tensorops.core.errors import InvalidArgumentError, quoted
from tensorops.core.ops import Lookup, Transform
from tensorops.sdk import transports
from tensorops.sdk.transports.base import Endpoint, FilePath, Transport
from tensorops_server import vocabulary_files
from tensorops_server.datasets.locations import Location


@dataclass(frozen=True, slots=True)
class Server:
    endpoint: Endpoint
    timeout: float | None
    inputs = ()
    nbytes = 0

    def open(self) -> Transport:
        return transports.connect(self.endpoint)


@dataclass(frozen=True, slots=True)
class Embedded:
    device: str
    inputs: tuple[Location, ...]
    """The files of the vocabularies in use."""
    nbytes: int
    """What a process takes to hold them."""
    job: str = field(default_factory=secrets.token_hex)
    timeout = None

    def open(self) -> Transport:
        """The tasks that run in a process at once share one, and so its vocabularies."""
        from tensorops_server.backends.cpu.lookup import loading
        from tensorops_server.engine.embedded import EmbeddedTransport

        with _opening:
            if (transport := _open.get(self.job)) is None:
                loaded = None
                if self.inputs:
                    with _on_disk(self.inputs) as folder:
                        loaded = loading.load(folder, _stems(self.inputs))
                transport = EmbeddedTransport(self.device, "auto", sys.maxsize, loaded)
                _open[self.job] = transport
            return transport


Engine: TypeAlias = Server | Embedded

_open: weakref.WeakValueDictionary[str, Transport] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def choose(
    op: Transform,
    endpoint: Endpoint | None,
    timeout: float | None,
    device: str,
    vocabularies: FilePath | None,
) -> Engine:
    if endpoint is None:
        return _embedded(op, device, vocabularies)
    if vocabularies is not None:
        raise InvalidArgumentError("--vocabularies does not go with --url: a server has its own")
    return Server(endpoint, timeout)


def _embedded(op: Transform, device: str, vocabularies: FilePath | None) -> Embedded:
    from tensorops_server.backends.cpu.lookup import loading

    if vocabularies is None:
        return Embedded(device, (), 0)
    if not (folder := Location.of(vocabularies)).is_folder:
        raise InvalidArgumentError(f"--vocabularies {folder} is not a folder")
    found = folder.system.get_file_info(fs.FileSelector(folder.path))
    files = [folder / each.base_name for each in found if each.is_file]
    steps = [step for feature in op.features.values() for step in feature.steps]
    wanted = []
    for name in {step.vocabulary for step in steps if isinstance(step, Lookup)}:
        own = [file for file in files if _stems([file]) & {name, name.rpartition("@")[0]}]
        if not own:
            raise InvalidArgumentError(f"{folder} has no vocabulary {quoted(name)}")
        wanted += own
    inputs = tuple(dict.fromkeys(wanted))
    with _on_disk(inputs) as local:
        paths = vocabulary_files.find(local, _stems(inputs)).values()
        return Embedded(device, inputs, loading.estimate(paths))


def _stems(files: Iterable[Location]) -> set[str]:
    return {PurePosixPath(file.name).stem for file in files}


@contextmanager
def _on_disk(files: Sequence[Location]) -> Iterator[str]:
    """A local folder that has these files, which lie side by side."""
    if files and files[0].is_local:
        yield files[0].parent.path
        return
    with tempfile.TemporaryDirectory() as folder:
        for file in files:
            fs.copy_files(file.path, f"{folder}/{file.name}", source_filesystem=file.system)
        yield folder
