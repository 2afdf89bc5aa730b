"""Where a transform computes. A task takes one of these to whichever process runs it."""

import secrets
import sys
import threading
import weakref
from collections.abc import Container, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorops.core import vocabulary_files
from tensorops.core.calls import Transport
from tensorops.core.errors import InvalidArgumentError, quoted
from tensorops.core.ops import Feature, Lookup, Transform
from tensorops.core.ops.base import Step
from tensorops.sdk import transports
from tensorops.sdk.retries import Patience
from tensorops.sdk.transports.base import Endpoint
from tensorops_server.backends import load_vocabularies
from tensorops_server.backends.vocabularies import Vocabularies
from tensorops_server.datasets.locations import Location, on_disk


@dataclass(frozen=True, slots=True)
class Server:
    endpoint: Endpoint
    timeout: float | None
    digests: Mapping[str, str]
    """Of the vocabularies in use, as they were at the start."""
    inputs = ()
    nbytes = 0
    most_batch_bytes = 8 << 20  # Far below a server's default limits.

    def open(self) -> Transport:
        return transports.connect(self.endpoint)


@dataclass(frozen=True, slots=True)
class Embedded:
    device: str
    digests: Mapping[str, str]
    inputs: tuple[Location, ...]
    """The files of the vocabularies in use."""
    nbytes: int
    """What a process takes to hold them."""
    demanded: Mapping[str, str] = field(default_factory=dict)
    job: str = field(default_factory=secrets.token_hex)
    timeout = None
    most_batch_bytes = 64 << 20

    def vocabularies(self) -> Vocabularies:
        """The tasks that run in a process at once share one copy."""
        with _opening:
            if (loaded := _open.get(self.job)) is None:
                with on_disk(self.inputs) as paths:
                    loaded = load_vocabularies(paths[0].parent if paths else None, self.digests)
                for file in self.inputs:
                    if digest := self.demanded.get(name := file.name.rpartition(".")[0]):
                        vocabulary_files.check_digest(
                            str(file), loaded.by_name[name].digest, digest
                        )
                _open[self.job] = loaded
            return loaded

    def open(self) -> Transport:
        from tensorops_server.programs.embedded import EmbeddedTransport

        return EmbeddedTransport(self.device, "auto", sys.maxsize, self.vocabularies())


Executor: TypeAlias = Server | Embedded

_open: weakref.WeakValueDictionary[str, Vocabularies] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def choose(
    op: Transform,
    endpoint: Endpoint | None,
    timeout: float | None,
    device: str,
    vocabularies: Location | None,
    known: Mapping[str, str],
) -> Executor:
    steps = [step for feature in op.features.values() for step in feature.steps]
    references = {step.vocabulary for step in steps if isinstance(step, Lookup)}
    if endpoint is None:
        return embedded(references, device, vocabularies, known)
    if vocabularies is not None:
        raise InvalidArgumentError("--vocabularies does not go with --url: a server has its own")
    digests = {}
    if references:
        with closing(transports.connect(endpoint)) as transport:
            served = Patience(timeout, None).run(transport.info)["vocabularies"]
        names = [_name_in(served, each, "the server") for each in references]
        digests = {name: served[name]["digest"] for name in names}
    return Server(endpoint, timeout, digests)


def embedded(
    references: set[str], device: str, folder: Location | None, known: Mapping[str, str]
) -> Embedded:
    """`known` has the digests that a feature set demands. Others are read from the files."""
    from tensorops_server.backends.cpu.lookup import loading

    if folder is None:
        return Embedded(device, {}, (), 0)
    if not folder.is_folder:
        raise InvalidArgumentError(f"--vocabularies {folder} is not a folder")
    stems = {name: vocabulary_files.name_of(name) for name in folder.names()}
    names = {_name_in({*stems.values()}, each, str(folder)) for each in references}
    inputs = tuple(folder / name for name, stem in stems.items() if stem in names)
    with on_disk(inputs) as paths:
        digests = {
            path.stem: known.get(path.stem) or vocabulary_files.digest(path) for path in paths
        }
        return Embedded(device, digests, inputs, loading.estimate(paths), known)


def _name_in(names: Container[str | None], reference: str, owner: str) -> str:
    """A reference is a name, or `name@digest`."""
    for name in (reference, reference.rpartition("@")[0]):
        if name in names:
            return name
    raise InvalidArgumentError(f"{owner} has no vocabulary {quoted(reference)}")


def pinned(op: Transform, digests: Mapping[str, str]) -> Transform:
    """With lookups that refuse any other version, whichever worker or replica they reach."""

    def pin(step: Step) -> Step:
        if not (isinstance(step, Lookup) and step.vocabulary in digests):
            return step
        reference = f"{step.vocabulary}@{digests[step.vocabulary]}"
        return step.model_copy(update={"vocabulary": reference})

    features = {
        name: Feature(each.columns, *map(pin, each.steps)) for name, each in op.features.items()
    }
    return op.model_copy(update={"features": features})
