"""What a client asks of whatever computes for it: a server, or an engine in its own process."""

import os
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from tensorops.data.tensor import Inputs, Outputs
from tensorops.ops import Op

FilePath: TypeAlias = str | os.PathLike[str]
Info: TypeAlias = dict[str, Any]


@dataclass(slots=True)
class Request:
    op: Op
    inputs: Inputs


class Transport(Protocol):
    """One attempt at a call. It raises nothing but `TensorOpsError`.

    It works in a fork and in any event loop, and a pickled copy opens connections of its own.
    """

    def call(self, request: Request, timeout: float | None) -> Outputs: ...
    def info(self, timeout: float | None) -> Info: ...
    def close(self) -> None: ...


class AsyncTransport(Protocol):
    async def call(self, request: Request, timeout: float | None) -> Outputs: ...
    async def info(self, timeout: float | None) -> Info: ...
    async def close(self) -> None: ...
