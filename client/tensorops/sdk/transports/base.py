"""Where a transport connects to."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias
from urllib.parse import SplitResult, unquote, urlsplit

from tensorops.core.calls import FilePath
from tensorops.core.codecs.body import Body, Chunk

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Told the direction ("send" or "receive"), the bytes so far and the total."""


CONNECT_SECONDS = 5.0
"""After this long, an address that neither accepts nor refuses counts as unavailable."""


def new_request_id() -> str:
    return os.urandom(8).hex()  # Not from `random`, which workers often seed alike.


def _unwatched(direction: str, done: int, total: int | None) -> None:
    pass


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    token: str | None = field(default=None, repr=False)
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    progress: Progress = _unwatched

    @property
    def parts(self) -> SplitResult:
        return urlsplit(self.url)

    @property
    def is_grpc(self) -> bool:
        return self.parts.scheme.startswith("grpc")

    @property
    def is_secure(self) -> bool:
        return self.parts.scheme in ("https", "grpcs")

    @property
    def socket_path(self) -> str | None:
        return unquote(self.parts.path) if self.parts.scheme.endswith("+unix") else None

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"} if self.token else {}

    def sending(self, body: Body) -> Iterator[Chunk]:
        """The chunks of `body`, reported as they go."""
        done = 0
        for chunk in body:
            yield chunk
            done += len(chunk)
            self.progress("send", done, body.nbytes)
