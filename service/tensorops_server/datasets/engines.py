"""Where a transform computes. A task takes one of these to whichever process runs it."""

import secrets
import sys
import threading
import weakref
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorops.core.errors import InvalidArgumentError
from tensorops.core.ops import Transform
from tensorops.sdk import transports
from tensorops.sdk.transports.base import Endpoint, Transport
from tensorops_server.datasets import PathLike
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
        from tensorops_server.engine.embedded import EmbeddedTransport

        with _opening:
            if (transport := _open.get(self.job)) is None:
                transport = _open[self.job] = EmbeddedTransport(self.device, "auto", sys.maxsize)
            return transport


Engine: TypeAlias = Server | Embedded

_open: weakref.WeakValueDictionary[str, Transport] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def choose(
    op: Transform,
    endpoint: Endpoint | None,
    timeout: float | None,
    device: str,
    vocabularies: PathLike | None,
) -> Engine:
    if endpoint is None:
        return Embedded(device, (), 0)
    if vocabularies is not None:
        raise InvalidArgumentError("--vocabularies does not go with --url: a server has its own")
    return Server(endpoint, timeout)
