"""The two clients. They differ only in how they wait."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Protocol, Self, cast

from tensorops.errors import InvalidArgumentError
from tensorops.features.feature_set import FeatureSet
from tensorops.features.typed_inputs import Context
from tensorops.ops import Op
from tensorops.sdk import transports
from tensorops.sdk.call import PreparedCall
from tensorops.sdk.feature_sets import KnownVersion
from tensorops.sdk.methods import Methods
from tensorops.sdk.models import model
from tensorops.sdk.retries import Patience
from tensorops.sdk.signatures import Awaiting, Blocking
from tensorops.sdk.transports.base import Endpoint
from tensorops.wire.calls import FilePath, Info, Transport

if TYPE_CHECKING:
    import httpx


class _InProcess(Protocol):
    """What the transport of `embedded()` can do beside calls."""

    def hold(self, fitted: FeatureSet) -> str: ...


class _Base(Methods):
    _closed = False

    def __init__(
        self,
        url: str,
        token: str | None = None,
        timeout: float | None = 120.0,
        retries: int | None = None,
        *,
        ca_file: FilePath | None = None,
        cert_file: FilePath | None = None,
        key_file: FilePath | None = None,
        http_client: httpx.Client | httpx.AsyncClient | None = None,
    ) -> None:
        """Connect to an `http://`, `https://`, `grpc://` or `grpcs://` URL, on the first call.

        `http+unix:///path` and `grpc+unix:///path` name a Unix socket.

        `timeout` is in seconds, for a whole call with its retries. A call is repeated only after
        an `UnavailableError`: at most `retries` times, or by default for long enough to outlast a
        server's restart. `ca_file` holds the certificates to trust; `cert_file` and `key_file` are
        for mutual TLS. `http_client` carries the REST calls in place of the SDK's connections: an
        `httpx.Client`, or for `AsyncClient` an `httpx.AsyncClient`. It is not closed with this.
        """
        self._patience = Patience(timeout, retries)
        self._versions: dict[str, KnownVersion] = {}
        self._open(Endpoint(url, token, ca_file, cert_file, key_file, http_client=http_client))

    def _open(self, endpoint: Endpoint) -> None:
        raise NotImplementedError

    def _reference_to(self, fitted: FeatureSet) -> str:
        raise InvalidArgumentError(
            "transform: a server runs only the versions in its own folder; name one, as in "
            '"ranker/1", or give the FeatureSet to tensorops_server.embedded()'
        )

    def _require_open(self) -> None:
        if self._closed:
            raise InvalidArgumentError("the client is closed (backward() needs it open too)")


class Client(_Base, Blocking):
    """Calls a tensorops server. Threads may share it, and forks and pickles of it work."""

    _remote = True

    def _open(self, endpoint: Endpoint) -> None:
        self._transport = transports.connect(endpoint)

    @classmethod
    def _over(cls, transport: Transport, patience: Patience, *, remote: bool) -> Self:
        client = cls.__new__(cls)
        client._transport, client._patience, client._remote = transport, patience, remote
        client._versions = {}
        return client

    def _call(self, kind: type[Op], x: object, params: dict[str, Any]) -> Any:
        if sys.modules.get("torch"):
            from tensorops.sdk import torch_transforms

            return torch_transforms.call(self, kind, x, params)
        return self._send(model(kind, params), x)

    def _send(self, op: Op, x: object) -> Any:
        self._require_open()
        call = PreparedCall(op, x, remote=self._remote)
        outputs = self._patience.run(self._transport.call, call.request)
        return call.result(outputs, lambda: self)

    def _reference_to(self, fitted: FeatureSet) -> str:
        self._require_open()
        if self._remote:
            return super()._reference_to(fitted)
        return cast(_InProcess, self._transport).hold(fitted)

    def _call_set(self, reference: str, table: Any, context: Context, outputs: object) -> Any:
        self._require_open()
        known = self._versions.get(reference)
        known = self._versions[reference] = known or KnownVersion.of(reference, self.info())
        version = known.selected(outputs)
        request = version.request(table, context)
        return version.result(self._patience.run(self._transport.call, request))

    def info(self) -> Info:
        """The server's version, device, backend, ops, limits, vocabularies and feature sets."""
        self._require_open()
        return self._patience.run(self._transport.info)

    def close(self) -> None:
        self._closed = True
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(_Base, Awaiting):
    """`Client` for asyncio: the same methods, awaited. Any event loop may use it."""

    def _open(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._transport = transports.connect_async(endpoint)
        self._twin: Client | None = None

    def _blocking(self) -> Client:
        """A client for `backward()`, which cannot await."""
        self._require_open()
        if self._endpoint.http_client is not None:
            raise InvalidArgumentError(
                "backward() cannot await an httpx.AsyncClient; use a Client for gradients"
            )
        self._twin = self._twin or Client._over(
            transports.connect(self._endpoint), self._patience, remote=True
        )
        return self._twin

    async def _call(self, kind: type[Op], x: object, params: dict[str, Any]) -> Any:
        self._require_open()
        call = PreparedCall(model(kind, params), x, remote=True)
        outputs = await self._patience.run_async(self._transport.call, call.request)
        return call.result(outputs, self._blocking)

    async def _call_set(self, reference: str, table: Any, context: Context, outputs: object) -> Any:
        self._require_open()
        known = self._versions.get(reference)
        known = self._versions[reference] = known or KnownVersion.of(reference, await self.info())
        version = known.selected(outputs)
        request = version.request(table, context)
        return version.result(await self._patience.run_async(self._transport.call, request))

    async def info(self) -> Info:
        """The server's version, device, backend, ops, limits, vocabularies and feature sets."""
        self._require_open()
        return await self._patience.run_async(self._transport.info)

    async def aclose(self) -> None:
        self._closed = True
        if self._twin:
            self._twin.close()
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
