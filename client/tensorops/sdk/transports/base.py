"""Where a transport connects to."""

from __future__ import annotations

import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias
from urllib.parse import SplitResult, quote, unquote, unquote_to_bytes, urlsplit

from tensorops.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.wire.calls import FilePath
from tensorops.wire.codecs.body import Body, Chunk

if TYPE_CHECKING:
    import httpx

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Told the direction ("send" or "receive"), the bytes so far and the total."""

CONNECT_SECONDS = 5.0
"""After this long, an address that neither accepts nor refuses counts as unavailable."""


def new_request_id() -> str:
    return os.urandom(8).hex()  # Not from `random`, which workers often seed alike.


def _unwatched(direction: str, done: int, total: int | None) -> None:
    pass


@dataclass(repr=False)
class Endpoint:
    """A client's arguments, checked. In a message it reads as its URL, without credentials."""

    url: str
    token: str | None = None
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    progress: Progress = _unwatched
    http_client: httpx.Client | httpx.AsyncClient | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.url, str) or not isinstance(self.token, str | None):
            raise InvalidTypeError("url and token must be strings")
        if not self._has_usable_url():
            # In a malformed URL, nothing tells where the password starts.
            shown = re.sub(r"(?s)^(\w+://)?.*@", r"\1...@", self.url)
            raise InvalidArgumentError(
                f"url={quoted(shown)} must be http://, https://, grpc:// or grpcs://, "
                "then host:port; or http+unix:// or grpc+unix://, then an absolute path"
            )
        if self.token and not re.fullmatch(r"[!-~]+", self.token):
            raise InvalidArgumentError(
                "token must be printable ASCII, without spaces or line breaks"
            )
        if self.token and "@" in self.parts.netloc:
            raise InvalidArgumentError("give a token, or user:password@ in the url, but not both")
        if self.http_client is not None and self.is_grpc:
            raise InvalidArgumentError(f"http_client needs a REST url, not {self}")
        self.ca_file = self._tls_file("ca_file", self.ca_file)
        self.cert_file = self._tls_file("cert_file", self.cert_file)
        self.key_file = self._tls_file("key_file", self.key_file)
        if self.key_file and not self.cert_file:
            raise InvalidArgumentError("key_file needs cert_file")

    def _has_usable_url(self) -> bool:
        try:
            parts = self.parts
            if parts.scheme in ("http+unix", "grpc+unix"):
                return parts.path.startswith("/") and not parts.netloc and "%00" not in parts.path
            known = parts.scheme in ("http", "https", "grpc", "grpcs") and parts.port != 0
            return known and bool(parts.hostname and re.fullmatch(r"[!-~]+", self.authority))
        except ValueError:
            return False

    def _tls_file(self, name: str, path: FilePath | None) -> str | None:
        """The absolute path, since a copy of the client may run in another folder."""
        if path is None:
            return None
        if not isinstance(path, str | os.PathLike):
            raise InvalidTypeError(f"{name}={quoted(path)} must be a path")
        if not self.is_secure:
            raise InvalidArgumentError(f"{name} needs an https:// or grpcs:// url")
        if self.http_client is not None:
            raise InvalidArgumentError(f"{name} does not go with http_client: set TLS up there")
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise InvalidArgumentError(f"{name}={os.fspath(path)!r} is not a readable file")
        return os.path.abspath(path)

    def __repr__(self) -> str:
        return f"{self.parts.scheme}://{self.parts.netloc.rpartition('@')[2]}{self.parts.path}"

    def __getstate__(self) -> object:
        if self.http_client is not None:
            raise InvalidArgumentError(
                "a client with an http_client cannot be copied; make both in each worker"
            )
        return vars(self)

    @cached_property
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

    @cached_property
    def authority(self) -> str:
        """The host and the port, in ASCII."""
        host = (self.parts.hostname or "localhost").encode("idna").decode()
        port = f":{self.parts.port}" if self.parts.port else ""
        return f"[{host}]{port}" if ":" in host else host + port

    @cached_property
    def prefix(self) -> str:
        """What goes before each route."""
        return "" if self.socket_path else quote(self.parts.path.rstrip("/"), "/%:@!$&'()*+,;=")

    @cached_property
    def authorization(self) -> dict[str, str]:
        """The header for the token or the URL's credentials, if there are any."""
        if self.parts.username or self.parts.password:
            pair = unquote_to_bytes(f"{self.parts.username}:{self.parts.password or ''}")
            return {"authorization": f"Basic {b64encode(pair).decode()}"}
        return {"authorization": f"Bearer {self.token}"} if self.token else {}

    def sending(self, body: Body) -> Iterator[Chunk]:
        """The chunks of `body`, reported as they go."""
        done = 0
        for chunk in body:
            yield chunk
            done += len(chunk)
            self.progress("send", done, body.nbytes)
